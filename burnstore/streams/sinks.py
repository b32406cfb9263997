"""Where writers put bytes."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

from ..core.errors import access_error

Bytes = bytes | bytearray | memoryview
_GATHER = 128 << 10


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

    def flush(self) -> None:
        if self._gathered:
            gathered, self._gathered = self._gathered, bytearray()
            self._emit(memoryview(gathered))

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
