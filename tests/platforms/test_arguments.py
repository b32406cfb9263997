"""Arguments arrive as they were typed, though click would expand them on Windows."""

import subprocess
import sys

import numpy as np
from support import bpk

import burnstore

AS_ON_WINDOWS = """
import os, runpy, types, click.core
click.core.os = types.SimpleNamespace(**{**vars(os), "name": "nt"})
runpy.run_module("burnstore", run_name="__main__")
"""


def run_as_on_windows(folder, *arguments):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_a_pattern_of_names_is_not_matched_against_files(tmp_path):
    (tmp_path / "fc1.bpk").write_bytes(bpk({"fc1.weight": np.ones(2), "fc2.weight": np.ones(2)}))
    run_as_on_windows(tmp_path, "convert", "fc1.bpk", "out.bpk", "--exclude", "fc1.*")
    assert list(burnstore.load(tmp_path / "out.bpk")) == ["fc2.weight"]


def test_a_batch_expands_its_own_globs(tmp_path):
    for name in ("a.bpk", "b.bpk", "c.other"):
        (tmp_path / name).write_bytes(bpk({"w": np.ones(2)}))
    summary = run_as_on_windows(tmp_path, "convert", "*.bpk", "--out-dir", "out", "--to", "mpk")
    assert summary.startswith("2 converted;")
    assert sorted(path.name for path in tmp_path.glob("out/*.mpk")) == ["a.mpk", "b.mpk"]
