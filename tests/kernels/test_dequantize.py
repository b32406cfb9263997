"""Dequantizing tiles, against NumPy's repeat of each scale over its tile."""

import numpy as np
import pytest

from burnstore import _codec

TILINGS = [
    ((9000,), (9000,)),
    ((9001,), (32,)),
    ((100,), (1,)),
    ((7,), (1 << 40,)),
    ((96, 128), (32, 32)),
    ((70, 131), (16, 24)),
    ((33, 77), (33, 1)),
    ((33, 77), (1, 77)),
    ((5, 6, 7, 3), (2, 4, 3, 2)),
    ((3, 1, 50, 1), (1, 5, 9, 1)),
]
both_paths = pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])


def quantized(shape, tile, bits, zero_point=0):
    """Flat values, scales, and what they stand for."""
    random = np.random.default_rng(bits)
    values = random.integers(-(1 << bits - 1), 1 << bits - 1, shape, "i1")
    grid = [-(-size // step) for size, step in zip(shape, tile, strict=True)]
    scales = spread = random.standard_normal(grid).astype("f4")
    for axis, (size, step) in enumerate(zip(shape, tile, strict=True)):
        spread = np.repeat(spread, min(step, size), axis).take(range(size), axis)
    floats = (values.astype("f4") - np.float32(zero_point)) * spread
    return values.ravel(), scales.ravel(), floats.ravel()


def pack(values, bits):
    fields = np.unpackbits(values.view("u1")[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(fields, bitorder="little")


@both_paths
@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize("shape,tile", TILINGS)
def test_any_range_of_any_tiling(shape, tile, bits, scalar):
    values, scales, floats = quantized(shape, tile, bits)
    ends = np.sort(np.random.default_rng(0).integers(0, len(values) + 1, (20, 2))).tolist()
    for start, stop in [(0, len(values)), *ends]:
        out, part = np.empty(stop - start, "f4"), pack(values[start:stop], bits)
        _codec.dequantize(part, scales, out, bits, shape, tile, start, scalar=scalar)
        assert out.tobytes() == floats[start:stop].tobytes()


@both_paths
@pytest.mark.parametrize("zero_point", [-128, -3, 127])
def test_a_zero_point(zero_point, scalar):
    values, scales, floats = quantized((999,), (999,), 8, zero_point)
    out = np.empty_like(floats)
    _codec.dequantize(values, scales, out, 8, (999,), (999,), zero_point=zero_point, scalar=scalar)
    assert out.tobytes() == floats.tobytes()


@both_paths
@pytest.mark.parametrize("scale", [0.0, -0.0, 1e-45, 3e38, np.inf, np.nan])
def test_special_scales(scale, scalar):
    values, scales = np.arange(-128, 128).astype("i1"), np.array([scale], "f4")
    out = np.empty(256, "f4")
    _codec.dequantize(values, scales, out, 8, (256,), (256,), scalar=scalar)
    with np.errstate(all="ignore"):
        assert out.tobytes() == (values.astype("f4") * scales).tobytes()


def test_only_the_scales_of_a_band_are_needed():
    shape, tile = (96, 128), (32, 32)
    values, scales, floats = quantized(shape, tile, 8)
    band, out = slice(32 * 128, 64 * 128), np.empty(32 * 128, "f4")
    _codec.dequantize(values[band], scales[4:8], out, 8, shape, tile, band.start, first_scale=4)
    assert out.tobytes() == floats[band].tobytes()
    for first, last in ((5, 12), (4, 7), (4, 4)):
        with pytest.raises(ValueError, match="do not cover"):
            _codec.dequantize(values[band], scales[first:last], out, 8, shape, tile, 4096, first)


@pytest.mark.parametrize(
    "bits,shape,tile,start,cause",
    [
        (3, (8,), (8,), 0, "8, 4 or 2"),
        (4, (8,), (8,), 0, "different numbers"),
        (8, (8,), (0,), 0, "does not fit"),
        (8, (8,), (1, 8), 0, "does not fit"),
        (8, (), (), 0, "does not fit"),
        (8, (2,) * 65, (2,) * 65, 0, "does not fit"),
        (8, (8,), (8,), 1, "not a range"),
        (8, (8,), (8,), -1, "not a range"),
        (8, (1 << 40, 1 << 40), (1, 1), 0, "not a range"),
    ],
)
def test_bad_arguments(bits, shape, tile, start, cause):
    with pytest.raises(ValueError, match=cause):
        _codec.dequantize(bytes(8), bytes(32), bytearray(32), bits, shape, tile, start)
