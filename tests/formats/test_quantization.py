"""Quantized tensors. The floats come from Burn, or from plain NumPy for sizes beyond a fixture."""

import json
import tracemalloc

import numpy as np
import pytest
from conformance.frozen import Fixture, array_of, fixtures, minor
from support import bpk_header, json_record, mpk, param, raw_bpk, run_cli

import burnstore
from burnstore.core.errors import ConversionError, FormatError

pytestmark = pytest.mark.filterwarnings("ignore::burnstore.BurnstoreWarning")
QUANTIZED = fixtures("quantized", "ragged", "packed", "schemes", "packings")


def floats_from_burn(fixture):
    """Before 0.22 the CPU backend takes no narrow values, so 0.22 speaks for the same bytes."""
    if fixture.model == "quantized":
        return {name: array_of(each) for name, each in fixture.expected["outputs"].items()}
    if fixture.model == "packed":
        later = fixture._replace(release="0.22")
        for ours, theirs in zip(
            fixture.expected["tensors"], later.expected["tensors"], strict=True
        ):
            assert ours["hex"] == theirs["hex"]
            assert ours["floats"] in (None, theirs["floats"])
        fixture = later
    return {each["name"]: array_of(each["floats"]) for each in fixture.expected["tensors"]}


def assert_floats(found, expected):
    assert {name: (a.dtype, a.shape, a.tobytes()) for name, a in found.items()} == {
        name: (a.dtype, a.shape, a.tobytes()) for name, a in expected.items()
    }


@pytest.mark.parametrize("fixture", QUANTIZED, ids=str)
def test_the_floats_are_burns(fixture, tmp_path):
    expected = floats_from_burn(fixture)
    with burnstore.open(fixture.path, **fixture.options) as checkpoint:
        assert {tensor.dtype for tensor in checkpoint.values()} == {"qfloat"}
        assert_floats({name: tensor.numpy() for name, tensor in checkpoint.items()}, expected)
    path = tmp_path / "out.safetensors"
    burnstore.convert(fixture.path, path, dequantize=True, sync=False, **fixture.options)
    assert_floats(burnstore.load(path), expected)


def respellings():
    for source in QUANTIZED:
        for twin in fixtures(source.model):
            shared = min(minor(source.release), minor(twin.release)) >= 19
            if shared and {source.format, twin.format} <= {"mpk", "bpk"} and source != twin:
                yield pytest.param(source, twin, id=f"{source}-{twin}")


def tags_and_bytes(path):
    with burnstore.open(path) as checkpoint:
        return [(json.dumps(t.tag), bytes(t.data.read())) for t in checkpoint.values()]


@pytest.mark.parametrize(("source", "twin"), list(respellings()))
def test_the_tag_is_respelled_as_the_target_spells_it(source, twin, tmp_path):
    path = tmp_path / f"out.{twin.format}"
    burnstore.convert(source.path, path, burn=twin.release, dtype="f16", verify=True, sync=False)
    ours, burns, original = map(tags_and_bytes, (path, twin.path, source.path))
    assert [tag for tag, _ in ours] == [tag for tag, _ in burns]
    assert [data for _, data in ours] == [data for _, data in original]


def test_the_scheme_is_listed():
    listed = run_cli("inspect", Fixture("0.22", "schemes", "full", "bpk").path, "--json").stdout
    assert "Q4S symmetric, per block [4], ue4m3 scale, f32 tensor scale" in listed
    assert "int8 affine" in run_cli("inspect", Fixture("0.16", "ragged", "full", "mpk").path).stdout


@pytest.mark.parametrize(
    ("source", "name", "to", "burn", "cause"),
    [
        ("0.14/quantized", "floats.0", "bpk", None, "changed the layout"),
        ("0.16/quantized", "floats.1", "mpk", "0.21", "changed the layout"),
        ("0.21/quantized", "floats.0", "mpk", "0.18", "changed the layout"),
        ("0.21/quantized", "floats.0", "mpk", "0.13", "has no quantized tensors"),
        ("0.21/quantized", "floats.0", "safetensors", None, "cannot hold a quantized"),
        ("0.22/schemes", "floats.0", "bpk", "0.21", "blocks as 2-D tiles"),
        ("0.22/schemes", "floats.2", "bpk", "0.21", "no such scheme"),
        ("0.22/schemes", "floats.11", "bpk", "0.20", "read its scales as f32"),
    ],
)
def test_what_the_target_cannot_hold_is_refused(source, name, to, burn, cause, tmp_path):
    release, model = source.split("/")
    path = Fixture(release, model, "full", "bpk" if release == "0.22" else "mpk").path
    options = {"burn": burn, "include": [name], "rename": [(".*\\d", "weight")]}
    with pytest.raises(ConversionError, match=f"weight: .*{cause}.*dequantize=True"):
        burnstore.convert(path, tmp_path / f"out.{to}", **options)
    assert not list(tmp_path.iterdir())
    burnstore.convert(path, tmp_path / f"out.{to}", dequantize=True, **options)


