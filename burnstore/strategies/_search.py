"""Trying many files at once, and then shrinking the first that a reader gets wrong."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from typing import NamedTuple, TypeVar

from ..core.errors import ConversionError
from ._stages import Case, Drawn
from ._tapes import Tape, replaying_dice, shrink

T = TypeVar("T")
_SHRINKING_SECONDS = 30


class Counterexample(NamedTuple):
    case: Case
    fault: str


def judge_all(
    items: Iterable[T], judge: Callable[[T], str | None], jobs: int, stop: Callable[[], None]
) -> Generator[tuple[T, str | None], None, None]:
    """Gives each item with its fault, in order, so that `jobs` does not change what is found."""
    if jobs == 1:  # a callable may need the caller's own thread
        yield from ((item, judge(item)) for item in items)
        return
    pending = deque[tuple[T, Future[str | None]]]()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for item in items:
                pending.append((item, pool.submit(judge, item)))
                # The backlog keeps every worker busy while the oldest file is awaited.
                if len(pending) > 2 * jobs:
                    oldest, fault = pending.popleft()
                    yield oldest, fault.result()
            for item, fault in pending:
                yield item, fault.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop()


def without_repeats(drawn: Iterable[Drawn]) -> Iterator[Drawn]:
    seen: set[bytes] = set()
    for each in drawn:
        if (digest := sha256(each.case.data).digest()) not in seen:
            seen.add(digest)
            yield each


def smallest(
    drawn: Drawn, fault: str, judge: Callable[[Case], str | None], tell: Callable[[int], None]
) -> Counterexample:
    """The smallest file found on which the reader still fails. `tell` gets each new size."""
    deadline = time.monotonic() + _SHRINKING_SECONDS
    # A fault is remembered, so that one which does not repeat is still reported.
    faults: dict[bytes, str | None] = {sha256(drawn.case.data).digest(): fault}
    size = len(drawn.case.data)

    def attempt(tape: Tape) -> Tape | None:
        nonlocal size
        dice, used = replaying_dice(tape)
        try:
            case = drawn.draw(dice)
        except ConversionError:  # see `file_drawer`
            return None
        if (digest := sha256(case.data).digest()) not in faults:
            tell(size)
            faults[digest] = judge(case)
        if not faults[digest]:
            return None
        size = min(size, len(case.data))
        return used

    tape = shrink(drawn.tape, attempt, lambda: time.monotonic() < deadline)
    case = drawn.draw(replaying_dice(tape)[0])
    return Counterexample(case, faults[sha256(case.data).digest()] or fault)
