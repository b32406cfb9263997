"""No length is trusted, and each limit can be moved."""

import gzip
import sys

import numpy as np
import pytest
import support
from fuzz.builders import saved
from fuzz.hostile import CASES, bomb, convert_capped
from support import run_cli

import burnstore
from burnstore import Limits
from burnstore.core.errors import LimitError
from burnstore.core.notices import Notices
from burnstore.streams.gzip import inflate
from burnstore.streams.sources import MemorySource

ONE = np.ones(1, "f4")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("case", CASES)
def test_a_hostile_file_is_refused_within_1_gib(case, tmp_path):
    make, cause = CASES[case]
    source = tmp_path / "hostile"
    source.write_bytes(make())
    status, errors, _ = convert_capped(source, tmp_path / "out.mpk")
    assert status == 1 and errors.startswith(f"error: {source}: "), errors[-2000:]
    assert cause in errors.removeprefix(f"error: {source}") and len(errors) < 2000
    assert list(tmp_path.iterdir()) == [source]
    source.unlink()


def nested(levels):
    item = support.param(ONE)
    for _ in range(levels):
        item = {"inner": item}
    return item


def many(count):
    return {f"w{index}": ONE for index in range(count)}


def many_params(count):
    return [support.param(ONE)] * count


FILES = [
    ("depth", 20, lambda: support.mpk(nested(30))),
    ("depth", 20, lambda: support.json_record(nested(30))),
    ("rank", 4, lambda: support.mpk({"w": support.param(ONE.reshape([1] * 5))})),
    ("rank", 4, lambda: support.bpk({"w": ONE.reshape([1] * 5)})),
    ("rank", 4, lambda: saved({"w": ONE.reshape([1] * 5)}, to="safetensors")),
    ("tensors", 9, lambda: support.mpk(many_params(10))),
    ("tensors", 9, lambda: support.json_record(many_params(10))),
    ("tensors", 9, lambda: support.bpk(many(10))),
    ("tensors", 9, lambda: saved(many(10), to="safetensors")),
    ("values", 100, lambda: support.mpk([None] * 200)),
    ("header_bytes", 500, lambda: support.mpk({"x" * 600: None})),
    ("header_bytes", 500, lambda: support.bpk(many(20))),
    ("header_bytes", 500, lambda: saved(many(20), to="safetensors")),
    ("inflated_bytes", 1000, lambda: gzip.compress(support.bpk({"w": np.zeros(1 << 18)}))),
]


@pytest.mark.parametrize(("limit", "amount", "make"), FILES)
def test_each_limit_is_named_and_can_be_moved(limit, amount, make):
    with pytest.raises(LimitError, match=f"`{limit}` is {amount:,}.*Limits\\({limit}=N"):
        burnstore.load(make(), limits=Limits(**{limit: amount}))
    burnstore.load(make())
    burnstore.load(make(), limits=Limits(**{limit: 10**30}))


def test_a_limit_is_raised_from_the_command_line(tmp_path):
    (source := tmp_path / "deep.mpk").write_bytes(support.mpk(nested(250)))
    refused = run_cli("convert", source, tmp_path / "deep.mpk.gz")
    assert refused.returncode == 1 and "--limit depth=N" in refused.stderr
    assert (
        run_cli("convert", source, tmp_path / "deep.mpk.gz", "--limit", "depth=300").returncode == 0
    )
    assert list(burnstore.load(tmp_path / "deep.mpk.gz", limits=Limits(depth=300))) == [
        ".".join(["inner"] * 250)
    ]


@pytest.mark.parametrize("to", ["mpk", "json", "bpk"])
@pytest.mark.parametrize("levels", [1500, 100_000])
def test_no_depth_limit_overflows_the_stack(levels, to, tmp_path):
    data = support.mpk("here").replace(b"\xa4here", b"\x91" * levels + b"\x01")
    with pytest.raises(LimitError, match="nesting"):
        burnstore.convert(data, tmp_path / f"deep.{to}", limits=Limits(depth=10**6))


@pytest.mark.parametrize("amount", [-1, 1.5, "9", None])
def test_a_limit_is_a_whole_number(amount):
    with pytest.raises(burnstore.BurnstoreError, match="the limit `depth` is"):
        Limits(depth=amount)


def test_the_defaults_admit_more_tensors_than_burn_does():
    assert len(burnstore.open(support.mpk(many_params(100_001)))) == 100_001


def test_a_gzip_bomb_is_refused_before_it_is_unpacked():
    source, limits = MemorySource(bomb(b"", b" ", 300)), burnstore.Limits(inflated_bytes=200 << 20)
    sizes = []
    with pytest.raises(burnstore.FormatError, match="`inflated_bytes`"):
        sizes += map(len, inflate(source, limits, Notices()))
    assert 0 < sum(sizes) < 50 << 20
    assert sum(map(len, inflate(source, burnstore.Limits(), Notices()))) == 300 << 20
