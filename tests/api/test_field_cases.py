"""Small inputs of the kinds that have gone wrong for users of Burn, safetensors and PyTorch."""

import gzip
import io
import os
import stat

import ml_dtypes
import msgpack
import numpy as np
import pytest
import safetensors.numpy
import support
from fuzz.builders import bin_with, entry, mpk_with, safetensors_with, saved
from support import CORPUS, ROOT, assert_same, ignoring_notices, needs_shared

import burnstore
from burnstore import BurnstoreError, BurnstoreWarning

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


class Ends:
    """A sink that keeps only the size and both ends of what it is given."""

    size, head, tail = 0, b"", b""

    def write(self, data):
        self.size += len(data)
        self.head += bytes(data[: 512 - len(self.head)])
        self.tail = (self.tail + bytes(data[-16:]))[-16:]
        return len(data)


# Records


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


@pytest.mark.parametrize("write", [support.mpk, support.json_record])
def test_an_absent_bias(write):
    data = write({"fc": {"weight": support.param(np.ones((2, 2), "f4")), "bias": None}})
    assert list(burnstore.load(data)) == ["fc.weight"]
    burnstore.convert(data, output := io.BytesIO(), to="mpk")
    assert msgpack.unpackb(output.getvalue())["item"]["fc"]["bias"] is None


def test_5000_sibling_layers():
    layers = [
        {"weight": support.param(np.full((1, 1), n, "f4")), "bias": None} for n in range(5000)
    ]
    burnstore.convert(support.mpk({"layers": layers}), output := io.BytesIO(), to="bpk")
    loaded = burnstore.load(output.getvalue())
    assert [(name, array.item()) for name, array in loaded.items()] == [
        (f"layers.{n}.weight", n) for n in range(5000)
    ]


def test_10000_levels_of_nesting():
    with pytest.raises(burnstore.FormatError, match="the nesting is too deep.*--limit depth="):
        burnstore.load(mpk_with(b"\x81\xa1a" * 10_000 + b"\xc0"))


@pytest.mark.parametrize(("burn", "tag"), [("0.20", "Bool"), ("0.21", {"Bool": "Native"})])
def test_the_tag_of_a_bool_mask(burn, tag):
    mask = {"mask": np.array([True, False])}
    assert support.bpk_header(saved(mask, to="bpk", burn=burn))["tensors"]["mask"]["dtype"] == tag
    record = msgpack.unpackb(saved(mask, to="mpk", burn=burn))
    assert record["item"]["mask"]["param"] == {"bytes": b"\1\0", "shape": [2], "dtype": tag}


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


def test_names_with_dots_in_a_batch(tmp_path):
    data = support.mpk({"w": support.param(ONES)})
    (first := tmp_path / "run.v1.5.mpk.gz").write_bytes(gzip.compress(data))
    burnstore.convert_many([first], tmp_path / "out", to="bpk")
    assert_same(burnstore.load(tmp_path / "out" / "run.v1.5.bpk"), {"w": ONES})
    (second := tmp_path / "run.v1.5.mpk").write_bytes(data)
    with pytest.raises(BurnstoreError, match=r"run\.v1\.5\.bpk"):
        burnstore.convert_many([first, second], tmp_path / "clash", to="bpk")
    assert not (tmp_path / "clash").exists()


def test_an_output_called_onnx(tmp_path):
    with pytest.raises(BurnstoreError, match="a checkpoint holds no graph"):
        burnstore.convert(support.bpk({"w": ONES}), tmp_path / "model.onnx")


# Arrays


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
    assert any("[] became [1]: step" in notice for notice in report.notices)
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


def test_a_tensor_over_4_gib(tmp_path):
    size = 2**32 + 1
    huge = np.zeros(size, "u1")  # pages that are never written take no memory
    huge[-3:] = 1, 2, 3
    with pytest.warns(burnstore.BurnstoreWarning, match="32-bit"):
        burnstore.save({"w": huge}, sink := Ends(), to="bpk")
    assert support.bpk_header(sink.head)["tensors"]["w"]["data_offsets"] == [0, size]
    assert (sink.size, sink.tail) == (256 + size, bytes(13) + b"\1\2\3")

    with (path := tmp_path / "huge.bpk").open("wb") as sparse:
        sparse.write(sink.head)
        sparse.seek(sink.size - 16)
        sparse.write(sink.tail)
    with burnstore.open(path) as checkpoint:
        assert checkpoint["w"].shape == (size,)
        assert checkpoint["w"].view()[-4:].tolist() == [0, 1, 2, 3]
    with pytest.raises(BurnstoreError, match="w: MessagePack cannot hold a tensor of 4 GiB"):
        burnstore.convert(path, sink := Ends(), to="mpk")
    assert sink.size == 0
    path.unlink()


