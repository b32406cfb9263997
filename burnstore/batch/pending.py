"""A destination that holds its finished file back, until the journal has heard all about it."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Self
from zlib import crc32

from ..locations.base import Draft, Location, Status
from ..streams.atomic import Check
from ..streams.sinks import Sink
from ..streams.sources import ANYONE, Source


class _SummingSink(Sink):
    def __init__(self, inner: Sink) -> None:
        super().__init__()
        self._inner, self.sum = inner, 0

    def expect(self, size: int) -> None:
        self._inner.expect(size)

    def _emit(self, data: memoryview) -> None:
        self.sum = crc32(data, self.sum)
        self._inner.write(data)
        self._inner.flush()


class Pending(Location):
    """To a writer it is both the destination and its draft. Only `draft.commit` names the file."""

    draft: Draft
    sink: Sink
    last_check: Check | None = None

    def __init__(self, destination: Location, replaces: bool, sums: bool) -> None:
        """The batch has decided whether this `replaces` a file, so `overwrite` is not used."""
        self.name, self._destination = destination.name, destination
        self._replaces, self._sums = replaces, sums
        self._open = ExitStack()

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> str | None:
        return self._destination.check_writable(self._replaces, read_back, binary)

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> AbstractContextManager[Draft]:
        draft = self._open.enter_context(
            self._destination.create(self._replaces, sync, read_back, mode)
        )
        self.draft, self.sink = draft, _SummingSink(draft.sink) if self._sums else draft.sink
        return nullcontext(self)

    def read_back(self) -> Source:
        self.sink.flush()
        return self.draft.read_back()

    def final_status(self) -> Status:
        self.sink.flush()
        return self.draft.final_status()

    def commit(self) -> list[str]:
        return []

    @property
    def checksum(self) -> str:
        """Of all that was written, or nothing unless it was asked for."""
        return f"{self.sink.sum:08x}" if isinstance(self.sink, _SummingSink) else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.__exit__(*exception)
