"""A destination that writes nothing, and checks that a file has the very bytes that it is given."""

from contextlib import AbstractContextManager, nullcontext
from zlib import crc32

from ..locations.base import Draft, Location, Status
from ..streams.atomic import Check
from ..streams.sinks import Sink
from ..streams.sources import ANYONE, Borrowed, Source


class OutputDiffersError(Exception):
    """The file is not what would be written. It ends the comparison at the first difference."""


class _ComparingSink(Sink):
    def __init__(self, existing: Source) -> None:
        super().__init__()
        self._existing, self._compared, self.sum = existing, 0, 0

    def expect(self, size: int) -> None:
        if size != self._existing.size:
            raise OutputDiffersError

    def _emit(self, data: memoryview) -> None:
        if self._existing.read(self._compared, len(data)) != data:
            raise OutputDiffersError
        self._compared += len(data)
        self.sum = crc32(data, self.sum)


class ExistingOutput(Location):
    """To a writer it is both the destination and its draft."""

    only_compares = True
    last_check: Check | None = None

    def __init__(self, place: Location, existing: Source) -> None:
        self.name, self._existing = place.name, existing
        self.sink = _ComparingSink(existing)

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> None:
        return None

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> AbstractContextManager[Draft]:
        return nullcontext(self)

    def read_back(self) -> Source:
        self.commit()
        return Borrowed(self._existing)

    def final_status(self) -> Status:
        return Status(self._existing.size, None)

    def commit(self) -> list[str]:
        self.sink.flush()
        if self.sink.size != self._existing.size:
            raise OutputDiffersError
        return []
