"""The NEON kernels, cross-compiled and run under qemu-user."""

import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
from support import ROOT
from test_kernels import halves, hard_floats, narrowed, widened

TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    if not all(map(shutil.which, TOOLS)) and not os.environ.get("BURNSTORE_REQUIRE_NEON"):
        pytest.skip(f"needs {' and '.join(TOOLS)}")
    program = tmp_path_factory.mktemp("neon") / "driver"
    kernels, driver = ROOT / "burnstore" / "_kernels", ROOT / "tests" / "neon_driver.c"
    subprocess.run([TOOLS[0], "-O3", "-static", "-I", kernels, driver, "-o", program], check=True)

    def run(array, *arguments):
        command = [TOOLS[1], program, *arguments]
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


def test_a_tile_is_transposed(neon):
    tile = np.arange(256 * 32, dtype=np.float32).reshape(256, 32)
    assert neon(tile, "tile")[0] == tile.T.tobytes()
