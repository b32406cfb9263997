"""The kernels' headers as MSVC's preprocessor would leave them: vectorised, and free of GNU C."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import burnstore

KERNELS = Path(burnstore.__file__).parent / "_kernels"
GNU_ONLY = re.compile(r"\b__(?:builtin_\w+|attribute__|asm__|int128\w*|uint128_t|typeof\w*)\b")

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("cc"), reason="needs a Unix C compiler"
)


def preprocess(folder, *macros):
    """The system's headers are left empty, so that all that remains is ours."""
    headers = sorted(KERNELS.glob("*.h"))
    for header in headers:
        for name in re.findall(r"#\s*include <(.+)>", header.read_text()):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).touch()
    command = ["cc", "-E", "-P", "-undef", "-nostdinc", f"-I{folder}", *macros, "-xc", "-"]
    source = "".join(f'#include "{header}"\n' for header in headers)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def test_msvc_gets_every_vector_kernel_and_no_gnu_c(tmp_path):
    gcc = preprocess(tmp_path, "-D__GNUC__=12", "-D__x86_64__")
    msvc = preprocess(tmp_path, "-D_MSC_VER=1940", "-D_M_X64", "-D_WIN32")
    intrinsics = re.compile(r"\b_mm256_\w+")
    assert intrinsics.findall(msvc) == intrinsics.findall(gcc) != []
    assert GNU_ONLY.findall(gcc) != []
    assert GNU_ONLY.findall(msvc) == []
