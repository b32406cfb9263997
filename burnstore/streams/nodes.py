"""A location as a node of a tree: what it is, what lies in it, and a log that writers share.

This is what a batch needs beyond reading and writing, on a file system and in an object store.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from ..core.errors import FileAccessError, access_error
from . import system
from .atomic import PARTIAL_SUFFIX, Replacement
from .locations import LocalPath, Location
from .sinks import Sink, StreamSink
from .sources import MemorySource, Source

_ABANDONED_SECONDS = 600
_OPENING_ATTEMPTS = 8  # some FUSE file systems never give an open file the number that its path has
Tidy = Callable[[list[bytes]], bytes]
"""Makes one text from the pieces of a log, without what is outdated."""


@dataclass(frozen=True)
class Status:
    """What is at a location, links followed."""

    identity: Hashable
    """Equal for all ways to one file. Hard links differ, for replacing one leaves the other."""
    is_file: bool = False
    is_folder: bool = False
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    tag: str = ""
    """An object store's own name for this content, such as an ETag."""

    @property
    def version(self) -> tuple[int, int | str]:
        """Changes whenever the file is written."""
        return self.size, self.tag or self.mtime_ns

    @property
    def stamp(self) -> tuple[int | str, ...]:
        """Also tells the file from a copy that was given its size and its time."""
        return self.version if self.tag else (*self.version, self.ctime_ns)


class Log:
    """Lines that many processes add to. Each piece of it begins with the header."""

    def __init__(self, name: str, header: bytes, sync: bool) -> None:
        self.name, self._header, self._sync = name, header, sync

    def read(self) -> list[bytes]:
        """Its pieces, oldest first."""
        raise NotImplementedError

    def append(self, line: bytes) -> None:
        raise NotImplementedError

    def start(self, tidy: Tidy, is_untidy: bool) -> bool:
        """Proves that it can be written, and shortens it. False if writers may lose lines."""
        raise NotImplementedError


