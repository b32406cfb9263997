"""Folders of checkpoints."""

import shutil
import subprocess
import sys
from functools import partial

from racing import OwnClock, Peer, seconds_of
from support import assert_same
from weights import first_bytes

import burnstore

SAMPLED_COMMANDS = 20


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


def test_many_small_files(race, weights, scratch):
    arrays, out = first_bytes(weights, 32 << 10), scratch / "out"
    many, few = (
        fill(scratch / "many", arrays, "mpk", 2000),
        fill(scratch / "few", arrays, "mpk", 200),
    )

    def scaled(run, factor):
        return lambda: OwnClock(factor * seconds_of(run, lambda: None))

    def one_by_one():
        for number in range(SAMPLED_COMMANDS):
            command(many / f"{number}.mpk", out / f"{number}.bpk")

    race(
        "2,000 small files",
        batch(many, out),
        [
            Peer("a command each (20, scaled)", scaled(one_by_one, 2000 / SAMPLED_COMMANDS), 50),
            Peer("ten times 200 files", scaled(batch(few, out), 10), 1),
        ],
        all_hold(out, arrays, 2000),
        lambda: shutil.rmtree(out, ignore_errors=True),
    )
