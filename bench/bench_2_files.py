"""Converting, loading and saving whole files."""

import gzip
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import peers
import pytest
import safetensors.numpy
from racing import Peer, growth, removing
from support import assert_same
from weights import SCHEMA, as_model, first_bytes, schema_for

import burnstore

FORMATS = ["mpk", "bin", "bpk", "safetensors"]
MIB = 1 << 20


def holds(path, expected):
    return lambda _: assert_same(burnstore.load(path, **schema_for(path.name[4:])), expected)


def as_type(arrays, dtype):
    return {name: array.astype(dtype) for name, array in arrays.items()}


def test_converting(race, weights, stored, scratch):
    source, out = stored("mpk"), scratch / "out.bpk"
    race(
        "`.mpk` to an f16 `.bpk`",
        lambda: burnstore.convert(source, out, dtype="f16", sync=False),
        [
            Peer("msgpack + NumPy + cbor2", lambda: peers.mpk_to_half_bpk(source, out), 10),
            Peer("`cp`", lambda: subprocess.run(["cp", source, out], check=True), 1 / 1.25),
        ],
        holds(out, as_type(weights, np.float16)),
        removing(out),
    )
    for extension in ("mpk", "mpk.gz"):
        out.unlink()
        grown = growth(f"burnstore.convert({str(stored(extension))!r}, {str(out)!r}, dtype='f16')")
        race.size(f"Memory, `.{extension}` to an f16 `.bpk`", "the bound", grown, 32 * MIB, 1)


def test_the_cost_of_fsync(race, weights, stored, scratch):
    source, out = stored("mpk"), scratch / "out.bpk"
    race(
        "`.mpk` to `.bpk`, durably (the default)",
        lambda: burnstore.convert(source, out),
        [
            Peer("the same with `sync=False`", lambda: burnstore.convert(source, out, sync=False)),
            Peer("`cp`", lambda: subprocess.run(["cp", source, out], check=True)),
            Peer(
                "`cp`, then `sync`",
                lambda: subprocess.run(["sh", "-c", 'cp "$0" "$1" && sync "$1"', source, out]),
            ),
        ],
        holds(out, weights),
        removing(out),
    )


@pytest.mark.parametrize("extension", FORMATS)
def test_loading(race, weights, stored, extension):
    path, options = stored(extension), schema_for(extension)
    race(
        f"`load` of `.{extension}`",
        lambda: burnstore.load(path, **options),
        [Peer("safetensors", partial(safetensors.numpy.load_file, stored("safetensors")), 2)],
        lambda arrays: assert_same(arrays, weights),
    )
    grown = growth(f"burnstore.load({str(path)!r}, **{options})")
    size = sum(array.nbytes for array in weights.values())
    race.size(f"Memory, `load` of `.{extension}`", "the tensors", grown, size, 1.05)


@pytest.mark.parametrize("extension", FORMATS)
def test_saving(race, weights, scratch, extension):
    out = scratch / f"out.{extension}"
    race(
        f"`save` of `.{extension}`",
        lambda: burnstore.save(weights, out, sync=False, **schema_for(extension)),
        [Peer("safetensors", lambda: safetensors.numpy.save_file(weights, out), 0.9)],
        holds(out, weights),
        removing(out),
    )


@pytest.mark.parametrize("extension", ["mpk", "bin"])
def test_writing_gzip(race, part, scratch, extension):
    plain, out = scratch / f"in.{extension}", scratch / f"out.{extension}.gz"
    burnstore.save(part, plain, **schema_for(extension))
    data, sizes = plain.read_bytes(), []

    def check(_):
        member = zlib.decompressobj(31)
        assert member.decompress(out.read_bytes())[1000 - len(data) :] == data[1000:]
        assert member.eof and not member.unused_data

    race(
        f"Writing `.{extension}.gz`, 64 MiB",
        lambda: burnstore.save(part, out, sync=False, **schema_for(extension)),
        [Peer("zlib level 6", lambda: sizes.append(out.write_bytes(zlib.compress(data, 6))), 15)],
        check,
        removing(out),
    )
    race.size(f"Size of that `.{extension}.gz`", "zlib level 6", out.stat().st_size, sizes[0], 1.01)


