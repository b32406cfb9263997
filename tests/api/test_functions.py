"""load, save, open, convert and cast."""

import io
import os
import subprocess
import sys
import threading

import msgpack
import numpy as np
import pytest
import safetensors.numpy
from formats.test_flat_formats import ARRAYS
from formats.test_records import LINEAR, WEIGHT
from support import assert_same, bpk, bpk_header, ignoring_notices, mpk, param

import burnstore

LARGE = np.random.default_rng(0).standard_normal((1500, 2001), np.float32)


def test_sources_of_every_sort(tmp_path):
    data, path = bpk(ARRAYS), tmp_path / "model.bpk"
    path.write_bytes(data)
    pipes = [tmp_path / "pipe"] if hasattr(os, "mkfifo") else []  # Windows has none in folders
    for pipe in pipes:
        os.mkfifo(pipe)
        threading.Thread(target=pipe.write_bytes, args=[data]).start()
    with path.open("rb") as file:
        for source in (path, str(path), bytearray(data), io.BytesIO(data), file, *pipes):
            arrays = burnstore.load(source)
            assert_same(arrays, ARRAYS)
            assert all(array.flags.writeable for array in arrays.values())


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.bpk") as caught:
        burnstore.load(tmp_path / "absent.bpk")
    assert isinstance(caught.value, burnstore.BurnstoreError)


@pytest.mark.parametrize("extension", ["bpk", "mpk", "mpk.gz", "json.gz", "safetensors"])
def test_a_tensor_of_many_chunks(extension, tmp_path):
    path = tmp_path / f"model.{extension}"
    with ignoring_notices():
        burnstore.save({"w": LARGE, "b": WEIGHT}, path, sync=False)
        burnstore.convert(path, tmp_path / "half.safetensors", dtype="f16", keep="b", sync=False)
    assert_same(burnstore.load(path), {"w": LARGE, "b": WEIGHT})
    half = {"w": LARGE.astype(np.float16), "b": WEIGHT}
    assert_same(safetensors.numpy.load_file(tmp_path / "half.safetensors"), half)


@pytest.mark.parametrize(
    "array",
    [LARGE.T, LARGE[::-2, 1::3], LARGE.astype(">f4"), np.broadcast_to(np.int16(7), (3, 900_000))],
    ids=["transposed", "strided", "big-endian", "broadcast"],
)
def test_save_takes_any_strides_and_byte_order(array):
    sink = io.BytesIO()
    burnstore.save({"w": array}, sink, to="safetensors")
    assert np.array_equal(safetensors.numpy.load(sink.getvalue())["w"], array)


@pytest.mark.parametrize("value", [np.array([1j]), np.array(["a"]), {"nested": WEIGHT}, [[1], []]])
def test_save_names_what_is_no_tensor(value, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match="out.bpk: odd: "):
        burnstore.save({"odd": value}, tmp_path / "out.bpk")


def test_save_like_keeps_ids_tree_and_metadata(tmp_path):
    path = tmp_path / "model.mpk"
    path.write_bytes(mpk({"fc": LINEAR, "dropout": None}))
    burnstore.save({"fc.weight": -WEIGHT}, path, like=path, overwrite=True)
    edited = {"weight": param(-WEIGHT), "bias": None}
    assert path.read_bytes() == mpk({"fc": edited, "dropout": None})
    with pytest.raises(burnstore.SchemaError, match="missing: fc.weight.*\n  unused: fc.w\n"):
        burnstore.save({"fc.w": WEIGHT}, tmp_path / "other.mpk", like=path)


def test_a_view_is_read_only_and_outlives_the_checkpoint(tmp_path):
    (tmp_path / "model.bpk").write_bytes(bpk(ARRAYS))
    with burnstore.open(tmp_path / "model.bpk") as checkpoint:
        snapshot = checkpoint["z.weight"]
        view = snapshot.view()
    assert (snapshot.dtype, snapshot.shape, snapshot.param_id) == ("f32", (2, 2), 1000)
    assert np.array_equal(view, WEIGHT) and not view.flags.writeable
    with pytest.raises(burnstore.BurnstoreError, match="closed"):
        snapshot.numpy()


