"""The fuzzer's checks can fail."""

import gzip
import json

import numpy as np
import pytest
import support
from fuzz.builders import saved
from fuzz.checks import check_file
from fuzz.targets import TARGETS

from burnstore.core.payloads import Span

ONE = np.ones(1, "f4")


def test_the_checks_catch_a_misread(monkeypatch):
    data, read = support.mpk({"w": support.param(ONE)}), Span.chunks
    assert check_file(data) == {"w": ("f32", (1,), ONE.tobytes())}
    monkeypatch.setattr(Span, "chunks", lambda span: (bytes(c)[::-1] for c in read(span)))
    with pytest.raises(AssertionError):
        check_file(data)


def test_the_checks_allow_an_import_to_transpose():
    layer = {"fc.weight": np.arange(6, dtype="f4").reshape(2, 3), "fc.bias": np.ones(2, "f4")}
    assert check_file(saved(layer, to="safetensors", metadata={"format": "pt"}), ["bpk"])


def test_the_checks_allow_an_optimizer_that_has_no_state():
    pack = support.raw_bpk({"tensors": {}, "scalars": {"1.__rank": {"UInt": 2}}}, b"")
    assert check_file(pack, ["bin"]) == {}


def test_the_checks_catch_a_stray_exception(monkeypatch):
    monkeypatch.setattr(json, "loads", lambda *_, **__: [][0])
    with pytest.raises(IndexError):
        TARGETS["shards"].check(b'{"weight_map": {"a": "one.safetensors"}}')


@pytest.mark.parametrize("name", ["torch-tar", "cargo", "config", "adapter"])
def test_a_targets_seeds_are_accepted(name):
    """Mutations of a seed that is refused would get no further than that refusal."""
    for seed in TARGETS[name].seeds():
        assert TARGETS[name].check(seed) is not None, seed


def test_the_journals_seed_is_believed():
    journal, *_ = TARGETS["journal"].seeds()
    assert set(TARGETS["journal"].check(journal)) == {"done"}


@pytest.mark.parametrize("stray", [b"", b"\n", b"x" * 100])
def test_the_gzip_check_allows_stray_bytes_that_are_told_of(stray):
    TARGETS["gzip"].check(gzip.compress(b"record") + stray)
