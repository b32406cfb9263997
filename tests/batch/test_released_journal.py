"""Journals of version 1, as each of the two releases wrote them, still open."""

import json
import os
import shutil
from pathlib import Path

import pytest
from batch.folders import JOURNAL, names, statuses
from support import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released"


@pytest.fixture(autouse=True, params=["batch-first", "batch-second"])
def _finished_batch(request, tmp_path, monkeypatch):
    """Copies a batch, and restores what Git does not keep: its place, and its files' times."""
    shutil.copytree(RELEASED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for journal in tmp_path.glob(f"*/{JOURNAL}"):
        header, *entries = map(json.loads, journal.read_text().splitlines())
        assert header == {"burnstore_journal": 1}
        for entry in entries:
            entry["source"] = os.path.realpath(Path(*entry["source"].split("/")[-2:]))
            os.utime(journal.parent / entry["output"], ns=(entry["mtime_ns"],) * 2)
            entry["mtime_ns"] = (journal.parent / entry["output"]).stat().st_mtime_ns
        journal.write_text("".join(json.dumps(line) + "\n" for line in (header, *entries)))


def test_its_outputs_are_made_again_once_without_overwrite():
    assert [statuses()["model.mpk"] for _ in range(2)] == ["converted", "done"]
    header = Path("out", JOURNAL).read_text().splitlines()[0]
    assert json.loads(header) == {"burnstore_journal": 2}


def test_an_output_that_was_changed_since_is_not_replaced():
    Path("out/model.bpk").write_bytes(b"someone's work")
    assert statuses() == {"model.mpk": "failed"}
    assert Path("out/model.bpk").read_bytes() == b"someone's work"


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_output_that_replaced_its_source_is_never_converted_again(overwrite):
    for _ in range(2):
        result = statuses("inplace", "inplace", rename=("^", "net."), overwrite=overwrite)
        assert result == {"model.bpk": "done"}
    assert names("inplace/model.bpk") == ["net.w"]
