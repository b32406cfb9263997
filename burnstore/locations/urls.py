"""A file or folder at a URL, through fsspec."""

import errno
import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

from ..core.errors import (
    BurnstoreError,
    FileAccessError,
    MissingFileError,
    OptionError,
    access_error,
)
from ..streams.ranges import SMALLEST, RangedSource
from ..streams.sources import ANYONE, Source, changed, spool
from .base import Status
from .remote import RemoteAddress
from .secrets import scrub, without_secrets
from .services import RangesIgnoredError, Service, stamp_of
from .uploads import Upload
from .web import S3, Http, http_status

_Result = TypeVar("_Result")
# As in simplecache::zip://model.bpk::s3://bucket/all.zip, where the first path is the file's own.
_PARTS = re.compile(r"((?:\w+::)*([^:]+)://)(.*?)(::\w+(?:://.*)?|)", re.DOTALL)
_PAUSES_SECONDS = (0.1, 0.5, 2.0)
_PATIENCE_SECONDS = 10  # a client that took longer to fail has most likely tried again by itself
_SERVICES = {"s3": S3, "s3a": S3, "http": Http, "https": Http}
INSTALL_REMOTE = "Install it with: pip install 'burnstore[remote]'"
_DENIED = "Check the credentials, and what they allow"
_UNREACHED = "Check the address and the connection, then try again"
_BY_PROTOCOL = 'Check the URL and storage_options, which may be split as in {"s3": {...}}'


def _errno_of(error: Exception) -> int:
    """A library's error as the system would number it. EIO may pass, and EINVAL is the caller's."""
    status = http_status(error)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return errno.ENOENT
    if isinstance(error, FileExistsError | IsADirectoryError):
        return errno.EEXIST if isinstance(error, FileExistsError) else errno.EISDIR
    if isinstance(error, PermissionError) or status in (401, 403):
        return errno.EACCES
    if "Credential" in type(error).__name__:  # botocore has none, or only some
        return errno.ENOTCONN
    if status and 400 <= status < 500 and status not in (408, 429):
        return errno.EPROTO
    return errno.EINVAL if isinstance(error, TypeError | ValueError) else errno.EIO


def explain(error: Exception, url: str, options: Mapping[str, Any], doing: str) -> BurnstoreError:
    """A library's error as one of ours, with no secret in it."""
    name, number = without_secrets(url), _errno_of(error)
    reason = scrub(str(error), url, options).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, ImportError):
        is_ours = re.search("fsspec|s3fs|aiohttp|huggingface_hub", reason, re.IGNORECASE)
        hint = INSTALL_REMOTE if is_ours else "Install that package"
        return OptionError(f"this URL needs a package ({reason})", path=name, hint=hint)
    if isinstance(error, NotImplementedError):
        return OptionError(f"cannot {doing} at this kind of URL", path=name, hint="Use another")
    if number == errno.EINVAL:
        return OptionError(f"cannot {doing}: {reason}", path=name, hint=_BY_PROTOCOL)
    if number in (errno.ENOENT, errno.EEXIST, errno.EISDIR):
        result = access_error(number, name, doing)
        if number == errno.ENOENT:
            result.hint = "Check the URL" if doing == "read" else "Check that the bucket exists"
        return result
    if status := http_status(error):
        detail = f" ({reason})" if isinstance(error, OSError) and reason else ""
        reason = f"the server {'refused' if status < 500 else 'failed'} with HTTP {status}{detail}"
    elif number == errno.EIO:
        reason = f"the connection failed ({reason or type(error).__name__})"
    hint = _DENIED if number in (errno.EACCES, errno.ENOTCONN) else _UNREACHED
    result = access_error(OSError(number, reason or os.strerror(number)), name, doing)
    result.hint = hint
    return result


