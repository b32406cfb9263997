"""Timing burnstore beside its peers. A missed target is reported, and fails nothing."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 5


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


def removing(*paths):
    def remove():
        for path in paths:
            path.unlink(missing_ok=True)

    return remove
