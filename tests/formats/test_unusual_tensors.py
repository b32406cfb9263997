"""Empty, scalar, absent and transposed tensors, and short files, in each format."""

import io

import msgpack
import numpy as np
import pytest
import safetensors.numpy
import support
from fuzz.builders import bin_with, entry, safetensors_with, saved
from support import ROOT, assert_same, ignoring_notices

import burnstore

ONES = np.ones(2, "f4")

NAMED = ["bpk", "mpk", "mpk.gz", "json", "json.gz", "safetensors"]


def rust_model(folder, fields):
    (path := folder / "model.rs").write_text(
        f"#[derive(Module)] struct Model<B: Backend> {{ {fields} }}"
    )
    return path


def bin_param(array, dtype_index, number=0):
    """Small enough that each varint is one byte."""
    head = b"\x0d%012d0" % number + bytes([array.nbytes])
    return head + array.tobytes() + bytes([array.ndim, *array.shape, dtype_index])


@pytest.mark.parametrize("write", [support.mpk, support.json_record])
def test_an_absent_bias(write):
    data = write({"fc": {"weight": support.param(np.ones((2, 2), "f4")), "bias": None}})
    assert list(burnstore.load(data)) == ["fc.weight"]
    burnstore.convert(data, output := io.BytesIO(), to="mpk")
    assert msgpack.unpackb(output.getvalue())["item"]["fc"]["bias"] is None


@pytest.mark.parametrize(("burn", "tag"), [("0.20", "Bool"), ("0.21", {"Bool": "Native"})])
def test_the_tag_of_a_bool_mask(burn, tag):
    mask = {"mask": np.array([True, False])}
    assert support.bpk_header(saved(mask, to="bpk", burn=burn))["tensors"]["mask"]["dtype"] == tag
    record = msgpack.unpackb(saved(mask, to="mpk", burn=burn))
    assert record["item"]["mask"]["param"] == {"bytes": b"\1\0", "shape": [2], "dtype": tag}


@pytest.mark.parametrize("to", ["bpk", "mpk"])
def test_every_bool_of_one_shape_is_written_as_0_or_1(to):
    masks = {name: np.array([0, 7, 255, 1], "u1").view(bool) for name in "abc"}
    assert saved(masks, to=to).count(b"\0\1\1\1") == len(masks)


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("pt", (ROOT / "tests/fixtures/torch/views.pt").read_bytes()),
        ("bin", bin_with(bin_param(ONES, 1))),
        ("bpk", support.bpk({"w": ONES})),
    ],
    ids=["pt", "bin", "bpk"],
)
def test_three_formats_called_model_bin(tmp_path, format, data):
    (path := tmp_path / "model.bin").write_bytes(data)
    with ignoring_notices(), burnstore.open(path) as checkpoint:
        assert checkpoint.format == format and len(checkpoint) > 0


@pytest.mark.parametrize("format", [*NAMED, "bin"])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_empty_tensors(tmp_path, format, place, shape):
    arrays = {name: ONES * index for index, name in enumerate("abc")}
    arrays["abc"[place]] = np.ones(shape, "f4")
    fields = (f"{name}: Param<Tensor<B, {array.ndim}>>," for name, array in arrays.items())
    schema = rust_model(tmp_path, "".join(fields)) if format == "bin" else None
    (path := tmp_path / "model").write_bytes(data := saved(arrays, to=format, schema=schema))
    for source in (path, data):
        assert_same(burnstore.load(source, schema=schema), arrays)
        with burnstore.open(source, schema=schema) as checkpoint:
            assert_same({name: tensor.view() for name, tensor in checkpoint.items()}, arrays)


@pytest.mark.parametrize("format", ["bpk", "mpk", "json"])
def test_rank_zero(tmp_path, format):
    burnstore.save({"step": np.float32(3)}, flat := tmp_path / "model.safetensors")
    assert safetensors.numpy.load_file(flat)["step"].shape == ()
    report = burnstore.convert(flat, out := tmp_path / f"model.{format}")
    assert not any("rank 0" in notice for notice in report.notices)
    assert_same(burnstore.load(out), {"step": np.array([3], "f4")})


def test_a_transposed_array_is_stored_row_by_row():
    arrays = {"w": np.arange(6, dtype="u1").reshape(2, 3).T}
    for format in ("bpk", "safetensors"):
        assert saved(arrays, to=format).endswith(bytes([0, 3, 1, 4, 2, 5]))
    record = msgpack.unpackb(saved(arrays, to="mpk"))
    assert list(record["item"]["w"]["param"]["bytes"]) == [0, 3, 1, 4, 2, 5]


def test_safetensors_aligns_each_tensor(tmp_path):
    arrays = {"a": np.arange(3, dtype="u1"), "b": np.ones(1, "f2"), "c": np.ones(1, "f4")}
    burnstore.save(arrays, path := tmp_path / "model.safetensors")
    assert_same(safetensors.numpy.load_file(path), arrays)
    for array in arrays.values():
        assert path.read_bytes().rindex(array.tobytes()) % array.itemsize == 0


@pytest.mark.parametrize(
    "data",
    [
        safetensors_with({"fc": entry([2, 2], 0, 12)}, bytes(12)),
        support.raw_bpk({"tensors": {"fc": entry([2, 2], 0, 12)}}, bytes(12)),
        support.mpk({"fc": support.param({"bytes": bytes(12), "shape": [2, 2], "dtype": "F32"})}),
        safetensors.numpy.save({"a": ONES, "fc": ONES})[:-1],
        support.bpk({"a": ONES, "fc": ONES})[:-1],
    ],
    ids=["safetensors", "bpk", "mpk", "short safetensors", "short bpk"],
)
def test_too_few_bytes_are_refused_on_opening(data):
    with pytest.raises(burnstore.FormatError) as caught:
        burnstore.open(data)
    assert caught.value.tensor == "fc"
