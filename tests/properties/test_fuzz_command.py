"""`burnstore fuzz`, as the author of a reader uses it."""

import json
import shlex
import sys

import pytest
from click.testing import CliRunner
from properties import readers

from burnstore.cli import main
from burnstore.cli.fuzz import _SECONDS_BETWEEN_LINES
from burnstore.strategies import _search

PROGRAM = [sys.executable, "-S", readers.__file__]


def run(*arguments):
    return CliRunner().invoke(main, ["fuzz", *map(str, arguments)], catch_exceptions=False)


def test_a_right_reader_passes_and_progress_is_shown(monkeypatch):
    monkeypatch.setitem(_SECONDS_BETWEEN_LINES, False, 0)
    result = run("mpk", "--files", 14, "--jobs", 2, "--seed", 5, "--", *PROGRAM)
    assert result.exit_code == 0, result.output
    assert "checking: 13 of 14 files" in result.output and "passed: 14 files" in result.output


def test_a_fault_is_saved_and_its_line_replays_it(tmp_path, monkeypatch):
    monkeypatch.setattr(_search, "_SHRINKING_SECONDS", 0)
    flags = ["--save-to", tmp_path / "a folder", "--ordered", "--dtypes", "u8,f32"]
    found = run("bpk", *flags, "--", *PROGRAM, "sorts by name")
    assert found.exit_code == 1 and "fault: the order differs" in found.output
    _, _, *again = shlex.split(found.output.partition("To try it again: ")[2])
    replayed = run(*again)
    assert replayed.exit_code == 1 and "fault: the order differs" in replayed.output
    assert "passed: 1 file" in run(*again[:-1]).output


def test_a_corpus(tmp_path):
    flags = ["--files", 40, "--burn", "0.16,0.21", "--edges", "no-huge"]
    assert "wrote 40 files" in run("mpk", "--corpus", tmp_path, *flags).output
    seeds = list(tmp_path.glob("*.mpk"))
    assert len(seeds) == 40 and {path.name.split("-")[0] for path in seeds} == {"valid", "damaged"}
    results = [json.loads(path.with_suffix(".mpk.expected.json").read_text()) for path in seeds]
    assert {result["burn"] for result in results} == {"0.16", "0.21"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bpk"], "after --"),
        (["onnx", "--", "reader"], "cannot generate the format"),
        (["bin", "--", "reader"], "--schema"),
        (["bpk", "--", "./no such program"], "cannot run"),
        (["bpk", "--files", 0, "--", "reader"], "from 1"),
        (["bpk", "--corpus", "seeds", "--", "reader"], "runs no reader"),
        (["bpk", "--corpus", "seeds", "--jobs", 2], "--jobs does nothing with --corpus"),
        (["bpk", "--replay", "a.bpk", "--seed", 0, "--", "reader"], "--seed does nothing"),
    ],
)
def test_wrong_usage(arguments, cause):
    result = run(*arguments)
    assert result.exit_code == 2 and cause in result.output
