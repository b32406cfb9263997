"""Writing a large file past the page cache, which is the dearest part of a durable copy."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .. import _codec
from ..core.errors import access_error
from ..core.payloads import Readable
from .sinks import FileSink, Sink
from .system import is_on_a_disk
from .workers import Workers

SMALLEST_FILE = 32 << 20
_BLOCK = 2 << 20  # which `allocate` aligns to its own size, and so to any disk's sectors
_WRITERS, _BACKLOG = 3, 4


def _set_direct(descriptor: int, is_direct: bool) -> bool:
    """Returns whether the file is now written as asked."""
    if sys.platform == "linux":
        import fcntl

        try:
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_DIRECT
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | (os.O_DIRECT if is_direct else 0))
        except OSError:
            return False
        return True
    return not is_direct


class DirectSink(Sink):
    """Fills aligned blocks, which threads write while the caller makes the next."""

    def __init__(self, file: FileSink, writers: Workers[memoryview]) -> None:
        super().__init__()
        self._file, self._writers = file, writers
        self._block, self._filled, self._sent = _codec.allocate(_BLOCK), 0, 0

    def expect(self, size: int) -> None:
        self._file.expect(size)
        try:  # writes that lengthen a file would have to take turns
            os.ftruncate(self._file.descriptor, size - size % _BLOCK)
        except OSError as error:
            raise access_error(error, self._file.name, "write") from None

    def copy(self, source: Readable, offset: int, count: int) -> int:
        self.flush()
        if room := self._block[self._filled : self._filled + count]:
            source.read_into(offset, room)
            self.size += len(room)
            self._advance(len(room))
        return len(room)

    def _emit(self, data: memoryview) -> None:
        while data:
            count = min(len(data), _BLOCK - self._filled)
            self._block[self._filled : self._filled + count] = data[:count]
            self._advance(count)
            data = data[count:]

    def _advance(self, count: int) -> None:
        self._filled += count
        if self._filled == _BLOCK:
            written = self._writers.submit(partial(self._write_block, self._block, self._sent))
            self._block = written[0] if written else _codec.allocate(_BLOCK)
            self._filled, self._sent = 0, self._sent + _BLOCK

    def _write_block(self, block: memoryview, offset: int) -> memoryview:
        """Returns the block, to be filled again."""
        descriptor = self._file.descriptor
        try:
            try:
                self._write_all(block, offset)
            except OSError as error:
                # Some file systems take the flag and refuse the write.
                if error.errno != errno.EINVAL or not _set_direct(descriptor, False):
                    raise
                self._write_all(block, offset)
        except OSError as error:
            raise access_error(error, self._file.name, "write") from None
        return block

    def _write_all(self, data: memoryview, offset: int) -> None:
        if sys.platform == "linux":
            while data:
                if not (taken := os.pwrite(self._file.descriptor, data, offset)):
                    raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
                data, offset = data[taken:], offset + taken

    def finish(self) -> None:
        """Waits for the blocks, and leaves the tail to the ordinary sink."""
        self.flush()
        list(self._writers.drain())
        _set_direct(self._file.descriptor, False)
        self._file.resume_at(self._sent)
        self._file.write(self._block[: self._filled])


@contextmanager
def past_the_cache(sink: Sink, size: int) -> Iterator[DirectSink | None]:
    """Gives a sink for about `size` bytes of an empty file, or None where that gains nothing."""
    if not (
        isinstance(sink, FileSink)
        and sink.is_durable
        and size >= SMALLEST_FILE
        and is_on_a_disk(sink.descriptor)
        and _set_direct(sink.descriptor, True)
    ):
        yield None
        return
    with Workers[memoryview](_WRITERS, _BACKLOG) as writers:
        direct = DirectSink(sink, writers)
        yield direct
        direct.finish()
