"""Where writers put bytes."""

import errno
import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import _codec
from ..core.errors import access_error
from ..core.payloads import Readable
from .sources import FileSource
from .system import copy_range, write_gathered
from .workers import Workers

Bytes = bytes | bytearray | memoryview
_GATHER = 128 << 10
_WRITEBACK_STEP = 4 << 20


class Sink:
    """Gathers small pieces, and passes large ones on without a copy."""

    def __init__(self) -> None:
        self.size = 0
        self._gathered = bytearray()

    def write(self, data: Bytes) -> None:
        self.size += len(data)
        if len(data) >= _GATHER:
            self.flush()
            self._emit(memoryview(data))
            return
        self._gathered += data
        if len(self._gathered) >= _GATHER:
            self.flush()

    def write_all(self, parts: Sequence[Bytes]) -> None:
        self.write(b"".join(parts))

    def flush(self) -> None:
        if self._gathered:
            gathered, self._gathered = self._gathered, bytearray()
            self._emit(memoryview(gathered))

    def expect(self, size: int) -> None:
        """A hint, before the first write, of how many bytes will come."""

    def copy(self, source: Readable, offset: int, count: int) -> int:
        """Takes bytes straight from a source, where it can. Returns how many it took."""
        return 0

    def _emit(self, data: memoryview) -> None:
        raise NotImplementedError


class StreamSink(Sink):
    """A binary file object, which may take only a part of what it is offered."""

    def __init__(self, file: Any, name: str) -> None:
        super().__init__()
        self.name = name
        self._write: Callable[[Bytes], int | None] = file.write
        self._raw = isinstance(file, io.RawIOBase)
        # Another object might keep what it is given, and our buffers are reused.
        self._copies = type(file) not in (io.FileIO, io.BytesIO, io.BufferedWriter)

    def _emit(self, data: memoryview) -> None:
        if self._copies:
            data = memoryview(bytes(data))
        try:
            while data:
                taken = self._write(data)
                if taken is None and not self._raw:  # it reports no count, so it took all
                    return
                if not taken:
                    raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
                data = data[taken:]
        except OSError as error:
            raise access_error(error, self.name, "write") from None


class FileSink(StreamSink):
    """A new file of our own. If `durable`, the disk works while the rest is still being made."""

    def __init__(self, file: io.FileIO, name: str, durable: bool) -> None:
        super().__init__(file, name)
        self.descriptor, self.is_durable = file.fileno(), durable
        self._written_back = 0
        self._can_copy = True

    def expect(self, size: int) -> None:
        if size >= _WRITEBACK_STEP:
            _codec.reserve(self.descriptor, size)

    def copy(self, source: Readable, offset: int, count: int) -> int:
        if not (self._can_copy and count >= _GATHER and isinstance(source, FileSource)):
            return 0
        self.flush()
        taken = copy_range(source.fileno(), offset, min(count, _WRITEBACK_STEP), self.descriptor)
        if taken is None:
            self._can_copy = False
            return 0
        self.size += taken
        self._write_back()
        return taken

    def write_all(self, parts: Sequence[Bytes]) -> None:
        self.flush()
        taken = write_gathered(self.descriptor, parts)
        self.size += taken
        if taken < sum(map(len, parts)):  # an ordinary write does the rest, or says why it cannot
            self.write(b"".join(parts)[taken:])

    def _emit(self, data: memoryview) -> None:
        super()._emit(data)
        self._write_back()

    def resume_at(self, size: int) -> None:
        """Goes on after `size` bytes that were put into the file in another way."""
        try:
            os.ftruncate(self.descriptor, size)
            os.lseek(self.descriptor, size, os.SEEK_SET)
        except OSError as error:
            raise access_error(error, self.name, "write") from None
        self.size = self._written_back = size

    def _write_back(self) -> None:
        if self.is_durable and self.size - self._written_back >= 2 * _WRITEBACK_STEP:
            # The last pages are left alone: they are still being filled.
            count = (self.size - self._written_back) // _WRITEBACK_STEP * _WRITEBACK_STEP
            _codec.start_writeback(self.descriptor, self._written_back, count)
            self._written_back += count


class BackgroundSink(Sink):
    """Lets one thread write while the caller casts the next chunk, at the price of a copy."""

    def __init__(self, inner: Sink, writer: Workers[None]) -> None:
        super().__init__()
        self._inner, self._writer = inner, writer

    def expect(self, size: int) -> None:
        self._inner.expect(size)

    def _emit(self, data: memoryview) -> None:
        self._writer.submit(partial(self._inner.write, bytes(data)))

    def finish(self) -> None:
        self.flush()
        list(self._writer.drain())
