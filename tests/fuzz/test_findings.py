"""What fuzzing has found, each reduced to its cause, and proof that the checks can fail."""

import io
import json
import tracemalloc

import msgpack
import numpy as np
import pytest
import support
from fuzz.builders import bin_with, saved
from fuzz.checks import check_file
from fuzz.hostile import bomb
from fuzz.targets import TARGETS

import burnstore
from burnstore.core.notices import Notices
from burnstore.core.payloads import Span
from burnstore.streams.gzip import inflate
from burnstore.streams.sources import MemorySource

ONE = np.ones(1, "f4")


@pytest.mark.parametrize("element", [1.5, -1, None, "x", [0]])
def test_a_bare_tensor_with_a_bad_element_is_not_taken_for_a_struct(element):
    tensor = {"bytes": [0, element, 0, 0], "shape": [1], "dtype": "F32"}
    with pytest.raises(burnstore.FormatError, match="moment"):
        burnstore.load(support.json_record({"moment": tensor}))


def test_safetensors_with_ids_and_mixed_widths_is_rewritten_unchanged():
    tensors = {
        name: burnstore.TensorSnapshot.from_array(name, np.ones(1, dtype), param_id=1)
        for name, dtype in (("narrow", "f2"), ("wide", "f8"))
    }
    data = saved(tensors, to="safetensors")
    assert saved(burnstore.open(data), to="safetensors") == data


def test_cut_bincode_does_not_pass_for_a_later_layout(tmp_path):
    """From 0.21 a Conv2d's three pairs of constants take three bytes less."""
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend> { conv: Conv2d<B> }"
    )
    arrays = {"conv.weight": np.ones((1, 1, 1, 1), "f4")}
    cut = saved(arrays, to="bin", burn="0.20", schema=schema)[:-3]
    with pytest.raises(burnstore.FormatError, match="cut short.*--source-burn 0.21"):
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
        data = saved(record, to="bin")
        support.assert_same(burnstore.load(data, schema=record), {"weight": weight})


def test_a_gzip_bomb_is_refused_before_it_is_unpacked():
    source, limits = MemorySource(bomb(b"", b" ", 300)), burnstore.Limits(inflated_bytes=200 << 20)
    sizes = []
    with pytest.raises(burnstore.FormatError, match="`inflated_bytes`"):
        sizes += map(len, inflate(source, limits, Notices()))
    assert 0 < sum(sizes) < 50 << 20
    assert sum(map(len, inflate(source, burnstore.Limits(), Notices()))) == 300 << 20


def test_the_checks_catch_a_misread(monkeypatch):
    data, read = support.mpk({"w": support.param(ONE)}), Span.chunks
    assert check_file(data) == {"w": ("f32", (1,), ONE.tobytes())}
    monkeypatch.setattr(Span, "chunks", lambda span: (bytes(c)[::-1] for c in read(span)))
    with pytest.raises(AssertionError):
        check_file(data)


def test_the_checks_catch_a_stray_exception(monkeypatch):
    monkeypatch.setattr(json, "loads", lambda *_, **__: [][0])
    with pytest.raises(IndexError):
        TARGETS["shards"].check(b'{"weight_map": {"a": "one.safetensors"}}')


def test_a_string_that_looks_like_an_id_needs_rust_source(tmp_path):
    source, out = tmp_path / "run.rs", tmp_path / "out.bin"
    source.write_text("#[derive(Record)] struct Run { id: String, best: Option<f64> }")
    burnstore.convert(support.mpk({"id": "mopba8rilg", "best": None}), out)
    assert out.read_bytes().endswith(b"\x0amopba8rilg\x00")
    with pytest.raises(burnstore.FormatError, match="If it is whole, pass its Rust source"):
        burnstore.load(out)
    burnstore.convert(out, tmp_path / "back.mpk", schema=source)
    assert b"\xa2id\xaamopba8rilg\xa4best\xc0" in (tmp_path / "back.mpk").read_bytes()


@pytest.mark.parametrize("text", ["mopba8rilg", "0123456789abc", "a\n0a", "$0f-"])
@pytest.mark.parametrize("comes_last", [False, True])
def test_a_checkpoint_with_strings_tells_one_from_a_cut_parameter(text, comes_last):
    fields = [("note", text), ("w", support.param(ONE))]
    source = support.mpk(dict(fields[::-1] if comes_last else fields))
    burnstore.convert(source, out := io.BytesIO(), to="bin")
    data = out.getvalue()
    with pytest.warns(burnstore.BurnstoreWarning, match="numbers or strings"):
        support.assert_same(burnstore.load(data, schema=source), {"w": ONE})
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
        burnstore.save(arrays, data := tmp_path / "model.bin", schema=schema, verify=True)
    with pytest.raises(burnstore.SchemaError, match="the length of.*--root"):
        burnstore.load(data, schema=schema)
    support.assert_same(burnstore.load(data, schema=schema, root="M<B, 2>"), arrays)


def test_a_scalar_comes_back_from_a_plan_without_the_rank_that_burn_needs():
    back = TARGETS["plan"].check(b'version = 1\ndrop = ["*"]\n[tensors]\ns = "scale"')
    assert back["scale"].shape == ()


