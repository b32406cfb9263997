"""No result depends on where a chunk, a window, a read or a gzip member ends."""

import gzip
import itertools

import numpy as np
import pytest
import support
from fuzz.builders import saved
from fuzz.checks import check_file
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, ignoring_notices

import burnstore
from burnstore import strategies
from burnstore.checkpoint.facts import TARGETS
from burnstore.core.payloads import CHUNK, Payload
from burnstore.formats import numbers

STEPS = st.lists(st.integers(1, 40), min_size=1, max_size=5)


def pieces(data, steps, unit=1):
    start = 0
    for step in itertools.cycle(steps):
        if start >= len(data):
            return
        yield data[start : (start := start + step * unit)]


class Chopped(Payload):
    def __init__(self, tensor, steps):
        self.bytes, self.nbytes = tensor.data.read(), tensor.nbytes
        self.steps, self.unit = steps, tensor.dtype.itemsize or 1

    def chunks(self):
        return pieces(self.bytes, self.steps, self.unit)


class Trickle:
    def __init__(self, data, steps):
        self.pieces = pieces(data, steps)

    def read(self, _size=-1):
        return next(self.pieces, b"")


@pytest.mark.parametrize("to", ["mpk", "json", "bin", "bpk", "safetensors"])
@given(data=st.data(), steps=STEPS, dtype=st.sampled_from([None, "f16", "f32", "f64"]))
def test_writers_and_casts(to, data, steps, dtype):
    burn = data.draw(
        st.sampled_from(["0.21", "0.13"] if TARGETS[to].format.is_record else ["0.21"])
    )
    record = data.draw(strategies.records(burn=burn, finite=True, edges=()))
    chopped = record.with_values(t.replace(data=Chopped(t, steps)) for t in record.values())

    def outcome(checkpoint):
        try:
            return saved(checkpoint, to=to, burn=burn, dtype=dtype, on_overflow="clamp")
        except burnstore.BurnstoreError as error:
            # Values may be too small for the type, and 0.13's integers narrow with its floats.
            assert dtype and (burn == "0.13" or "too small" in error.cause), error
            return str(error)

    assert outcome(chopped) == outcome(record)


def test_ids_that_are_made_up():
    whole = burnstore.TensorSnapshot.from_array("w", np.arange(200, dtype="f4").reshape(2, 100))
    chopped = whole.replace(data=Chopped(whole, [3]))
    assert saved({"w": chopped}, to="mpk") == saved({"w": whole}, to="mpk")


@given(strategies.files(edges=["wide", "indefinite", "listed", "spaced", "escaped"]), STEPS)
def test_reads_and_gzip_members(file, steps):
    expected = check_file(file.data, schema=file.schema)
    assert check_file(Trickle(file.data, steps), schema=file.schema) == expected
    plain = gzip.decompress(file.data) if file.format.endswith(".gz") else file.data
    members = b"".join(gzip.compress(piece, 1) for piece in pieces(plain, steps, 3))
    assert check_file(members, schema=file.schema) == expected is not None


@given(
    strategies.files(["mpk", "json.gz", "bin"], "0.13", edges=["signed", "spaced"])
    | strategies.files("json.gz", edges="spaced"),
    st.data(),
)
def test_the_buffer_of_spelled_numbers(file, data):
    expected = check_file(file.data, schema=file.schema)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbers, "_TEXT_STEP", data.draw(st.integers(32, 200)))
        assert check_file(file.data, schema=file.schema) == expected is not None


@pytest.mark.parametrize("write", [support.mpk, support.json_record])
@pytest.mark.parametrize("version", ["0.13.2", "0.20.1"])
def test_the_scanners_window(write, version):
    """A long string moves the rest along, so that a window ends at each of its bytes in turn."""
    arrays = {"größe\n": np.array([1.5, -1e-20, 3e30], "f4"), "n": np.array([7, -70_000], "i4")}
    item = {
        name: support.param({"value": a.tolist(), "shape": [len(a)]} if version < "0.14" else a)
        for name, a in arrays.items()
    }
    for length in range(1100):
        data = write({"gap": "x" * length, **item, "rate": 1.25e-7}, version=version)
        with burnstore.open(data) as checkpoint:
            assert_same({name: tensor.numpy() for name, tensor in checkpoint.items()}, arrays)
            assert checkpoint.scalars["rate"] == pytest.approx(1.25e-7, rel=1e-7)


@pytest.mark.parametrize(
    ("to", "burn"),
    [*itertools.product(["mpk", "json.gz", "bin"], ["0.13", "0.21"]), ("safetensors", None)],
)
def test_tensors_around_the_size_of_a_chunk(to, burn):
    random = np.random.default_rng(0)
    wide = {f"w{extra}": random.random(CHUNK // 2 + extra - 1, "f4") for extra in range(3)}
    model = burnstore.open(support.mpk({name: support.param(a[:1]) for name, a in wide.items()}))
    data = saved(wide, to=to, burn=burn, dtype="f16", like=model, accept="plain-fields")
    with ignoring_notices():
        result = burnstore.load(data, dtype="f64", accept="half-floats")
    expected = [array.astype("f2").astype("f8").tobytes() for array in wide.values()]
    assert [array.tobytes() for array in result.values()] == expected
