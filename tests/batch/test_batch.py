"""Batches: what is found, what fails alone, and what a second run does."""

import gzip
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from batch.folders import JOURNAL, listed, make, native, statuses, weights
from support import assert_same, bpk, bpk_header, run_cli

import burnstore

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pipe in a folder, and a link")
def test_a_tree_is_mirrored_and_bad_files_fail_alone(runs):
    good = {
        "a/run.v1.5.mpk.gz": gzip.compress(weights(2)),
        "b/c/model.bin": weights(),
        "x": weights(),
    }
    other = {"a/config.json": b"{}", "a/log": b"", "b/c/model.json": b'{"metadata": {"a": 1}}'}
    bad = {
        "cut.json": b'{"metadata": {"float": "f32", "int"',
        "empty.bpk": b"",
        "model-2.bin": b"",
        "page.safetensors": b"<html>",
        "pointer.bin": LFS_POINTER,
        "short.mpk": weights()[:-9],
    }
    make(runs, good | other | bad | {".git/lfs/object": weights()})
    os.mkfifo(runs / "pipe.mpk")
    (runs / "b" / "loop").symlink_to(runs)
    result = run_cli("convert", "runs", "--out-dir", "out", "--to", "bpk", "--report", "r.jsonl")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert listed("out") == ["a/run.v1.5.bpk", "b/c/model.bpk", "x.bpk"]
    assert_same(burnstore.load("out/a/run.v1.5.bpk"), {"w": np.full(4, 2, "f4")})
    assert result.stdout.startswith("3 converted, 5 passed over, 6 failed")
    assert all(name in result.stdout and name in result.stderr for name in bad)
    lines = {e["source"]: e for e in map(json.loads, Path("r.jsonl").read_text().splitlines())}
    assert len(lines) == 14 and "git lfs pull" in lines["runs/pointer.bin"]["error"]
    assert lines["runs/x"] | {"seconds": 0} == {
        "source": "runs/x",
        "destination": "out/x.bpk",
        "status": "converted",
        "tensors": 1,
        "bytes_read": len(weights()),
        "bytes_written": os.path.getsize("out/x.bpk"),
        "seconds": 0,
        "notices": [],
        "error": None,
    }


def test_files_globs_and_missing_sources(runs):
    make(
        runs,
        {"a/m.mpk": weights(), "b/m.mpk": weights(), "b/n.mpk": weights(), "o[1].mpk": weights()},
    )
    found = statuses(["runs/*/m.mpk", "runs/o[1].mpk", "runs/o[1].mpk", "gone.mpk", "runs/*.bpk"])
    assert listed("out") == ["a/m.bpk", "b/m.bpk", "o[1].bpk"]
    assert found["gone.mpk"] == found["*.bpk"] == "failed"


def test_clashing_names_are_refused_before_any_work(runs):
    make(runs, {"a.mpk": weights(), "m.mpk": weights(), "m.mpk.gz": gzip.compress(weights())})
    result = run_cli("convert", "runs", "--out-dir", "out", "--to", "bpk")
    assert result.returncode == 2 and native("runs/m.mpk and runs/m.mpk.gz") in result.stderr
    assert not os.path.exists("out")


def test_an_output_never_replaces_another_source(runs):
    make(runs, {"new/a/m.mpk": weights(), "old/a/m.bpk": bpk({"w": np.zeros(1)})})
    with pytest.raises(burnstore.BurnstoreError, match="is a source too"):
        statuses(["runs/new", "runs/old/a/m.bpk"], "runs/old", overwrite=True)


def test_the_largest_goes_first(runs):
    make(runs, {f"{count}.mpk": weights(count=count) for count in (30, 5000, 400)})
    burnstore.convert_many("runs", "out", to="bpk", jobs=1, report="r.jsonl")
    order = [json.loads(line)["source"] for line in Path("r.jsonl").read_text().splitlines()]
    assert order == [native(f"runs/{count}.mpk") for count in (5000, 400, 30)]


