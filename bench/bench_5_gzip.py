"""Gzip beside the fastest libraries, on streams that Burn and zlib wrote."""

import importlib.util
import json
import os
import zlib
from functools import cache, partial

import ml_dtypes
import numpy as np
import pytest
from racing import MIB, Peer, bytes_written, on_cores, removing
from support import assert_same
from weights import first_bytes

import burnstore
from burnstore.core.notices import Notices
from burnstore.streams import gzip
from burnstore.streams.sinks import Sink
from burnstore.streams.sources import Source
from burnstore.streams.workers import Workers

isal_zlib = pytest.importorskip("isal.isal_zlib")
TYPES = {"f32": np.float32, "f16": np.float16}
every_stream = pytest.mark.parametrize(
    "writer,dtype", [("Burn", "f32"), ("Burn", "f16"), ("zlib", "f32")]
)
both_counts = pytest.mark.parametrize("cores", [1, 2])


class OpenFile(Source):
    def __init__(self, file, size):
        self.name, self.size, self._descriptor = file.name, size, file.fileno()

    def read_into(self, offset, out):
        assert os.preadv(self._descriptor, [out], offset) == len(out)


class Kept(Sink):
    """Holds what it is given, as a peer holds its result."""

    def __init__(self):
        super().__init__()
        self.parts = []

    def write(self, data):
        self.parts.append(data)


def our_chunks(path, threads):
    with path.open("rb") as file:
        source = OpenFile(file, path.stat().st_size)
        yield from gzip.inflate(source, burnstore.Limits(), Notices(), threads=threads)