class Node:
    """A location with nothing around it, such as a pipe. Its subclasses lie in trees."""

    is_shared = False
    """Whether every machine finds the same there."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def path(self) -> str:
        """The part of the name that may be a glob."""
        return ""

    @property
    def basename(self) -> str:
        return self.location.basename

    @property
    def real(self) -> "Node":
        """This node by a name that holds no link, and does not depend on the current folder."""
        return self

    @cached_property
    def key(self) -> str:
        """Equal for all names of one place, whether or not a file is there yet."""
        return self.real.name

    def absolute(self) -> "Node":
        """This node by a name that does not depend on the current folder."""
        return self

    def parent(self) -> "Node":
        """The folder above, or this node if there is none."""
        return self

    def child(self, relative: str) -> "Node":
        """What lies at a path below this folder, whose parts are joined by forward slashes."""
        raise access_error(errno.ENOTDIR, self.name, "use it as a folder")

    def children(self) -> list["Node"]:
        return []

    def status(self) -> Status:
        return Status(self.name)

    def peek(self) -> Status | None:
        """The status, or None if it cannot be had."""
        try:
            return self.status()
        except FileAccessError:
            return None

    def fresh(self) -> "Node":
        """This node without what it remembers of its tree."""
        return self

    def is_link(self) -> bool:
        return False

    def below(self, folder: "Node") -> str | None:
        """The path from a folder down to here, with forward slashes. None if this lies outside."""
        parts, node = [], self.real
        while node.key != folder.key:
            parts.append(node.basename)
            if node.key == (node := node.parent()).key:
                return None
        return "/".join(reversed(parts))

    def is_within(self, folder: "Node") -> bool:
        return self.below(folder) is not None

    def log(self, name: str, header: bytes, sync: bool) -> Log:
        """The log of that name in this folder."""
        raise access_error(errno.ENOTDIR, self.name, "use it as a folder")

    def remove_abandoned(self) -> None:
        """Deletes the partial files that killed writers left in this folder."""

    def hand_on_permissions(self, draft: object) -> None:
        """Makes a copy that is being written as private, or as executable, as this file."""

    @contextmanager
    def stream(self) -> Iterator[Sink]:
        """Replaces what is here, and shows each flush at once where that can be done."""
        with self.location.create(overwrite=True, sync=False) as draft:
            try:
                yield draft if isinstance(draft, Sink) else draft.sink
            finally:
                if not isinstance(draft, Sink):
                    draft.commit()


class _LocalNode(Node):
    def __init__(self, path: str, is_real: bool = False) -> None:
        super().__init__(LocalPath(path))
        self._is_real = is_real

    @property
    def path(self) -> str:
        return self.name

    @cached_property
    def real(self) -> Node:
        return self if self._is_real else _LocalNode(os.path.realpath(self.name), is_real=True)

    @cached_property
    def key(self) -> str:
        return self.real.name.casefold() if system.FOLDS_CASE else self.real.name

    def absolute(self) -> Node:
        whole = os.path.join(os.getcwd(), self.name)
        # After a link, `..` does not undo the step before it.
        return _LocalNode(whole if os.pardir in whole.split(os.sep) else os.path.normpath(whole))

    def parent(self) -> Node:
        return _LocalNode(os.path.dirname(self.name), self._is_real)

    def child(self, relative: str) -> Node:
        return _LocalNode(os.path.join(self.name, *relative.split("/")))

    def children(self) -> list[Node]:
        return list(map(self.child, LocalPath(self.name).names()))

    def status(self) -> Status:
        try:
            found = os.stat(self.name or os.curdir)
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        except ValueError:  # a null character
            raise access_error(errno.ENOENT, self.name, "read") from None
        is_file, is_folder = stat.S_ISREG(found.st_mode), stat.S_ISDIR(found.st_mode)
        has_twins = is_file and found.st_nlink > 1
        identity = self.key if has_twins else system.file_identity(self.name, found)
        times = found.st_mtime_ns, found.st_ctime_ns
        return Status(identity, is_file, is_folder, found.st_size, *times)

    def is_link(self) -> bool:
        return os.path.islink(self.name.rstrip(os.sep))

    def log(self, name: str, header: bytes, sync: bool) -> Log:
        return _FileLog(self.child(name).name, header, sync)

    def remove_abandoned(self) -> None:
        with suppress(OSError), os.scandir(self.name or os.curdir) as files:
            for file in (file for file in files if file.name.endswith(PARTIAL_SUFFIX)):
                if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    os.unlink(file)

    def hand_on_permissions(self, draft: object) -> None:
        if isinstance(draft, Replacement):
            with suppress(OSError):
                system.copy_permissions(os.stat(self.name), draft.read_back().fileno())

    @contextmanager
    def stream(self) -> Iterator[Sink]:
        try:
            os.makedirs(os.path.dirname(self.name) or os.curdir, exist_ok=True)
            file = open(self.name, "wb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise access_error(error, self.name, "write") from None
        with file:
            yield StreamSink(file, self.name)


class _FileLog(Log):
    """One file, appended to under its lock."""

    def read(self) -> list[bytes]:
        try:
            with open(self.name, "rb") as file, system.exclusive_lock(file):
                return [file.read()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    @contextmanager
    def _locked(self) -> Iterator[tuple[BinaryIO, bool]]:
        """The file open for appending, and whether its lock is held.

        Appending is not atomic on NFS or Windows, and another process may be tidying the file.
        """
        try:
            for attempts_left in reversed(range(_OPENING_ATTEMPTS)):
                with open(self.name, "a+b") as file, system.exclusive_lock(file) as is_locked:
                    is_current = os.path.samestat(os.fstat(file.fileno()), os.stat(self.name))
                    if is_current or not attempts_left:
                        yield file, is_locked
                        file.flush()
                        return
        except OSError as error:
            raise access_error(error, self.name, "write") from None

    def append(self, line: bytes) -> None:
        with self._locked() as (file, _):
            start = self._header
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                start = b"" if file.read(1) == b"\n" else b"\n"
            file.write(start + line)
            file.flush()
            if self._sync:  # if that is refused, the commit of the output gives the notice
                system.sync_file(file.fileno())

    def start(self, tidy: Tidy, is_untidy: bool) -> bool:
        folder = os.path.dirname(self.name) or os.curdir
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise access_error(error, folder, "make this folder") from None
        with self._locked() as (file, is_locked):
            if not file.seek(0, os.SEEK_END):
                file.write(self._header)
            # Without the lock, a rewrite could drop what another process is appending.
            elif is_untidy and is_locked and system.CAN_REPLACE_OPEN_FILES:
                file.seek(0)
                with (
                    suppress(FileAccessError),  # an SMB share replaces no open file either
                    Replacement(self.name, overwrite=True, sync=self._sync) as draft,
                ):
                    draft.sink.write(self._header + tidy([file.read()]))
                    draft.commit()
        return is_locked


class Carried(Location):
    """A small file's bytes under its name, which can travel to a worker on another machine."""

    def __init__(self, location: Location) -> None:
        source = location.open()
        try:
            self.name, self.data = location.name, bytes(source.read(0, source.size))
        finally:
            source.close()

    def open(self, spool_folder: str | None = None) -> Source:
        return MemorySource(self.data, self.name)


def node_at(location: Location) -> Node:
    if isinstance(location, LocalPath):
        return _LocalNode(location.name)
    return Node(location)
