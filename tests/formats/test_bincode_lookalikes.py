"""Bincode has no names or types, so one file can look like another. None may pass for it."""

import io

import msgpack
import numpy as np
import pytest
import support
from fuzz.builders import bin_with, saved
from fuzz.checks import check_file
from support import CORPUS, assert_same, ignoring_notices, needs_shared

import burnstore

ONE = np.ones(1, "f4")


def test_cut_bincode_does_not_pass_for_a_later_layout(tmp_path):
    """From 0.21 a Conv2d's three pairs of constants take three bytes less."""
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend> { conv: Conv2d<B> }"
    )
    arrays = {"conv.weight": np.ones((1, 1, 1, 1), "f4")}
    cut = saved(arrays, to="bin", burn="0.20", schema=schema)[:-3]
    with pytest.raises(burnstore.FormatError, match='(?s)cut short.*source_burn="0.21"'):
        burnstore.load(cut, schema=schema)
    support.assert_same(burnstore.load(cut, schema=schema, source_burn="0.21"), arrays)


def test_cut_bincode_does_not_pass_for_an_optimizer(tmp_path):
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend> { norm: GroupNorm<B> }"
    )
    cut = bin_with(b"\x01\x0d3ecd49cdicpea\x00\x01\x00")
    with pytest.raises(burnstore.FormatError, match="cut short"):
        burnstore.load(cut, schema=schema)


@pytest.mark.parametrize("names", [{"float": "my::f32"}, {"int": ""}])
def test_odd_type_names_still_give_bincode_that_can_be_read(names):
    weight = np.ones((1, 1), "f4")
    root = support.record({"weight": support.param(weight), "bias": None})
    root["metadata"] |= names
    with burnstore.open(msgpack.packb(root)) as record:
        data = saved(record, to="bin", accept="plain-fields")
        support.assert_same(burnstore.load(data, schema=record), {"weight": weight})


def test_a_string_that_looks_like_an_id_needs_rust_source(tmp_path):
    source, out = tmp_path / "run.rs", tmp_path / "out.bin"
    source.write_text("#[derive(Record)] struct Run { id: String, best: Option<f64> }")
    burnstore.convert(support.mpk({"id": "mopba8rilg", "best": None}), out, accept="plain-fields")
    assert out.read_bytes().endswith(b"\x0amopba8rilg\x00")
    with pytest.raises(burnstore.FormatError, match="is complete, pass the model's Rust source"):
        burnstore.load(out)
    burnstore.convert(out, tmp_path / "back.mpk", schema=source)
    assert b"\xa2id\xaamopba8rilg\xa4best\xc0" in (tmp_path / "back.mpk").read_bytes()


@pytest.mark.parametrize("text", ["mopba8rilg", "0123456789abc", "a\n0a", "$0f-"])
@pytest.mark.parametrize("comes_last", [False, True])
def test_a_checkpoint_with_strings_tells_one_from_a_cut_parameter(text, comes_last):
    fields = [("note", text), ("w", support.param(ONE))]
    source = support.mpk(dict(fields[::-1] if comes_last else fields))
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    data = out.getvalue()
    support.assert_same(burnstore.load(data, schema=source), {"w": ONE})
    burnstore.convert(data, back := io.BytesIO(), to="mpk", schema=source)
    assert msgpack.unpackb(back.getvalue())["item"]["note"] == text
    assert check_file(source, ["bin"]).keys() == {"w"}
    with pytest.raises(burnstore.FormatError, match="cut short"):
        burnstore.load(data[: data.index(ONE.tobytes()) + 2], schema=source)


def test_bincode_with_an_array_of_an_open_length_is_written_and_checked(tmp_path):
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend, const N: usize> { a: Vec<[Linear<B>; N]> }"
    )
    arrays = {f"a.{at // 2}.{at % 2}.weight": np.full((1, 2), at, "f4") for at in range(6)}
    assert check_file(saved(arrays, to="bpk"), ["bin"], schema=schema).keys() == arrays.keys()
    with support.ignoring_notices():
        burnstore.save(
            arrays, data := tmp_path / "model.bin", schema=schema, verify=True, accept="defaults"
        )
    with pytest.raises(burnstore.SchemaError, match="the length of.*root="):
        burnstore.load(data, schema=schema)
    support.assert_same(burnstore.load(data, schema=schema, root="M<B, 2>"), arrays)


def test_two_structs_of_one_layout_are_told_apart_by_names_or_not_at_all(tmp_path):
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct A { a: Linear } #[derive(Module)] struct B { b: Linear }"
    )
    arrays = {"b.weight": np.ones((1, 2), "f4")}
    assert check_file(saved(arrays, to="bpk"), ["bin"], schema=schema).keys() == arrays.keys()
    burnstore.save(
        arrays, data := tmp_path / "model.bin", schema=schema, verify=True, accept="defaults"
    )
    with pytest.raises(burnstore.SchemaError, match="(?s)several structs fit.*root="):
        burnstore.load(data, schema=schema)
    support.assert_same(burnstore.load(data, schema=schema, root="B"), arrays)


