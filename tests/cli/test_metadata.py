"""`--metadata`, judged by cbor2's reading of the header."""

import io

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, bpk, bpk_header

import burnstore
from burnstore.cli import main

SQUARE = np.arange(4, dtype="f4").reshape(2, 2)
LINEAR = {"fc.weight": SQUARE, "fc.bias": SQUARE[0]}


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(data, *flags):
        (tmp_path / "a.bpk").write_bytes(data)
        result = CliRunner().invoke(main, ["convert", "a.bpk", "b.bpk", "--verify", *flags])
        if result.exit_code:
            return result.exit_code, result.output
        return bpk_header((tmp_path / "b.bpk").read_bytes()).get("metadata", {}), result.output

    return run


def test_keys_are_set_replaced_and_removed(convert):
    edits = [("a", "é"), ("b", ""), ("d", "4")]
    flags = [part for edit in edits for part in ("--metadata", *edit)]
    metadata, _ = convert(bpk(LINEAR, {"a": "1", "b": "2", "c": "3"}), *flags)
    assert metadata == {"a": "é", "c": "3", "d": "4"}
    status, output = convert(bpk(LINEAR), "--overwrite", "--metadata", "e", "")
    assert status == 1 and "no metadata `e`" in output


def test_save_stores_empty_text_and_removes_by_none():
    file = io.BytesIO()
    source = burnstore.open(bpk(LINEAR, {"a": "1", "b": "2"}))
    burnstore.save(source, file, to="bpk", metadata={"a": "", "b": None})
    assert bpk_header(file.getvalue())["metadata"] == {"a": ""}


@pytest.mark.parametrize("edit", [("burnstore.kinds", ""), ("burnstore.param_ids", "{}")])
def test_our_own_keys_are_refused(edit, convert):
    assert convert(bpk(LINEAR), "--metadata", *edit)[0] == 2


def test_format_pt_overrules_every_other_sign(convert):
    metadata, output = convert(
        bpk(LINEAR, {"burnstore.pytorch": "{}"}), "--metadata", "format", "pt"
    )
    assert metadata == {"format": "pt"}
    assert "Only the metadata was changed" in output
    assert_same(burnstore.load("b.bpk"), LINEAR)
    assert (burnstore.load("b.bpk", from_pytorch=True)["fc.weight"] == SQUARE.T).all()


def test_with_an_import_the_mark_describes_the_source(convert):
    metadata, _ = convert(bpk(LINEAR), "--metadata", "format", "pt", "--from-pytorch")
    assert "format" not in metadata
    assert (burnstore.load("b.bpk")["fc.weight"] == SQUARE.T).all()


@pytest.mark.parametrize(
    ("old", "flags", "new", "notice"),
    [
        ({"format": "pt"}, ["format", ""], None, "no longer records"),
        ({"format": "pt"}, ["format", "mine"], None, "cannot be changed as asked"),
        ({}, ["format", "", "--to-pytorch"], None, "cannot be changed as asked"),
        ({}, ["format", "mine"], "mine", ""),
        ({"producer": "burn", "version": "0.22.0"}, ["version", "0.19.0"], "0.22.0", "--burn"),
        ({"version": "1"}, ["version", "2"], "2", ""),
    ],
)
def test_no_fact_changes_unannounced(old, flags, new, notice, convert):
    metadata, output = convert(bpk(LINEAR, old), "--metadata", *flags)
    assert metadata == 1 if "cannot be changed" in output else metadata.get(flags[0]) == new
    assert notice in output if notice else "notice" not in output


def test_an_unpadded_burnpack_keeps_the_stamp_that_says_so(convert):
    data = bpk({"w": np.zeros(128, "f4")}, {"producer": "burn", "version": "0.19.1"}, alignment=1)
    status, output = convert(data, "--metadata", "version", "")
    assert status == 1 and "for Burn 0.19" in output


@pytest.mark.parametrize("flag", ["--metadata", "--rename"])
def test_bytes_that_are_not_utf8(flag, convert):
    status, output = convert(bpk(LINEAR), flag, "fc", "caf\udce9")
    assert status in (1, 2)
    assert output.startswith("error: ")
