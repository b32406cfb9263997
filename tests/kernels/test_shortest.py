"""Floats as JSON text: NumPy's shortest digits, laid out by serde_json's rules."""

from decimal import Decimal

import numpy as np
import pytest

from burnstore import _codec

TYPES = {"f32": np.float32, "f64": np.float64}
PLAIN_EXPONENTS = {"f32": range(-6, 13), "f64": range(-5, 16)}


def spelled(value, name, plus_exponent):
    digits, exponent = np.format_float_scientific(value, unique=True, trim="-").split("e")
    if int(exponent) not in PLAIN_EXPONENTS[name]:
        return f"{digits}e{int(exponent):{'+' if plus_exponent else ''}d}"
    plain = format(Decimal(f"{digits}e{exponent}"), "f")
    return plain if "." in plain else f"{plain}.0"


def hard_values(name):
    dtype, random = TYPES[name], np.random.default_rng(0)
    info = np.finfo(dtype)
    twos = 2.0 ** np.arange(info.minexp - info.nmant, info.maxexp)
    tens = [float(f"{digit}e{power}") for digit in (1, 2, 5, 9) for power in range(-324, 309)]
    # Few bits after the point make exact ties between two shortest decimals.
    ties = random.integers(1 << info.nmant, 2 << info.nmant, 3000) / 2.0 ** random.integers(
        1, 6, 3000
    )
    with np.errstate(all="ignore"):
        edges = np.concatenate([twos, tens, [0, info.max]]).astype(dtype)
        values = [edges, np.nextafter(edges, dtype(0)), np.nextafter(edges, dtype(np.inf)), -edges]
    values += [ties.astype(dtype), np.arange(300, dtype=f"u{info.bits // 8}").view(dtype)]
    values += [
        np.frombuffer(random.bytes(80_000), dtype),
        random.standard_normal(3000).astype(dtype),
    ]
    joined = np.concatenate(values)
    return joined[np.isfinite(joined)]


@pytest.mark.parametrize("plus_exponent", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_the_shortest_and_nearest_digits(name, plus_exponent):
    values = hard_values(name)
    out = bytearray(_codec.encoded_bound("json", name, values.nbytes, 1))
    size, _, _ = _codec.encode_numbers("json", name, values, out, b",", plus_exponent)
    assert out[1:size].decode().split(",") == [spelled(v, name, plus_exponent) for v in values]
