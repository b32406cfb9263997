"""`inspect`, `verify` and a whole `load` read a gzipped file without unpacking it anywhere."""

import gzip
import json
import random
import tempfile
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, bpk, json_record, mpk, param, tensor

import burnstore
from burnstore import streams
from burnstore.cli import main
from burnstore.streams.rerun import Rerun

WEIGHTS = np.random.default_rng(0).standard_normal((3, 400_000), np.float32)
WEIGHTS[1, 5] = np.nan
ARRAYS = dict(zip("abc", WEIGHTS, strict=True))
ITEM = {name: param(tensor(array)) for name, array in ARRAYS.items()}
PACKINGS = {
    "one member": lambda data: gzip.compress(data, 1),
    "two members": lambda data: gzip.compress(data[:-99_999], 1) + gzip.compress(data[-99_999:]),
    "stray bytes": lambda data: gzip.compress(data, 1) + b"\xff\xff\xff\x00",
}


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@cache
def unpacked(format):
    if format == "json":
        return json_record(ITEM, indent=None)
    return mpk(ITEM) if format == "mpk" else bpk(ARRAYS)


@pytest.fixture
def no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))


@pytest.mark.usefixtures("no_temporary_folder")
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("format", ["mpk", "json", "bpk"])
def test_the_report_is_that_of_the_arrays(tmp_path, format, packing):
    path = tmp_path / "model.gz"
    path.write_bytes(PACKINGS[packing](unpacked(format)))
    result = run_cli("inspect", path, "--stats", "--json")
    shown = json.loads(result.stdout)["tensors"]
    assert [each["max"] for each in shown] == np.nanmax(WEIGHTS, axis=1).tolist()
    assert not result.stderr
    [verdict] = json.loads(run_cli("verify", path, "--json").stdout)
    assert (verdict["status"], verdict["nan"]) == ("non-finite", {"b": 1})


@pytest.mark.usefixtures("no_temporary_folder")
@pytest.mark.parametrize("command", ["inspect", "verify"])
@pytest.mark.parametrize("place", [-6, -2, 3_000_000])
def test_damage_behind_the_index_is_found(tmp_path, command, place):
    data = bytearray(gzip.compress(bpk(ARRAYS), 1))
    data[place] ^= 0x10
    (path := tmp_path / "model.bpk.gz").write_bytes(data)
    result = run_cli(command, path)
    assert result.exit_code == 1
    assert "the gzip stream is" in result.stderr


def test_reading_in_any_order_gives_the_bytes_in_bounded_work():
    data, starts, chance = WEIGHTS.tobytes(), [], random.Random(0)

    def start():
        starts.append(None)
        yield from (data[at : at + 70_001] for at in range(0, len(data), 70_001))

    source = Rerun(start, "model", len(data))
    for _ in range(300):
        offset, count = chance.randrange(len(data)), chance.choice([0, 1, 999, 3_000_000])
        assert source.read(offset, count) == data[offset : offset + count]
    assert source.measure() == len(data)
    assert len(starts) < 20
    source.close()


@cache
def large_arrays():
    """Enough to be read while it is indexed, with every kind of element."""
    arrays = {f"w{number}": np.roll(np.tile(WEIGHTS[0], 3), number) for number in range(3)}
    kinds = {"half": np.float16, "brain": ml_dtypes.bfloat16, "double": "f8", "count": "i2"}
    arrays |= {name: (WEIGHTS[2, :1001] * 9).astype(dtype) for name, dtype in kinds.items()}
    return arrays | {"mask": WEIGHTS[2, :77] > 0, "empty": np.ones((0, 3), "f4")}


def large_record(path, tail=b"", **others):
    item = {name: param(array) for name, array in (large_arrays() | others).items()}
    path.write_bytes(gzip.compress(mpk(item), 0) + tail)
    return path


@pytest.fixture
def passes(monkeypatch):
    """How many bytes each pass over a gzip stream gave."""
    sizes, inflate = [], streams.gzip.inflate

    def counting(*arguments, **keywords):
        sizes.append(0)
        for chunk in inflate(*arguments, **keywords):
            sizes[-1] += len(chunk)
            yield chunk

    monkeypatch.setattr(streams.gzip, "inflate", counting)
    return sizes


@pytest.mark.usefixtures("no_temporary_folder")
def test_a_large_record_is_loaded_and_verified_in_one_pass_each(tmp_path, passes):
    path = large_record(tmp_path / "model.mpk.gz")
    loaded = burnstore.load(path)
    assert_same(loaded, large_arrays())
    assert all(array.flags.writeable and array.flags.aligned for array in loaded.values())
    assert burnstore.verify(path)[0].status == "ok"
    assert sum(passes) < 2.2 * path.stat().st_size


def test_a_large_record_loads_alike_whatever_is_asked_of_it(tmp_path):
    words = {"bytes": np.array([1, 0], "u4").tobytes(), "shape": [2], "dtype": {"Bool": "U32"}}
    path = large_record(tmp_path / "model.mpk.gz", b"\xff\xff\xff\x00", words=words)
    assert_same(burnstore.load(path), large_arrays() | {"words": np.array([True, False])})
    wide = {"w1": large_arrays()["w1"].astype("f8")}
    assert_same(burnstore.load(path, include="w1", dtype="f64"), wide)


@pytest.mark.parametrize("name", ["w2", "half", "brain", "double"])
def test_a_first_pass_clears_no_tensor_with_a_fault(tmp_path, name):
    spoiled = large_arrays()[name].copy()
    spoiled[[-1, -2, 0]] = np.nan, np.inf, -np.inf
    [verdict] = burnstore.verify(large_record(tmp_path / "model.mpk.gz", **{name: spoiled}))
    assert (verdict.nan, verdict.inf) == ({name: 1}, {name: 2})


def test_a_first_pass_misses_no_damage(tmp_path):
    path = large_record(tmp_path / "model.mpk.gz", mask=np.array([0, 2], "u1").view(bool))
    assert "neither 0 nor 1" in burnstore.verify(path)[0].error
    data = bytearray(large_record(path).read_bytes())
    data[3_000_000] ^= 1
    path.write_bytes(data)
    assert "the gzip stream is damaged" in burnstore.verify(path)[0].error
    with pytest.raises(burnstore.FormatError, match="the gzip stream is damaged"):
        burnstore.load(path)
