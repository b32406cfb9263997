"""A source that keeps nothing, for reading in order what would otherwise have to be spooled."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator

from ..core.payloads import Span
from .sources import Source, spool

_KEPT = 2 << 20  # behind the reader, which often steps back a little
_MOST_PASSES = 5

Visitor = Callable[[Span], memoryview | None]
"""Sees a tensor's bytes in passing, before their type is known. It may return them, to be held."""


class Rerun(Source):
    """The bytes of a stream that can start over. A reader that keeps going back gets a spool.

    `size` is a guess until `measure` has confirmed it.
    """

    def __init__(
        self, start: Callable[[], Generator[bytes, None, None]], name: str, size: int
    ) -> None:
        self.name, self.size = name, size
        self._start, self._chunks = start, start()
        self._kept: deque[bytes] = deque()
        self._first = self._end = self._made = 0
        self._measured: int | None = None
        self._spooled: Source | None = None
        self._lock = threading.Lock()

    def _advance(self) -> bool:
        if (chunk := next(self._chunks, None)) is None:
            self._measured = self._end
            return False
        while self._kept and self._end - self._first - len(self._kept[0]) >= _KEPT:
            self._first += len(self._kept.popleft())
        self._kept.append(chunk)
        self._end += len(chunk)
        self._made += len(chunk)
        return True

    def _start_over(self) -> None:
        self._chunks.close()
        self._chunks, self._first, self._end = self._start(), 0, 0
        self._kept.clear()

    def _step(self) -> bool:
        """Takes one more chunk. A stream that failed starts over, so that it fails again."""
        try:
            return self._advance()
        except BaseException:
            self._start_over()
            raise

    def read_into(self, offset: int, out: memoryview) -> None:
        with self._lock:
            if offset < self._first:
                self._start_over()
                if self._made >= _MOST_PASSES * self.size:
                    self._spooled = spool(self._chunks, self.name, None)
                    self._measured = self._spooled.size
            if self._spooled:
                return self._spooled.read_into(offset, out)
            while out:
                while self._end <= offset:
                    if not self._step():
                        raise self._changed("ended", self._end)
                end = self._end
                for chunk in reversed(self._kept):
                    if (end := end - len(chunk)) <= offset:
                        break
                part = memoryview(chunk)[offset - end : offset - end + len(out)]
                out[: len(part)] = part
                offset, out = offset + len(part), out[len(part) :]
        return None

    def view(self, offset: int, count: int) -> memoryview | None:
        return None

    def measure(self) -> int:
        """Runs the stream to its end, which checks it, and returns its true size."""
        with self._lock:
            while self._measured is None:
                self._step()
            return self._measured

    def close(self) -> None:
        self._chunks.close()
        if self._spooled:
            self._spooled.close()


class Visited(Rerun):
    """Shows each tensor to a visitor while the index is built, which saves a second pass."""

    def __init__(
        self,
        start: Callable[[], Generator[bytes, None, None]],
        name: str,
        size: int,
        visit: Visitor,
    ) -> None:
        super().__init__(start, name, size)
        self._visit, self._visited = visit, 0
        self._offsets: list[int] = []
        self._held: list[memoryview] = []

    def pass_over(self, offset: int, count: int) -> None:
        if offset >= self._visited:  # a reader may try a place twice
            self._visited = offset + count
            if held := self._visit(Span(self, offset, count)):
                self._offsets.append(offset)
                self._held.append(held)

    def view(self, offset: int, count: int) -> memoryview | None:
        if place := bisect_right(self._offsets, offset):
            held = self._held[place - 1][offset - self._offsets[place - 1] :]
            return held[:count] if count <= len(held) else None
        return None

    def read_into(self, offset: int, out: memoryview) -> None:
        if held := self.view(offset, len(out)):
            out[:] = held
        else:
            super().read_into(offset, out)

    def close(self) -> None:
        self._offsets, self._held = [], []
        super().close()