def size_of(block):
    return {"storage": [*block, *[1] * (5 - len(block))], "len": len(block)}


def tag_21(value="Q8S", scale="F32", store="Native", block=None):
    level = {"Block": size_of(block)} if block else "Tensor"
    return {"value": value, "param": scale, "store": store, "level": level, "mode": "Symmetric"}


def tag_22(value="Q8S", store="Native", block=None, mode="Symmetric"):
    block = block and {"size": size_of(block), "dtype": "F32"}
    return {"value": value, "store": store, "mode": mode, "tensor": None, "block": block}


def pack(scheme, shape, data):
    entry = {"dtype": {"QFloat": scheme}, "shape": shape, "data_offsets": [0, len(data)]}
    return raw_bpk({"tensors": {"w": entry}}, data)


def record(scheme, shape, data, spelling=mpk, version="0.21.0"):
    tensor = {"bytes": data, "shape": shape, "dtype": {"QFloat": scheme}}
    return spelling({"w": param(tensor)}, version=version)


PACKINGS = Fixture("0.23", "packings", "full", "bpk")


def stamped(scheme, shape, data, version):
    entry = {"dtype": {"QFloat": scheme}, "shape": shape, "data_offsets": [0, len(data)]}
    metadata = {"producer": "burn", "version": version}
    return raw_bpk({"tensors": {"w": entry}, "metadata": metadata}, data)


@pytest.mark.parametrize("name", [each["name"] for each in PACKINGS.expected["tensors"]])
@pytest.mark.parametrize("burn", ["0.21", "0.22"])
def test_what_only_0_23_defines_is_not_written_for_an_older_release(name, burn, tmp_path):
    with pytest.raises(ConversionError, match="cannot hold this quantized.*dequantize=True"):
        burnstore.convert(
            PACKINGS.path, tmp_path / "out.bpk", burn=burn, include=[name], **PACKINGS.options
        )


@pytest.mark.parametrize(
    ("scheme", "shape", "size"),
    [
        (tag_22("E4M3"), [4], 8),
        (tag_22(store={"PackedU32": 1}), [4, 4], 20),
        (tag_22(store={"PackedU32": 0}), [2, 5], 14),
        (tag_22("Q4S", {"PackedU32": 0}), [2, 5], 12),
    ],
)
def test_what_0_23_reads_otherwise_is_not_written_for_it(scheme, shape, size, tmp_path):
    source = stamped(scheme, shape, bytes(size), "0.22.1")
    with pytest.raises(ConversionError, match="Burn 0.23 cannot hold"):
        burnstore.convert(source, tmp_path / "out.bpk", burn="0.23")


def test_a_file_with_no_stamp_is_kept_or_asked_about(tmp_path):
    burnstore.convert(PACKINGS.path, tmp_path / "kept.bpk")
    assert (tmp_path / "kept.bpk").read_bytes() == PACKINGS.path.read_bytes()
    for options in ({"dequantize": True}, {"burn": "0.22"}, {"burn": "0.23"}):
        with pytest.raises(ConversionError) as caught:
            burnstore.convert(PACKINGS.path, tmp_path / "out.bpk", **options)
        assert caught.value.questions[0].answers[0] == 'source_burn="0.23"'
    burnstore.convert(PACKINGS.path, tmp_path / "out.bpk", burn="0.23", source_burn="0.23")
    assert (tmp_path / "out.bpk").read_bytes() == PACKINGS.path.read_bytes()


@pytest.mark.parametrize("has_stamp", [True, False])
def test_padded_rows_over_many_chunks(has_stamp):
    values = np.random.default_rng(0).integers(-127, 128, (60_000, 10), np.int8)
    data = np.pad(values, [(0, 0), (0, 2)], constant_values=9).tobytes() + np.float32(3).tobytes()
    given = tag_22(store={"PackedU32": 0}), [*values.shape], data
    source = stamped(*given, "0.23.0-pre.1") if has_stamp else pack(*given)
    assert np.array_equal(burnstore.load(source)["w"], values * np.float32(3))