class Url(RemoteAddress):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        parts = _PARTS.fullmatch(url)
        assert parts
        self._head, self._protocol, path, chained = parts.groups()
        self._is_web = _SERVICES.get(self._protocol) is Http
        query = re.search(r"[?#].*" if self._is_web else r"\?[^?/]*=.*", path, re.DOTALL)
        self._path = path[: query.start()] if query else path
        self._tail = (query[0] if query else "") + chained
        self._options, self.name = dict(options), without_secrets(url)
        self._connection: tuple[int, Service] | None = None
        self.is_in_memory = self._head == "memory://"
        self.is_read_only, self._lists_cheaply = self._is_web, not self._is_web

    @property
    def _url(self) -> str:
        return self._head + self._path + self._tail

    @property
    def basename(self) -> str:
        path = without_secrets(self._head + self._path)
        if self._is_web:
            return unquote(posixpath.basename(path.rstrip("/")))
        return posixpath.basename(path)

    @property
    def globbable(self) -> str:
        return "" if self._is_web else self.name.partition("://")[2].partition("::")[0]

    @property
    def key(self) -> str:
        # A name lacks the query, which may be all that tells two web addresses apart.
        return super().key + (f"{stamp_of({'sha': self._tail}) or ''}" if self._is_web else "")

    def _at(self, path: str) -> Self:
        other = self._copy()
        other._path, other._connection = path, None
        other.name = without_secrets(other._url)
        return other

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_connection": None}

    def child(self, name: str) -> Self:
        step = quote(name) if self._is_web else name
        return self._at(f"{self._path.removesuffix('/')}/{step}" if self._path else step)

    def parent(self) -> Self:
        above, slash, _ = self._path.rstrip("/").rpartition("/")
        is_chained = self._tail.startswith("::")
        if not (slash or (is_chained and self._path.strip("/"))):  # a bucket or a host is the top
            return self
        return self._at(above + slash if self._is_web or not above else above)

    def encloses(self, name: str) -> bool:
        return super().encloses(name) and "::" not in name  # which would chain another URL

    def _service(self) -> Service:
        """Connects on first use, and again in a forked process."""
        if self._connection is None or self._connection[0] != os.getpid():
            import fsspec

            protocols = set(fsspec.available_protocols())
            own = re.findall(r"(?:^|::)(\w+)(?=::|://|$)", self._url)
            options = {
                key: value
                for key, value in self._options.items()
                if key in own or not (key in protocols and isinstance(value, Mapping))
            }
            system, path = fsspec.url_to_fs(self._url, **options)
            kind = _SERVICES.get(self._protocol, Service) if len(own) == 1 else Service
            self._connection = os.getpid(), kind(system, path)
        return self._connection[1]

    @contextmanager
    def _explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (BurnstoreError, RangesIgnoredError, MemoryError):
            raise
        except Exception as error:
            raise explain(error, self._url, self._options, doing) from None

    def _ask(self, request: Callable[[Service], _Result], doing: str = "read") -> _Result:
        """Makes a request that can do no harm twice, and repeats it after a fault that may pass."""
        pauses = list(_PAUSES_SECONDS)
        patience = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with self._explaining(doing), (service := self._service()).turn:
                    return request(service)
            except FileAccessError as error:
                if error.errno != errno.EIO or not pauses or time.monotonic() > patience:
                    raise
            time.sleep(pauses.pop(0))

    def _ask_status(self) -> Status:
        return self._ask(lambda service: service.status())

    def _ask_listing(self) -> dict[str, Status]:
        return dict(sorted(self._ask(lambda service: service.listing()).items()))

    def names(self) -> list[str]:
        if self._lists_cheaply:
            return super().names()
        return sorted(self._ask(lambda service: service.names()))

    def children(self) -> list[Self]:
        if self._lists_cheaply:
            return super().children()
        # A slash at the end is all that marks a folder on a web server.
        listed = self.listing().items()
        return [self.child(f"{name}/" if status.is_folder else name) for name, status in listed]

    def remove(self) -> None:
        with suppress(MissingFileError):
            self._ask(lambda service: service.remove(), "delete")

    def is_folder(self) -> bool:
        return self._path.endswith("/") if self._is_web else super().is_folder()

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
            with self._explaining("read"):
                yield from chunks

        def request(service: Service) -> tuple[Status, Source]:
            stamp, chunks = service.download()
            source = spool(explained(chunks), self.name, spool_folder)
            return Status(source.size, stamp), source

        return self._ask(request)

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
            transfer = self._service().upload(overwrite)
        return Upload(self.name, transfer, partial(self._explaining, "write"), read_back)


class _Version:
    """Gives ranges of the one version of a file that was opened, or else raises."""

    def __init__(self, url: Url, status: Status, spool_folder: str | None) -> None:
        self._url, self._status, self._spool_folder = url, status, spool_folder
        self._whole: tuple[Status, Source] | None = None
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
