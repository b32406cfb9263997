"""The quantizing kernel, against NumPy's arithmetic and against its scalar twin."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT

from burnstore import _codec

GRIDS = [(bits, full) for bits in (8, 4) for full in (False, True)]
grids = pytest.mark.parametrize(("bits", "full"), GRIDS)


def normal(block, count=300):
    return np.random.default_rng(block).standard_normal((count, block)).astype("f4")


def awkward(block):
    """Blocks of every size that an f32 has, with zeros, ties, outliers and peaks of both signs."""
    blocks = normal(block, 293) * np.ldexp(np.float32(1), np.arange(-170, 123))[:, None]
    others = normal(block, 60)
    others[:10] = np.rint(others[:10] * 5) / 2
    others[10:20, 0] *= 1000
    others[20:30, :2] = 9, -9
    others[30:40, :2] = -9, 9
    others[40:50] = np.abs(others[40:50])
    others[50], others[51], others[52], others[53] = 0, -0.0, 3, -3
    return np.concatenate([blocks, others]).astype("f4")


def quantized(blocks, bits, full, scalar=False):
    codes, scales = np.empty(blocks.size * bits // 8, "u1"), np.empty((len(blocks), 1), "f4")
    sums = _codec.quantize_blocks(blocks, codes, scales, bits, blocks.shape[1], full, scalar)
    return codes, scales, sums


def unpacked(codes, bits):
    if bits == 8:
        return codes.view("i1")
    return np.stack([codes << 4, codes], axis=1).view("i1").ravel() >> 4


def squared_errors(blocks, scales, low, high):
    return np.square(blocks - np.clip(np.rint(blocks / scales), low, high) * scales).sum(1)


@grids
@pytest.mark.parametrize("block", [8, 16, 24, 32, 48, 240, 252])
def test_the_twins_give_the_same_bits(block, bits, full):
    vector, scalar = (quantized(awkward(block), bits, full, twin) for twin in (False, True))
    assert vector[0].tobytes() == scalar[0].tobytes()
    assert vector[1].tobytes() == scalar[1].tobytes()
    assert vector[2] == pytest.approx(scalar[2], rel=1e-4)


@grids
def test_codes_are_the_nearest_and_the_sums_are_true(bits, full):
    blocks, high = normal(32), 2 ** (bits - 1) - 1
    codes, scales, sums = quantized(blocks, bits, full)
    errors = np.square(blocks - unpacked(codes, bits).reshape(blocks.shape) * scales).sum(1)
    np.testing.assert_allclose(errors, squared_errors(blocks, scales, -high - full, high), 1e-3)
    assert sums == pytest.approx((errors.sum(), np.square(blocks).sum()), rel=1e-4)


@grids
def test_blocks_of_any_size_keep_their_values(bits, full):
    blocks = awkward(32).astype("f8")
    codes, scales, _ = quantized(awkward(32), bits, full)
    restored = unpacked(codes, bits).reshape(blocks.shape) * scales
    assert np.array_equal(
        restored, unpacked(codes, bits).reshape(blocks.shape) * scales.astype("f8")
    )
    allowed = np.abs(blocks).max(1) * {8: 0.01, 4: 0.25}[bits] + 2.0**-112
    assert np.all(np.abs(blocks - restored).max(1) <= allowed)


@pytest.mark.parametrize("bits", [8, 4])
def test_balanced_codes_are_their_own_plain_quantization(bits):
    """So a backend that quantizes them again changes nothing."""
    codes, scales, _ = quantized(awkward(32), bits, False)
    peaks = np.abs(unpacked(codes, bits).reshape(-1, 32).astype(int)).max(1, keepdims=True)
    assert np.array_equal(peaks, np.where(scales > 0, 2 ** (bits - 1) - 1, 0))


@grids
def test_the_error_is_below_that_of_plain_scales_and_near_the_least(bits, full):
    blocks, high = normal(32).astype("f8"), 2 ** (bits - 1) - 1
    ours = quantized(normal(32), bits, full)[2][0]
    peaks = np.abs(blocks).max(1, keepdims=True)
    assert ours < 0.98 * squared_errors(blocks, peaks / high, -high, high).sum()
    if bits == 4:
        tried = [sign * peaks / code for code in np.arange(5, 11, 0.05) for sign in (1, -1)]
        least = np.min([squared_errors(blocks, each, -high - full, high) for each in tried], axis=0)
        assert ours < 1.03 * least.sum()


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf, -3e38])
def test_what_has_no_code_is_refused(special, scalar):
    blocks = normal(32, 40)
    blocks[37, 21] = special
    with pytest.raises(OverflowError):
        quantized(blocks, 4, False, scalar)
    with pytest.raises(OverflowError):
        _codec.find_peak(blocks)


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
def test_one_scale_for_all(bits, scalar):
    values, limit = normal(8, 77).ravel(), 2 ** (bits - 1)
    codes, scale = np.empty(len(values) * bits // 8, "u1"), 2 / limit
    error, _ = _codec.quantize_with(values, codes, bits, scale, scalar)
    expected = np.clip(np.rint(values / scale), -limit, limit - 1)
    assert np.array_equal(unpacked(codes, bits), expected)
    assert error == pytest.approx(np.square(values - expected * scale).sum(), rel=1e-4)
    assert _codec.find_peak(values) == np.abs(values).max()


@pytest.mark.parametrize(
    ("values", "codes", "scales", "bits", "block"),
    [
        (128, 31, 4, 8, 32),
        (128, 32, 8, 8, 32),
        (128, 8, 4, 2, 32),
        (128, 32, 4, 8, 0),
        (128, 32, 4, 8, 24),
        (2048, 512, 4, 8, 512),
    ],
)
def test_buffers_that_do_not_suit_each_other_are_refused(values, codes, scales, bits, block):
    with pytest.raises(ValueError, match=r"elements|block|bits"):
        _codec.quantize_blocks(*map(bytearray, (values, codes, scales)), bits, block, False)


def test_neon_gives_the_same_bits(tmp_path):
    compiler, emulator = tools = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not all(map(shutil.which, tools)) and not os.environ.get("BURNSTORE_REQUIRE_NEON"):
        pytest.skip(f"needs {compiler} and {emulator}")
    kernels, driver = ROOT / "burnstore/_kernels", ROOT / "tests/kernels/quantize_driver.c"
    program = tmp_path / "driver"
    subprocess.run([compiler, "-O3", "-static", "-I", kernels, driver, "-o", program], check=True)
    for bits, full in GRIDS:
        for block in (32, 48, 24):
            command = [emulator, program, str(bits), str(block), str(int(full))]
            blocks = awkward(block)
            found = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True)
            codes, scales, _ = quantized(blocks, bits, full, scalar=True)
            assert found.stdout == codes.tobytes() + scales.tobytes()
