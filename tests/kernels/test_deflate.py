"""Writing gzip: zlib reads it back, and is the measure of its size."""

import io
import zlib

import numpy as np
import pytest
from kernels.deflate_streams import KINDS, sample

from burnstore import _codec
from burnstore.streams import gzip
from burnstore.streams.sinks import StreamSink
from burnstore.streams.workers import Workers

BLOCK, MIB = _codec.DEFLATE_BLOCK, 1 << 20
LAST_BLOCK = b"\x03\x00"


def assert_reads_back(data):
    stream = _codec.deflate_literals(data)
    assert stream == _codec.deflate_literals(data, scalar=True)
    assert zlib.decompress(stream + LAST_BLOCK, -15) == data
    return stream


def written(data, threads=0, piece=MIB):
    output = io.BytesIO()
    inner = StreamSink(output, "<stream>")
    with Workers(threads, threads + 1) as workers:
        sink = gzip.GzipSink(inner, workers)
        for start in range(0, len(data), piece):
            sink.write(data[start : start + piece])
        sink.finish()
    inner.flush()
    return output.getvalue()


@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
def test_blocks_of_every_length(kind):
    data = sample(kind, 3 * BLOCK)
    for size in (*range(30), *range(2000, 2021), BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK):
        assert_reads_back(data[:size])


def test_counts_that_ask_for_codes_too_long():
    counts = [1, 1]
    while sum(counts) + counts[-1] + counts[-2] <= BLOCK:
        counts.append(counts[-1] + counts[-2])
    data = np.repeat(np.arange(len(counts), dtype="u1"), counts)
    assert len(assert_reads_back(data.tobytes())) < len(data) / 2


def test_a_byte_that_occurs_once_has_a_code():
    common = np.minimum(np.frombuffer(sample("f32", BLOCK), "u1"), 254)
    for place in range(0, 512, 32):
        data = common.copy()
        data[place] = 255
        assert_reads_back(data.tobytes())


def test_a_sample_unlike_the_block_overruns_nothing():
    """Only the sampled quarters hold the common byte, so the rest takes the longest codes."""
    lines = np.random.default_rng(0).integers(1, 256, (256, 4, 64), "u1")
    sampled = np.arange(256, dtype=np.uint32) * np.uint32(0x9E3779B1) >> 30
    lines[np.arange(256), sampled] = 0
    lines[np.arange(256), sampled, 0] = np.arange(256)
    assert len(assert_reads_back(lines.tobytes())) > 0.8 * BLOCK


def test_noise_is_stored():
    data = sample("noise", 2 * BLOCK)
    assert data[:1000] in assert_reads_back(data)


@pytest.mark.parametrize("kind", KINDS)
def test_which_data_has_repeats(kind):
    repeats = kind in ("widened", "skewed", "text", "periods", "zeros")
    assert _codec.find_repeats(sample(kind, 4 * BLOCK + 99)) == bytes([repeats]) * 4


@pytest.mark.parametrize("distance", [4000, 4096, 4097, 20_001, 32_768])
def test_a_repeated_row_is_found_at_any_distance(distance):
    data = bytearray(sample("f32", BLOCK))
    data[777 + distance : 4777 + distance] = data[777:4777]
    assert _codec.find_repeats(data) == b"\1"


@pytest.mark.parametrize("size", [0, 1, BLOCK, MIB - 1, MIB, 2 * MIB + BLOCK + 5])
def test_one_member_whatever_the_threads(size):
    data = sample("mixed", 3 * MIB)[:size]
    reader = zlib.decompressobj(31)
    assert reader.decompress(written(data)) == data
    assert reader.eof and not reader.unused_data
    assert written(data) == written(data, threads=2, piece=77_777) == written(data, threads=4)


def test_zlib_stands_in_for_isal(monkeypatch):
    monkeypatch.setattr(gzip, "_library", lambda: (zlib, 6))
    data = sample("mixed", 2 * MIB)
    assert zlib.decompress(written(data), 31) == data


def with_zero_rows():
    rows = np.frombuffer(sample("f32", 2 * MIB), "u1").reshape(-1, 2048).copy()
    rows[::25] = 0
    return rows.tobytes()


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "noise", "zero rows"])
def test_weights_are_as_small_as_from_zlib(kind):
    data = with_zero_rows() if kind == "zero rows" else sample(kind, 2 * MIB)
    assert len(written(data)) <= 1.01 * len(zlib.compress(data, 6))
