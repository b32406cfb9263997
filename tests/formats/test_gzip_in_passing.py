"""`inspect` and `verify` read a gzipped file without unpacking it anywhere."""

import gzip
import json
import random
import tempfile
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from support import bpk, json_record, mpk, param, tensor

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
    assert ("stray bytes" in result.stderr) == (packing == "stray bytes")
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
