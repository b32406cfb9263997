"""Reading and writing bincode whose types come from Rust source or from the built-ins."""

import gzip
import hashlib
import io
import json
import struct

import ml_dtypes
import msgpack
import numpy as np
import pytest
import safetensors.numpy
from formats.bincode_bytes import (
    CONSTANT,
    NONE,
    SOME,
    Burn,
    id_of,
    module,
    string,
    varint,
    weights,
    zigzag,
)
from support import (
    CORPUS,
    asks,
    assert_same,
    ignoring_notices,
    json_record,
    mpk,
    needs_shared,
    param,
    run_cli,
)

import burnstore
from burnstore import FormatError, Limits, SchemaError
from burnstore.core.errors import LimitError
from burnstore.streams.sources import MemorySource

W, BIAS = weights(3, 2), weights(2)
LINEAR = module("fc: Linear<B>")
CORPUS_FILES = ["linear-0.17"] + [
    f"mnist-{version}" for version in ("0.7", "0.8", "0.13-stamped-0.15", "0.14", "0.19", "0.21")
]


@pytest.fixture
def rust(tmp_path):
    def write(code):
        (tmp_path / "model.rs").write_text(code)
        return tmp_path / "model.rs"

    return write


def converted(data, to="bin", **options):
    out = io.BytesIO()
    burnstore.convert(data, out, to=to, **options)
    return out.getvalue()


def item_of(data, **options):
    return msgpack.unpackb(converted(data, "mpk", **options))["item"]


@needs_shared
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", CORPUS_FILES)
def test_corpus(name, named):
    path, schema = CORPUS / f"{name}.bin", CORPUS / "schemas" / f"{name}.rs" if named else None
    expected = json.loads((CORPUS / "expected" / f"{name}.bin.json").read_text())
    with ignoring_notices(), burnstore.open(path, schema=schema) as checkpoint:
        for index, (tensor, entry) in enumerate(zip(checkpoint.values(), expected, strict=True)):
            assert tensor.name == (entry["name"] if named else f"param_{index}")
            assert (tensor.dtype.upper(), list(tensor.shape)) == (entry["dtype"], entry["shape"])
            assert tensor.stored_id == entry["param_id"]
            assert hashlib.sha256(tensor.numpy()).hexdigest() == entry["sha256"]
    assert converted(path, schema=schema) == path.read_bytes()


@needs_shared
@pytest.mark.parametrize(("old", "new"), [("0.19", "0.21"), ("0.21", "0.19")])
def test_one_release_becomes_what_burn_wrote_for_another(old, new):
    result = converted(
        CORPUS / f"mnist-{old}.bin", schema=CORPUS / f"schemas/mnist-{old}.rs", burn=new
    )
    expected = (CORPUS / f"mnist-{new}.bin").read_bytes()
    item, expected = (data.rpartition(b"PrecisionSettings")[2] for data in (result, expected))
    if new == "0.19":  # 0.21 does not store that `pool` is set, and Burn leaves it as it is
        assert len(item) == len(expected) - 2
    else:
        assert item == expected


@needs_shared
def test_a_schema_of_fewer_tensors_names_the_first_mismatch():
    with pytest.raises(SchemaError, match=r"conv1\.activation \(byte 841\)"):
        burnstore.load(CORPUS / "mnist-0.14.bin", schema=CORPUS / "schemas/mnist-0.19.rs")


@needs_shared
@pytest.mark.parametrize("name", ["optim", "scheduler", "half"])
def test_named_records_of_built_ins_pass_through_bincode(name):
    path = CORPUS / f"guide-0.16-{name}.mpk.gz"
    data = converted(path, accept="plain-fields")
    back = item_of(data, schema=path if name == "half" else None, accept="scheduler")
    assert back == msgpack.unpackb(gzip.decompress(path.read_bytes()))["item"]


