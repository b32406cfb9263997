"""Random choices, read from blocks of bytes. Smaller bytes make simpler choices.

A draw from Hypothesis costs as much as twenty choices here, so each part of a file, such as a field
or a tensor, takes one block for all its choices. A part can then be shrunk or deleted without
disturbing the others. The blocks come from Hypothesis in a strategy, and from a seed in the fuzzer.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")
_BLOCK = 24
# Each of these has tripped some reader: quotes, escapes, controls, and every length of UTF-8.
_CHARACTERS = "abcxyzABZ019_-. /\\\"'{[:,%\0\t\n\r\x1b\x7f\x80\xa0éß\u0301\u2028\ufeff\uffff中😀"
_SURROGATES = range(0xD800, 0xE000)


class Dice:
    def __init__(
        self, block: Callable[[int], bytes], draw: Callable[[st.SearchStrategy[Any]], Any]
    ) -> None:
        self.block = block
        """Gives a new block of that many bytes."""
        self.draw = draw
        """Gives an example of a caller's own strategy."""
        self._unread = b""

    def start_part(self) -> None:
        """Makes the next choice the first of a new block."""
        self._unread = b""

    def _take(self, count: int) -> int:
        if len(self._unread) < count:
            self._unread = self.block(max(count, _BLOCK))
        taken, self._unread = self._unread[:count], self._unread[count:]
        return int.from_bytes(taken)

    def below(self, limit: int) -> int:
        width = 1 if limit <= 64 else limit.bit_length() // 8 + 2
        return self._take(width) * limit >> 8 * width

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def chance(self, probability: float = 0.5) -> bool:
        return self._take(1) >= 256 * (1 - probability)

    def number(self, bits: int) -> int:
        """An unsigned integer: a small one, one beside a power of two, or any."""
        way, number = self.below(4), self._take(bits // 8)
        if way == 0:
            return number >> bits - 8
        if way == 1:
            power = min((7, 8, 16, 31, 32, 53, 63, 64)[number >> bits - 3], bits)
            return min((1 << power) - 1 + number % 3, (1 << bits) - 1)
        return number

    def text(self) -> str:
        return "".join(self._character() for _ in range(self.pick((0, 1, 1, 2, 3, 5, 8, 40))))

    def _character(self) -> str:
        if not self.chance(1 / 8):
            return self.pick(_CHARACTERS)
        code = self.below(0x110000 - len(_SURROGATES))
        return chr(code if code < _SURROGATES.start else code + len(_SURROGATES))

    def parts(self, least: int, most: int, more: float = 0.5) -> Iterator[int]:
        """Counts the items of a list. Each one's block says whether another follows."""
        follows = least > 0 or self.chance(more)
        for index in range(most):
            if not follows:
                return
            self.start_part()
            follows = self.chance(more) or index + 1 < least
            yield index


@cache
def _blocks_of(size: int) -> st.SearchStrategy[bytes]:
    return st.binary(min_size=size, max_size=size)


def strategy_of(name: str, build: Callable[[Dice], T]) -> st.SearchStrategy[T]:
    """The strategy of what `build` makes. Hypothesis prints it as `name()`."""

    def example(draw: st.DrawFn) -> T:
        return build(Dice(lambda size: draw(_blocks_of(size)), draw))

    example.__name__ = name
    return st.composite(example)()