def test_a_plans_ranges_are_refused_before_they_are_listed():
    rule = f's = {{ from = "scale", for = {{ i = "{",".join(["0..9999"] * 2000)}" }} }}'
    tracemalloc.start()
    try:
        assert TARGETS["plan"].check(f"version = 1\n[tensors]\n{rule}".encode()) is None
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_two_structs_of_one_layout_are_told_apart_by_names_or_not_at_all(tmp_path):
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct A { a: Linear } #[derive(Module)] struct B { b: Linear }"
    )
    arrays = {"b.weight": np.ones((1, 2), "f4")}
    assert check_file(saved(arrays, to="bpk"), ["bin"], schema=schema).keys() == arrays.keys()
    burnstore.save(arrays, data := tmp_path / "model.bin", schema=schema, verify=True)
    with pytest.raises(burnstore.SchemaError, match="several structs fit.*--root"):
        burnstore.load(data, schema=schema)
    support.assert_same(burnstore.load(data, schema=schema, root="B"), arrays)


@pytest.mark.parametrize(
    ("items", "names"),
    [
        ("Vec<Param<Tensor<B, 2>>>, Linear<B>", {"a.0": "a.0.0", "a.weight": "a.1.weight"}),
        ("Embedding<B>, Param<Tensor<B, 2>>", {"a.weight": "a.0.weight", "a": "a.1"}),
        ("usize, Vec<Linear<B>>", {"a.0.weight": "a.1.0.weight", "a.1.weight": "a.1.1.weight"}),
        ("Option<Linear<B>>, Linear<B>", {"a.weight": "a.1.weight"}),
        ("Option<Linear<B>>, (Param<Tensor<B, 2>>, usize)", {"a": "a.1.0"}),
        ("Vec<Linear<B>>, Vec<Linear<B>>", {"a.0.weight": None}),
    ],
)
def test_any_tuple_comes_out_of_a_store_of_burn_0_19_or_is_refused(tmp_path, items, names):
    (schema := tmp_path / "model.rs").write_text(
        f"#[derive(Module)] struct M<B: Backend> {{ a: ({items}) }}"
    )
    arrays = {name: np.full((1, 1), at, "f4") for at, name in enumerate(names)}
    source, out = saved(arrays, to="bpk", burn="0.19"), tmp_path / "out.bpk"
    if None in names.values():
        with pytest.raises(burnstore.SchemaError, match="unused: a.0.weight"):
            burnstore.convert(source, out, burn="0.22", schema=schema)
    else:
        burnstore.convert(source, out, burn="0.22", schema=schema)
        support.assert_same(burnstore.load(out), {names[n]: array for n, array in arrays.items()})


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
    burnstore.convert(source, out := tmp_path / "out.bin", verify=True)
    burnstore.convert(out, back := io.BytesIO(), to="mpk", schema=source)
    assert msgpack.unpackb(back.getvalue())["item"] == msgpack.unpackb(source)["item"]
    with pytest.raises(burnstore.SchemaError, match="do not fit"):
        burnstore.load(out, schema=record(b="3ecd49cdicpeg", a=param_id))


@pytest.mark.parametrize("step", ["permute 1 0 1", "permute 2 3", "split 0 9", "rotary 3", "turn"])
def test_a_remembered_plan_that_cannot_have_run_is_not_undone(tmp_path, step):
    history = {"w": ["source", False, 0, 1, True, [[["source", [2, 2]]], [step]]]}
    source = support.bpk({"w": np.eye(2, dtype="f4")}, {"burnstore.pytorch": json.dumps(history)})
    with pytest.raises(burnstore.ConversionError, match="w: its plan cannot be undone.*fuse"):
        burnstore.convert(source, tmp_path / "out.safetensors", to_pytorch=True, fuse=True)


@pytest.mark.parametrize("shape", [[0] + [1] * 40, [0, 10**23], [0, 1 << 32, 1 << 32]])
def test_no_plan_makes_a_shape_that_could_not_be_read(tmp_path, shape):
    rule = f'e = {{ from = "empty", do = "reshape {" ".join(map(str, shape))}" }}'
    (plan := tmp_path / "plan.toml").write_text(f"version = 1\n[tensors]\n{rule}")
    history = {"empty": ["source", False, 0, 1, True, [[["source", shape]], ["reshape 0 4"]]]}
    source = support.bpk({"empty": np.ones((0, 4), "f4")}, {"format": "pt"})
    with pytest.raises(burnstore.ConversionError, match="cannot give the shape"):
        burnstore.convert(source, tmp_path / "out.bpk", plan=plan)
    source = support.bpk(burnstore.load(source), {"burnstore.pytorch": json.dumps(history)})
    with pytest.raises(burnstore.ConversionError, match="cannot give the shape"):
        burnstore.convert(source, tmp_path / "out.safetensors", to_pytorch=True, fuse=True)


