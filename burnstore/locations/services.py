"""The few requests that are made of a file system of fsspec's, and how any of them serves these.

Errors pass through as the libraries raise them. `failures` words them.
"""

import errno
import os
import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from ..streams.atomic import PARTIAL_SUFFIX
from ..streams.forks import renew_after_fork
from .base import FOLDER, Status

STREAM_STEP = 1 << 20
# In the order of how surely each changes with the content.
_VERSION_KEYS = (
    *("etag", "generation", "md5hash", "sha", "mtime", "lastmodified", "last-modified"),
    *("last_modified", "modify", "updated", "modificationtime", "created"),
)


class _Turns:
    """Lets one thread at a time use a blocking client, such as FTP's with its one connection."""

    def __init__(self) -> None:
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self.lock = threading.RLock()


_turns = _Turns()


class RangesIgnoredError(Exception):
    """The server answered a request for a part of a file with all of it."""


class Download(NamedTuple):
    stamp: int | None
    chunks: Iterator[bytes]


def stamp_of(facts: Mapping[str, Any]) -> int | None:
    """A digest of the best sign of a file's version among a server's facts about it."""
    known = {key.lower(): value for key, value in facts.items()}
    version = next(filter(None, map(known.get, _VERSION_KEYS)), None)
    if version is None:
        return None
    # A listing may spell it in another way than a request for the one file does.
    text = str(version.timestamp() if isinstance(version, datetime) else version).strip('"')
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest()) >> 1


def status_of(facts: Mapping[str, Any]) -> Status:
    if facts["type"] == "directory":
        return FOLDER
    return Status(facts["size"] or 0, stamp_of(facts))


class PartUpload:
    """An upload under a hidden name, which is moved to its own once it is whole."""

    hidden_name: str | None
    """The name beside the destination at which the whole upload can be read before it is moved."""

    def __init__(self, service: "Service", overwrite: bool) -> None:
        self._service, self._overwrite, self._system = service, overwrite, service.system
        self._file: Any = None
        self.hidden_name = f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}"
        self._partial = posixpath.join(posixpath.dirname(service.path), self.hidden_name)

    def begin(self) -> None:
        """Comes before the first part, unless that is also the last."""
        with suppress(OSError):  # most stores have no folders, and opening will tell
            self._system.makedirs(posixpath.dirname(self._partial), exist_ok=True)
        self._file = self._system.open(self._partial, "wb")

    def send(self, number: int, part: bytearray) -> None:
        self._file.write(part)

    def close(self, number: int, last: bytearray) -> None:
        """Takes the last part. No reader sees the upload yet."""
        if self._file is None:
            self.begin()
        self._file.write(last)
        self._file.close()

    def publish(self) -> None:
        """Gives the upload its name."""
        from fsspec import AbstractFileSystem

        self._require_free_name()
        if type(self._system).mv is AbstractFileSystem.mv:  # which reads both paths as globs
            self._system.cp_file(self._partial, self._service.path)
            self._system.rm_file(self._partial)
        else:
            self._system.mv(self._partial, self._service.path)

    def _require_free_name(self) -> None:
        if not self._overwrite:
            with suppress(FileNotFoundError):
                self._service.status()
                raise FileExistsError(errno.EEXIST, "the name is taken")

    def retract(self) -> None:
        """Deletes what was published, unless that may be all that is left of an older file."""
        if not self._overwrite:
            self._service.remove()

    def abort(self) -> None:
        if self._file is not None:
            with suppress(Exception):
                self._file.close()
            self._system.rm_file(self._partial)


class Service:
    """One path of a file system."""

    def __init__(self, system: Any, path: str) -> None:
        self.system, self.path = system, path

    @property
    def turn(self) -> AbstractContextManager[object]:
        """Held for each request."""
        return nullcontext() if self.system.async_impl else _turns.lock

    def has_retried(self, error: Exception) -> bool:
        """Whether the client has already made several slow attempts of its own."""
        return False

    def status(self) -> Status:
        self.system.invalidate_cache()
        return status_of(self.system.info(self.path))

    def _entries(self) -> list[dict[str, Any]]:
        self.system.invalidate_cache()
        return list(self.system.ls(self.path, detail=True))

    def listing(self) -> dict[str, Status]:
        own = self.path.strip("/")
        paths = {each["name"].strip("/"): status_of(each) for each in self._entries()}
        return {posixpath.basename(path): paths[path] for path in paths if path != own}

    def read(self, start: int, end: int) -> tuple[Status, bytes]:
        """The bytes of a range, as far as the file goes, and the version that they are of."""
        before = self.status()
        if before.is_folder:
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        end = min(end, before.size)
        data = self.system.cat_file(self.path, start=start, end=end) if start < end else b""
        if len(data) > max(end - start, 0):
            raise RangesIgnoredError
        if self.status() != before:
            raise ConnectionError("the file changed during the request")
        return before, data

    def download(self) -> Download:
        before = self.status()

        def chunks() -> Iterator[bytes]:
            with self.system.open(self.path, "rb", block_size=0) as file:
                yield from iter(lambda: file.read(STREAM_STEP), b"")
            if self.status() != before:
                raise ConnectionError("the file changed during the request")

        return Download(before.stamp, chunks())

    def upload(self, overwrite: bool, checks: bool) -> PartUpload:
        """Starts an upload. With `checks`, a store that can is asked to check each part."""
        return PartUpload(self, overwrite)

    def remove(self) -> None:
        self.system.rm_file(self.path)


def listing_of(entries: Iterable[tuple[str, Status]]) -> dict[str, Status]:
    """Makes a listing from the keys below a prefix, or from their beginnings up to a slash."""
    files, folders = {}, set()
    for key, status in entries:
        name, slash, _ = key.partition("/")
        if slash:
            folders.add(name)
        elif name:  # a key that ends in a slash only marks its folder
            files[name] = status
    return files | {f"{name}/" if name in files else name: FOLDER for name in folders}


class ObjectStore(Service):
    """A store that has only keys, in which `runs//model` and `runs/model` are two objects.

    A slash at the end of `path` means a folder. fsspec drops all of them.
    """

    def status(self) -> Status:
        if self.path.endswith("//") and self.listing():
            return FOLDER
        return super().status()

    def _all_below(self, folder: str) -> list[dict[str, Any]]:
        return list(self.system.find(folder, detail=True).values())

    def listing(self) -> dict[str, Status]:
        own = self.path.rstrip("/")
        prefix = self.path.removesuffix("/") + "/"
        entries = self._entries()
        if prefix != f"{own}/" or any(each["name"].rstrip("/") == own for each in entries):
            entries = self._all_below(own)
        return listing_of(
            (each["name"][len(prefix) :] + "/" * (each["type"] == "directory"), status_of(each))
            for each in entries
            if each["name"].startswith(prefix)
        )


class Memory(ObjectStore):
    def _all_below(self, folder: str) -> list[dict[str, Any]]:
        # Before 2026, fsspec's `find` misses a key with a doubled slash here.
        keys = [key for key in list(self.system.store) if key.startswith(f"{folder}/")]
        return list(map(self.system.info, keys))