def test_selecting_and_renaming_in_order(tmp_path):
    report = burnstore.convert(
        bpk(ARRAYS),
        tmp_path / "out.bpk",
        include="*.*",
        exclude="a.*",
        rename=[(r"^z\.(\w+)", r"y.\1"), ("^y", "x")],
    )
    header = bpk_header((tmp_path / "out.bpk").read_bytes())
    assert {name: entry["param_id"] for name, entry in header["tensors"].items()} == {
        "x.weight": 1000
    }
    assert report.notices == []
    assert (report.status, report.tensors, report.error) == ("converted", 1, None)
    assert report.bytes_written == (tmp_path / "out.bpk").stat().st_size


@pytest.mark.parametrize(
    "options,message",
    [
        ({"rename": {".+": "same"}}, "same: two tensors would get this name"),
        ({"include": "weight"}, "leave no tensor"),
        ({"rename": {"(": ""}}, "cannot rename"),
        ({"dtype": "i8"}, "not a float type"),
        ({"burn": 0.20}, "is not text"),
        ({"burn": "0.16"}, "cannot read burnpacks"),
    ],
)
def test_bad_options_write_nothing(options, message, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match=message):
        burnstore.convert(bpk(ARRAYS), tmp_path / "out.bpk", **options)
    assert not list(tmp_path.iterdir())


def test_excluding_a_bias_leaves_a_linear_that_burn_loads(tmp_path):
    item = {"fc": {"weight": param(WEIGHT), "bias": param(WEIGHT[0])}}
    burnstore.convert(mpk(item), tmp_path / "out.mpk", exclude="*.bias")
    assert msgpack.unpackb((tmp_path / "out.mpk").read_bytes())["item"] == {"fc": LINEAR}


@pytest.mark.parametrize("policy,expected", [("inf", np.inf), ("clamp", 65504)])
def test_overflow_policies(policy, expected):
    with pytest.warns(burnstore.BurnstoreWarning, match="1 value.*overflowed f16"):
        arrays = burnstore.load(bpk({"w": np.float32([-1e5])}), dtype="f16", on_overflow=policy)
    assert arrays["w"].tolist() == [-expected]


def test_an_open_checkpoint_warns_when_its_cast_runs():
    checkpoint = burnstore.open(bpk({"w": np.float32([1e9])}), dtype="f16", on_overflow="inf")
    with checkpoint, pytest.warns(burnstore.BurnstoreWarning, match="became infinite: w"):
        checkpoint["w"].numpy()


def test_cast():
    with ignoring_notices():
        assert_same({"w": burnstore.cast(LARGE.T, "f16")}, {"w": LARGE.T.astype(np.float16)})
    for out in (np.empty((2, 2), np.float64), np.empty((2, 2), np.float64).T):
        assert burnstore.cast(WEIGHT, np.float64, out=out) is out
        assert np.array_equal(out, WEIGHT)
    with pytest.raises(burnstore.BurnstoreError, match="overflow f16"):
        burnstore.cast(np.float32([1e5]), "f16")
    with pytest.raises(ValueError, match="`out` does not suit"):
        burnstore.cast(WEIGHT, "f16", out=np.empty(4, np.float16))


def test_cast_into_memory_that_the_source_shares():
    memory = np.arange(64, dtype=np.float16)
    assert burnstore.cast(memory[:32], "f32", out=memory.view(np.float32)).tolist() == [*range(32)]


GROWTH = """
import sys, burnstore
def resident(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])
convert = burnstore.convert  # its import costs more where Python must compile the package
before = resident("VmRSS")
convert(sys.argv[1], sys.argv[2], dtype="f16", sync=False)
print(resident("VmHWM") - before, "numpy" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("old,new", [("mpk.gz", "bpk"), ("safetensors", "json.gz")])
def test_converting_never_holds_a_tensor(old, new, tmp_path):
    source = tmp_path / f"in.{old}"
    with ignoring_notices():
        burnstore.save({"w": np.broadcast_to(LARGE[0], (12_000, 2001))}, source, sync=False)
    command = [sys.executable, "-c", GROWTH, source, tmp_path / f"out.{new}"]
    grown, numpy_imported = subprocess.run(command, capture_output=True, check=True).stdout.split()
    assert int(grown) < 32 << 10, "KiB, for a tensor of 92 MiB"
    assert numpy_imported == b"False"


def test_a_key_that_goes_unused_stops(tmp_path):
    source = safetensors.numpy.save({"w": WEIGHT}, {"format": "pt"})
    with pytest.raises(burnstore.ConversionError, match="key= was not used"):
        burnstore.convert(source, tmp_path / "out.bpk", key="model")