@pytest.mark.parametrize("stamp", [None, "0.16.0", "0.17.0", "unknown"])
@pytest.mark.parametrize("minor", [13, 16, 17])
def test_f16_is_f16_whatever_its_index_and_the_stamp(minor, stamp, rust):
    burn, half = Burn(minor, "Half"), W.astype(np.float16)
    data = burn.file(burn.linear(half), stamp=stamp)
    assert_same(burnstore.load(data, schema=rust(LINEAR)), {"fc.weight": half})
    with ignoring_notices():
        assert_same(burnstore.load(data), {"param_0": half})


@pytest.mark.parametrize("named", [True, False])
def test_tensors_must_agree_with_the_metadata(named, rust):
    burn = Burn(17)
    with pytest.raises(
        burnstore.BurnstoreError, match="is f16, but the record's metadata says f32"
    ):
        burnstore.load(
            burn.file(burn.linear(W.astype("f2"))), schema=rust(LINEAR) if named else None
        )


KITCHEN = module(
    "conv: Conv2d<B>, sizes: [usize; 2], pool: Option<MaxPool2d>, steps: Vec<usize>,"
    " pair: (Linear<B>, usize), ids: Param<Tensor<B, 1, Int>>, mask: Param<Tensor<B, 1, Bool>>"
)


def kitchen(burn):
    constant = b"" if burn.minor == 7 else CONSTANT
    floats, integers = {"Half": "f2 i2", "Full": "f4 i4", "Double": "f8 i8"}[burn.precision].split()
    arrays = {
        "conv.weight": weights(4, 3, 5, 5, dtype=floats),
        "pair.0.weight": W.astype(floats),
        "ids": np.array([0, -1, 125, 126, -32768, 32767], integers),
        "mask": np.array([True, False, True]),
    }
    array = (varint(2) if burn.minor < 12 else b"") + constant * 2
    user = array + SOME + constant + varint(3) + constant * 3
    if burn.minor == 21:
        array, user = CONSTANT, CONSTANT * 3
    return arrays, burn.file(
        burn.linear(arrays["conv.weight"]) + array * 3 + constant * 2 + user,
        burn.linear(arrays["pair.0.weight"]) + constant,
        burn.param(arrays["ids"]) + burn.param(arrays["mask"]),
    )


@pytest.mark.parametrize("precision", ["Half", "Full", "Double"])
@pytest.mark.parametrize("minor", [7, 8, 12, 13, 14, 16, 17, 20, 21])
def test_every_layout_is_read_and_rewritten(minor, precision, rust):
    arrays, data = kitchen(Burn(minor, precision))
    assert_same(burnstore.load(data, schema=rust(KITCHEN)), arrays)
    assert converted(data, schema=rust(KITCHEN)) == data
    assert converted(data) == data
    unzipped = gzip.decompress(converted(data, "bin.gz"))
    assert b"BinGzFileRecorder" in unzipped
    assert unzipped.endswith(data.rpartition(b"PrecisionSettings")[2])


@pytest.mark.parametrize("minor", [13, 21])
def test_every_cut_and_every_flipped_bit_is_refused_or_read(minor, rust):
    from burnstore.schema.rust import read_rust

    burn = Burn(minor, "Half")
    data = burn.file(varint(1), burn.linear(W.astype("f2"), BIAS.astype("f2")), CONSTANT)
    schema = tuple(read_rust(str(rust(module("layers: Vec<Linear<B>>, act: Relu")))))
    first = len(burn.file())
    for end in range(first, len(data)):
        if minor > 13 or end < len(data) - 1:  # without its last constant, this is a 0.7 record
            with pytest.raises(burnstore.BurnstoreError):
                burnstore.load(data[:end], schema=schema)
    refused = 0
    for offset in range(first, len(data)):
        for given in (schema, None):
            damaged = bytearray(data)
            damaged[offset] ^= 0xFC
            try:
                with ignoring_notices():
                    burnstore.load(damaged, schema=given)
            except burnstore.BurnstoreError:
                refused += 1
    assert refused > 30


