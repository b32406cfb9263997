"""The payloads that transpose, slice and join, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import burnstore
from burnstore.core.dtypes import DType
from burnstore.core.payloads import CHUNK, InMemory
from burnstore.core.rearrange import Joined, Transposed, sliced, transposed


def both_ways(payload):
    chunks = [bytes(chunk) for chunk in payload.chunks()]
    assert max(map(len, chunks)) <= CHUNK
    assert b"".join(chunks) == payload.read()
    return b"".join(chunks)


@pytest.mark.parametrize(
    "shape", [(2, 3), (1, 5), (65, 129), (700, 900), (300_000, 3), (3, 99_999)]
)
@pytest.mark.parametrize("dtype", [DType.U8, DType.I16, DType.F32, DType.F64])
def test_transposing(shape, dtype):
    data = np.random.default_rng(0).bytes(shape[0] * shape[1] * dtype.itemsize)
    matrix = np.frombuffer(data, f"u{dtype.itemsize}").reshape(shape)
    once = transposed(InMemory(data), shape, dtype)
    assert both_ways(once) == matrix.T.tobytes()
    assert both_ways(transposed(once, shape[::-1], dtype)) == data


def test_the_cast_is_fused_and_counts_its_losses_once():
    matrix, losses = np.random.default_rng(0).random((900, 1300), np.float32) + 1, []
    matrix[0, 0] = matrix[-1, -1] = 1e10
    turned = transposed(InMemory(matrix.tobytes()), matrix.shape, DType.F32)
    half = turned.cast(DType.F32, DType.F16, lambda *counts: losses.append(counts), False)
    assert type(half) is Transposed
    with np.errstate(over="ignore"):
        assert both_ways(half) == matrix.T.astype(np.float16).tobytes()
    assert losses == [(2, 0), (2, 0)]


def test_an_overflow_in_a_transposed_tensor_is_an_error(tmp_path):
    save_file({"fc.weight": np.full((2, 3), 1e5, np.float32)}, tmp_path / "a.safetensors")
    with pytest.raises(burnstore.BurnstoreError, match="fc.weight.*6 finite values"):
        burnstore.load(tmp_path / "a.safetensors", from_pytorch=True, dtype="f16")


def test_slices_of_a_join():
    data = np.random.default_rng(0).bytes(3 * CHUNK)
    whole = Joined([InMemory(data[:8]), InMemory(data[8:])])
    assert both_ways(whole) == data
    for start, count in ((0, 4), (4, CHUNK + 8), (2 * CHUNK, CHUNK)):
        assert both_ways(sliced(whole, start, count)) == data[start : start + count]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_one_matrix_and_a_little_more(tmp_path):
    matrix = np.ones((4096, 3072), np.float32)
    save_file({f"fc{n}.weight": matrix for n in range(3)}, tmp_path / "a.safetensors")
    script = """if True:
        import re, sys, burnstore
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        convert, before = burnstore.convert, peak()
        convert(*sys.argv[1:], from_pytorch=True, dtype="f16", sync=False)
        print(peak() - before)
    """
    command = [sys.executable, "-c", script, tmp_path / "a.safetensors", tmp_path / "a.bpk"]
    grown = int(subprocess.run(command, capture_output=True, check=True).stdout)
    assert grown < matrix.nbytes + (32 << 20)
