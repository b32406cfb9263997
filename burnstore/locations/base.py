"""What every kind of location promises. `locations.locate` chooses the kind."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import PureWindowsPath
from typing import NamedTuple, Protocol, Self

from ..core.errors import FileAccessError, OptionError, access_error
from ..streams.sinks import Sink
from ..streams.sources import Borrowed, Source


class Status(NamedTuple):
    """What tells one version of a file from the next."""

    size: int
    stamp: int | None
    """A path's time of modification in nanoseconds, or a 63-bit digest of an object's version.

    None where there is none: an upload gets its stamp only as it is committed.
    """
    is_folder: bool = False


FOLDER = Status(0, None, is_folder=True)


class Draft(Protocol):
    """A new file that takes its name on `commit`, and otherwise leaves no trace."""

    @property
    def sink(self) -> Sink: ...

    def read_back(self) -> Source:
        """What has been written so far."""

    def final_status(self) -> Status:
        """The finished file's status, which it keeps under its name."""

    def commit(self) -> list[str]:
        """Gives the file its name, and returns any notices."""


class Location:
    """A place to read or write. One that is no file or folder has nothing beside it."""

    name: str
    """For messages, reports and journals. It lacks a URL's secrets, so never locate it again."""
    has_name = True
    """False for a stream whose `name` is only a label."""
    is_standard_output = False
    gzips = False
    """Whether it compresses by itself whatever is written to it."""

    @property
    def basename(self) -> str:
        return os.path.basename(self.name)

    def open(self, spool_folder: str | None = None) -> Source:
        """The bytes there. What cannot be read at any offset is first copied to `spool_folder`."""
        raise NotImplementedError

    def read_bytes(self) -> bytes:
        """All of a small file."""
        with closing(self.open()) as source:
            return bytes(source.read(0, source.size))

    @contextmanager
    def held(self) -> Iterator["Location"]:
        """This location in a form that can be opened again, which a pipe cannot."""
        if not self._opens_once():
            yield self
            return
        with closing(self.open()) as source:
            yield Opened(Borrowed(source))

    def _opens_once(self) -> bool:
        return False

    def is_file(self) -> bool:
        return False

    def is_folder(self) -> bool:
        return False

    def folder(self) -> "Address | None":
        """The folder that holds this file, or this folder itself."""
        return None

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> str | None:
        """Refuses before any work what would fail after it. Returns a folder fit for spooling."""
        raise OptionError(f"{self.name} cannot take a checkpoint", hint="Give a path or a file")

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False
    ) -> AbstractContextManager[Draft | Sink]:
        """A file that takes this name once it is committed, or else a sink straight to here."""
        raise NotImplementedError

    def write_bytes(self, data: bytes, overwrite: bool = False, sync: bool = True) -> list[str]:
        """Writes a small file, whole or not at all, and returns any notices."""
        self.check_writable(overwrite, read_back=False, binary=False)
        with self.create(overwrite, sync) as draft:
            sink = draft if isinstance(draft, Sink) else draft.sink
            sink.write(data)
            sink.flush()
            return [] if isinstance(draft, Sink) else draft.commit()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Opened(Location):
    """Bytes that are at hand already."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def open(self, spool_folder: str | None = None) -> Source:
        return self._source


class Address(Location):
    """A path or a URL: a file or folder among others. It can be pickled, with its secrets."""

    is_local = False

    def status(self) -> Status:
        """Asks afresh. Raises `MissingFileError` if nothing is there."""
        raise NotImplementedError

    def listing(self) -> dict[str, Status]:
        """What the folder holds, by name and sorted."""
        raise NotImplementedError

    def child(self, name: str) -> Self:
        """`name` may have several steps, joined by slashes."""
        raise NotImplementedError

    def parent(self) -> Self:
        raise NotImplementedError

    def with_basename(self, name: str) -> Self:
        return self.parent().child(name)

    def absolute(self) -> Self:
        """The same place, from any current folder."""
        return self

    def remove(self) -> None:
        """Deletes the file, if it is there."""
        raise access_error(errno.EROFS, self.name, "delete")

    def names(self) -> list[str]:
        """What the folder holds, sorted."""
        return list(self.listing())

    def exists(self) -> bool:
        return self._visible_status() is not None

    def is_file(self) -> bool:
        return (status := self._visible_status()) is not None and not status.is_folder

    def is_folder(self) -> bool:
        return (status := self._visible_status()) is not None and status.is_folder

    def _visible_status(self) -> Status | None:
        """A server may refuse to say that a file is missing. One that is down is still an error."""
        try:
            return self.status()
        except FileAccessError as error:
            if error.errno in (errno.ENOENT, errno.EACCES, errno.EPROTO):
                return None
            raise

    def folder(self) -> Self | None:
        if self.is_file():
            return self.parent()
        return self if self.is_folder() else None

    def encloses(self, name: str) -> bool:
        """Whether a name from a file stays inside this folder."""
        spelled = PureWindowsPath(name)  # which knows both separators, and drives
        return not spelled.anchor and ".." not in spelled.parts and name.isprintable()

    def _require_file_name(self) -> None:
        if self.basename in ("", os.curdir, os.pardir):
            raise OptionError(
                "this names a folder, not a file",
                path=self.name,
                hint="Add a file's name, or convert into a folder with --out-dir",
            )
