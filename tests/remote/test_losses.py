"""No write loses a file that the user did not give up, or shows one that was private."""

import io
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import bpk

import burnstore
from burnstore.core.errors import OptionError
from burnstore.streams import system

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's files and fork")
RUST = "use burn::nn::Linear;\n#[derive(Module)]\npub struct Model<B: Backend> { fc: Linear<B> }"
LAYER = {"fc.weight": np.ones((4, 2), "f4"), "fc.bias": np.ones(2, "f4")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/model.bpk").write_bytes(bpk(LAYER))
    Path("runs/metrics.jsonl").write_text('{"epoch": 1}\n')
    Path("model.rs").write_text(RUST)
    state = {"fc.weight": np.ones((2, 4), "f4"), "fc.bias": np.ones(2, "f4")}
    safetensors.numpy.save_file(state, "torch.safetensors", {"format": "pt"})


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def batch(*sources, **options):
    return burnstore.convert_many(["runs", *sources], "out", to="safetensors", jobs=1, **options)


def port(**options):
    burnstore.convert("torch.safetensors", "new.bpk", from_pytorch=True, **options)


@pytest.mark.parametrize("more", [{}, {"dry_run": True}, {"overwrite": True}])
@pytest.mark.parametrize(
    "run, option, own",
    [
        (batch, "report", ["out/model.safetensors", "out/.burnstore-journal.jsonl"]),
        (port, "save_plan", ["new.bpk", "torch.safetensors"]),
    ],
)
def test_a_report_or_a_plan_replaces_no_other_file(run, option, own, more):
    before = everything()
    for path in ("runs/metrics.jsonl", "runs/../model.rs", "runs/model.bpk", *own):
        with pytest.raises(OptionError, match=f"would replace.*{option}"):
            run(schema="model.rs", **{option: path}, **more)
        assert everything() == before


def test_an_earlier_report_or_plan_is_replaced_unless_it_is_an_input():
    batch(report="report", dry_run=True)
    port(save_plan="plan", dry_run=True)
    assert not (Path("out").exists() or Path("new.bpk").exists())
    batch(report="report")
    port(save_plan="plan", rename={"fc": "head"})
    assert '"converted"' in Path("report").read_text() and Path("new.bpk").exists()
    before = everything()
    for run in (
        lambda: batch("report", report="report"),
        lambda: batch(report="plan"),
        lambda: port(plan="plan", save_plan="./plan", overwrite=True),
        lambda: burnstore.load("torch.safetensors", from_pytorch=True, save_plan="report"),
    ):
        with pytest.raises(OptionError, match="would replace"):
            run()
    assert everything() == before


@posix_only
@pytest.mark.parametrize("mode, expected", [(0o600, 0o600), (0o440, 0o640), (0o777, 0o644)])
def test_a_new_output_is_as_private_as_its_source(mode, expected):
    umask = os.umask(0o022)
    try:
        os.chmod("runs/model.bpk", mode)
        burnstore.convert("runs/model.bpk", "a.mpk.gz")
        burnstore.convert("a.mpk.gz", "b.bpk")
        with burnstore.open("runs/model.bpk") as checkpoint:
            burnstore.save(checkpoint, "c.bpk")
        batch()
        burnstore.convert("runs/model.bpk", "model.rs", to="bpk", overwrite=True)
    finally:
        os.umask(umask)
    for path in ("a.mpk.gz", "b.bpk", "c.bpk", "out/model.safetensors"):
        assert os.stat(path).st_mode & 0o777 == expected
    assert os.stat("model.rs").st_mode == os.stat("runs/metrics.jsonl").st_mode


@posix_only
@pytest.mark.parametrize("when", ["writing", "syncing"])
def test_a_newer_save_survives_a_conversion_in_place(monkeypatch, when):
    def save_anew(*_):
        Path("newer").write_bytes(bpk({"new": np.ones(2, "f4")}))
        os.replace("newer", "runs/model.bpk")

    if when == "syncing":
        monkeypatch.setattr(system, "sync_file", save_anew)
    options = {"overwrite": True, "progress": save_anew if when == "writing" else None}
    with pytest.raises(FileExistsError, match="something else wrote this file"):
        burnstore.convert("runs/model.bpk", "./runs/model.bpk", dtype="f16", **options)
    assert list(burnstore.load("runs/model.bpk")) == ["new"]


@posix_only
@pytest.mark.parametrize("change", [shutil.copy2, os.replace, "move", "link"])
def test_a_change_that_keeps_size_and_time_never_mixes_two_files(change):
    for path, value in (("old", 1), ("new", 2)):
        Path(path).write_bytes(bpk({"w": np.full(1 << 18, value, "f4")}))
        os.utime(path, (1, 1))
    time.sleep(0.02)  # the kernel's clock for files is coarse
    with burnstore.open("old") as checkpoint:
        if callable(change):
            change("new", "old")
        else:
            (os.rename if change == "move" else os.link)("old", "elsewhere")
        if change is shutil.copy2:
            with pytest.raises(burnstore.FormatError, match="changed while"):
                checkpoint["w"].numpy()
        else:
            assert checkpoint["w"].numpy()[-1] == 1


class Wrapped(io.BufferedReader):
    """Stands for any class that may change what it reads."""


@posix_only
@pytest.mark.parametrize("wrap", [Wrapped, tempfile.SpooledTemporaryFile])
def test_a_forked_worker_reads_the_right_rows_or_is_refused(wrap):
    table = np.arange(1 << 20, dtype="i4").reshape(-1, 1024)
    Path("table").write_bytes(data := bpk({"table": table}))

    def read_rows():
        if wrap is Wrapped:
            with pytest.raises(burnstore.BurnstoreError, match="forked process"):
                checkpoint["table"][500]
        else:
            assert np.array_equal(checkpoint["table"][500], table[500])

    with wrap(io.FileIO("table") if wrap is Wrapped else 1000) as file:
        if file.writable():
            file.write(data)
            file.seek(0)
        with burnstore.open(file) as checkpoint:
            child = multiprocessing.get_context("fork").Process(target=read_rows, daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
            assert np.array_equal(checkpoint["table"][900], table[900])
