"""A file or folder at a URL, through fsspec."""

import errno
import os
import posixpath
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

from ..core.digests import digest
from ..core.errors import (
    BurnstoreError,
    FileAccessError,
    MissingFileError,
    OptionError,
    access_error,
)
from ..streams.forks import renew_after_fork
from ..streams.ranges import SMALLEST, RangedSource
from ..streams.sources import ANYONE, Source, changed, spool
from .base import Status
from .clients import connect
from .failures import explain, may_pass, seconds_to_wait
from .remote import RemoteAddress
from .secrets import choosing_parameters, public_options, without_secrets
from .services import RangesIgnoredError, Service
from .spelling import split_url
from .uploads import Upload
from .web import Http, PageLink

_Result = TypeVar("_Result")
_PAUSES_SECONDS = (0.1, 0.5, 2.0)
_LONGEST_PAUSE_SECONDS = 300


class Url(RemoteAddress):
    _has_lost_secrets = False
    _is_listed = False
    """Whether the page of a web folder links here."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._parts, self._options = split_url(url), dict(options)
        self.name = self._parts.shown
        self._connection: tuple[int, Service] | None = None
        self._is_web = self._parts.is_web
        self.is_in_memory = self._parts.head == "memory://"
        self.is_read_only, self._lists_cheaply = self._is_web, not self._is_web

    @property
    def basename(self) -> str:
        name = posixpath.basename(self._parts.path.removesuffix("/"))
        return unquote(name) if self._is_web else name

    @property
    def globbable(self) -> str:
        return "" if self._is_web else self._parts.path

    @property
    def key(self) -> str:
        parts = self._parts
        path = parts.path.removesuffix("/") if parts.is_literal else posixpath.normpath(parts.path)
        # A name lacks the query, which may be all that tells two addresses apart.
        rest = parts.query + parts.chain
        return parts.head + path + (f"?{digest(rest)}" if rest else "")

    @property
    def real(self) -> Self:
        """Its name ends in a digest of the query, which a renewed signature does not change."""
        parts, other = self._parts, self._copy()
        if chosen := choosing_parameters(parts.query) + choosing_parameters(parts.chain):
            other.name = f"{parts.shown}?{digest(chosen)}"
        return other

    def _at(self, path: str, query: str = "") -> Self:
        other = self._copy()
        # A query may sign a whole folder, but a version is of one object.
        query = query or ("" if self._parts.is_s3 else self._parts.query)
        other._parts, other._connection = self._parts._replace(path=path, query=query), None
        other.name, other._is_listed = other._parts.shown, False
        return other

    def _whole_state(self) -> dict[str, object]:
        return super()._whole_state() | {"_connection": None}

    def _state_without_secrets(self) -> dict[str, object]:
        parts, options = self._parts, public_options(self._options)
        query = parts.query if parts.names_a_version else ""
        bare = parts._replace(login="", query=query, chain=without_secrets(parts.chain))
        # A store's client finds other credentials. A web server might just send another file.
        is_lost = bare != parts or (self._is_web and options != self._options)
        is_lost |= self._has_lost_secrets
        return {"_parts": bare, "_options": options, "_has_lost_secrets": is_lost}

    def _below(self, step: str, query: str = "") -> Self:
        path = self._parts.path
        return self._at(f"{path.removesuffix('/')}/{step}" if path else step, query)

    def child(self, name: str) -> Self:
        # One slash at the end means nothing, so a folder whose name is empty needs another.
        return self._below(quote(name) if self._is_web else name or "/")

    def parent(self) -> Self:
        above, slash, own = self._parts.path.removesuffix("/").rpartition("/")
        if not (slash or (self._parts.chain and own)):  # a bucket or a host is the top
            return self
        needs_slash = self._is_web or not above or above.endswith("/")
        return self._at(above + slash if needs_slash else above)

    def encloses(self, name: str) -> bool:
        return super().encloses(name) and "::" not in name  # which a chained client may follow

    def _service(self) -> Service:
        """Connects on first use, and again in a forked process."""
        if self._has_lost_secrets:
            raise BurnstoreError(
                "this checkpoint was pickled, and a pickle does not keep a URL's login, query or"
                " headers",
                path=self.name,
                hint="Open the checkpoint again by its URL",
            )
        if self._connection is None or self._connection[0] != os.getpid():
            self._connection = os.getpid(), connect(self._parts, self._options)
        return self._connection[1]

    @contextmanager
    def _explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (BurnstoreError, RangesIgnoredError, MemoryError):
            raise
        except Exception as error:
            raise explain(error, self.name, self._parts.whole, self._options, doing) from None

    def _ask(self, request: Callable[[Service], _Result], doing: str = "read") -> _Result:
        """Makes a request that can do no harm twice, and repeats it after a fault that may pass."""
        with self._explaining(doing):
            service, pauses = self._service(), list(_PAUSES_SECONDS)
            while True:
                try:
                    with service.turn:
                        return request(service)
                except RangesIgnoredError:
                    raise
                except Exception as error:
                    wait = seconds_to_wait(error)
                    is_futile = wait > _LONGEST_PAUSE_SECONDS or service.has_retried(error)
                    if is_futile or not (pauses and may_pass(error)):
                        raise
                time.sleep(max(pauses.pop(0), wait))

    def _ask_status(self) -> Status:
        try:
            return self._ask(lambda service: service.status())
        except MissingFileError:
            if not self._is_listed:
                raise
        # A walk would pass over a file that is merely missing, as it does for a glob.
        dead = OSError(errno.EPROTO, "its folder's page links to it, but the server lacks it")
        error = access_error(dead, self.name, "read")
        error.hint = "Fix the link, or name the other files one by one"
        raise error

    def _ask_listing(self) -> dict[str, Status]:
        return dict(sorted(self._ask(lambda service: service.listing()).items()))

    def _ask_links(self) -> dict[str, PageLink]:
        def request(service: Service) -> dict[str, PageLink]:
            assert isinstance(service, Http)
            return service.links()

        return dict(sorted(self._ask(request).items()))

    def names(self) -> list[str]:
        return list(self._ask_links()) if self._is_web else super().names()

    def children(self) -> list[Self]:
        if not self._is_web:
            return super().children()
        children = [self._below(*link) for link in self._ask_links().values()]
        for child in children:
            child._is_listed = True
        return children

    def remove(self) -> None:
        with suppress(MissingFileError):
            self._ask(lambda service: service.remove(), "delete")

    def is_folder(self) -> bool:
        return self._parts.path.endswith("/") if self._is_web else super().is_folder()

    def open(self, spool_folder: str | None = None) -> Source:
        try:
            status, head = self._read(0, SMALLEST)
        except RangesIgnoredError:
            status, source = self._download(spool_folder)
        else:
            fetch = _Version(self, status, spool_folder).fetch
            in_parallel = self._service().system.async_impl
            source = RangedSource(self.name, status.size, fetch, in_parallel, head)
        source.stamp, source.reopen = status.stamp, self.open
        return source

    def _read(self, start: int, end: int) -> tuple[Status, bytes]:
        return self._ask(lambda service: service.read(start, end))

    def _download(self, spool_folder: str | None) -> tuple[Status, Source]:
        """All of the file in one request, for a server that gives no less."""

        def explained(chunks: Iterator[bytes]) -> Iterator[bytes]:
            try:
                yield from chunks
            except OSError as error:  # which `spool` would take for the disk's
                raise RuntimeError(str(error)) from error

        def request(service: Service) -> tuple[Status, Source]:
            stamp, chunks = service.download()
            source = spool(explained(chunks), self.name, spool_folder)
            return Status(source.size, stamp), source

        return self._ask(request)

    def _names_a_folder(self) -> bool:
        return self._parts.path.endswith("/") or super()._names_a_folder()

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> None:
        if self._is_web:
            raise OptionError(
                "a web address can only be read", path=self.name, hint="Use a URL such as s3://"
            )
        self._require_file_name()
        try:
            status = self._ask(lambda service: service.status(), "write")
        except FileAccessError as error:
            # A key that may only write cannot look first, and with `overwrite` it need not.
            if error.errno == errno.ENOENT or (overwrite and error.errno == errno.EACCES):
                return
            raise
        if status.is_folder or not overwrite:
            raise access_error(
                errno.EISDIR if status.is_folder else errno.EEXIST, self.name, "write"
            )

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> Upload:
        with self._explaining("write"):
            transfer = self._service().upload(overwrite, checks=read_back)
        return Upload(self.fresh(), transfer, partial(self._explaining, "write"), read_back)


Url.trust_child_processes()


class _Version:
    """Gives ranges of the one version of a file that was opened, or else raises."""

    def __init__(self, url: Url, status: Status, spool_folder: str | None) -> None:
        self._url, self._status, self._spool_folder = url, status, spool_folder
        self._whole: tuple[Status, Source] | None = None
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def fetch(self, start: int, end: int) -> bytes | bytearray:
        try:
            status, data = self._read(start, end)
        except MissingFileError:
            raise changed(self._url.name, "was deleted") from None
        if status != self._status or len(data) != end - start:
            raise changed(self._url.name)
        return data

    def _read(self, start: int, end: int) -> tuple[Status, bytes | bytearray]:
        if self._whole is None:
            with suppress(RangesIgnoredError):
                return self._url._read(start, end)
        with self._lock:
            self._whole = self._whole or self._url._download(self._spool_folder)
        return self._whole[0], self._whole[1].read(start, end - start)