def test_a_second_run_does_only_what_is_left(runs):
    make(runs, {name: weights() for name in ("same.mpk", "edited.mpk", "lost.mpk", "cut.mpk")})
    statuses()
    before = os.stat(runs / "edited.mpk")
    time.sleep(0.02)
    make(runs, {"edited.mpk": weights(5), "new.mpk": weights()})
    if sys.platform != "win32":  # which has no change time to give the edit away
        os.utime(runs / "edited.mpk", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.remove("out/lost.bpk")
    os.truncate("out/cut.bpk", 100)
    found = statuses(overwrite=False, sync=False)
    assert found.pop("same.mpk") == "done" and set(found.values()) == {"converted"}
    assert burnstore.load("out/edited.bpk")["w"][0] == 5
    assert set(statuses(runs, os.path.abspath("out"), overwrite=True).values()) == {"done"}


@pytest.mark.parametrize("options", [{"dtype": "f16"}, {"rename": ("w", "v")}])
def test_other_options_are_not_taken_for_done(runs, options):
    make(runs, {"m.mpk": weights()})
    assert [statuses(**each)["m.mpk"] for each in ({}, options, options)] == [
        "converted",
        "converted",
        "done",
    ]


def test_another_source_is_not_taken_for_done(runs):
    make(runs, {"a/m.mpk": weights(1), "b/m.mpk": weights(2)})
    assert statuses("runs/a") == {"m.mpk": "converted"}
    assert statuses("runs/b") == {"m.mpk": "failed"}
    assert burnstore.load("out/m.bpk")["w"][0] == 1
    assert statuses("runs/b", overwrite=True) == {"m.mpk": "converted"}
    assert burnstore.load("out/m.bpk")["w"][0] == 2
    os.remove("runs/b/m.mpk")  # which leaves the output as the only copy
    assert statuses("runs/a") == {"m.mpk": "failed"}


def test_an_unknown_output_needs_overwrite(runs):
    make(runs, {"a.mpk": weights(), "b.mpk": weights(), "config.json": b"{}"})
    mine = bpk({"trained on": np.ones(1)})
    make(Path("out"), {"a.bpk": mine, "config.bpk": mine})
    assert statuses() == {"a.mpk": "failed", "b.mpk": "converted", "config.json": "ignored"}
    make(Path("out"), {"b.bpk": mine})
    assert statuses()["b.mpk"] == "failed"
    assert Path("out/a.bpk").read_bytes() == Path("out/b.bpk").read_bytes() == mine
    assert list(statuses(overwrite=True).values()) == ["converted", "converted", "ignored"]


def test_a_stop_between_the_entry_and_the_rename(runs, monkeypatch):
    make(runs, {"m.mpk": weights()})
    statuses(dtype="f16")
    with monkeypatch.context() as patch:
        patch.setattr("burnstore.streams.atomic.Replacement._take_name", lambda self: 1 / 0)
        assert statuses(dtype="f64") == {"m.mpk": "failed"}
    assert statuses(dtype="f16") == {"m.mpk": "done"}
    assert statuses(dtype="f64") == {"m.mpk": "converted"}


def test_the_journal_stays_small_and_survives_a_torn_line(runs):
    make(runs, {"m.mpk": weights()})
    journal = Path("out", JOURNAL)
    for dtype in ["f16", "f64"] * 4:
        assert statuses(dtype=dtype) == {"m.mpk": "converted"}
        journal.write_bytes(journal.read_bytes() + b'{"output": "m.b')
    assert statuses(dtype="f64") == {"m.mpk": "done"}
    header, *lines = journal.read_text().splitlines()
    assert json.loads(header) == {"burnstore_journal": 2}
    assert len(lines) <= 6 or sys.platform == "win32"  # where outdated lines stay
    journal.write_text('{"burnstore_journal": 3}\n')
    with pytest.raises(burnstore.FormatError, match="version 3"):
        statuses()


@pytest.mark.parametrize("out", ["runs/out", "runs"])
def test_outputs_among_the_sources_are_not_converted_again(runs, out):
    make(runs, {"m.mpk": weights()})
    assert statuses(out=out, report="runs/report.jsonl") == {"m.mpk": "converted"}
    assert statuses(out=out, report="runs/report.jsonl") == {"m.mpk": "done"}


def test_converting_in_place_happens_once(runs):
    make(runs, {"m.bpk": bpk({"w": np.ones(1)})})
    assert statuses(out="runs", rename=("w", "ww")) == {"m.bpk": "failed"}
    for expected in ("converted", "done"):
        assert statuses(out="runs", rename=("w", "ww"), overwrite=True) == {"m.bpk": expected}
    assert list(burnstore.load(runs / "m.bpk")) == ["ww"]


def test_an_index_stands_for_its_shards(runs):
    shards = {f"model-{n}.safetensors": safetensors.numpy.save({n: np.ones(2)}) for n in "ab"}
    index = {"weight_map": {n: f"model-{n}.safetensors" for n in "ab"}}
    make(runs, shards | {"model.safetensors.index.json": json.dumps(index).encode()})
    statuses()
    assert listed("out") == ["model.bpk"]
    assert list(bpk_header(Path("out/model.bpk").read_bytes())["tensors"]) == ["a", "b"]
    make(runs, {"model-b.safetensors": safetensors.numpy.save({"b": np.ones(3)})})
    assert statuses()["model.safetensors.index.json"] == "converted"


def test_an_output_never_replaces_a_shard(runs):
    shard = safetensors.numpy.save({"w": np.ones(2)})
    index = json.dumps({"weight_map": {"w": "m.safetensors"}}).encode()
    make(runs, {"m.safetensors": shard, "m.safetensors.index.json": index})
    found = statuses(out="runs", to="safetensors", overwrite=True, dtype="f16")
    assert found["m.safetensors.index.json"] == "failed"
    assert (runs / "m.safetensors").read_bytes() == shard


@pytest.mark.parametrize("paths", [("", "out"), ("runs", "")])
def test_an_empty_path_is_not_the_current_folder(runs, paths):
    make(runs, {"m.mpk": weights()})
    with pytest.raises(burnstore.BurnstoreError, match="empty"):
        statuses(*paths)


def test_a_dry_run_writes_nothing(runs):
    make(runs, {"m.mpk": weights()})
    result = run_cli("convert", "runs", "--out-dir", "out", "--to", "bpk", "--dry-run")
    assert native("runs/m.mpk -> out/m.bpk") in result.stdout and not os.path.exists("out")


@pytest.mark.parametrize(
    "arguments",
    [
        "--out-dir out",
        "--out-dir out --to onnx",
        "--out-dir out --to mpk --burn 0.22",
        "--out-dir runs/m.mpk --to bpk",
        "--out-dir out --to bpk --report runs/m.mpk",
        "--out-dir out --to bpk --jobs 2 --cluster tcp://127.0.0.1:1",
        "--out-dir out --to bpk --save-plan plan.toml",
        "m.bpk --jobs 2",
    ],
)
def test_wrong_usage(runs, arguments):
    make(runs, {"m.mpk": weights()})
    result = run_cli("convert", "runs", *arguments.split())
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert listed(".") == ["runs/m.mpk"] and (runs / "m.mpk").read_bytes() == weights()


def test_an_unguarded_script_runs_once(runs):
    make(runs, {"a.mpk": weights(), "b.mpk": weights()})
    script = (
        "import burnstore\nprint([r.status for r in burnstore.convert_many('runs', 'o', to='bpk')])"
    )
    Path("script.py").write_text(script)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['converted', 'converted']\n", "")


@pytest.mark.parametrize("breaks", [False, True])
def test_a_process_pool_even_one_that_breaks(runs, breaks):
    make(runs, {"a.mpk": weights(), "b.mpk": weights()})
    start = {"initializer": os._exit, "initargs": (1,)} if breaks else {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **start) as executor:
        reports = burnstore.convert_many("runs", "out", to="bpk", executor=executor)
    assert [(r.destination, r.status, len(r.notices)) for r in reports] == [
        (native(f"out/{name}.bpk"), "converted", int(breaks)) for name in "ab"
    ]


def slow_batch(runs):
    """The command, and its one worker once that has finished a file and is well into the next."""
    noise = np.random.default_rng(0).random(1 << 19, "f4")
    # A small file would be read at once and closed, so padding makes it large.
    files = {"slow.bpk": bpk({"w": noise}) + bytes(4 << 20), "last.bpk": bpk({"w": noise[:9]})}
    make(runs, files | {"first.bpk": bpk({"w": noise[:9]}) + bytes(8 << 20)})
    arguments = ["convert", "runs", "--out-dir", "out", "--to", "json.gz", "--gzip-level", "9"]
    process = subprocess.Popen(
        [sys.executable, "-m", "burnstore", *arguments, "--jobs", "1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    while process.poll() is None:
        for worker in psutil.Process(process.pid).children():
            if holds_open(worker, "slow.bpk"):
                return process, worker
        time.sleep(0.01)
    pytest.fail(process.communicate()[1])


def finish_slow_batch(runs):
    make(runs, {"slow.bpk": bpk({"w": np.ones(1)})})
    return statuses(to="json.gz", gzip_level=9)


def left_by_a_kill(folder):
    """Only Linux has nameless files, so elsewhere a partial one may stay."""
    names = listed(folder)
    return [name for name in names if sys.platform == "linux" or not name.endswith("-partial")]


def holds_open(process, name):
    with suppress(psutil.Error):
        return any(file.path.endswith(name) for file in process.open_files())


def test_a_worker_that_dies_fails_its_file_alone(runs):
    process, worker = slow_batch(runs)
    worker.kill()
    summary, errors = process.communicate()
    how = "ended with status" if sys.platform == "win32" else "was killed"
    assert process.returncode == 1 and native(f"runs/slow.bpk: its worker {how}") in errors
    assert native("failed: runs/slow.bpk") in summary
    assert left_by_a_kill("out") == ["first.json.gz", "last.json.gz"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and process groups")
@pytest.mark.parametrize("how", ["ctrl-c", "kill all", "kill the parent"])
def test_a_stopped_batch_goes_on_where_it_was(runs, how):
    process, _ = slow_batch(runs)
    if how == "kill the parent":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    _, errors = process.communicate()  # which waits for the worker too, as it shares the pipe
    assert process.returncode == (130 if how == "ctrl-c" else -9) and "Traceback" not in errors
    assert left_by_a_kill("out") == ["first.json.gz"]
    expected = {"first.bpk": "done", "last.bpk": "converted", "slow.bpk": "converted"}
    assert finish_slow_batch(runs) == expected
