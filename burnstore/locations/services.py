"""The few requests that are made of a file system of fsspec's, and how any of them serves these.

Errors pass through as the libraries raise them. `urls` words them.
"""

import errno
import os
import posixpath
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from ..streams.atomic import PARTIAL_SUFFIX
from .base import FOLDER, Status

STREAM_STEP = 1 << 20
_ONE_AT_A_TIME = threading.RLock()
# In the order of how surely each changes with the content.
_VERSION_KEYS = (
    *("etag", "generation", "md5hash", "sha", "mtime", "lastmodified", "last-modified"),
    *("last_modified", "modify", "updated", "modificationtime", "created"),
)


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

    threads = 0
    """How many threads may send parts while the caller makes the next."""

    def __init__(self, service: "Service", overwrite: bool) -> None:
        self._service, self._overwrite, self._system = service, overwrite, service.system
        self._file: Any = None
        hidden = f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}"
        self._partial = posixpath.join(posixpath.dirname(service.path), hidden)

    def begin(self) -> None:
        """Comes before the first part, unless that is also the last."""
        with suppress(OSError):  # most stores have no folders, and opening will tell
            self._system.makedirs(posixpath.dirname(self._partial), exist_ok=True)
        self._file = self._system.open(self._partial, "wb")

    def send(self, number: int, part: bytearray) -> None:
        self._file.write(part)

    def finish(self, number: int, last: bytearray) -> None:
        if self._file is None:
            self.begin()
        self._file.write(last)
        self._file.close()
        self._require_free_name()
        self._system.mv(self._partial, self._service.path)

    def _require_free_name(self) -> None:
        if not self._overwrite:
            with suppress(FileNotFoundError):
                self._service.status()
                raise FileExistsError(errno.EEXIST, "the name is taken")

    def abort(self) -> None:
        if self._file is not None:
            with suppress(Exception):
                self._file.close()
            self._system.rm_file(self._partial)


class Service:
    """One path of a file system."""

    def __init__(self, system: Any, path: str) -> None:
        self.system, self.path = system, path
        self.turn = nullcontext() if system.async_impl else _ONE_AT_A_TIME
        """Held for each request, since a blocking client such as FTP's has one connection."""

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

    def names(self) -> list[str]:
        return list(self.listing())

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

    def upload(self, overwrite: bool) -> PartUpload:
        return PartUpload(self, overwrite)

    def remove(self) -> None:
        self.system.rm_file(self.path)
