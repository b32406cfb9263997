"""The blocks that a file was drawn from, kept so that a smaller file can be drawn from fewer.

Hypothesis shrinks only inside its own loop, which waits for each result before it draws again. The
fuzzer runs many readers at once, so it records its blocks and shrinks them here.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, repeat
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ._dice import Dice

Tape = list[bytes]
_LONGEST_RUN = 4
_MOST_LOWERED = 64


@lru_cache(maxsize=4)
def _examples_of(strategy: st.SearchStrategy[Any]) -> list[Any]:
    """A hundred examples of a caller's strategy, the simplest first."""
    examples: list[Any] = []

    @settings(
        max_examples=100,
        phases=[Phase.generate],
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example: Any) -> None:
        examples.append(example)

    collect()
    return examples


def _recording(source: Callable[[int], bytes]) -> tuple[Dice, Tape]:
    tape = Tape()

    def block(size: int) -> bytes:
        tape.append(source(size))
        return tape[-1]

    dice: Dice = Dice(block, lambda strategy: dice.pick(_examples_of(strategy)))
    return dice, tape


def random_dice(random: Random) -> tuple[Dice, Tape]:
    """Dice, and the tape that fills as they are used."""
    return _recording(random.randbytes)


def replaying_dice(tape: Tape) -> tuple[Dice, Tape]:
    """Dice that give the tape's blocks and then zeros, and the tape of what they really gave."""
    blocks = chain(tape, repeat(b""))
    return _recording(lambda size: next(blocks)[:size].ljust(size, b"\0"))


def _weight(tape: Tape) -> tuple[int, Tape]:
    return len(tape), tape


def _without_block(tape: Tape, index: int) -> Iterator[Tape]:
    head, block, tail = tape[:index], tape[index], tape[index + 1 :]
    yield head
    for length in range(_LONGEST_RUN):
        yield head + tail[length:]
    yield [*head, bytes(len(block)), *tail]


def _with_lower_byte(tape: Tape, index: int, at: int) -> Iterator[Tape]:
    head, block, tail = tape[:index], tape[index], tape[index + 1 :]
    byte = block[at]
    yield [*head, block[:at].ljust(len(block), b"\0"), *tail]
    for lower in dict.fromkeys((0, byte // 2, byte * 3 // 4, byte * 7 // 8)):
        yield [*head, block[:at] + bytes([lower]) + block[at + 1 :], *tail]


def shrink(
    tape: Tape, attempt: Callable[[Tape], Tape | None], has_time: Callable[[], bool]
) -> Tape:
    """The simplest tape found. `attempt` gives the blocks that it used, if the fault remains."""

    def improve(candidates: Iterator[Tape]) -> bool:
        nonlocal tape
        for candidate in candidates:
            if has_time() and (used := attempt(candidate)) and _weight(used) < _weight(tape):
                tape = used
                return True
        return False

    before = None
    while tape != before:
        before = tape
        for index in range(len(before)):
            while index < len(tape) and improve(_without_block(tape, index)):
                pass
        for index, at in ((i, at) for i in range(len(tape)) for at in range(_MOST_LOWERED)):
            while index < len(tape) and tape[index][at : at + 1].strip(b"\0"):
                if not improve(_with_lower_byte(tape, index, at)):
                    break
    return tape
