"""What a worker process does: it reads one group of items after another, and answers each.

The answers are lists of results, and for an item that is a group by itself also its progress.
"""

import gc
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from ..streams.sources import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Sequence[Item], Progress | None], Iterator[list[Result]]]
"""Yields the results for a group of items in their order, a few at a time. It can be pickled."""
PROGRESS_SECONDS = 0.1


def _leave(*_: object) -> NoReturn:
    """Unwinding, unlike dying, removes a partial file that has a name."""
    raise SystemExit(1)


def serve(work: Work[Item, Result], next_group: Callable[[], Sequence[Item]], answers: int) -> None:
    """Works until the parent closes the pipe, or is gone."""
    gc.freeze()  # what is there by now lasts, so no collection need visit it, even the last
    signal.signal(signal.SIGTERM, _leave)
    last_told, stages = 0.0, set()

    def answer(message: object) -> None:
        try:
            data = memoryview(pickle.dumps(message))
            while data:
                data = data[os.write(answers, data) :]
        except OSError:
            _leave()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal last_told
        stages.add(stage)
        if (now := time.monotonic()) - last_told > PROGRESS_SECONDS:
            last_told, share = now, done / max(total, 1)
            # Inflating and then writing count as a half each.
            answer((len(stages) - 1 + share) / 2 if "inflating" in stages else share)

    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            group = next_group()
            last_told = time.monotonic()
            stages.clear()
            for results in work(group, progress if len(group) == 1 else None):
                answer(results)


def main() -> None:
    """Serves in a new interpreter, whose standard input brings the work and then the groups."""
    answers = os.dup(1)
    os.dup2(2, 1)  # so that nothing printed can pass for an answer
    with suppress(EOFError, pickle.UnpicklingError):
        serve(pickle.load(sys.stdin.buffer), lambda: pickle.load(sys.stdin.buffer), answers)