def test_bincode_cut_after_a_length_does_not_pass_for_an_early_layout(tmp_path):
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend> { a: usize, b: Vec<Option<Linear<B>>>, c: [u8; 2] }"
    )
    burnstore.load(bin_with(b"\x00\x02\x00\x00\x00\x00"), schema=schema)
    with pytest.raises(burnstore.FormatError, match="cut short"):
        burnstore.load(bin_with(b"\x00\x02"), schema=schema)


@pytest.mark.parametrize("param_id", ["\x10400000000000", "", "a" * 1025])
def test_no_bincode_is_written_with_an_id_that_could_not_be_read(tmp_path, param_id):
    source = support.mpk({"w": support.param(ONE, param_id)})
    with pytest.raises(burnstore.ConversionError, match="w: the id .* write a .bpk"):
        burnstore.convert(source, tmp_path / "out.bin")
    assert check_file(source, ["bpk"]) == {"w": ("f32", (1,), ONE.tobytes())}


@pytest.mark.parametrize("stamp", ["1.20.1", "", "0.13.2"])
def test_bincode_is_stamped_with_the_release_whose_layout_it_has(tmp_path, stamp):
    flags = np.array([1, 1, 0, 1, 0, 1, 1, 0, 0, 1], bool).reshape(2, 5, 1)
    source = support.mpk({"w": support.param(flags)}, version=stamp)
    assert check_file(source, ["bin"]) == {"w": ("bool", flags.shape, flags.tobytes())}


@pytest.mark.parametrize(
    "param_id", ["00000000-0000-4000-8000-00000F640000", "3ECD49CDICPEA", "w", "é" * 300]
)
@pytest.mark.parametrize("array", [np.ones(1, "i2"), np.arange(6, dtype="f4").reshape(2, 3)])
def test_a_record_names_the_bincode_of_a_model_with_ids_of_its_own(tmp_path, param_id, array):
    def record(**ids):
        item = {name: support.param(array + at, ids[name]) for at, name in enumerate(ids)}
        return support.mpk(item, version="0.14.1")

    source = record(a=param_id, b="3ecd49cdicpeg")
    burnstore.convert(source, out := tmp_path / "out.bin", verify=True, accept="plain-fields")
    burnstore.convert(out, back := io.BytesIO(), to="mpk", schema=source)
    assert msgpack.unpackb(back.getvalue())["item"] == msgpack.unpackb(source)["item"]
    with pytest.raises(burnstore.SchemaError, match="do not fit"):
        burnstore.load(out, schema=record(b="3ecd49cdicpeg", a=param_id))


@pytest.mark.parametrize("momentum", [None, {"velocity": support.tensor(ONE)}])
def test_a_record_names_the_bincode_of_an_optimizer_with_ids_of_its_own(momentum):
    item = {key: {"V1": {"Rank1": {"momentum": momentum}}} for key in ("w", "jl2hlnb8bm12m")}
    source = support.mpk(item, version="0.14.1")
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    burnstore.convert(out.getvalue(), back := io.BytesIO(), to="mpk", schema=source)
    assert msgpack.unpackb(back.getvalue())["item"] == msgpack.unpackb(source)["item"]


@pytest.mark.parametrize(
    "array", [np.ones((0, 0, 1), "i4"), np.array([True, False]), np.zeros(2, "i4")]
)
def test_a_record_names_a_tensor_that_no_scan_finds(array):
    def record(param_id, small):
        return support.mpk({"small": support.tensor(small), "w": support.param(ONE, param_id)})

    burnstore.convert(
        record("3ecd49cdicpea", array), out := io.BytesIO(), to="bin", accept="plain-fields"
    )
    another_run = record("jl2hlnb8bm12m", np.ones_like(array))
    support.assert_same(
        burnstore.load(out.getvalue(), schema=another_run), {"small": array, "w": ONE}
    )
    with pytest.raises(burnstore.SchemaError, match="misshapen: small"):
        burnstore.load(
            out.getvalue(), schema=record("3ecd49cdicpea", np.concatenate([array.T] * 2))
        )


def test_ids_of_a_programs_own_show_that_two_fields_were_swapped():
    params = {name: support.param(ONE * at, f"{name} id") for at, name in enumerate("ab")}
    burnstore.convert(
        support.mpk(params, version="0.14.1"), out := io.BytesIO(), to="bin", accept="plain-fields"
    )
    swapped = support.mpk(dict(reversed(params.items())), version="0.14.1")
    with pytest.raises(burnstore.SchemaError, match="b has a different id"):
        burnstore.load(out.getvalue(), schema=swapped)


