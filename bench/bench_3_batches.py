"""Folders of checkpoints."""

import os
import shutil
import subprocess
import sys
from functools import partial

import msgpack
import pytest
from racing import OwnClock, Peer, on_cores, seconds_of
from runs import write_checkpoints, write_learners
from support import assert_same

import burnstore


def command(*arguments):
    line = [sys.executable, "-m", "burnstore", "convert", *arguments, "--no-sync"]
    subprocess.run(line, capture_output=True, check=True)


def fill(folder, arrays, name, count):
    burnstore.save(arrays, folder / f"0.{name}")
    for number in range(1, count):
        shutil.copy(folder / f"0.{name}", folder / f"{number}.{name}")
    return folder


def batch(source, out, *arguments):
    return partial(command, source, "--out-dir", out, "--to", "bpk", *arguments)


def all_hold(out, arrays, count):
    def check(_):
        outputs = list(out.rglob("*.bpk"))
        assert len(outputs) == count
        for path in outputs:
            assert_same(burnstore.load(path), arrays)

    return check


def test_two_workers(race, part, scratch):
    source, out = fill(scratch / "in", part, "mpk.gz", 16), scratch / "out"
    race(
        "16 gzipped files of 64 MiB, two workers",
        batch(source, out, "--jobs", "2"),
        [Peer("one worker", batch(source, out, "--jobs", "1"), 1.7)],
        all_hold(out, part, 16),
        lambda: shutil.rmtree(out, ignore_errors=True),
    )


def durable(*arguments):
    """Returns a function that runs a command with its defaults."""
    line = [sys.executable, "-m", "burnstore", *arguments]
    return partial(subprocess.run, line, capture_output=True, check=True)


def copying(source, out):
    return partial(subprocess.run, ["sh", "-c", 'cp -r "$0" "$1" && sync', source, out], check=True)


def clearing(out):
    def clear():
        shutil.rmtree(out, ignore_errors=True)
        os.sync()

    return clear


def in_user_time(run):
    def timed():
        before = os.times()
        run()
        after = os.times()
        return OwnClock(after.user - before.user + after.children_user - before.children_user)

    return timed


def mirrors(source, out):
    def check(_):
        for path in source.rglob("*.*"):
            twin = out / path.relative_to(source)
            if path.suffix == ".log":
                assert twin.read_bytes() == path.read_bytes()
            elif path.name.startswith("model"):
                assert_same(burnstore.load(twin.with_suffix(".bpk")), burnstore.load(path))

    return check


@pytest.fixture(scope="module")
def checkpoints(folder):
    yield write_checkpoints(folder / "checkpoints")
    shutil.rmtree(folder / "checkpoints")


@pytest.fixture(scope="module")
def learners(folder):
    return write_learners(folder / "learners")


def test_checkpoints_of_many_runs(race, checkpoints, scratch):
    out, job = scratch / "out", "2,000 small checkpoints of 40 runs"
    convert = durable("convert", checkpoints, "--out-dir", out, "--to", "bpk")
    copy = Peer("cp -r, then sync", copying(checkpoints, out), 0.5)
    race(job, convert, [copy], mirrors(checkpoints, out), clearing(out))

    def unpack():
        for path in checkpoints.rglob("*.mpk"):
            msgpack.unpackb(path.read_bytes())

    ours, theirs = (
        min(seconds_of(in_user_time(run), clearing(out)) for _ in range(3))
        for run in (convert, unpack)
    )
    race.clocked(f"{job}, in user CPU time", "msgpack.unpackb", ours, theirs, 0.2)


@pytest.mark.parametrize("how", ["convert", "upgrade"])
def test_learners_folders(race, learners, scratch, how):
    out = scratch / "out"
    flags = ["--out-dir", out, "--to", "bpk", "--verify", "--copy-others"]
    race(
        f"30 Learner folders with their logs, verified: {how}",
        durable(how, learners, *(flags if how == "convert" else [out])),
        [Peer("cp -r, then sync", copying(learners, out), 0.25)],
        mirrors(learners, out),
        clearing(out),
    )


def test_running_again(race, learners, scratch):
    upgrade = durable("upgrade", learners, scratch / "out")
    upgrade()

    def check(result):
        assert result.stdout.endswith(b"1,440 already done\n")

    inspect = durable("inspect", learners / "run0/checkpoint/model-7.mpk")
    peer = Peer("inspect of one small file", inspect, 0.5)
    race("30 Learner folders, with nothing left to do", upgrade, [peer], check)


@pytest.mark.parametrize("how", ["verify", "diff"])
def test_reading_a_folder_on_every_core(race, checkpoints, scratch, how):
    others = [scratch / "out"] if how == "diff" else []
    for out in others:
        burnstore.convert_many(checkpoints, out, to="bpk", sync=False)
    run = durable(how, checkpoints, *others)

    def on(cores):
        with on_cores(cores):
            return run()

    def check(result):
        assert b"2,000" in result.stdout

    peer = Peer("one core", partial(on, 1), 1.5)
    race(f"{how} of 2,000 files, two cores", partial(on, 2), [peer], check, rounds=3)
