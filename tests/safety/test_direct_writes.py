"""A large output goes past the page cache, and keeps every promise of one that does not."""

import errno
import os
import sys

import numpy as np
import pytest
import safetensors.numpy
from support import assert_same

import burnstore
from burnstore.streams import direct

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux writes so")
RANDOM = np.random.default_rng(0)
ARRAYS = {
    f"t{place}": RANDOM.random(count, "f4")
    for place, count in enumerate([3, 2_000_001, 70_000, 5, 1_500_000, 11])
}


@pytest.fixture
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "model.safetensors"
    safetensors.numpy.save_file(ARRAYS, path)
    return path


@pytest.fixture
def writes(monkeypatch):
    """The offsets of the blocks, with any file counted as large and as lying on a disk."""
    pwrite, set_direct, offsets = os.pwrite, direct._set_direct, []

    def noting(descriptor, data, offset):
        offsets.append(offset)
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(direct, "SMALLEST_FILE", 1)
    monkeypatch.setattr(direct, "is_on_a_disk", lambda descriptor: True)
    monkeypatch.setattr(direct, "_set_direct", lambda *arguments: set_direct(*arguments) or True)
    monkeypatch.setattr(os, "pwrite", noting)
    return offsets


def failing(monkeypatch, code, at):
    """Has the first write at that offset fail."""
    pwrite, failures = os.pwrite, [OSError(code, os.strerror(code))]

    def write(descriptor, data, offset):
        if offset == at and failures:
            raise failures.pop()
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", write)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_the_bytes_are_those_of_a_cached_write(source, tmp_path, writes, dtype):
    cached, out = tmp_path / "cached.safetensors", tmp_path / "out.safetensors"
    burnstore.convert(source, cached, dtype=dtype, sync=False)
    assert not writes
    assert burnstore.convert(source, out, dtype=dtype).bytes_written == out.stat().st_size
    assert writes and out.read_bytes() == cached.read_bytes()
    expected = {name: array.astype(f"float{dtype[1:]}") for name, array in ARRAYS.items()}
    assert_same(safetensors.numpy.load_file(out), expected)


def test_an_output_that_is_read_back_stays_in_the_cache(source, tmp_path, writes):
    burnstore.convert(source, tmp_path / "out.safetensors", verify=True)
    assert not writes


@pytest.mark.parametrize("refusal", ["flag", "write", "short writes"])
def test_a_refusal_falls_back(source, tmp_path, writes, monkeypatch, refusal):
    pwrite = os.pwrite
    if refusal == "flag":
        monkeypatch.setattr(direct, "_set_direct", lambda *arguments: False)
    elif refusal == "write":
        failing(monkeypatch, errno.EINVAL, 2 << 20)
    else:
        monkeypatch.setattr(os, "pwrite", lambda file, data, at: pwrite(file, data[:700_001], at))
    burnstore.convert(source, tmp_path / "out.safetensors")
    assert_same(safetensors.numpy.load_file(tmp_path / "out.safetensors"), ARRAYS)


@pytest.mark.parametrize("offset", [0, 10 << 20])
def test_a_full_disk_leaves_the_old_file(source, tmp_path, writes, monkeypatch, offset):
    out = tmp_path / "out.safetensors"
    out.write_bytes(b"old")
    failing(monkeypatch, errno.ENOSPC, offset)
    with pytest.raises(burnstore.BurnstoreError, match="cannot write: no space"):
        burnstore.convert(source, out, overwrite=True)
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == b"old"
