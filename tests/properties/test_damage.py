"""Any damage gives a valid result or a BurnstoreError, and a cut file is never taken for whole."""

import warnings

import pytest
from fuzz import seeds
from fuzz.checks import assert_clear, check_file
from fuzz.targets import TARGETS
from hypothesis import given, settings
from hypothesis import strategies as st

import burnstore
from burnstore import strategies
from burnstore.checkpoint.facts import TARGETS as FORMATS

FEWER = settings(max_examples=max(settings().max_examples // 8, 3))
# Some tests read a file hundreds of times, so they take only the edges that keep it small.
CHEAP = ["empty", "scalars", "padding", "wide", "signed", "indefinite", "reordered", "unknown"]
CHEAP += ["listed", "gaps", "spaced", "escaped", "gzip"]


def assert_refused(data, **options):
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.open(data, **options)
    assert_clear(caught.value)


def assert_refused_or_noticed(data):
    """Bincode that is cut between two fields looks like a smaller model."""
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        try:
            checkpoint = burnstore.open(data)
        except burnstore.BurnstoreError:
            return
    # A model that is cut within an empty first parameter has every byte of SGD with no momentum.
    assert notices or (checkpoint.kind, len(checkpoint)) == ("optimizer", 0), data


def ends(data):
    """Every length of a small file. Of a longer one, the last 200 and a spread of the others."""
    return sorted({*range(0, len(data), len(data) // 300 + 1), *range(len(data))[-200:]})


@pytest.mark.parametrize("format", FORMATS)
@FEWER
@given(data=st.data())
def test_every_truncation_is_refused(format, data):
    file = data.draw(strategies.files(format, edges=CHEAP))
    for end in ends(file.data):
        assert_refused(file.data[:end], schema=file.schema if format == "bin" else None)
        if format == "bin":
            assert_refused_or_noticed(file.data[:end])


@pytest.mark.parametrize("format", FORMATS)
@given(data=st.data())
def test_damaged_files(format, data):
    file = data.draw(strategies.damaged_files(strategies.files(format)))
    to = data.draw(st.sampled_from(["itself", *FORMATS]))
    schemas = [file.original.schema] if file.original.schema else []
    for schema in (None, *schemas):
        found = check_file(file.data, [to], schema=schema)
        if file.truncated and (schema or not format.startswith("bin")):
            assert found is None


@pytest.mark.parametrize("format", ["mpk", "bin", "json", "bpk", "safetensors"])
@settings(max_examples=max(settings().max_examples // 20, 2))
@given(data=st.data())
def test_every_byte_changed(format, data):
    file = data.draw(strategies.files(format, edges=CHEAP))
    mask = data.draw(st.integers(1, 255))
    for at in ends(file.data):
        changed = bytearray(file.data)
        changed[at] ^= mask
        check_file(bytes(changed), schema=file.schema if format == "bin" else None)


@FEWER
@given(strategies.files("mpk.gz", edges="gzip"), st.integers(1, 255))
def test_a_changed_gzip_stream_never_gives_other_weights(file, mask):
    whole = check_file(file.data)
    for at in ends(file.data):
        changed = bytearray(file.data)
        changed[at] ^= mask
        assert check_file(bytes(changed)) in (None, whole)


@pytest.mark.parametrize(
    ("target", "valid"),
    [
        ("torch", list(seeds.torch_files())),
        ("shards", list(seeds.shard_indexes())),
        ("rust", [seeds.MODEL.read_bytes()]),
        ("bincode-vec", list(TARGETS["bincode-vec"].seeds())),
    ],
    ids=["torch", "shards", "rust", "bincode-vec"],
)
@given(data=st.data())
def test_damage_to_the_seeds_of_other_fuzzers(target, valid, data):
    seed = data.draw(st.sampled_from(valid))
    at, new = data.draw(st.integers(0, len(seed) - 1)), data.draw(st.binary(max_size=4))
    TARGETS[target].check(seed[:at] + new + seed[at + data.draw(st.integers(0, 4)) :])
    cut = TARGETS[target].check(seed[:at])
    assert cut is None or target == "rust"
