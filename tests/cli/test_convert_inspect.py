"""convert for one file, and inspect."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from formats.test_records import LINEAR
from support import bpk, mpk, param, run_cli

ODD = np.float32([np.nan, -np.inf, 2.5, -1, np.inf])


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.mpk"
    path.write_bytes(mpk({"fc": LINEAR, "odd": param(ODD, "0400000000000")}))
    return path


def test_inspect_as_json(model):
    described = json.loads(run_cli("inspect", model, "--json", "--stats").stdout)
    assert described.pop("metadata")["settings"] == "FullPrecisionSettings"
    assert described.pop("tensors")[1] == {
        "name": "odd",
        "dtype": "f32",
        "shape": [5],
        "param_id": "1",
        "nbytes": 20,
        "min": -1,
        "max": 2.5,
        "nan": 1,
        "inf": 2,
        "mean": 0.75,
        "std": 1.75,
        "histogram": [1, 0, 0, 0, 0, 0, 0, 0, 1],
    }
    assert described == {"format": "mpk", "burn_version": "0.20.1", "kind": "model", "scalars": {}}


def test_inspect_as_a_table(model):
    lines = [line.split() for line in run_cli("inspect", model, "--stats").stdout.splitlines()]
    assert ["odd", "f32", "[5]", "20", "B", "-1", "2.5", "1", "2"] in lines
    assert " ".join(lines[-1]) == "2 tensors (2 f32), 9 elements, 36 B"


def test_an_output_is_replaced_only_on_request(model, tmp_path):
    out = tmp_path / "out.bpk"
    out.write_text("precious")
    refused = run_cli("convert", model, out)
    assert (refused.returncode, out.read_text()) == (1, "precious")
    assert "--overwrite" in refused.stderr
    done = run_cli("convert", model, out, "--overwrite")
    assert (done.returncode, done.stderr, out.read_bytes()[:4]) == (0, "", b"NRUB")


def test_a_dry_run_writes_nothing(model, tmp_path):
    result = run_cli("convert", model, tmp_path / "new" / "out.bpk", "--dry-run", "--dtype", "f16")
    assert "fc.weight  f16  [2, 2]" in result.stdout
    assert list(tmp_path.iterdir()) == [model]


def test_damage_is_one_line_and_status_1(model):
    model.write_bytes(model.read_bytes()[:-40])
    result = run_cli("inspect", model)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith(f"error: {model}: odd (byte ")


@pytest.mark.parametrize("rest", [[], ["out.txt"], ["out.bpk", "--limit", "height=3"]])
def test_wrong_usage_is_status_2(model, rest, tmp_path):
    assert run_cli("convert", model, *rest, cwd=tmp_path).returncode == 2


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "burnstore", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert not [name for name in ("numpy", "rich", "burnstore._codec", "cbor2") if name in imports]


AT_ONCE = (
    "import burnstore.cli.display as d; d._QUIET_SECONDS = 0; import burnstore.cli as c; c.main()"
)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_only(tmp_path):
    (tmp_path / "in.bpk").write_bytes(bpk({"w": ODD}))
    command = [sys.executable, "-c", AT_ONCE, "convert", "in.bpk", "out.bpk", "--overwrite"]
    keywords = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm"}, "check": True}
    assert subprocess.run(command, capture_output=True, **keywords).stderr == b""
    screen, terminal = os.openpty()
    subprocess.run(command, stderr=terminal, **keywords)
    os.close(terminal)
    assert b"writing" in os.read(screen, 1 << 16)
    os.close(screen)
