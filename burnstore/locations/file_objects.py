"""A caller's binary file, and the standard streams."""

import errno
import io
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, runtime_checkable
from weakref import WeakSet

from ..core.errors import BurnstoreError, OptionError, access_error
from ..core.messages import Message
from ..streams.sinks import StreamSink
from ..streams.sources import ANYONE, Borrowed, FileSource, MemorySource, Source, changed, spool
from .base import Draft, Location, StreamDraft

_STEP = 1 << 20
# The files of these modules claim to seek, but go back by unpacking again from the start.
_UNPACKERS = {"gzip", "bz2", "lzma", "zipfile", "tarfile", "compression", "isal", "zlib_ng"}
# Classes of tempfile and fsspec that only pass calls on, each with the attribute for its file.
_WRAPPERS = {
    "_TemporaryFileWrapper": "file",
    "SpooledTemporaryFile": "_file",
    "LocalFileOpener": "f",
}
_drained_inputs: WeakSet[Any] = WeakSet()


@runtime_checkable
class _Reads(Protocol):
    def read(self, count: int, /) -> bytes: ...


@runtime_checkable
class _Writes(Protocol):
    def write(self, data: bytes, /) -> object: ...


def _says(file: object, question: str) -> bool:
    """The answer of a method such as `seekable`, which a file need not have."""
    with suppress(AttributeError, OSError, ValueError):
        return getattr(file, question)() is True
    return False


class _Rest(Borrowed):
    """What follows some offset in a file of our own."""

    def close(self) -> None:
        self._inner.close()


class FileObject(Location):
    """It is read from where it stands to its end."""

    def __init__(self, file: object) -> None:
        name = getattr(file, "name", None)
        self._file: Any = file
        self.name, self.has_name = "<stream>", False
        if isinstance(name, str) and name:
            self.name, self.has_name = name, not name.startswith("<")
            if "://" in name:
                from .secrets import without_secrets

                self.name = without_secrets(name)
        self.gzips = any(kind.__name__ == "GzipFile" for kind in type(file).__mro__)
        self._lock = threading.Lock()

    def _require(self, ability: type, what: str, hint: str) -> None:
        if not isinstance(self._file, ability) or isinstance(self._file, io.TextIOBase):
            raise OptionError(f"a {type(self._file).__name__} cannot {what}", hint=hint)

    def _opens_once(self) -> bool:
        return True

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if getattr(self._file, "closed", False) is True:
            hint = "Keep the file open for as long as its tensors are read"
            raise BurnstoreError("the file object is closed", path=self.name, hint=hint)
        try:
            yield
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    def open(self, spool_folder: str | None = None) -> Source:
        hint = 'Give a path, bytes, or a file opened with "rb"'
        self._require(_Reads, "be read as a checkpoint", hint)
        if _says(self._file, "isatty"):
            hint = "Name a file, or pipe one in"
            raise OptionError(
                "standard input is a terminal, so there is no checkpoint to read",
                path=self.name,
                hint=hint,
            )
        with self._reading():
            extent = self._extent()
            if extent:
                return self._open_seekable(*extent)
        return spool(self._chunks(), self.name, spool_folder)

    def _extent(self) -> tuple[int, int] | None:
        """Where the file stands and where it ends, if it can seek cheaply."""
        packages = {kind.__module__.partition(".")[0] for kind in type(self._file).__mro__}
        if _says(self._file, "seekable") and packages.isdisjoint(_UNPACKERS):
            with suppress(AttributeError, OSError, ValueError):
                return self._file.tell(), self._end()
        return None

    def _end(self) -> int:
        self._file.seek(0, os.SEEK_END)
        return int(self._file.tell())

    def _open_seekable(self, start: int, end: int) -> Source:
        """The usual files stay readable after their owner has closed them."""
        file = self._file
        while inner := _WRAPPERS.get(type(file).__name__):
            file = getattr(file, inner)
        if type(file) is io.BytesIO:  # whose value is shared until someone writes
            return MemorySource(memoryview(file.getvalue())[start:], self.name)
        raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
        if type(raw) is io.FileIO and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
            whole = FileSource(io.FileIO(os.dup(raw.fileno())), self.name)
            return _Rest(whole, start) if start else whole
        process = os.getpid()

        def fetch(first: int, last: int) -> bytes:
            if os.getpid() != process:
                raise BurnstoreError(
                    "a forked process cannot read this file object safely, because it may share"
                    " the file's position with its parent",
                    path=self.name,
                    hint="Open the checkpoint by its path or URL, or inside each worker",
                )
            pieces, left = [], last - first
            with self._lock, self._reading():
                file.seek(start + first)
                while left and (piece := file.read(left)):
                    pieces.append(piece)
                    left -= len(piece)
                if left or self._end() != end:
                    raise changed(self.name)
            return b"".join(pieces)

        from ..streams.ranges import RangedSource

        return RangedSource(self.name, max(end - start, 0), fetch, in_parallel=False)

    def _chunks(self) -> Iterator[bytes]:
        with self._reading():
            while chunk := self._file.read(_STEP):
                yield chunk

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> None:
        self._require(_Writes, "take a checkpoint", 'Give a path, or a file opened with "wb"')
        if binary and _says(self._file, "isatty"):
            hint = "Redirect it to a file or a pipe, or name a file"
            raise OptionError("binary output would garble the terminal", hint=hint)
        if read_back:
            raise OptionError(
                "a stream cannot be read back to verify it",
                hint=Message("Drop {verify}", verify=True),
            )

    @contextmanager
    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> Iterator[Draft]:
        yield StreamDraft(StreamSink(self._file, self.name))


class StandardStreams(Location):
    """`-`: standard input for reading, and standard output for writing."""

    name = "-"
    has_name = False
    is_standard_output = True

    def _stream(self, text: object, doing: str) -> FileObject:
        if text is None:
            raise access_error(errno.EBADF, self.name, doing)
        stream = FileObject(getattr(text, "buffer", text))
        stream.name = self.name
        return stream

    def _opens_once(self) -> bool:
        return True

    def open(self, spool_folder: str | None = None) -> Source:
        stream = self._stream(sys.stdin, "read")
        if sys.stdin in _drained_inputs:
            raise OptionError("standard input can be read only once", hint="Give `-` only once")
        _drained_inputs.add(sys.stdin)
        return stream.open(spool_folder)

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> None:
        self._stream(sys.stdout, "write").check_writable(overwrite, read_back, binary)

    @contextmanager
    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> Iterator[Draft]:
        """Writes past Python's buffer, which after a failure would fail again on exit."""
        sys.stdout.flush()
        raw = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        yield StreamDraft(StreamSink(raw, self.name))