def isal_chunks(path):
    member = isal_zlib.decompressobj(31)
    with path.open("rb", buffering=0) as file:
        while not member.eof:
            yield member.decompress(member.unconsumed_tail or file.read(MIB // 4), MIB)


def rapidgzip_chunks(path, threads):
    import rapidgzip

    with rapidgzip.open(str(path), parallelization=threads) as file:
        yield from iter(partial(file.read, MIB), b"")


def by_libdeflate(path):
    import deflate

    return deflate.gzip_decompress(path.read_bytes())


def draining(chunks, *arguments):
    return lambda: sum(map(len, chunks(*arguments)))


def inflates_as_zlib(path, threads):
    def check(size):
        expected = zlib.decompress(path.read_bytes(), 31)
        assert size == len(expected) and b"".join(our_chunks(path, threads)) == expected

    return check


@pytest.fixture(scope="module")
def gzipped(request, weights, folder):
    """An `.mpk.gz` with 64 MiB of a type, and its tensors, made on first use."""

    @cache
    def make(writer, dtype):
        singles = first_bytes(weights, 64 * MIB * 4 // np.dtype(TYPES[dtype]).itemsize)
        arrays = {name: array.astype(TYPES[dtype]) for name, array in singles.items()}
        path = folder / f"{writer}-{dtype}.mpk.gz"
        plain = folder / ("plain.bpk" if writer == "Burn" else "plain.mpk")
        burnstore.save(singles if writer == "Burn" else arrays, plain, sync=False)
        try:
            if writer == "Burn":
                precision = "half" if dtype == "f16" else "full"
                request.getfixturevalue("burn")("0.21", "mpk.gz", precision, "save", path, plain)
            else:
                path.write_bytes(zlib.compress(plain.read_bytes(), 6, 31))
        finally:
            plain.unlink()
        return path, arrays

    return make


@both_counts
@every_stream
def test_inflating(race, gzipped, writer, dtype, cores):
    path, _ = gzipped(writer, dtype)
    peers = [Peer("ISA-L", draining(isal_chunks, path), 2 if cores == 1 else 3)]
    if importlib.util.find_spec("rapidgzip"):
        peers.append(
            Peer("rapidgzip", draining(rapidgzip_chunks, path, cores), 2 if cores > 1 else None)
        )
    if importlib.util.find_spec("deflate") and cores == 1:
        peers.append(Peer("libdeflate, which cannot stream", partial(by_libdeflate, path)))
    with on_cores(cores) as label:
        ours = draining(our_chunks, path, cores)
        race(f"Inflating {writer}'s {dtype}, {label}", ours, peers, inflates_as_zlib(path, cores))


@both_counts
@every_stream
def test_loading(race, gzipped, writer, dtype, cores):
    path, arrays = gzipped(writer, dtype)
    with on_cores(cores) as label:
        race(
            f"`load` of {writer}'s {dtype} `.mpk.gz`, {label}",
            lambda: burnstore.load(path),
            [
                Peer(
                    "ISA-L, only inflating", draining(isal_chunks, path), 1.7 if cores == 1 else 2.3
                )
            ],
            lambda loaded: assert_same(loaded, arrays),
        )


@every_stream
def test_converting(race, gzipped, scratch, writer, dtype):
    (path, arrays), out = gzipped(writer, dtype), scratch / "out.bpk"
    with on_cores(2) as label:
        race(
            f"{writer}'s {dtype} `.mpk.gz` to `.bpk`, {label}",
            lambda: burnstore.convert(path, out, sync=False),
            [Peer("ISA-L, only inflating", draining(isal_chunks, path), 1.8)],
            lambda _: assert_same(burnstore.load(out), arrays),
            removing(out),
        )


@pytest.mark.parametrize("verb", ["inspect", "verify"])
def test_looking_inside(race, command, gzipped, verb):
    path, arrays = gzipped("zlib", "f32")

    def check(output):
        assert f"{len(arrays)} tensors" in output

    with on_cores(2) as label:
        race(
            f"`{verb}` of an `.mpk.gz`, {label}",
            lambda: command(verb, path),
            [Peer("our own kernel, only inflating", draining(our_chunks, path, 2), 0.9)],
            check,
        )
    written = bytes_written(lambda: command(verb, path))
    race.size(f"Disk space for that `{verb}`", "the tensors", written, 64 * MIB, 0.001)


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays.values()])


def second_moments(floats):
    """Like Adam's: small squares, and zeros in the rows of an embedding that were never seen."""
    rows = np.square(floats[: len(floats) // 768 * 768]).reshape(-1, 768) * np.float32(1e-3)
    rows[np.random.default_rng(0).random(len(rows)) < 0.4] = 0
    return rows


OTHER_INPUTS = {
    "JSON": lambda floats: json.dumps(floats[:MIB].view("u1").tolist(), separators=",:").encode(),
    "bf16": lambda floats: floats.astype(ml_dtypes.bfloat16).tobytes(),
    "widened bf16": lambda floats: floats[: 4 * MIB].astype(ml_dtypes.bfloat16).astype("f4"),
    "optimizer state": second_moments,
    "zeros": lambda _: bytes(256 * MIB),
}


@pytest.fixture(scope="module", params=OTHER_INPUTS)
def other_input(request, part, folder):
    path = folder / "other.gz"
    path.write_bytes(zlib.compress(OTHER_INPUTS[request.param](flat(part)), 6, 31))
    return request.param, path


def test_inflating_other_input(race, other_input):
    (name, path), cores = other_input, 1
    with on_cores(cores) as label:
        race(
            f"Inflating zlib's {name}, {label}",
            draining(our_chunks, path, cores),
            [Peer("ISA-L", draining(isal_chunks, path), 0.9)],
            inflates_as_zlib(path, cores),
        )


@pytest.mark.parametrize("name", ["f32", "f16", "bf16"])
def test_deflating(race, weights, name):
    dtype = np.dtype(TYPES.get(name, ml_dtypes.bfloat16))
    data = flat(first_bytes(weights, 64 * MIB * 4 // dtype.itemsize)).astype(dtype).tobytes()
    chunks = [memoryview(data)[start : start + MIB] for start in range(0, len(data), MIB)]

    def ours():
        kept = Kept()
        sink = gzip.GzipSink(kept, Workers(0, 0))
        for chunk in chunks:
            sink.write(chunk)
        sink.finish()
        return kept.parts

    def by_isal():
        compressor = isal_zlib.compressobj(2, zlib.DEFLATED, 31)
        return [*map(compressor.compress, chunks), compressor.flush()]

    def check(parts):
        assert zlib.decompress(b"".join(parts), 31) == data

    with on_cores(1) as label:
        race(f"Deflating {name}, {label}", ours, [Peer("ISA-L level 2", by_isal, 1.4)], check)


@pytest.mark.parametrize("name", ["f32", "f16", "bf16"])
def test_the_size_beside_burns(race, burn, weights, scratch, name):
    """Burn's recorders have no bf16, so it saves the same bytes as f32."""
    arrays = first_bytes(weights, 16 * MIB)
    if name == "bf16":
        arrays = {k: v.astype(ml_dtypes.bfloat16).view("f4") for k, v in arrays.items()}
    model, theirs, ours = (scratch / each for each in ("m.bpk", "theirs.mpk.gz", "ours.mpk.gz"))
    burnstore.save(arrays, model)
    burn("0.21", "mpk.gz", "half" if name == "f16" else "full", "save", theirs, model)
    burnstore.save(arrays, ours, dtype="f16" if name == "f16" else None)
    assert_same(burnstore.load(ours), burnstore.load(theirs))
    sizes = (path.stat().st_size for path in (ours, theirs))
    race.size(f"Size of an `.mpk.gz` of {name}", "Burn 0.21", *sizes, 1.01)
