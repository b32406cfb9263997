"""A location as a node of a tree: what it is, and what lies in it.

This is what a batch needs beyond reading and writing, on a file system and in an object store.
"""

import errno
import os
import posixpath
import stat
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from ..core.errors import (
    FileAccessError,
    MissingFileError,
    OptionError,
    access_error,
)
from ..streams import system
from ..streams.atomic import PARTIAL_SUFFIX, Replacement
from ..streams.sinks import Sink, StreamSink
from ..streams.sources import MemorySource, Source
from . import LocalPath
from .base import Address, Draft, Location, Status
from .logs import FileLog, Log, ObjectLog

_ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class NodeStatus:
    """What is at a location, links followed."""

    identity: Hashable
    """Equal for all ways to one file. Hard links differ, for replacing one leaves the other."""
    is_file: bool = False
    is_folder: bool = False
    size: int = 0
    stamp: int | None = None
    """A path's time of modification, or a digest of an object's version if its server has one."""
    ctime_ns: int = 0

    @property
    def version(self) -> tuple[int, int | None]:
        """Changes whenever the file is written."""
        return self.size, self.stamp

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """Also differs in a copy that was given the same time. Without a stamp it never repeats."""
        return self.size, os.urandom(8) if self.stamp is None else self.stamp, self.ctime_ns


class Node:
    """A location with nothing around it, such as a pipe. Its subclasses lie in trees."""

    is_remote = False
    """Whether it is at a URL: the same for every machine, and stamped only once it is written."""
    is_in_memory = False
    """Whether no other process can reach it."""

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

    @cached_property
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

    def names(self) -> list[str]:
        """What this folder holds, sorted."""
        return []

    def children(self) -> list["Node"]:
        return list(map(self.child, self.names()))

    def status(self) -> NodeStatus:
        return NodeStatus(self.name)

    def peek(self) -> NodeStatus | None:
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

    def hand_on_permissions(self, draft: Draft) -> None:
        """Makes a copy that is being written as private, or as executable, as this file."""

    @contextmanager
    def stream(self) -> Iterator[Sink]:
        """Replaces what is here, and shows each flush at once where that can be done."""
        self.location.check_writable(overwrite=True, read_back=False, binary=False)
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

    def names(self) -> list[str]:
        return LocalPath(self.name).names()

    def status(self) -> NodeStatus:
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
        return NodeStatus(identity, is_file, is_folder, found.st_size, *times)

    def is_link(self) -> bool:
        return os.path.islink(self.name.rstrip(os.sep))

    def log(self, name: str, header: bytes, sync: bool) -> Log:
        return FileLog(self.child(name).name, header, sync)

    def remove_abandoned(self) -> None:
        with suppress(OSError), os.scandir(self.name or os.curdir) as files:
            for file in (file for file in files if file.name.endswith(PARTIAL_SUFFIX)):
                if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    os.unlink(file)

    def hand_on_permissions(self, draft: Draft) -> None:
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


class _RemoteNode(Node):
    """Nodes that were reached from one another share their listings, which spares most requests."""

    is_remote = True
    location: Address

    def __init__(self, address: Address, relative_of: "_RemoteNode | None" = None) -> None:
        super().__init__(address)
        scheme, _, self._path = address.name.partition("://")
        self.is_in_memory, self._is_web = scheme == "memory", scheme in ("http", "https")
        self._is_read_only = self._is_web or scheme == "hf"
        self._listings: dict[str, dict[str, Status]] = relative_of._listings if relative_of else {}
        self._was_given = relative_of is None
        # A name lacks the query, which may be all that tells two web addresses apart.
        self._tree: str = relative_of._tree if relative_of else os.urandom(4).hex() * self._is_web

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_listings": {}, "_was_given": True}

    @property
    def path(self) -> str:
        return "" if self._is_web else self._path.partition("::")[0]

    @property
    def basename(self) -> str:
        if self._is_web:
            return unquote(posixpath.basename(self._path.rstrip("/")))
        return self.location.basename

    @cached_property
    def key(self) -> str:
        return posixpath.normpath(self.name) + self._tree

    def absolute(self) -> Node:
        return self.fresh()

    def fresh(self) -> Node:
        return _RemoteNode(self.location)

    def parent(self) -> "_RemoteNode":
        path, is_chained, _ = self._path.partition("::")
        is_top = not path.strip("/") if is_chained else "/" not in path.strip("/")
        above = self if is_top else _RemoteNode(self.location.parent(), self)
        return self if above.key == self.key else above

    def child(self, relative: str) -> Node:
        return _RemoteNode(self.location.child(relative), self)

    def children(self) -> list[Node]:
        slash = "/" * self._is_web  # which is all that marks a folder there
        return [self.child(name + slash * each.is_folder) for name, each in self._listing().items()]

    def names(self) -> list[str]:
        """A web server's listing takes a request for each link, and its names only one."""
        return self.location.names() if self._is_web else list(self._listing())

    def _listing(self) -> dict[str, Status]:
        if self.key not in self._listings:
            try:
                self._listings[self.key] = {} if self._is_absent() else self.location.listing()
            except MissingFileError:  # a store has no empty folders
                self._listings[self.key] = {}
        return self._listings[self.key]

    def _is_absent(self) -> bool:
        """Whether a listing that is at hand shows that nothing is here."""
        above = self.parent()
        listed = None if above is self or self._is_web else self._listings.get(above.key)
        return listed is not None and self.basename not in listed

    def status(self) -> NodeStatus:
        found = None
        if not (self._was_given or self._is_web or self.parent() is self):
            with suppress(FileAccessError):  # a key may be allowed to read, and not to list
                found = self.parent()._listing().get(self.basename)
            if self._is_absent():
                raise access_error(errno.ENOENT, self.name, "read")
        size, stamp, is_folder = found or self.location.status()
        return NodeStatus(self.key, not is_folder, is_folder, size, stamp)

    def log(self, name: str, header: bytes, sync: bool) -> Log:
        if self._is_read_only:
            raise OptionError(
                "this can only be read", path=self.name, hint="Use a URL such as s3://"
            )
        folder = _RemoteNode(self.location.child(f"{name}.d"), self)
        return ObjectLog(folder.location, header, folder._is_absent())


class Carried(Location):
    """A small file's bytes under its name, which can travel to a worker on another machine."""

    def __init__(self, location: Location) -> None:
        self.name, self._data = location.name, location.read_bytes()

    def open(self, spool_folder: str | None = None) -> Source:
        return MemorySource(self._data, self.name)


def node_at(location: Location) -> Node:
    if not location.name:  # as from a shell variable that is not set
        raise OptionError("a path is empty", hint="Write . for the current folder")
    if isinstance(location, LocalPath):
        return _LocalNode(location.name)
    if not isinstance(location, Address):
        return Node(location)
    # The way down and up again drops a slash at the end.
    return _RemoteNode(location if location.basename else location.child("x").parent())