def test_a_string_is_not_taken_for_the_dtype_of_a_later_release():
    item = {"empty": support.param({"value": [], "shape": [0]}), "note": "0123456789abc"}
    source = support.mpk(item, version="0.13.2")
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), {"empty": ONE[:0]})


def test_a_named_record_tells_sgd_from_adagrad():
    """A velocity with no negative element looks like a sum of squares."""
    state = {"momentum": {"velocity": support.tensor(np.ones(40, "f4"))}}
    source = support.mpk({"3ecd49cdicpea": {"V1": {"Rank1": state}}})
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), burnstore.load(source))


def test_bincode_from_a_named_record_asks_whether_a_field_is_an_option(tmp_path):
    """Burn takes the constant that starts `head` for None, and loads the model without it."""
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct Head<B: Backend> { scale: f64, w: Param<Tensor<B, 1>> }"
        "#[derive(Module)] struct M<B: Backend> { head: Option<Head<B>> }"
    )
    source = support.mpk({"head": {"scale": None, "w": support.param(ONE)}})
    with support.asks("--accept plain-fields") as caught:
        burnstore.convert(source, io.BytesIO(), to="bin")
    assert "none of these is an Option: head, head.w" in str(caught.value)
    assert not burnstore.convert(source, out := io.BytesIO(), to="bin", schema=schema).notices
    assert b"Settings\x01\x00\x0d3ecd49cdicpea" in out.getvalue()


def test_a_string_before_a_tensor_does_not_make_up_for_an_id_that_a_scan_misses():
    item = {"w": support.param(ONE, "0"), "note": "0000000000", "bare": support.tensor(ONE)}
    source = support.mpk(item, version="0.14.1")
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    with burnstore.open(out.getvalue(), schema=source) as back:
        assert [tensor.stored_id for tensor in back.values()] == ["0", None]


@pytest.mark.parametrize(
    "item",
    [
        {"flag": True, "w": support.param({"value": [], "shape": [0]})},
        {"w": support.param({"value": [32768, 0], "shape": [1, 1, 2]})},
    ],
    ids=["like an optimizer", "like floats"],
)
def test_a_record_reads_early_bincode_that_looks_like_something_else(item):
    source = support.mpk(item, version="0.13.2")
    burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), burnstore.load(source))


@pytest.mark.parametrize(
    ("declared", "values"), [("i16", [1, 70_000]), ("u8", [-1, 2]), ("f32", [1, 2])]
)
def test_no_early_bincode_has_integers_of_another_type_than_it_declares(declared, values):
    root = support.record({"w": support.param({"value": values, "shape": [2]})}, version="0.13.2")
    root["metadata"]["int"] = declared
    source = msgpack.packb(root)
    with pytest.raises(burnstore.ConversionError, match=f"w: .*hold only {declared}.*0.14"):
        burnstore.convert(source, io.BytesIO(), to="bin")
    burnstore.convert(source, out := io.BytesIO(), to="bin", burn="0.14", accept="plain-fields")
    assert burnstore.load(out.getvalue(), schema=source)["w"].tolist() == values


ONES = np.ones(2, "f4")


def rust_model(folder, fields):
    (path := folder / "model.rs").write_text(
        f"#[derive(Module)] struct Model<B: Backend> {{ {fields} }}"
    )
    return path


def bin_param(array, dtype_index, number=0):
    """Small enough that each varint is one byte."""
    head = b"\x0d%012d0" % number + bytes([array.nbytes])
    return head + array.tobytes() + bytes([array.ndim, *array.shape, dtype_index])


@pytest.mark.parametrize(("version", "index"), [("0.16.1", 2), ("0.17.1", 3)])
def test_f16_has_two_indices_in_bincode(tmp_path, version, index):
    half = np.array([1, -2, 0.1], "f2")
    data = bin_with(bin_param(half, index), version, "Half")
    schema = rust_model(tmp_path, "w: Param<Tensor<B, 1>>")
    assert_same(burnstore.load(data, schema=schema), {"w": half})
    with ignoring_notices():
        assert [tensor.dtype for tensor in burnstore.open(data).values()] == ["f16"]


def test_bincode_with_more_tensors_than_its_schema(tmp_path):
    data = bin_with(b"".join(bin_param(ONES, 1, number) for number in range(20)))
    schema = rust_model(tmp_path, "w: [Param<Tensor<B, 1>>; 18]")
    end = len(data) - 2 * len(bin_param(ONES, 1))
    with pytest.raises(burnstore.SchemaError, match=f"byte {end}"):
        burnstore.load(data, schema=schema)


@needs_shared
def test_bincode_with_a_checkpoint_of_other_sizes_as_its_schema():
    with pytest.raises(burnstore.SchemaError, match=r"fc1\.weight.*\[1600, 256\].*\[1600, 128\]"):
        burnstore.load(CORPUS / "mnist-0.21.bin", schema=CORPUS / "mnist-0.22.bpk")
