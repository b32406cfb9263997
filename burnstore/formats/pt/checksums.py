"""Holding a zip's entry to its CRC-32 while it is read."""

import threading
from typing import Any

from ...core.errors import FormatError
from ...core.payloads import Span
from ...streams.gzip import crc32


class CheckedEntry:
    """A stored entry, as a source of its own.

    Reading it in order costs no second pass, and the read that reaches its end raises if it is
    damaged. Any other access has all of it checked first.
    """

    def __init__(self, span: Span, label: str, expected: int) -> None:
        self.name, self.size = span.source.name, span.nbytes
        self._span, self._label, self._expected = span, label, expected
        self._summed = self._checksum = 0
        self._lock = threading.Lock()
        self.is_read_in_parts = False
        """Whether some tensor takes only a part, so that no read may ever reach the end."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy sums afresh, under a lock of its own."""
        state = {"is_read_in_parts": self.is_read_in_parts}
        return type(self), (self._span, self._label, self._expected), state

    def read_into(self, offset: int, out: memoryview) -> None:
        self._span.source.read_into(self._span.offset + offset, out)
        with self._lock:
            if offset <= self._summed < offset + len(out):
                self._add(out[self._summed - offset :])
            if offset > self._summed or self._summed == self.size or self.is_read_in_parts:
                self._check_rest()

    def view(self, offset: int, count: int) -> memoryview | None:
        view = self._span.source.view(self._span.offset + offset, count)
        if view is not None:
            self.check()
        return view

    def check(self) -> Span:
        """Checks all of the entry now, and returns its place in the file."""
        with self._lock:
            self._check_rest()
        return self._span

    def _add(self, data: memoryview) -> None:
        self._checksum = crc32(data, self._checksum)
        self._summed += len(data)

    def _check_rest(self) -> None:
        span = self._span
        for chunk in Span(
            span.source, span.offset + self._summed, self.size - self._summed
        ).chunks():
            self._add(chunk)
        if self._checksum != self._expected:
            raise FormatError(
                f"{self._label} fails its CRC-32, so its values are not those that were saved",
                path=self.name,
                offset=span.offset,
                hint="Restore the file, or download it again",
            )