def test_converting_gzip(race, weights, stored, scratch):
    source, out = stored("mpk.gz"), scratch / "out.bpk"

    def inflate():
        with gzip.open(source) as file:
            while file.read(MIB):
                pass

    race(
        "`.mpk.gz` to `.bpk`",
        lambda: burnstore.convert(source, out, sync=False),
        [Peer("gzip, only inflating", inflate, 1 / 1.1)],
        holds(out, weights),
        removing(out),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("extension", ["mpk", "bin"])
def test_loading_old_records(race, part, scratch, extension, dtype):
    arrays, named, path = as_type(part, dtype), scratch / "peer.mpk", scratch / f"old.{extension}"
    for each in (named, path):
        burnstore.save(arrays, each, burn="0.13", schema=SCHEMA)
    race(
        f"`load` of a 0.13 `.{extension}`, 16 Mi f{8 * np.dtype(dtype).itemsize}",
        lambda: burnstore.load(path, **schema_for(extension)),
        [Peer("msgspec + NumPy", lambda: peers.load_old_mpk(named, dtype), 30)],
        lambda loaded: assert_same(loaded, arrays),
    )


@pytest.fixture(params=["pretty", "compact"])
def json_record(request, weights, scratch):
    arrays, path = first_bytes(weights, 16 * MIB), scratch / "in.json"
    burnstore.save(arrays, path, to="json" if request.param == "pretty" else "json.gz")
    if request.param == "compact":
        path.write_bytes(gzip.decompress(path.read_bytes()))
    return request.param, arrays, path


def test_loading_json(race, json_record):
    style, arrays, path = json_record
    race(
        f"`load` of {style} JSON, 16 MiB",
        lambda: burnstore.load(path),
        [Peer("msgspec + `bytes`", lambda: peers.load_json(path), 3)],
        lambda loaded: assert_same(loaded, arrays),
    )


def test_saving_json(race, json_record, scratch):
    (style, arrays, path), out = json_record, scratch / "out.json"
    with burnstore.open(path) as like:
        race(
            f"`save` of {style} JSON, 16 MiB",
            lambda: burnstore.save(arrays, out, like=like, sync=False),
            [Peer("orjson", lambda: peers.save_json(arrays, out, style == "pretty"), 3)],
            lambda _: assert_same(peers.load_json(out), arrays),
            removing(out),
        )


@pytest.mark.parametrize("extension", FORMATS)
def test_loading_tiny_tensors(race, part, scratch, extension):
    arrays = as_model(part["matrices.0"].ravel()[:400_000].reshape(100_000, 2, 2))
    path, peer = scratch / f"in.{extension}", scratch / "peer.safetensors"
    safetensors.numpy.save_file(arrays, peer)
    if extension != "safetensors":
        burnstore.save(arrays, path, **schema_for(extension))
    race(
        f"`load` of 100,000 tiny tensors, `.{extension}`",
        partial(burnstore.load, path if path.exists() else peer, **schema_for(extension)),
        [Peer("safetensors", lambda: safetensors.numpy.load_file(peer), 2)],
        lambda loaded: assert_same(loaded, arrays),
    )


@pytest.mark.parametrize("extension", ["bpk", "mpk", "bin"])
def test_one_tensor_of_many(race, weights, scratch, extension):
    arrays, path = as_model(list(weights.values()) * 9), scratch / f"in.{extension}"
    options = schema_for(extension)
    burnstore.save(arrays, path, **options)
    name = next(name for name in reversed(arrays) if arrays[name].shape == (768, 768))

    def one():
        with burnstore.open(path, **options) as checkpoint:
            return checkpoint[name].numpy()

    race(
        f"`open` and one tensor of a 3.2 GB `.{extension}`",
        one,
        [Peer("our own `load`", lambda: burnstore.load(path, **options), 50)],
        lambda array: assert_same({name: array}, {name: arrays[name]}),
    )


def test_start_up(race):
    def run(*command):
        return subprocess.run(command, capture_output=True, check=True).stdout

    def check(output):
        assert b"convert" in output

    race(
        "`burnstore --help`",
        lambda: run(Path(sys.executable).with_name("burnstore"), "--help"),
        [Peer("`import numpy`", lambda: run(sys.executable, "-c", "import numpy"), 1)],
        check,
        rounds=10,
    )
