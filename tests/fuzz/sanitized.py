"""A copy of the package whose extension is built with AddressSanitizer and UBSan.

Everything is built outside the checkout, so the extension that is installed stays as it is.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "burnstore"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "burnstore" / "fuzz"
_EXTENSION = "_codec" + sysconfig.get_config_var("EXT_SUFFIX")
_FLAGS = ["-shared", "-fPIC", "-O1", "-g1", "-w", "-fno-omit-frame-pointer"]
_FLAGS += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Cython's own quick constructor adds 0 to a null pointer, which is harmless but would stop clang.
_FLAGS += ["-DCYTHON_VECTORCALL_TPNEW=0"]


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _toolchain(coverage):
    """The compiler, and the runtime that Python must preload because it was built without it."""
    compiler = "clang" if coverage else "gcc"
    if not shutil.which(compiler):
        sys.exit(f"error: this build needs {compiler}; see docs/development.md")
    if not coverage:
        # ASan must find the C++ runtime at once, or the first C++ exception aborts.
        libraries = ("libasan.so", "libstdc++.so")
        return [compiler], " ".join(_output(compiler, f"-print-file-name={n}") for n in libraries)
    try:
        import atheris
    except ImportError:
        sys.exit("error: fuzzing needs atheris: pip install atheris")
    return [compiler, "-fsanitize=fuzzer-no-link"], f"{atheris.path()}/asan_with_fuzzer.so"


def _extension(package, compiler):
    """Builds the extension, unless these very sources were built before."""
    command = [*compiler, *_FLAGS, f"-I{sysconfig.get_path('include')}"]
    digest = hashlib.sha256(repr((command, _output(compiler[0], "--version"))).encode())
    for source in (package / "_codec.pyx", *sorted((package / "_kernels").iterdir())):
        digest.update(source.read_bytes())
    built = CACHE / "builds" / f"{digest.hexdigest()[:16]}.so"
    if not built.exists():
        print(f"building {built}", file=sys.stderr)
        built.parent.mkdir(parents=True, exist_ok=True)
        generated, partial = built.with_suffix(".c"), built.with_suffix(f".{os.getpid()}")
        cython = [sys.executable, "-m", "cython", package / "_codec.pyx", "-o", generated]
        subprocess.run(cython, check=True)
        subprocess.run([*command, f"-I{package}/_kernels", generated, "-o", partial], check=True)
        partial.replace(built)
    return built


@contextmanager
def sanitized_environment(coverage=False):
    """Variables under which Python, and any Python that it starts, imports the sanitized copy."""
    compiler, runtime = _toolchain(coverage)
    with tempfile.TemporaryDirectory(prefix="burnstore-sanitized-") as folder:
        package = Path(folder) / "burnstore"
        shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        shutil.copy(_extension(package, compiler), package / _EXTENSION)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([folder, str(Path(__file__).parents[1])]),
            "PYTHONSAFEPATH": "1",
            "PYTHONMALLOC": "malloc",  # Python's own pools would hide an overrun of a small buffer
            "LD_PRELOAD": runtime,
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"
            ":quarantine_size_mb=16",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        probe = f"import burnstore._codec as c; assert c.__file__.startswith({folder!r}), c"
        subprocess.run([sys.executable, "-c", probe], env=environment, check=True)
        yield environment
