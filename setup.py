"""Builds the one extension. Everything else is declared in pyproject.toml."""

import os
import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# A build that only checks compiling can ask for a quicker level, such as -O0.
optimization = os.environ.get("BURNSTORE_OPTIMIZATION", "-O3")

# No -march flag: vector paths are compiled per function and chosen at run time.
codec = Extension(
    "burnstore._codec",
    ["burnstore/_codec.pyx"],
    include_dirs=["burnstore/_kernels"],
    depends=sorted(glob("burnstore/_kernels/*")),
    extra_compile_args=[] if sys.platform == "win32" else [optimization, "-g0"],
)

setup(ext_modules=cythonize([codec], build_dir="build"))
