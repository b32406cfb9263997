"""Prints the CPU time and memory of each refusal, and how both grow with a file's size."""

import subprocess
import sys

import numpy as np
from support import ignoring_notices

import burnstore

from .hostile import CASES, convert_capped

# A child's peak memory starts from its parent's, so the work is started by a small process.
_CONVERT = """
import sys, time
from burnstore import convert

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)

source, tiny, output, schema = sys.argv[1:]
options = {"overwrite": True, "sync": False, "schema": schema or None}
convert(tiny, output, **options)
memory, start = peak(), time.process_time()
convert(source, output, **options)
print(time.process_time() - start, (peak() - memory) / 1024)
"""
_SCHEMA = "#[derive(Module)] struct Model<B: Backend> { layers: Vec<Linear<B>> }"
_FORMATS = ("bpk", "safetensors", "mpk", "mpk.gz", "json.gz", "bin")
_SIZES = {
    "10,000 and 100,000 tensors": ((10_000, 4), (100_000, 4)),
    "20 and 200 MB": ((10, 500_000), (10, 5_000_000)),
}


def refusals(folder):
    for name, (make, cause) in CASES.items():
        (folder / "hostile").write_bytes(data := make())
        status, errors, usage = convert_capped(
            folder / "hostile", folder / "out.mpk", "--overwrite"
        )
        verdict = "" if status == 1 and cause in errors else f"  NOT REFUSED: {errors[-300:]}"
        seconds = usage.ru_utime + usage.ru_stime
        print(f"{name:46} {len(data):>11,} bytes {seconds:6.2f} s{verdict}", flush=True)


def _model(path, schema, tensors, elements):
    weight = np.random.default_rng(0).standard_normal((elements, 1), "f4")
    arrays = {f"layers.{index}.weight": weight for index in range(tensors)}
    with ignoring_notices():
        burnstore.save(arrays, path, schema=schema, overwrite=True, sync=False)
    return path


def _cost(*arguments):
    command = [sys.executable, "-c", _CONVERT, *arguments]
    runs = (subprocess.run(command, capture_output=True, check=True) for _ in range(3))
    return min(tuple(map(float, run.stdout.split())) for run in runs)


def growth(folder):
    (schema := folder / "model.rs").write_text(_SCHEMA)
    for label, sizes in _SIZES.items():
        print(f"\n{label}, each format rewritten as itself")
        for format in _FORMATS:
            tiny = _model(folder / f"tiny.{format}", schema, 1, 1)
            rest = (tiny, folder / f"out.{format}", schema if format == "bin" else "")
            (seconds, memory), (more_seconds, more_memory) = (
                _cost(_model(folder / f"model.{format}", schema, *size), *rest) for size in sizes
            )
            print(
                f"{format:12} {seconds:6.3f} and {more_seconds:6.3f} s"
                f" ({more_seconds / seconds:4.1f}×) {memory:6.1f} and {more_memory:6.1f} MiB",
                flush=True,
            )
