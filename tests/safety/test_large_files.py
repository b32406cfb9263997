"""Files of many tensors, deep trees and several GiB."""

import io
import os

import numpy as np
import pytest
import support
from fuzz.builders import entry, mpk_with

import burnstore
from burnstore import BurnstoreError

ONES = np.ones(2, "f4")


class Ends:
    """A sink that keeps only the size and both ends of what it is given."""

    size, head, tail = 0, b"", b""

    def write(self, data):
        self.size += len(data)
        self.head += bytes(data[: 512 - len(self.head)])
        self.tail = (self.tail + bytes(data[-16:]))[-16:]
        return len(data)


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
    with pytest.raises(
        burnstore.FormatError, match="the nesting is too deep.*limits=Limits\\(depth="
    ):
        burnstore.load(mpk_with(b"\x81\xa1a" * 10_000 + b"\xc0"))


def test_a_tensor_over_4_gib(tmp_path):
    size = 2**32 + 1
    huge = np.zeros(size, "u1")  # pages that are never written take no memory
    huge[-3:] = 1, 2, 3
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


def test_a_tensor_past_2_gib_keeps_its_tail():
    large = np.zeros(2**29 + 4, "f4")
    large[-4:] = 1, 2, 3, 4
    burnstore.save({"w": large}, sink := Ends(), to="safetensors")
    assert sink.size == 8 + int.from_bytes(sink.head[:8], "little") + large.nbytes
    assert sink.tail == np.array([1, 2, 3, 4], "f4").tobytes()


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