def test_only_whitespace_may_follow(rust):
    burn = Burn(21)
    data = burn.file(burn.linear(W))
    assert_same(burnstore.load(data + b"\r\n", schema=rust(LINEAR)), {"fc.weight": W})
    assert converted(data + b"\n", schema=rust(LINEAR)) == data + b"\n"
    with pytest.raises(SchemaError, match="ends after 1 tensor, with 2 bytes left over"):
        burnstore.load(data + b"\0\0", schema=rust(LINEAR))


def test_an_absent_bias_has_no_entry_and_stays_absent(rust):
    burn = Burn(21)
    data = burn.file(burn.linear(W))
    assert item_of(data, schema=rust(LINEAR)) == {
        "fc": {"weight": param(W, id_of(1)), "bias": None}
    }


def test_layouts_that_differ_need_the_stamp_or_the_user(rust):
    schema, burn = rust(module("fc: Linear<B>, act: Activation<B>")), Burn(20)
    parts = burn.linear(W), varint(5), CONSTANT

    def variant(stamp, **options):
        return item_of(burn.file(*parts, stamp=stamp), schema=schema, **options)["act"]

    assert variant("0.20.1") == {"Sigmoid": None}
    assert variant("0.21.0") == {"Selu": None}
    assert variant("0.21.0", source_burn="0.20") == {"Sigmoid": None}
    with pytest.raises(SchemaError, match="(?s)as Burn 0.19 or as Burn 0.21.*source_burn="):
        variant("0.18.0")


def test_the_first_pre_releases_of_0_21_have_its_variants_and_the_old_constants(rust):
    schema, burn = rust(module("fc: Linear<B>, size: [usize; 2], act: Activation<B>")), Burn(21)
    data = burn.file(burn.linear(W), CONSTANT * 2, varint(7), CONSTANT, stamp="0.21.0-pre.2")
    assert item_of(data, schema=schema)["act"] == {"Tanh": None}


@pytest.mark.parametrize("release", ["0.14", "0.16", "0.17", "0.21"])
@pytest.mark.parametrize(("kept", "cast"), [("f4", "f16"), ("f4", "bf16"), ("f2", "bf16")])
def test_mixed_floats_read_back(release, kept, cast, rust):
    arrays = {"fc.weight": W.astype(kept), "fc.bias": BIAS.astype(kept)}
    source = safetensors.numpy.save(arrays)
    data = converted(source, schema=rust(LINEAR), burn=release, dtype=cast, keep="*.bias")
    narrow = np.float16 if cast == "f16" else ml_dtypes.bfloat16
    arrays["fc.weight"] = arrays["fc.weight"].astype(narrow)
    assert_same(burnstore.load(data, schema=rust(LINEAR)), arrays)
    with ignoring_notices():
        assert [each.dtype for each in burnstore.load(data).values()] == [narrow, kept]


def test_values_of_a_derived_record(rust):
    schema = rust(
        LINEAR + "#[derive(Record)] struct State<B: Backend> { model: ModelRecord<B>, epoch: usize,"
        " delta: i32, small: i8, rate: f32, loss: Option<f64>, done: bool, name: String,"
        " mean: Tensor<B, 1> }"
    )
    burn = Burn(21)
    data = burn.file(
        burn.linear(W) + varint(70_000) + zigzag(-300) + b"\xfe" + struct.pack("<f", 0.5),
        SOME + struct.pack("<d", 0.1) + b"\1" + string("größe") + burn.tensor(BIAS),
    )
    with burnstore.open(data, schema=schema) as checkpoint:
        assert list(checkpoint) == ["model.fc.weight", "mean"]
        values = [70_000, -300, -2, 0.5, 0.1, True]
        assert list(checkpoint.scalars.values()) == values
    named = converted(data, "mpk", schema=schema)
    assert converted(named, schema=schema) == data
    with pytest.raises(SchemaError, match="epoch: the type of this number"):
        converted(named)


