"""Whatever the weights, quantizing errs by no more than rounding to a plain scale could."""

import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import bpk

import burnstore

HIGHEST_CODES = {"q8": 127, "q4": 7}
TOO_SMALL_FOR_A_SCALE = 2.0**-112


@st.composite
def matrices(draw, block):
    shape = draw(st.integers(1, 4)), (block or 8) * draw(st.integers(1, 3))
    if draw(st.booleans()):
        return draw(arrays("f4", shape, elements=st.floats(-(2.0**125), 2.0**125, width=32)))
    random = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    values = random.standard_t(draw(st.integers(2, 30)), shape) + draw(st.sampled_from([0, 3, -9]))
    return np.ldexp(values, draw(st.integers(-120, 90))).astype("f4")


@settings(max_examples=settings().max_examples * 3)
@given(
    st.data(),
    st.sampled_from(list(HIGHEST_CODES)),
    st.sampled_from([0, 8, 16, 32, 40, 248]),
    st.sampled_from(["fc.weight", "embedding.weight"]),
)
def test_each_block_is_within_half_a_step(data, width, block, name):
    exact, output = data.draw(matrices(block)), io.BytesIO()
    report = burnstore.convert(bpk({name: exact}), output, to="bpk", quantize=width, block=block)
    assert report.quantized["tensors"] == 1
    restored = burnstore.load(output.getvalue())[name]
    exact, restored = (a.astype("f8").reshape(-1, block or a.size) for a in (exact, restored))
    errors = np.sqrt(np.square(exact - restored).mean(axis=1))
    half_steps = np.abs(exact).max(axis=1) / HIGHEST_CODES[width] / 2
    # The scales that are tried lie round the plain one, up to a twentieth above it.
    assert (errors <= 1.05 * half_steps + TOO_SMALL_FOR_A_SCALE).all()
