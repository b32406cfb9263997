"""The vector kernels are in use wherever the processor has their instructions."""

import platform
import sys
from importlib.metadata import version

from numpy._core._multiarray_umath import __cpu_features__ as FEATURES
from support import run_cli

from burnstore import _codec


def path_of_this_processor():
    """By NumPy's own probing. Every processor with AVX2 also has BMI1."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64") and sys.maxsize > 2**32:
        return "avx2" if FEATURES["AVX2"] and FEATURES["F16C"] else None
    return "neon" if machine in ("aarch64", "arm64") and sys.platform != "win32" else None


def test_the_build_takes_the_vector_path():
    assert path_of_this_processor() == _codec.VECTOR_PATH


def test_the_version_names_the_path():
    assert run_cli("--version").stdout.splitlines() == [
        f"burnstore, version {version('burnstore')}",
        f"kernels: {path_of_this_processor() or 'scalar'}",
    ]