def random_tensor(shape, tile, bits=8):
    generator = np.random.default_rng(0)
    values = generator.integers(-(1 << bits - 1), 1 << bits - 1, shape, np.int8)
    scales = generator.random(
        [-(-size // step) for size, step in zip(shape, tile, strict=True)], "f4"
    )
    spread = scales
    for axis, step in enumerate(tile):
        spread = spread.repeat(step, axis)
    fields = (values.view("u1") & (1 << bits) - 1).reshape(-1, 8 // bits)
    packed = np.bitwise_or.reduce(fields << np.arange(0, 8, bits, dtype="u1"), axis=1)
    return packed.tobytes() + scales.tobytes(), spread[tuple(map(slice, shape))] * values


@pytest.mark.parametrize(
    ("shape", "tile", "bits"),
    [
        ([700, 960], [1, 48], 8),
        ([700, 960], [1, 3], 4),
        ([700, 960], [7, 240], 2),
        ([5, 401, 299], [2, 3, 7], 8),
        ([10, 250, 250], [5, 250, 250], 8),
    ],
)
def test_blocks_may_straddle_chunks(shape, tile, bits):
    data, expected = random_tensor(shape, tile, bits)
    scheme = tag_22(f"Q{bits}F", {"PackedU32": 0} if bits < 8 else "Native", tile)
    assert_floats(burnstore.load(pack(scheme, shape, data)), {"w": expected})


def test_scales_are_found_in_a_source_that_can_only_be_read_in_order():
    data, expected = random_tensor([1100, 960], [1, 32])
    text = record(tag_21(block=[32]), [1100, 960], data, lambda *a, **k: json_record(*a, None, **k))
    assert_floats(burnstore.load(text), {"w": expected})


def test_dequantizing_holds_no_whole_tensor(tmp_path):
    count = 32 << 20
    (tmp_path / "in.bpk").write_bytes(pack(tag_22(block=[4]), [count // 4, 4], bytes(2 * count)))
    with burnstore.open(tmp_path / "in.bpk", dequantize=True) as checkpoint:
        tracemalloc.start()
        total = sum(map(len, checkpoint["w"].chunks()))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 4 * count and peak < count // 3


NINE, HALF = bytes(range(9)), np.float32(0.5).tobytes()


@pytest.mark.parametrize(
    ("scheme", "data", "version"),
    [
        ({"PerTensor": ["Symmetric", "QInt8"]}, NINE + bytes(3) + HALF, "0.17.1"),
        (
            {"level": "Tensor", "mode": "Symmetric", "q_type": "QInt8"}
            | {"acc_precision": "Full", "propagation": "Inhibit"},
            NINE + bytes(3) + HALF,
            "0.18.0",
        ),
        (tag_21(store={"PackedU32": 0}), NINE + bytes(3) + HALF, "0.21.0"),
        (tag_21(scale="F16"), NINE + HALF, "0.21.0"),
        (tag_21(scale="F16"), NINE + np.float16(0.5).tobytes(), "0.21.0"),
    ],
)
def test_the_length_tells_the_padding_and_the_type_of_the_scale(scheme, data, version, tmp_path):
    source = record(scheme, [9], data, version=version)
    assert_floats(burnstore.load(source), {"w": np.arange(9, dtype="f4") / 2})
    burnstore.convert(source, tmp_path / "out.mpk")
    assert (tmp_path / "out.mpk").read_bytes() == source


def test_0_22_is_told_the_type_that_the_scales_really_have(tmp_path):
    burnstore.convert(record(tag_21(scale="F16"), [9], NINE + HALF), tmp_path / "out.bpk")
    assert bpk_header((tmp_path / "out.bpk").read_bytes())["tensors"]["w"]["dtype"] == {
        "QFloat": tag_22()
    }


@pytest.mark.parametrize(
    ("scheme", "shape", "size", "cause"),
    [
        (tag_21(block=[2, 2]), [4, 4], 32, "blocks as 2-D tiles"),
        (tag_21(block=[8]), [4, 4], 24, "blocks as 2-D tiles"),
        (tag_21(scale="F16"), [10], 14, "where its scales begin"),
        (tag_21("E4M3"), [4], 8, "small floats"),
        (tag_21(store={"PackedU32": 1}), [4, 4], 20, "only GPU backends"),
        (tag_21("Q4S", store={"PackedU32": 0}), [2, 5], 12, "end inside a word"),
        (tag_22(mode="Lookup"), [4], 8, "table of values"),
    ],
)
def test_a_tensor_with_two_readings_is_carried_but_not_dequantized(
    scheme, shape, size, cause, tmp_path
):
    source = pack(scheme, shape, bytes(size))
    burnstore.convert(source, tmp_path / "out.bpk")
    assert (tmp_path / "out.bpk").read_bytes() == source
    with pytest.raises(ConversionError, match=f"w: .*{cause}"):
        burnstore.load(source)


@pytest.mark.parametrize(
    ("scheme", "size", "cause"),
    [
        (tag_22(), 7, "needs 8 bytes, found 7"),
        (tag_22(block=[2]), 8, "needs 12 bytes, found 8"),
        (tag_22(block=[0]), 8, "not one of a released Burn"),
        (tag_22("Q3"), 8, "not one of a released Burn"),
        (tag_22(["Q8S"]), 8, "not one of a released Burn"),
        (tag_21(store={"PackedU32": -1}), 8, "not one of a released Burn"),
        ({"PerTensorAffineInt8": {"scale": 1.0, "offset": 300}}, 4, "not one of a released Burn"),
        (None, 8, "not one of a released Burn"),
    ],
)
def test_a_damaged_tensor_is_refused_on_opening(scheme, size, cause):
    with pytest.raises(FormatError, match=f"w.*{cause}"):
        burnstore.open(pack(scheme, [4], bytes(size)))


def test_an_empty_tensor_has_no_floats():
    assert burnstore.load(pack(tag_22(block=[4]), [0, 8], b""))["w"].shape == (0, 8)
