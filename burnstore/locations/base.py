"""What every kind of location can do. `locate` chooses the kind."""

import errno
import os
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import PureWindowsPath
from typing import NamedTuple, Protocol, Self

from ..core.errors import FileAccessError, OptionError, access_error
from ..core.messages import Message
from ..streams.atomic import Check
from ..streams.sinks import Sink
from ..streams.sources import ANYONE, Borrowed, Source


class Status(NamedTuple):
    """What is at a location, links followed."""

    size: int
    stamp: int | None
    """A path's time of modification in nanoseconds, or a 63-bit digest of an object's version.

    None where there is none: an upload gets its stamp only as it is committed.
    """
    is_folder: bool = False
    is_special: bool = False
    """Whether it is a pipe, a socket or a device."""
    identity: Hashable = None
    """Equal for all ways to one file. Hard links differ, for replacing one leaves the other."""
    ctime_ns: int = 0

    @property
    def is_file(self) -> bool:
        return not (self.is_folder or self.is_special)

    @property
    def version(self) -> tuple[int, int | None]:
        """A value that changes whenever the file is written."""
        return self.size, self.stamp

    @property
    def exact_version(self) -> tuple[object, ...]:
        """Also differs in a copy that was given the same time. Without a stamp it never repeats."""
        return self.size, os.urandom(8) if self.stamp is None else self.stamp, self.ctime_ns


FOLDER = Status(0, None, is_folder=True)


class Draft(Protocol):
    """A new file that takes its name on `commit`, and otherwise leaves no trace."""

    last_check: Check | None
    """Called after the slow part of `commit`, just before a file is replaced. It may raise."""

    @property
    def sink(self) -> Sink: ...

    def read_back(self) -> Source:
        """What has been written so far."""

    def final_status(self) -> Status:
        """The finished file's status, which it keeps under its name."""

    def commit(self) -> list[str]:
        """Gives the file its name, and returns any notices."""


class StreamDraft:
    """The draft of a pipe or a file object, whose bytes leave as they are written."""

    last_check: Check | None = None

    def __init__(self, sink: Sink) -> None:
        self.sink = sink

    def read_back(self) -> Source:
        raise NotImplementedError  # `check_writable` has refused that

    def final_status(self) -> Status:
        return Status(self.sink.size, None, is_special=True)

    def commit(self) -> list[str]:
        self.sink.flush()
        return []


