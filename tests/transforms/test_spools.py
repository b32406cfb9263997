"""Tensors that are too large to hold are rearranged through a file, with the same result."""

import errno
import itertools
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import burnstore
from burnstore.core import spools
from burnstore.core.computed import WeightNormed
from burnstore.core.dtypes import DType
from burnstore.core.payloads import InMemory, Span
from burnstore.core.permutations import permuted
from burnstore.core.rearrange import Joined, sliced, transposed
from burnstore.streams.sources import MemorySource


@pytest.fixture
def little_memory(monkeypatch, tmp_path):
    for name, size in (("MOST_HELD", 512), ("STRIP", 256), ("_BAND", 96)):
        monkeypatch.setattr(spools, name, size)
    with spools.spooling_in(str(tmp_path)):
        yield


def stored(array):
    return Span(MemorySource(b"head" + array.tobytes()), 4, array.nbytes)


def streamed(array):
    data = array.tobytes()
    return Joined([InMemory(data[:24]), InMemory(data[24:])])


def poured(payload):
    return b"".join(bytes(chunk) for chunk in payload.chunks())


def counting(shape, dtype="u2"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("payload_of", [stored, streamed])
@pytest.mark.parametrize("shape", [(23, 19), (700, 2), (2, 700), (301, 53)])
def test_transposing(little_memory, payload_of, shape):
    matrix = counting(shape)
    assert poured(transposed(payload_of(matrix), shape, DType.U16)) == matrix.T.tobytes()


@pytest.mark.parametrize("payload_of", [stored, streamed])
@pytest.mark.parametrize("shape", [(3, 7, 5, 11), (2, 1, 3, 4), (2, 300, 1, 2), (2, 0, 3, 4)])
def test_every_permutation(little_memory, payload_of, shape):
    array = counting(shape)
    for axes in itertools.permutations(range(4)):
        result = permuted(payload_of(array), DType.U16, shape, axes)
        assert poured(result) == array.transpose(axes).tobytes()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_permutation_in_bands_and_in_part(axes):
    array = counting((70, 45, 300), "u4")
    result, expected = permuted(stored(array), DType.U32, array.shape, axes), array.transpose(axes)
    assert poured(result) == expected.tobytes()
    row = expected[0].nbytes
    assert poured(sliced(result, 3 * row, 5 * row)) == expected[3:8].tobytes()


def test_a_cast_counts_its_losses_once(little_memory):
    matrix, losses = counting((40, 30), "f4"), []
    matrix[0, 0] = matrix[-1, -1] = 1e10
    turned = transposed(stored(matrix), matrix.shape, DType.F32)
    half = turned.cast(DType.F32, DType.F16, lambda *counts: losses.append(counts), False)
    with np.errstate(over="ignore"):
        assert poured(half) == matrix.T.astype("f2").tobytes()
    assert losses == [(2, 0)]


@pytest.mark.parametrize("gain_shape", [(40, 1, 1), (1, 1, 5)])
def test_a_weight_norm(little_memory, gain_shape):
    direction, gain = counting((40, 3, 5), "f8") + 1, counting(gain_shape, "f8") + 2
    axes = tuple(axis for axis in range(3) if gain_shape[axis] == 1)
    expected = gain * direction / np.sqrt(np.square(direction).sum(axes, keepdims=True))
    folded = WeightNormed(stored(gain), gain_shape, streamed(direction), direction.shape)
    np.testing.assert_allclose(np.frombuffer(poured(folded)), expected.ravel(), rtol=1e-14)


def test_no_room_for_the_spool(little_memory, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    source = tmp_path / "a.safetensors"
    save_file({"fc.weight": counting((90, 70), "f4"), "fc.bias": np.ones(90, "f4")}, source)
    monkeypatch.setattr(spools._Spool, "write", refuse)
    with pytest.raises(burnstore.BurnstoreError, match="rearrange a large tensor there: no space"):
        burnstore.convert(source, tmp_path / "a.bpk", from_pytorch=True)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_a_matrix(tmp_path):
    matrix = counting((6000, 5000), "u4").view("f4")
    save_file({"fc.weight": matrix, "fc.bias": np.ones(6000, "f4")}, tmp_path / "a.safetensors")
    script = """if True:
        import re, sys, burnstore
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        convert, before = burnstore.convert, peak()
        convert(*sys.argv[1:], from_pytorch=True, sync=False, verify=True)
        print(peak() - before)
    """
    command = [sys.executable, "-c", script, tmp_path / "a.safetensors", tmp_path / "a.mpk"]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 80 << 20
    assert burnstore.load(tmp_path / "a.mpk")["fc.weight"].tobytes() == matrix.T.tobytes()
