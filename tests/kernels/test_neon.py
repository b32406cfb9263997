"""The NEON kernels, cross-compiled and run under qemu-user."""

import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
from kernels import test_compare
from kernels.test_casts_and_numbers import halves, hard_floats, narrowed, widened
from support import ROOT

TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    if not all(map(shutil.which, TOOLS)) and not os.environ.get("BURNSTORE_REQUIRE_NEON"):
        pytest.skip(f"needs {' and '.join(TOOLS)}")
    program = tmp_path_factory.mktemp("neon") / "driver"
    kernels, driver = ROOT / "burnstore" / "_kernels", ROOT / "tests/kernels/neon_driver.c"
    subprocess.run([TOOLS[0], "-O3", "-static", "-I", kernels, driver, "-o", program], check=True)

    def run(array, *arguments):
        command = [TOOLS[1], program, *map(str, arguments)]
        out = subprocess.run(command, input=array.tobytes(), capture_output=True, check=True).stdout
        return out[:-16], struct.unpack("<QQ", out[-16:])

    return run


@halves
def test_every_half_pattern_widens(neon, half):
    patterns = np.arange(1 << 16, dtype=np.uint16)
    assert neon(patterns, "widen", half) == (widened(half).tobytes(), (0, 0))


@halves
def test_narrowing_rounds_to_even_and_counts(neon, half):
    bits, losses = narrowed(hard_floats(half), half)
    assert neon(hard_floats(half), "narrow", half) == (bits.tobytes(), losses)


@pytest.mark.parametrize("width", [2, 4])
def test_a_tile_is_transposed(neon, width):
    tile = np.arange(256 * 32, dtype=f"u{width}").reshape(256, 32)
    assert neon(tile, "tile", width)[0] == tile.T.tobytes()


@pytest.mark.parametrize("special", [0, np.inf, np.nan])
@pytest.mark.parametrize("width", [4, 8])
def test_floats_are_compared(neon, width, special):
    for a, b, *tolerance in (test_compare.on_the_bound(), (*test_compare.near_weights(), 0, 2e-3)):
        a[101] = special
        sides = np.array([a, b], f"f{width}")
        errors, (mismatched, _) = neon(sides, "compare", width, *tolerance)
        found = (mismatched, *struct.unpack("<dd", errors))
        assert repr(found) == test_compare.expected(*sides, *tolerance)


@pytest.mark.parametrize("stride", [0, 4])
def test_values_are_dequantized(neon, stride):
    values = np.arange(-128, 133).astype("i1")
    scales = np.random.default_rng(0).standard_normal(len(values)).astype("f4")
    floats = (values.astype("f4") + 3) * (scales if stride else scales[0])
    given = np.concatenate([values, scales.view("i1")])
    assert neon(given, "dequantize", stride)[0] == floats.tobytes()
