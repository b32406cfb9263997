"""Comparing floats, against the rule spelled out in Python for one pair at a time."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from burnstore import _codec

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
both_paths = pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])


def expected(a, b, atol=0.0, rtol=0.0):
    mismatched, errors = 0, [(0.0, 0.0)]
    for one, other in zip(a.tolist(), b.tolist(), strict=True):
        if one == other or (math.isnan(one) and math.isnan(other)):
            continue
        error, scale = abs(one - other), max(abs(one), abs(other))
        finite = math.isfinite(one) and math.isfinite(other)
        mismatched += not (finite and error <= atol + rtol * scale)
        errors.append((error, error / scale if finite else error))
    return repr((mismatched, *np.max(errors, axis=0).tolist()))


def compared(a, b, *tolerance, scalar):
    names = {np.dtype(dtype): name for name, dtype in TYPES.items()}
    buffers = (memoryview(b"\0" + side.tobytes())[1:] for side in (a, b))  # not aligned
    return repr(_codec.compare_floats(*buffers, names[a.dtype], names[b.dtype], *tolerance, scalar))


def near_weights(count=5003):
    random = np.random.default_rng(0)
    a = random.standard_normal(count) * (random.random(count) < 0.9)
    return a, a * (1 + random.standard_normal(count) * 2e-3)


@both_paths
@pytest.mark.parametrize("one,other", list(itertools.product(TYPES, TYPES)))
def test_every_pair_of_types(one, other, scalar):
    a, b = near_weights()
    a, b = a.astype(TYPES[one]), b.astype(TYPES[other])
    for tolerance in [(0.0, 0.0), (1e-3, 0.0), (0.0, 2e-3), (3e-4, 1e-3)]:
        assert compared(a, b, *tolerance, scalar=scalar) == expected(a, b, *tolerance)


@both_paths
@pytest.mark.parametrize("name", TYPES)
def test_special_values_at_every_place(name, scalar):
    info = ml_dtypes.finfo(TYPES[name])
    specials = [0.0, -0.0, 1, info.smallest_subnormal, info.max, -info.max, np.inf, -np.inf, np.nan]
    for number, pair in enumerate(itertools.product(specials, specials)):
        for place in (number % 45, 44 - number % 7):
            a, b = (side.astype(TYPES[name]) for side in near_weights(45))
            a[place], b[place] = pair
            for tolerance in [(0.0, 0.0), (1.0, 3.0)]:
                assert compared(a, b, *tolerance, scalar=scalar) == expected(a, b, *tolerance), pair


@both_paths
@pytest.mark.parametrize("name", TYPES)
def test_the_sums_leave_out_what_is_not_finite(name, scalar):
    a, b = (side.astype(TYPES[name]) for side in near_weights())
    a[[5, 700]] = b[[5, 700]] = np.nan, -np.inf
    sums = [1.0] * 4
    _codec.compare_floats(a.tobytes(), b.tobytes(), name, name, scalar=scalar, sums=sums)
    a, b = (np.delete(side, [5, 700]).astype("f8") for side in (a, b))
    assert np.allclose(np.subtract(sums, 1), [(a - b) @ (a - b), a @ b, a @ a, b @ b], 1e-10, 0)


def on_the_bound(rtol=0.1, atol=0.3):
    """Errors that equal the bound or lie next to it, where a fused multiply-add would differ."""
    a = 1 + np.random.default_rng(0).random(4000) * 1e-2
    b = a - (atol + rtol * a)
    return a, b, atol, rtol


@both_paths
def test_the_bound_is_rounded_as_in_python(scalar):
    a, b, atol, rtol = on_the_bound()
    assert compared(a, b, atol, rtol, scalar=scalar) == expected(a, b, atol, rtol)


@both_paths
def test_every_length(scalar):
    for count in (*range(12), 2047, 2048, 2049):
        a, b = near_weights(count)
        a, b = a.astype("f2"), b.astype("f4")
        assert compared(a, b, 0, 0, scalar=scalar) == expected(a, b)


@pytest.mark.parametrize(
    "arguments,cause",
    [
        ((bytes(8), bytes(8), "f32", "f16"), "different numbers"),
        ((bytes(7), bytes(4), "f32", "f32"), "different numbers"),
        ((bytes(8), bytes(8), "f32", "i32"), "cannot compare"),
        ((bytes(8), bytes(8), "f32", "f32", math.nan), "tolerance"),
        ((bytes(8), bytes(8), "f32", "f32", 0, -1), "tolerance"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        _codec.compare_floats(*arguments)


@pytest.mark.parametrize("name", TYPES)
def test_faults_are_found_wherever_they_lie(name):
    largest = ml_dtypes.finfo(TYPES[name]).max
    for length, fault in itertools.product((1, 3, 70), (np.nan, -np.nan, np.inf, -np.inf)):
        values = np.resize(np.array([largest, -largest, 0], TYPES[name]), length)
        assert name not in _codec.faulty_types(values.tobytes())
        for place in range(length):
            spoiled = values.copy()
            spoiled[place] = fault
            assert name in _codec.faulty_types(spoiled.tobytes())


def test_any_bytes_are_faulty_as_numpy_finds_them():
    random = np.random.default_rng(0)
    for data in random.choice(np.array([0, 1, 2, 0x7B, 0x7C, 0x7F, 0x80, 0xF0], "u1"), (3000, 8)):
        with np.errstate(invalid="ignore"):
            faulty = {name for name in TYPES if not np.isfinite(data.view(TYPES[name])).all()}
        assert _codec.faulty_types(data) == faulty | ({"bool"} if data.max() > 1 else set())
    assert _codec.faulty_types(b"\0\1" * 9) == _codec.faulty_types(b"") == set()
