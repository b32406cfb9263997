"""What a write does to the file, the name or the sink that it is given."""

import gzip
import io
import os
import stat

import numpy as np
import pytest
import support
from fuzz.builders import saved
from support import assert_same, ignoring_notices

import burnstore
from burnstore import BurnstoreError

ONES = np.ones(2, "f4")

NAMED = ["bpk", "mpk", "mpk.gz", "json", "json.gz", "safetensors"]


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


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_new_file_follows_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        burnstore.save({"w": ONES}, path := tmp_path / "model.bpk")
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == mode