class Location:
    """A place to read or write.

    The methods for walking a tree have the answers of a stream here, which has nothing around it.
    An `Address` gives real ones.
    """

    name: str
    """For messages, reports and journals. It lacks a URL's secrets, so never locate it again."""
    has_name = True
    """False for a stream whose `name` is only a label."""
    is_standard_output = False
    gzips = False
    """Whether it compresses by itself whatever is written to it."""
    only_compares = False
    """Whether writing here changes nothing, so that even a dry run may."""
    is_local = False
    is_remote = False
    """Whether it is at a URL: the same for every machine, and stamped only once it is written."""
    is_in_memory = False
    """Whether no other process can reach it."""

    @property
    def basename(self) -> str:
        return os.path.basename(self.name)

    def open(self, spool_folder: str | None = None) -> Source:
        """The bytes there. What cannot be read at any offset is first copied to `spool_folder`."""
        raise NotImplementedError

    def read_bytes(self) -> bytes:
        """Reads all of a small file."""
        with closing(self.open()) as source:
            return bytes(source.read(0, source.size))

    @contextmanager
    def held(self) -> Iterator["Location"]:
        """Gives this location in a form that can be opened again, which a pipe cannot."""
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

    def is_link(self) -> bool:
        return False

    def status(self) -> Status:
        """Raises `MissingFileError` if nothing is there."""
        return Status(0, None, is_special=True, identity=self.name)

    def peek(self) -> Status | None:
        """Returns the status, or None if it cannot be had."""
        try:
            return self.status()
        except FileAccessError:
            return None

    @property
    def globbable(self) -> str:
        """The part of the name that may be a glob."""
        return ""

    @property
    def real(self) -> Self:
        """The same place, by a name without links that does not depend on the current folder."""
        return self

    @property
    def key(self) -> str:
        """A text that is equal for all names of one place, whether or not a file is there yet."""
        return self.name

    def absolute(self) -> Self:
        """Returns the same place, by a name that does not depend on the current folder."""
        return self

    def remembering(self) -> Self:
        """Returns the same place for a walk, in which a remote folder is listed only once."""
        return self

    def fresh(self) -> Self:
        """Returns the same place, without the listings that it remembers."""
        return self

    def parent(self) -> Self:
        """Returns the folder above, or this location if there is none."""
        return self

    def child(self, name: str) -> Self:
        """Returns what lies below this folder. `name` may have several steps, joined by slashes."""
        raise access_error(errno.ENOTDIR, self.name, "use it as a folder")

    def names(self) -> list[str]:
        """Lists what this folder holds, sorted."""
        return []

    def children(self) -> list[Self]:
        return list(map(self.child, self.names()))

    def is_known_absent(self) -> bool:
        """Whether a listing that is at hand shows that nothing is here."""
        return False

    def below(self, folder: "Location") -> str | None:
        """Returns the path from a folder down to here, with slashes. None if this lies outside."""
        parts, place = [], self.real
        while place.key != folder.key:
            parts.append(place.basename)
            if place.key == (place := place.parent()).key:
                return None
        return "/".join(reversed(parts))

    def is_within(self, folder: "Location") -> bool:
        return self.below(folder) is not None

    def shorten(self, real_name: str) -> str:
        """Names another place in a way that still holds if both are moved together."""
        return real_name

    def resolve(self, name: str) -> str:
        """Returns the real name for one that `shorten` gave."""
        return name

    def remove_abandoned(self) -> None:
        """Deletes the partial files that killed writers left in this folder."""

    def link_to(self, target: "Location", overwrite: bool, is_relative: bool) -> None:
        """Makes this a symbolic link, which only a local path can be."""
        raise access_error(errno.EPERM, self.name, "make the link")

    def hand_on_permissions(self, draft: Draft) -> None:
        """Makes a copy that is being written as private, or as executable, as this file."""

    def folder(self) -> "Address | None":
        """The folder that holds this file, or this folder itself."""
        return None

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> str | None:
        """Refuses before any work what would fail after it. Returns a folder fit for spooling."""
        raise OptionError(
            f"a checkpoint cannot be written to {self.name}", hint="Give a path or a file"
        )

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> AbstractContextManager[Draft]:
        """Starts a file that takes this name once it is committed.

        A new file at a path gets the permissions `mode`, less the umask.
        """
        raise NotImplementedError

    def write_bytes(self, data: bytes, overwrite: bool = False, sync: bool = True) -> list[str]:
        """Writes a small file, whole or not at all, and returns any notices."""
        self.check_writable(overwrite, read_back=False, binary=False)
        with self.create(overwrite, sync) as draft:
            draft.sink.write(data)
            return draft.commit()

    @contextmanager
    def stream(self) -> Iterator[Sink]:
        """Replaces what is here by all that was written, even if the block then fails."""
        self.check_writable(overwrite=True, read_back=False, binary=False)
        with self.create(overwrite=True, sync=False) as draft:
            try:
                yield draft.sink
            finally:
                draft.commit()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Opened(Location):
    """Bytes that are at hand already."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def open(self, spool_folder: str | None = None) -> Source:
        return self._source


class Address(Location):
    """A path or a URL: a file or folder among others. It can be pickled."""

    def with_basename(self, name: str) -> Self:
        return self.parent().child(name)

    def remove(self) -> None:
        """Deletes the file, if it is there."""
        raise access_error(errno.EROFS, self.name, "delete")

    def exists(self) -> bool:
        return self._visible_status() is not None

    def is_file(self) -> bool:
        return (status := self._visible_status()) is not None and status.is_file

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

    def _names_a_folder(self) -> bool:
        return self.basename in ("", os.curdir, os.pardir)

    def _require_file_name(self) -> None:
        if self._names_a_folder():
            raise OptionError(
                "this names a folder, not a file",
                path=self.name,
                hint=Message("Add a file's name, or convert into a folder with {out_dir}"),
            )
