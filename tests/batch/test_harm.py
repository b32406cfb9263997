"""A batch never harms what it cannot make again."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from batch.folders import (
    Inline,
    command,
    listed,
    make,
    names,
    needs_links,
    reports,
    statuses,
    weights,
)
from support import ROOT, bpk, bpk_header

import burnstore

PACK = bpk({"w": np.ones(2, "f4")})
RENAMING = {"rename": ("^", "net."), "overwrite": True}
FIXTURES = ROOT / "tests" / "fixtures"


@needs_links
@pytest.mark.parametrize(
    "sources",
    [
        ["runs"],
        ["runs", "runs/latest/.."],
        ["runs/**/*.bpk", "runs/*/m.bpk"],
        ["runs/*/../*/m.bpk", "runs"],
    ],
)
def test_a_file_with_many_names_is_converted_once(runs, sources):
    make(runs, {"run7/m.bpk": PACK})
    for link, target in {"latest": "run7", "run7/up": "..", "best.bpk": "run7/m.bpk"}.items():
        (runs / link).symlink_to(target)
    found = reports(sources, "runs", **RENAMING)
    assert [each.status for each in found if each.status != "ignored"] == ["converted"]
    assert names("runs/run7/m.bpk") == ["net.w"] and (runs / "best.bpk").is_symlink()
    assert "converted" not in statuses(sources, "runs", **RENAMING).values()


@needs_links
def test_a_files_own_name_wins_and_the_others_are_reported(runs):
    make(runs, {"run7/m.mpk": weights()})
    (runs / "latest").symlink_to("run7")
    (runs / "best.mpk").symlink_to("run7/m.mpk")
    result = command("convert runs --out-dir out --to bpk")
    assert listed("out") == ["run7/m.bpk"] and result.exit_code == 0
    assert "runs/latest: passed over: it is the same as runs/run7\n" in result.stderr
    assert "runs/best.mpk: passed over: it is the same as runs/run7/m.mpk" in result.stderr


def test_hard_links_are_each_converted_from_the_original(runs):
    make(runs, {"a.bpk": PACK})
    os.link(runs / "a.bpk", runs / "b.bpk")
    for expected in ("converted", "done"):
        assert set(statuses(out="runs", **RENAMING).values()) == {expected}
    assert names("runs/a.bpk") == names("runs/b.bpk") == ["net.w"]


@pytest.mark.parametrize(
    "sources, out", [("runs", "runs"), ("runs/a", "runs/a"), (".", "."), ("runs/a/m.bpk", "runs/a")]
)
@pytest.mark.parametrize("more", [{}, {"verify": True}, {"dtype": "f16"}])
def test_no_rerun_converts_an_output_onto_itself(runs, sources, out, more):
    make(runs, {"a/m.bpk": PACK})
    statuses(out="runs", **RENAMING)
    expected = "failed" if "dtype" in more else "done"
    assert statuses(sources, out, **RENAMING, **more) == {"m.bpk": expected}
    assert names("runs/a/m.bpk") == ["net.w"]


def test_an_output_is_known_in_a_copy_of_its_folder_but_a_restored_source_is_none(runs):
    make(runs, {"m.bpk": PACK})
    statuses(out="runs", **RENAMING)
    shutil.copytree(runs, "copy", copy_function=shutil.copyfile)
    os.utime("copy/m.bpk", (1, 1))
    assert statuses("copy", "copy", **RENAMING) == {"m.bpk": "done"}
    make(runs, {"m.bpk": PACK})
    assert statuses(out="runs", **RENAMING) == {"m.bpk": "converted"}
    assert names("copy/m.bpk") == names("runs/m.bpk") == ["net.w"]


@needs_links
def test_a_file_replaced_through_a_link_is_known_at_its_own_place(runs):
    make(Path("store"), {"m.bpk": PACK})
    runs.mkdir()
    (runs / "link.bpk").symlink_to("../store/m.bpk")
    statuses(out="runs", **RENAMING)
    assert statuses("store", "store", **RENAMING) == {"m.bpk": "done"}


def test_a_task_that_is_run_twice_converts_once(runs):
    class Retrying(Inline):
        def submit(self, function, *arguments):
            function(*arguments)
            return super().submit(function, *arguments)

    make(runs, {"m.bpk": PACK})
    (report,) = burnstore.convert_many("runs", "runs", to="bpk", executor=Retrying(), **RENAMING)
    assert report.status == "done" and names("runs/m.bpk") == ["net.w"]


def test_an_output_is_a_source_unless_its_own_source_is_there(runs):
    make(runs, {"m.mpk": weights()})
    statuses()
    assert statuses("out", "out", to="json") == {"m.bpk": "converted"}
    expected = {"m.mpk": "converted", "m.bpk": "ignored", "m.json": "ignored"}
    assert statuses(["runs", "out"], "new") == expected


def test_files_made_from_each_other_keep_one_as_the_source(runs):
    make(runs, {"m.mpk": weights()})
    statuses(out="runs")
    statuses("runs/m.bpk", "runs", to="mpk", overwrite=True)
    assert statuses(to="json") == {"m.bpk": "converted", "m.mpk": "ignored"}


def test_an_output_stays_once_its_source_is_converted_in_place(runs):
    make(runs, {"m.bpk": PACK})
    statuses(rename=("^", "net."))
    statuses(out="runs", **RENAMING)
    assert statuses(**RENAMING) == {"m.bpk": "done"}
    assert statuses(dtype="f16") == {"m.bpk": "failed"}
    assert names("out/m.bpk") == ["net.w"]


def test_a_config_among_the_sources_is_never_replaced(runs):
    make(runs, {"model.mpk": weights(), "model.json": b'{"width": 3}'})
    expected = {"model.json": "ignored", "model.mpk": "failed"}
    assert statuses(out="runs", to="json", overwrite=True) == expected
    assert (runs / "model.json").read_bytes() == b'{"width": 3}'


@pytest.mark.parametrize("model_first", [False, True])
def test_an_optimizers_paths_are_renamed_once_in_place(runs, model_first):
    moments = {"1000.momentum.moment_1": np.ones(2, "f4")}
    optimizer = bpk(moments, {"1000": "w"}, {"1000.__rank": {"UInt": 1}})
    make(runs, {"model-1.bpk": PACK + bytes(4096), "optim-1.bpk": optimizer})
    if model_first:
        statuses("runs/model-1.bpk", "runs", **RENAMING)
    assert statuses(out="runs", **RENAMING)["optim-1.bpk"] == "converted"
    assert bpk_header((runs / "optim-1.bpk").read_bytes())["metadata"]["1000"] == "net.w"


@needs_links
def test_a_ladder_of_links_is_not_walked_along_every_path(runs):
    make(runs, {"40/m.mpk": weights()})
    for rung in range(40):
        (runs / str(rung)).mkdir()
        for name in "ab":
            (runs / str(rung) / name).symlink_to(f"../{rung + 1}")
    for source in ("runs", "runs/**/*.mpk", "runs/**/**/m.mpk"):
        found = reports(source, dry_run=True)
        assert [each.source for each in found if each.status != "ignored"] == ["runs/40/m.mpk"]


def test_a_folder_is_listed_no_more_often_for_more_optimizers(runs, monkeypatch):
    listed_folders = []
    for name, call in {"listdir": os.listdir, "scandir": os.scandir}.items():
        monkeypatch.setattr(
            os, name, lambda path, call=call: listed_folders.append(path) or call(path)
        )
    optimizer = (FIXTURES / "0.21" / "optimizer-sgd-full.mpk").read_bytes()
    make(runs, {f"optim-{number}.mpk": optimizer for number in range(12)})
    assert set(statuses().values()) == {"converted"} and listed_folders.count("runs") == 1


def test_a_rerun_reports_what_the_first_run_said(runs):
    make(runs, {"m.mpk": weights(), "config.json": b"{}"})
    lines = []
    for _ in range(2):
        reports(quantize="q8", copy_others=True, report="r.jsonl")
        found = map(json.loads, Path("r.jsonl").read_text().splitlines())
        lines.append({Path(line["source"]).name: line for line in found})
    first, second = lines
    assert first["m.mpk"]["tensors"] == 1 and first["m.mpk"]["notices"]
    assert second == {name: line | {"status": "done"} for name, line in first.items()}