def states(burn):
    t = burn.tensor(W)
    extra = NONE if burn.minor == 21 else b""
    yield varint(300) + t * 2 + extra, ["momentum.moment_1", "momentum.moment_2"]
    yield SOME + t, ["momentum.velocity"]
    yield NONE, []
    yield varint(7) + t, ["lr_decay.sum"]
    yield t + NONE + t + SOME + t, ["square_avg.square_avg", "centered.avg", "momentum.buf"]
    if burn.minor == 21:
        names = ("exp_avg", "exp_avg_sq", "exp_avg_diff", "neg_pre_grad")
        yield varint(2) + t * 4, [f"momentum.{name}" for name in names]


@pytest.mark.parametrize("minor", [13, 16, 21])
def test_optimizers_need_no_schema(minor, rust):
    burn = Burn(minor)
    for state, names in states(burn):
        data = burn.file(varint(2), *(string(burn.next_id()) + b"\0\2" + state for _ in range(2)))
        for schema in (None, rust(LINEAR)):
            with burnstore.open(data, schema=schema) as checkpoint:
                assert checkpoint.kind == "optimizer"
                assert [name.partition(".")[2] for name in checkpoint] == names * 2
                assert all(name.startswith(f"{t.param_id}.") for name, t in checkpoint.items())
        assert converted(data) == data
        if minor < 20 or names != ["momentum.velocity"]:
            assert converted(converted(data, "mpk")) == data
        with pytest.raises(FormatError):
            burnstore.load(data[:-2])


def test_adagrad_after_one_step_has_sgds_bytes_but_no_negatives(rust):
    burn = Burn(21)
    data = burn.file(varint(1), string(id_of(1)), b"\0\2\1", burn.tensor(weights(5, 5) ** 2))
    [name] = burnstore.load(data, accept="adagrad")
    assert name.endswith(".lr_decay.sum")
    root = "HashMap<ParamId, AdaptorRecord<Sgd, B>>"
    [name] = burnstore.load(data, schema=rust(LINEAR), root=root)
    assert name.endswith(".momentum.velocity")


def test_a_named_record_does_not_tell_muon_from_sgd(rust):
    burn = Burn(21)
    data = burn.file(varint(1), string(id_of(1)), b"\0\2", burn.tensor(W))
    assert converted(data) == data
    named = converted(data, "mpk")
    with asks("--accept sgd", "--accept muon"):
        converted(named)
    assert converted(named, accept="muon") == data
    root = "HashMap<ParamId, AdaptorRecord<Muon, B>>"
    assert converted(named, schema=rust(LINEAR), root=root) == data


@pytest.mark.parametrize(
    ("minor", "spelled", "item"),
    [
        (21, b"", None),
        (21, varint(10), 10),
        (21, varint(2**64 - 1), 2**64 - 1),
        (21, struct.pack("<d", 0.003), 0.003),
        (14, struct.pack("<dd", 0.1, -0.01) + varint(9), [0.1, -0.01, 9]),
        (21, b"\2\0\5\3\7", {"schedulers": [{"Linear": 5}, {"Noam": 7}]}),
    ],
)
def test_schedulers_need_no_schema(minor, spelled, item):
    data = Burn(minor).file(spelled)
    with burnstore.open(data, accept="scheduler") as checkpoint:
        assert checkpoint.kind == "scheduler"
    options = {"lr_schedule": "linear"} if isinstance(item, int) else {"accept": "scheduler"}
    assert item_of(data, **options) == item
    assert converted(converted(data, "mpk", **options), **options) == data


@pytest.mark.parametrize(
    ("item", "lack"),
    [
        ({"layers": [{"w": param(W)}]}, "layers: whether this is a Vec, an array or a tuple"),
        ({"block": {"Basic": {"w": param(W)}}}, "block: the index of the variant Basic"),
    ],
)
def test_writing_says_which_types_are_lacking(item, lack):
    with pytest.raises(SchemaError, match=lack):
        converted(mpk(item))


