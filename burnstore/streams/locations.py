"""Where a checkpoint is. No other code knows a path from a pipe, bytes or a file object."""

import errno
import io
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, Protocol, runtime_checkable

from ..core.errors import FormatError, OptionError, access_error
from .atomic import Replacement, check_destination, existing_folder
from .sinks import Sink, StreamSink
from .sources import FileSource, MemorySource, Source, spool

PathLike = str | os.PathLike[str]
Input = PathLike | bytes | bytearray | memoryview | BinaryIO
Output = PathLike | BinaryIO
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_STEP = 1 << 20


class Location:
    """A place to read or write. One that is no file or folder has nothing beside it."""

    name: str
    """For messages."""

    @property
    def basename(self) -> str:
        return os.path.basename(self.name)

    def open(self, spool_folder: str | None = None) -> Source:
        """The bytes there. What cannot be read at any offset is first copied to `spool_folder`."""
        raise NotImplementedError

    @contextmanager
    def held(self) -> Iterator["Location"]:
        """This location in a form that can be opened again, which a pipe cannot."""
        if self.is_file() or self.is_folder():
            yield self
            return
        with closing(self.open()) as source:
            yield Opened(source)

    def is_file(self) -> bool:
        return False

    def is_folder(self) -> bool:
        return False

    def folder(self) -> "LocalPath | None":
        """The folder that holds this file, or this folder itself."""
        return None

    def check_writable(self, overwrite: bool, read_back: bool) -> str | None:
        """Refuses before any work what would fail after it. Returns a folder fit for spooling."""
        raise OptionError(f"{self.name} cannot take a checkpoint", hint="Give a path or a file")

    def create(self, overwrite: bool, sync: bool) -> AbstractContextManager[Replacement | Sink]:
        """A file that takes this name once it is committed, or else a sink straight to here."""
        raise NotImplementedError


class LocalPath(Location):
    def __init__(self, path: str) -> None:
        self.name = path

    def open(self, spool_folder: str | None = None) -> Source:
        try:
            file = io.FileIO(self.name)
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        except ValueError:  # a null character
            raise access_error(errno.ENOENT, self.name, "read") from None
        mode = os.fstat(file.fileno()).st_mode
        if stat.S_ISREG(mode):
            return FileSource(file, self.name)
        with file:
            if stat.S_ISCHR(mode):  # /dev/zero never ends
                raise FormatError("this is a device", path=self.name, hint="Name a file")
            return FileObject(file).open(spool_folder)

    def exists(self) -> bool:
        return os.path.exists(self.name)

    def is_file(self) -> bool:
        return os.path.isfile(self.name)

    def is_folder(self) -> bool:
        return os.path.isdir(self.name)

    def folder(self) -> "LocalPath | None":
        if self.is_file():
            return LocalPath(os.path.dirname(self.name))
        return self if self.is_folder() else None

    def child(self, name: str) -> "LocalPath":
        return LocalPath(os.path.join(self.name, name))

    def names(self) -> list[str]:
        """What the folder holds, sorted."""
        try:
            return sorted(os.listdir(self.name or os.curdir))
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    def encloses(self, name: str) -> bool:
        """Whether a name from a file stays inside this folder, or inside its model's hub cache."""
        spelled = PureWindowsPath(name)  # which knows both separators, and drives
        if spelled.anchor or ".." in spelled.parts or not name.isprintable():
            return False
        home = Path(os.path.realpath(self.name))
        path = Path(os.path.realpath((home / name).parent)) / spelled.name
        if Path(os.path.realpath(home / name)).is_relative_to(home):
            return True
        if not (path.is_relative_to(home) and os.path.islink(path)):
            return False
        # The cache links <model>/snapshots/<revision>/<file> to <model>/blobs/<hash>.
        target = os.path.realpath((path.parent / os.readlink(path)).parent)
        blobs = (up.with_name("blobs") for up in home.parents if up.name == "snapshots")
        return any(target == str(each) for each in blobs)

    def check_writable(self, overwrite: bool, read_back: bool) -> str:
        check_destination(self.name, overwrite)
        return existing_folder(self.name)  # the temporary folder may be RAM

    def create(self, overwrite: bool, sync: bool) -> Replacement:
        return Replacement(self.name, overwrite, sync)


class Opened(Location):
    """Bytes that are at hand already."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def open(self, spool_folder: str | None = None) -> Source:
        return self._source


@runtime_checkable
class _Reads(Protocol):
    def read(self, count: int, /) -> bytes: ...


@runtime_checkable
class _Writes(Protocol):
    def write(self, data: bytes, /) -> object: ...


class FileObject(Location):
    """A caller's binary file."""

    def __init__(self, file: object) -> None:
        name = getattr(file, "name", None)
        self._file, self.name = file, name if isinstance(name, str) else "<stream>"

    def _require(self, ability: type, what: str, hint: str) -> Any:
        if not isinstance(self._file, ability) or isinstance(self._file, io.TextIOBase):
            raise OptionError(f"a {type(self._file).__name__} cannot {what}", hint=hint)
        return self._file

    def open(self, spool_folder: str | None = None) -> Source:
        hint = 'Give a path, bytes, or a file opened with "rb"'
        file = self._require(_Reads, "be read as a checkpoint", hint)
        return spool(self._chunks(file), self.name, spool_folder)

    def _chunks(self, file: _Reads) -> Iterator[bytes]:
        try:
            while chunk := file.read(_STEP):
                yield chunk
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    def check_writable(self, overwrite: bool, read_back: bool) -> None:
        self._require(_Writes, "take a checkpoint", 'Give a path, or a file opened with "wb"')
        if read_back:
            raise OptionError("a stream cannot be read back", hint="Drop verify=True")

    def create(self, overwrite: bool, sync: bool) -> AbstractContextManager[Sink]:
        return nullcontext(StreamSink(self._file, self.name))


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def locate(given: object, storage_options: Mapping[str, Any] | None = None) -> Location:
    """The location of a path, of bytes or of a binary file object."""
    if isinstance(given, Location):
        return given
    if isinstance(given, bytes | bytearray | memoryview | Source):
        return Opened(given if isinstance(given, Source) else MemorySource(given))
    if not isinstance(given, str | os.PathLike):
        return FileObject(given)
    if given == "-" or (isinstance(given, str) and _URL.match(given)):
        raise OptionError(
            "a URL or `-` cannot be read or written", hint="Give a local path, or a file object"
        )
    return LocalPath(os.fsdecode(given))