def test_no_plan_joins_more_empty_rows_than_an_array_can_have(tmp_path):
    (plan := tmp_path / "plan.toml").write_text('version = 1\n[tensors]\ne.from = ["a", "b"]')
    source = support.bpk(dict.fromkeys("ab", np.ones((1 << 58, 0), "f4")), {"format": "pt"})
    with pytest.raises(burnstore.ConversionError, match="by joining rows"):
        burnstore.convert(source, tmp_path / "out.bpk", plan=plan)


@pytest.mark.parametrize("momentum", [None, {"velocity": support.tensor(ONE)}])
def test_a_record_names_the_bincode_of_an_optimizer_with_ids_of_its_own(momentum):
    item = {key: {"V1": {"Rank1": {"momentum": momentum}}} for key in ("w", "jl2hlnb8bm12m")}
    source = support.mpk(item, version="0.14.1")
    burnstore.convert(source, out := io.BytesIO(), to="bin")
    burnstore.convert(out.getvalue(), back := io.BytesIO(), to="mpk", schema=source)
    assert msgpack.unpackb(back.getvalue())["item"] == msgpack.unpackb(source)["item"]


@pytest.mark.parametrize(
    "array", [np.ones((0, 0, 1), "i4"), np.array([True, False]), np.zeros(2, "i4")]
)
def test_a_record_names_a_tensor_that_no_scan_finds(array):
    def record(param_id, small):
        return support.mpk({"small": support.tensor(small), "w": support.param(ONE, param_id)})

    burnstore.convert(record("3ecd49cdicpea", array), out := io.BytesIO(), to="bin")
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
    burnstore.convert(support.mpk(params, version="0.14.1"), out := io.BytesIO(), to="bin")
    swapped = support.mpk(dict(reversed(params.items())), version="0.14.1")
    with pytest.raises(burnstore.SchemaError, match="b has another id"):
        burnstore.load(out.getvalue(), schema=swapped)


def test_a_string_is_not_taken_for_the_dtype_of_a_later_release():
    item = {"empty": support.param({"value": [], "shape": [0]}), "note": "0123456789abc"}
    source = support.mpk(item, version="0.13.2")
    burnstore.convert(source, out := io.BytesIO(), to="bin")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), {"empty": ONE[:0]})


def test_a_named_record_tells_sgd_from_adagrad():
    """A velocity with no negative element looks like a sum of squares."""
    state = {"momentum": {"velocity": support.tensor(np.ones(40, "f4"))}}
    source = support.mpk({"3ecd49cdicpea": {"V1": {"Rank1": state}}})
    burnstore.convert(source, out := io.BytesIO(), to="bin")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), burnstore.load(source))


def test_bincode_from_a_named_record_says_that_it_took_no_field_for_an_option(tmp_path):
    """Burn takes the constant that starts `head` for None, and loads the model without it."""
    (schema := tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct Head<B: Backend> { scale: f64, w: Param<Tensor<B, 1>> }"
        "#[derive(Module)] struct M<B: Backend> { head: Option<Head<B>> }"
    )
    source = support.mpk({"head": {"scale": None, "w": support.param(ONE)}})
    [notice] = burnstore.convert(source, io.BytesIO(), to="bin").notices
    assert "took no field for an Option (head, head.w)" in notice
    assert not burnstore.convert(source, out := io.BytesIO(), to="bin", schema=schema).notices
    assert b"Settings\x01\x00\x0d3ecd49cdicpea" in out.getvalue()


def test_no_fusing_joins_more_empty_rows_than_an_array_can_have():
    parts = ("query", "key", "value", "output")
    source = support.bpk({f"attn.{part}.weight": np.ones((0, 1 << 58), "f4") for part in parts})
    options = {"to_pytorch": True, "fuse": True, "kind": {"attn": "MultiHeadAttention"}}
    with pytest.raises(burnstore.ConversionError, match="by joining rows.*fuse"):
        burnstore.convert(source, io.BytesIO(), to="safetensors", **options)


def test_a_string_before_a_tensor_does_not_make_up_for_an_id_that_a_scan_misses():
    item = {"w": support.param(ONE, "0"), "note": "0000000000", "bare": support.tensor(ONE)}
    source = support.mpk(item, version="0.14.1")
    burnstore.convert(source, out := io.BytesIO(), to="bin")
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
    burnstore.convert(source, out := io.BytesIO(), to="bin")
    support.assert_same(burnstore.load(out.getvalue(), schema=source), burnstore.load(source))


@pytest.mark.parametrize(
    ("declared", "values"), [("i16", [1, 70_000]), ("u8", [-1, 2]), ("f32", [1, 2])]
)
def test_no_early_bincode_has_integers_of_another_type_than_it_declares(declared, values):
    root = support.record({"w": support.param({"value": values, "shape": [2]})}, version="0.13.2")
    root["metadata"]["int"] = declared
    source = msgpack.packb(root)
    with pytest.raises(burnstore.ConversionError, match=f"w: .*only have {declared}.*0.14"):
        burnstore.convert(source, io.BytesIO(), to="bin")
    burnstore.convert(source, out := io.BytesIO(), to="bin", burn="0.14")
    assert burnstore.load(out.getvalue(), schema=source)["w"].tolist() == values