def test_collapsed_constants_and_flat_names_do_not_give_a_layout():
    with pytest.raises(SchemaError, match="whether sizes are arrays"):
        converted(mpk({"w": param(W), "sizes": None}, version="0.21.0"), burn="0.20")
    with pytest.raises(SchemaError, match="the order of its fields"):
        converted(safetensors.numpy.save({"fc.weight": W}))


@pytest.mark.parametrize(("release", "spelled"), [("0.13", SOME + CONSTANT), ("0.14", NONE)])
def test_an_option_of_a_constant_is_left_as_the_model_has_it(release, spelled, rust):
    schema = rust(module("pool: Option<MaxPool2d>, w: Param<Tensor<B, 2>>"))
    data = converted(mpk({"pool": None, "w": param(W, id_of(1))}), schema=schema, burn=release)
    assert data.endswith(b"Settings" + spelled + Burn(int(release[2:])).param(W, id_of(1)))


def test_sorted_keys_do_not_give_an_order():
    root = json.loads(json_record({"b": param(W), "a": param(W)}))
    with pytest.raises(SchemaError, match="sorted the keys"):
        converted(json.dumps(root, sort_keys=True).encode())


def test_a_struct_with_a_built_ins_fields_in_another_order_keeps_its_own():
    burn = Burn(20)
    named = mpk({"bias": param(BIAS, id_of(1)), "weight": param(W, id_of(2))})
    assert converted(named, accept="plain-fields").endswith(
        b"Settings" + burn.param(BIAS) + burn.param(W)
    )


@pytest.mark.parametrize("named", [True, False])
def test_limits(named, rust):
    burn = Burn(21)
    data = burn.file(varint(5000), *(burn.linear(W) for _ in range(5000)))
    schema = rust(module("layers: Vec<Linear<B>>")) if named else None
    assert converted(data, schema=schema) == data
    for limits in [Limits(tensors=4999), Limits(rank=1), Limits(header_bytes=1000)]:
        with pytest.raises(LimitError):
            burnstore.load(data, schema=schema, limits=limits)


def test_a_length_is_doubted(rust):
    schema = rust(module("layers: Vec<Vec<Linear<B>>>"))
    with pytest.raises(SchemaError, match="items cannot fit in"):
        burnstore.load(Burn(21).file(varint(1 << 60), bytes(9)), schema=schema)
    with pytest.raises(LimitError, match="values"):
        burnstore.load(
            Burn(21).file(varint(200), bytes(200)), schema=schema, limits=Limits(values=99)
        )


class Counting(MemorySource):
    count = 0

    def read_into(self, offset, out):
        self.count += len(out)
        super().read_into(offset, out)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("minor", "precision", "most"), [(21, "Full", 0.05), (13, "Half", 1.6)])
def test_indexing_steps_over_data_and_walks_varints_once(minor, precision, most, named, rust):
    burn = Burn(minor, precision)
    layer = burn.linear(weights(500, 400, dtype="f2" if precision == "Half" else "f4"))
    source = Counting(burn.file(layer * 4, stamp="0.19.0"))
    schema = rust(module("layers: [Linear<B>; 4]")) if named else None
    with ignoring_notices(), burnstore.open(source, schema=schema) as checkpoint:
        assert len(checkpoint) == 4
    assert source.count < most * source.size


def test_the_command_line(tmp_path, rust):
    burn = Burn(21)
    (tmp_path / "model.bin").write_bytes(burn.file(burn.linear(W, BIAS)))
    refused = run_cli("convert", "model.bin", "model.bpk", cwd=tmp_path)
    assert refused.returncode == 1 and "--schema" in refused.stderr
    rust(LINEAR)
    assert (
        run_cli("convert", "model.bin", "model.bpk", "--schema", ".", cwd=tmp_path).returncode == 0
    )
    assert_same(burnstore.load(tmp_path / "model.bpk"), {"fc.weight": W, "fc.bias": BIAS})
