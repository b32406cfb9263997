"""Converting, loading and saving whole files."""

import gzip
import subprocess
import sys
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import peers
import pytest
import safetensors.numpy
from racing import MIB, Peer, evict, growth, on_cores, removing, small_pages
from support import assert_same
from weights import SCHEMA, as_model, first_bytes, quantized_burnpack, schema_for

import burnstore

COMMAND = Path(sys.executable).with_name("burnstore")
FORMATS = ["mpk", "bin", "bpk", "safetensors"]


def holds(path, expected):
    return lambda _: assert_same(burnstore.load(path, **schema_for(path.name[4:])), expected)


def as_type(arrays, dtype):
    return {name: array.astype(dtype) for name, array in arrays.items()}


def run(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_the_command_with_its_defaults(race, weights, stored, scratch):
    source, out = stored("mpk"), scratch / "out.bpk"
    race(
        "`burnstore convert` of `.mpk` to `.bpk`",
        lambda: run(COMMAND, "convert", source, out),
        [
            Peer("`cp`, then `sync`", lambda: (run("cp", source, out), run("sync", out))),
            Peer("`cp`", lambda: run("cp", source, out)),
        ],
        holds(out, weights),
        removing(out),
    )


def test_the_command_halving_precision(race, weights, stored, scratch):
    source, out = stored("mpk"), scratch / "out.bpk"

    def script():
        run(sys.executable, peers.__file__, source, out)
        run("sync", out)

    race(
        "`burnstore convert --dtype f16` of `.mpk` to `.bpk`",
        lambda: run(COMMAND, "convert", source, out, "--dtype", "f16"),
        [Peer("a msgpack + NumPy + cbor2 script", script)],
        holds(out, as_type(weights, np.float16)),
        removing(out),
    )


def test_converting(race, weights, stored, scratch):
    source, out = stored("mpk"), scratch / "out.bpk"
    race(
        "`.mpk` to an f16 `.bpk`",
        lambda: burnstore.convert(source, out, dtype="f16", sync=False),
        [
            Peer("msgpack + NumPy + cbor2", lambda: peers.mpk_to_half_bpk(source, out), 10),
            Peer("`cp`, which writes twice the bytes", lambda: run("cp", source, out), 1 / 1.25),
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
                2,
            ),
            Peer(
                "`dd oflag=direct`",
                partial(
                    run, "dd", f"if={source}", f"of={out}", "bs=4M", "oflag=direct", "conv=fsync"
                ),
                1,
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
        [
            Peer(
                "`safetensors.numpy`",
                partial(safetensors.numpy.load_file, stored("safetensors")),
                2,
            )
        ],
        lambda arrays: assert_same(arrays, weights),
    )
    grown = growth(f"burnstore.load({str(path)!r}, **{options})")
    size = sum(array.nbytes for array in weights.values())
    race.size(f"Memory, `load` of `.{extension}`", "the tensors", grown, size, 1.05)


@pytest.mark.parametrize("cores,huge_pages", [(1, True), (2, False), (1, False)])
def test_loading_with_less(race, weights, stored, cores, huge_pages):
    path, peer = stored("bpk"), partial(safetensors.numpy.load_file, stored("safetensors"))
    with on_cores(cores) as label, nullcontext() if huge_pages else small_pages():
        race(
            f"`load` of `.bpk`, {label}{'' if huge_pages else ', no huge pages'}",
            lambda: burnstore.load(path),
            [Peer("`safetensors.numpy`", peer)],
            lambda arrays: assert_same(arrays, weights),
        )


@pytest.mark.parametrize("touching", [False, True])
def test_mapping(race, torch, weights, stored, touching):
    from safetensors.torch import load_file

    path, peer = stored("bpk"), stored("safetensors")

    def used(arrays):
        for array in arrays.values() if touching else ():
            array.reshape(-1)[::1024].sum()
        return arrays

    def views():
        with burnstore.open(path) as checkpoint:
            return used({name: tensor.view() for name, tensor in checkpoint.items()})

    race(
        f"`view()` of every tensor, {'touching every page' if touching else 'touching nothing'}",
        views,
        [
            Peer(
                "`safetensors.torch`, which maps",
                lambda: used({name: tensor.numpy() for name, tensor in load_file(peer).items()}),
            )
        ],
        lambda arrays: assert_same(arrays, weights),
    )


def test_loading_into_torch(race, torch, weights, stored):
    from safetensors.torch import load_file

    model, path = torch.nn.Module(), stored("safetensors")
    for field in ("matrices", "vectors"):
        shapes = [array.shape for name, array in weights.items() if name.startswith(field)]
        model.add_module(field, torch.nn.ParameterList(map(torch.zeros, shapes)))

    def clear():
        for parameter in model.parameters():
            parameter.data.zero_()

    race(
        "`load_into` a torch module",
        lambda: burnstore.load_into(model, path, from_pytorch=True),
        [
            Peer(
                "`safetensors.torch` + `load_state_dict`",
                lambda: model.load_state_dict(load_file(path)),
            )
        ],
        lambda _: assert_same({k: v.numpy() for k, v in model.state_dict().items()}, weights),
        clear,
    )


def test_loading_a_cold_record(race, weights, scratch):
    values, path = weights["matrices.0"].ravel(), scratch / "in.mpk"
    arrays = as_model(np.resize(values, (2000, 128, 128)))
    burnstore.save(arrays, path)
    room = bytearray(MIB)

    def read():
        with path.open("rb", buffering=0) as file:
            while file.readinto(room):
                pass

    race(
        "`load` of a cold `.mpk` of 2,000 tensors, 125 MiB",
        lambda: burnstore.load(path),
        [Peer("only reading it", read, 1 / 1.5), Peer("reading it into memory", path.read_bytes)],
        lambda loaded: assert_same(loaded, arrays),
        lambda: evict(path),
    )


@pytest.mark.parametrize("extension", FORMATS)
def test_saving(race, weights, scratch, extension):
    out = scratch / f"out.{extension}"
    race(
        f"`save` of `.{extension}`",
        lambda: burnstore.save(weights, out, sync=False, **schema_for(extension)),
        [Peer("`safetensors.numpy`", lambda: safetensors.numpy.save_file(weights, out), 0.9)],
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


def test_saving_old_json(race, weights, scratch):
    arrays, out = first_bytes(weights, 8 * MIB), scratch / "out.json"

    def check(_):
        found = peers.params(msgspec.json.decode(out.read_bytes())["item"])
        read = {name: np.array(t["value"], np.float32).reshape(t["shape"]) for name, _, t in found}
        assert_same(read, arrays)

    race(
        "`save` of a 0.13 `.json`, 2 Mi f32",
        lambda: burnstore.save(arrays, out, burn="0.13", schema=SCHEMA, sync=False),
        [Peer("msgspec", lambda: peers.save_old_json(arrays, out), 0.7)],
        check,
        removing(out),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_comparing(race, command, part, scratch, dtype):
    a, equal, unequal = (scratch / f"{name}.bpk" for name in ("a", "equal", "unequal"))
    changed = {name: (array * np.float32(1.001)).astype(dtype) for name, array in part.items()}
    for path, arrays in ((a, part), (equal, part), (unequal, changed)):
        burnstore.save(arrays, path)

    def check(output):
        assert f"different: {len(part)} of" in output

    race(
        f"`diff` of f32 and unequal f{8 * np.dtype(dtype).itemsize}, 64 MiB",
        lambda: command("diff", a, unequal, status=1),
        [Peer("our own, of equal files", lambda: command("diff", a, equal), 0.5)],
        check,
    )


def test_dequantizing_tiles(race, scratch):
    random, tiles, runs = np.random.default_rng(0), scratch / "tiles.bpk", scratch / "runs.bpk"
    values = random.integers(-128, 128, (4096, 4096), np.int8)
    scales = random.random((128, 128), np.float32)
    tiles.write_bytes(quantized_burnpack(values, scales, [32, 32]))
    runs.write_bytes(quantized_burnpack(values, scales.repeat(32, 0), [1, 32]))
    race(
        "Dequantizing 32 × 32 tiles, to 64 MiB",
        lambda: burnstore.load(tiles, dequantize=True),
        [Peer("our own, of runs of 32", lambda: burnstore.load(runs, dequantize=True), 0.9)],
        lambda arrays: assert_same(arrays, {"w": values * scales.repeat(32, 0).repeat(32, 1)}),
    )


@pytest.fixture(scope="module")
def tiny(part):
    return as_model(part["matrices.0"].ravel()[:400_000].reshape(100_000, 2, 2))


@pytest.mark.parametrize("extension", FORMATS)
def test_saving_tiny_tensors(race, tiny, scratch, extension):
    out, target = scratch / f"out.{extension}", 1.5 if extension == "mpk" else 1
    race(
        f"`save` of 100,000 tiny tensors, `.{extension}`",
        lambda: burnstore.save(tiny, out, sync=False, **schema_for(extension)),
        [Peer("`safetensors.numpy`", lambda: safetensors.numpy.save_file(tiny, out), target)],
        holds(out, tiny),
        removing(out),
    )


@pytest.mark.parametrize("old,new", [("mpk", "bpk"), ("bpk", "safetensors")])
def test_converting_tiny_tensors(race, tiny, scratch, old, new):
    source, out = scratch / f"in.{old}", scratch / f"out.{new}"
    burnstore.save(tiny, source)
    race(
        f"100,000 tiny tensors, `.{old}` to `.{new}`",
        lambda: burnstore.convert(source, out, sync=False),
        [Peer("our own `load`", lambda: burnstore.load(source), 0.35)],
        holds(out, tiny),
        removing(out),
    )


def test_casting_tiny_tensors(race, tiny, scratch):
    source, out = scratch / "in.mpk", scratch / "out.bpk"
    burnstore.save(tiny, source)
    race(
        "100,000 tiny tensors, `.mpk` to an f16 `.bpk`",
        lambda: burnstore.convert(source, out, dtype="f16", sync=False),
        [Peer("our own `load`", lambda: burnstore.load(source), 0.3)],
        holds(out, as_type(tiny, np.float16)),
        removing(out),
    )


def test_verifying_tiny_tensors(race, command, tiny, scratch):
    source = scratch / "in.mpk"
    burnstore.save(tiny, source)

    def check(output):
        assert "ok" in output

    race(
        "`verify` of 100,000 tiny tensors",
        lambda: command("verify", source),
        [Peer("our own `load`", lambda: burnstore.load(source), 0.6)],
        check,
    )


@pytest.mark.parametrize("extension", FORMATS)
def test_loading_tiny_tensors(race, tiny, scratch, extension):
    arrays, path, peer = tiny, scratch / f"in.{extension}", scratch / "peer.safetensors"
    safetensors.numpy.save_file(arrays, peer)
    if extension != "safetensors":
        burnstore.save(arrays, path, **schema_for(extension))
    race(
        f"`load` of 100,000 tiny tensors, `.{extension}`",
        partial(burnstore.load, path if path.exists() else peer, **schema_for(extension)),
        [Peer("`safetensors.numpy`", lambda: safetensors.numpy.load_file(peer), 2)],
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
    def check(output):
        assert b"convert" in output

    race(
        "`burnstore --help`",
        lambda: run(COMMAND, "--help"),
        [Peer("`import numpy`", lambda: run(sys.executable, "-c", "import numpy"), 1)],
        check,
        rounds=10,
    )