def test_a_cast_leaves_integers_alone():
    values = [1.5, -2]
    arrays = {"a": np.array(values, ml_dtypes.bfloat16), "b": np.array(values, "f4")}
    integers = {"c": np.array([2**40, -1])}
    expected = dict.fromkeys(arrays, np.array(values, "f2")) | integers
    assert_same(
        safetensors.numpy.load(saved(arrays | integers, to="safetensors", dtype="f16")), expected
    )


def test_overflow_is_an_error_and_underflow_a_notice(tmp_path):
    with pytest.raises(BurnstoreError, match=r"fc\.weight: .*f16") as caught:
        burnstore.save({"fc.weight": np.array([1, 1e5], "f4")}, tmp_path / "a.bpk", dtype="f16")
    assert caught.value.tensor == "fc.weight" and not any(tmp_path.iterdir())
    tiny = {"norm.running_var": np.array([1e-8, 0, 1, 1e-8, 1e-8], "f4")}
    with pytest.warns(BurnstoreWarning, match=r"\b3 .*zero.*norm\.running_var"):
        burnstore.save(tiny, tmp_path / "a.bpk", dtype="f16")


# Files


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


@pytest.mark.parametrize("format", NAMED)
def test_a_source_that_fails_at_its_second_tensor(tmp_path, format):
    item = {"a": support.param(np.ones(100_000, "u1")), "b": support.param(np.full(4, 77, "u1"))}
    data = support.json_record(item, indent=None).replace(b"77,77,77,77", b"77,77,777,7")
    (out := tmp_path / f"out.{format}").write_bytes(b"old")
    with pytest.raises(burnstore.FormatError, match="b .*not a valid u8"):
        burnstore.convert(data, out, overwrite=True)
    assert out.read_bytes() == b"old" and list(tmp_path.iterdir()) == [out]


@pytest.mark.skipif(os.name == "nt", reason="Windows replaces no file that is open")
@pytest.mark.parametrize("format", NAMED)
def test_saving_over_an_open_file(tmp_path, format):
    arrays = {"a": np.arange(5000, dtype="f4"), "b": ONES}
    (path := tmp_path / f"model.{format}").write_bytes(saved(arrays, to=format))
    with burnstore.open(path) as checkpoint, ignoring_notices():
        viewed = checkpoint["a"].view()
        burnstore.save({"b": -ONES, "a": checkpoint["a"]}, path, overwrite=True)
        assert_same({"a": viewed, "b": checkpoint["b"].numpy()}, arrays)
    assert_same({"a": viewed}, {"a": arrays["a"]})
    assert_same(burnstore.load(path), arrays | {"b": -ONES})


@pytest.mark.parametrize("format", NAMED)
def test_a_sink_that_takes_7_bytes_a_call(format):
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    arrays = {"w": np.arange(40_000, dtype="f4")}
    with ignoring_notices():
        burnstore.save(arrays, sink := Slow(), to=format)
    assert sink.getvalue() == saved(arrays, to=format)
    assert_same(burnstore.load(sink.getvalue()), arrays)


def test_a_tensor_past_2_gib_keeps_its_tail():
    large = np.zeros(2**29 + 4, "f4")
    large[-4:] = 1, 2, 3, 4
    burnstore.save({"w": large}, sink := Ends(), to="safetensors")
    assert sink.size == 8 + int.from_bytes(sink.head[:8], "little") + large.nbytes
    assert sink.tail == np.array([1, 2, 3, 4], "f4").tobytes()


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_new_file_follows_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        burnstore.save({"w": ONES}, path := tmp_path / "model.bpk")
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.skipif(
    os.name == "nt" or not os.path.exists("/proc/self/io"), reason="needs Linux's count of reads"
)
def test_listing_5_gib_reads_only_the_header_and_what_is_asked(tmp_path):
    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.read().split()[1])

    size, path = 5 << 30, tmp_path / "large.bpk"
    tensors = {"large": entry([size // 4], 0, size), "small": entry([2], size, size + 8)}
    with path.open("wb") as sparse:
        sparse.write(support.raw_bpk({"tensors": tensors}, b""))
        sparse.seek(size, os.SEEK_CUR)
        sparse.write(ONES.tobytes())
    for _ in range(2):  # the first time, Python reads its own modules
        before = bytes_read()
        with burnstore.open(path) as checkpoint:
            assert [tensor.nbytes for tensor in checkpoint.values()] == [size, 8]
            assert checkpoint["small"].numpy().tolist() == [1, 1]
    assert bytes_read() - before < 16 << 10
    path.unlink()
