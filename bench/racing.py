"""Timing burnstore beside its peers. A missed target is reported, and fails nothing."""

import ctypes
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

ROUNDS = 5
MIB = 1 << 20
_PR_SET_THP_DISABLE = 41


@dataclass
class Peer:
    name: str
    run: Callable
    target: float | None = None
    """How many times faster than this peer burnstore should be."""


class OwnClock(float):
    """Seconds that a peer measured itself, leaving out its start-up."""


@dataclass
class Row:
    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    unit: str = "s"

    @property
    def ratio(self):
        return self.theirs / self.ours if self.unit == "s" else self.ours / self.theirs

    def cells(self):
        if self.unit == "s":
            amounts = [f"{1000 * seconds:,.1f} ms" for seconds in (self.ours, self.theirs)]
            ratio, bound = f"{self.ratio:,.2f}× as fast", "≥"
            met = self.target is None or self.ratio >= self.target
        else:
            amounts = [f"{size / 2**20:,.1f} MiB" for size in (self.ours, self.theirs)]
            ratio, bound = f"{self.ratio:.3f}× the size", "≤"
            met = self.ratio <= self.target
        target = "" if self.target is None else f"{bound} {self.target:.3g}"
        return [self.job, self.peer, *amounts, ratio, target + ("" if met else " **missed**")]


def seconds_of(run, before):
    before()
    gc.collect()
    started = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - started
    return float(result) if isinstance(result, OwnClock) else elapsed


class Race:
    def __init__(self, benchmark, rows):
        self._benchmark, self._rows = benchmark, rows

    def __call__(self, job, ours, peers, check, before=lambda: None, rounds=ROUNDS):
        """Each round runs every peer and then ours; the best time of each counts.

        `before` runs untimed ahead of each run, and `check` gets our last result.
        """
        times, held = [[] for _ in peers], []

        def run_peers():
            held.clear()  # freeing a result is timed on neither side
            for peer, taken in zip(peers, times, strict=True):
                taken.append(seconds_of(peer.run, before))
            before()
            gc.collect()

        self._benchmark.pedantic(lambda: held.append(ours()), setup=run_peers, rounds=rounds)
        check(held.pop())
        best = self._benchmark.stats.stats.min
        for peer, taken in zip(peers, times, strict=True):
            self._rows.append(Row(job, peer.name, best, min(taken), peer.target))

    def clocked(self, job, against, ours, theirs, target):
        """Adds a row of seconds that the benchmark has measured by itself."""
        self._rows.append(Row(job, against, ours, theirs, target))

    def size(self, job, against, ours, theirs, at_most):
        self._rows.append(Row(job, against, ours, theirs, at_most, "B"))


_GROWTH = """
import burnstore, numpy
def resident(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) * 1024
before = resident("VmRSS")
result = {statement}
print(resident("VmHWM") - before)
"""


def growth(statement):
    """How far one statement raises the peak memory of a fresh process, in bytes. Linux only."""
    command = [sys.executable, "-W", "ignore", "-c", _GROWTH.format(statement=statement)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


_PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak_memory(*arguments):
    """The peak memory of Python with these arguments, in bytes. Linux only.

    A small process starts it, since a child's peak counts what its parent held.
    """
    command = [sys.executable, "-c", _PEAK, *arguments]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


def bytes_written(run):
    """How much this process writes to files while it runs. Linux only."""

    def so_far():
        with open("/proc/self/io") as counters:
            return int(counters.read().split("wchar:")[1].split()[0])

    before = so_far()
    run()
    return so_far() - before


@contextmanager
def on_cores(count):
    """Confines this thread, and the threads and processes that it starts. Linux only."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < count:
        pytest.skip(f"needs {count} cores")
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield {1: "one core", 2: "two cores"}[count]
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def small_pages():
    """Denies transparent huge pages to this process, as many machines do. Linux only."""

    def disable(flag):
        assert (
            ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (flag, 0, 0, 0))) == 0
        )

    disable(1)
    try:
        yield
    finally:
        disable(0)


def evict(path):
    """Drops a file from the page cache. A virtual machine's host may still hold it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def removing(*paths):
    def remove():
        for path in paths:
            path.unlink(missing_ok=True)

    return remove
