"""HTTP and S3, whose every answer says which bytes it holds and of which version.

fsspec's own reads drop those facts, so these requests go through its clients directly.
"""

import errno
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit

from .base import FOLDER, Status
from .services import (
    STREAM_STEP,
    Download,
    PartUpload,
    RangesIgnoredError,
    Service,
    stamp_of,
    status_of,
)

_Result = TypeVar("_Result")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_PATIENCE_SECONDS = 60


class _Answer(NamedTuple):
    headers: Mapping[str, str]
    """With names in lower case."""
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]


def http_status(error: BaseException | None) -> int | None:
    """The status that a library's error stems from, be it aiohttp's, botocore's or httpx's."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(error, "status", None) or getattr(response, "status_code", None)
        if isinstance(status, int):
            return status
        error = error.__cause__
    return None


class _Web(Service):
    async def _get(self, span: str | None) -> _Answer:
        raise NotImplementedError

    def _run(self, function: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        from fsspec.asyn import sync

        result: _Result = sync(self.system.loop, function, *arguments)
        return result

    def read(self, start: int, end: int) -> tuple[Status, bytes]:
        try:
            return self._run(self._read, start, end)
        except Exception as error:
            if http_status(error) == 416:  # the file is empty, or no longer reaches so far
                raise RangesIgnoredError from None
            raise

    async def _read(self, start: int, end: int) -> tuple[Status, bytes]:
        headers, read, close = await self._get(f"bytes={start}-{end - 1}")
        try:
            if span := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
                first, last, size = map(int, span.groups())
            else:
                size = int(headers.get("content-length", -1))
                first, last = 0, size - 1
            is_encoded = headers.get("content-encoding", "identity") != "identity"
            if size < 0 or is_encoded or (first, last + 1) != (start, min(end, size)):
                raise RangesIgnoredError
            pieces, left = [], last + 1 - first
            while left > 0 and (piece := await read(left)):
                pieces.append(piece)
                left -= len(piece)
            if left:
                raise ConnectionError("the answer was cut short")
            return Status(size, stamp_of(headers)), b"".join(pieces)
        finally:
            close()

    def download(self) -> Download:
        headers, read, close = self._run(self._get, None)

        def chunks() -> Iterator[bytes]:
            try:
                yield from iter(lambda: self._run(read, STREAM_STEP), b"")
            finally:
                self.system.loop.call_soon_threadsafe(close)

        return Download(stamp_of(headers), chunks())


class Http(_Web):
    """A folder is a URL that ends in a slash, and holds what its page links to."""

    async def _get(self, span: str | None) -> _Answer:
        from aiohttp import ClientTimeout

        options = dict(self.system.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        options["headers"] |= {"Range": span} if span else {}
        if "timeout" not in self.system.client_kwargs:  # aiohttp's own would end a long download
            patience = ClientTimeout(sock_connect=_PATIENCE_SECONDS, sock_read=_PATIENCE_SECONDS)
            options.setdefault("timeout", patience)
        session = await self.system.set_session()
        response = await session.get(self.system.encode_url(self.path), **options)
        response.raise_for_status()
        headers = {name.lower(): value for name, value in response.headers.items()}
        if response.status == 206 and "content-range" not in headers:
            headers.pop("content-length", None)
        return _Answer(headers, response.content.read, response.release)

    def status(self) -> Status:
        return FOLDER if urlsplit(self.path).path.endswith("/") else self._run(self._status)

    async def _status(self) -> Status:
        """Asks with GET, since a signed URL allows only the method that it was signed for."""
        try:
            headers, _, close = await self._get("bytes=0-0")
        except Exception as error:
            if http_status(error) == 416:
                return Status(0, None)
            raise
        close()
        span = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
        return Status(int(span[3] if span else headers.get("content-length", 0)), stamp_of(headers))

    def _links(self) -> dict[str, "Http"]:
        own = urlsplit(self.path)
        self.system.invalidate_cache()
        self.system.dircache.clear()
        paths = (urlsplit(link).path for link in self.system.ls(self.path, detail=False))
        below = {unquote(path).removeprefix(unquote(own.path)) for path in paths}
        return {
            name.rstrip("/"): Http(self.system, own._replace(path=own.path + quote(name)).geturl())
            for name in below
            if re.fullmatch(r"(?!\.\.?/?$)[^/]+/?", name)
        }

    def names(self) -> list[str]:
        return list(self._links())

    def listing(self) -> dict[str, Status]:
        return {name: link.status() for name, link in self._links().items()}


class S3(_Web):
    def call(self, method: str, **parameters: object) -> Any:
        bucket, key, _ = self.system.split_path(self.path)
        return self.system.call_s3(method, self.system.req_kw, Bucket=bucket, Key=key, **parameters)

    async def _get(self, span: str | None) -> _Answer:
        bucket, key, version = self.system.split_path(self.path)
        given = {"Bucket": bucket, "Key": key, "Range": span, "VersionId": version}
        parameters = {name: value for name, value in given.items() if value}
        response = await self.system._call_s3("get_object", self.system.req_kw, **parameters)
        headers = dict(response["ResponseMetadata"]["HTTPHeaders"])
        headers.pop("content-encoding", None)  # which this client does not undo
        return _Answer(headers, response["Body"].read, response["Body"].close)

    def status(self) -> Status:
        return status_of(self.system.info(self.path, refresh=True))

    def _entries(self) -> list[dict[str, Any]]:
        return list(self.system.ls(self.path, detail=True, refresh=True))

    def upload(self, overwrite: bool) -> PartUpload:
        return _Multipart(self, overwrite)


class _Multipart(PartUpload):
    """S3's own upload in parts, which needs no hidden name."""

    threads = 3

    def __init__(self, service: S3, overwrite: bool) -> None:
        super().__init__(service, overwrite)
        self._call = service.call
        self._id: str | None = None
        self._parts: dict[int, dict[str, object]] = {}

    def begin(self) -> None:
        self._id = self._call("create_multipart_upload")["UploadId"]

    def send(self, number: int, part: bytearray) -> None:
        answer = self._call("upload_part", UploadId=self._id, PartNumber=number, Body=part)
        wanted = ("ETag", f"Checksum{self._system.s3_additional_kwargs.get('ChecksumAlgorithm')}")
        self._parts[number] = {key: answer[key] for key in wanted if key in answer}

    def finish(self, number: int, last: bytearray) -> None:
        if self._id is None:
            self._name_object("put_object", Body=last)
        else:
            if last:
                self.send(number, last)
            parts = [{"PartNumber": each, **self._parts[each]} for each in sorted(self._parts)]
            self._name_object(
                "complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": parts}
            )
        self._system.invalidate_cache(self._service.path)

    def _name_object(self, method: str, **parameters: object) -> None:
        self._require_free_name()  # some servers ignore the condition below, and some refuse it
        if not self._overwrite:
            try:
                self._call(method, IfNoneMatch="*", **parameters)
                return
            except OSError as error:
                if http_status(error) == 412:
                    raise FileExistsError(errno.EEXIST, "the name is taken") from None
                if http_status(error) != 501:
                    raise
        self._call(method, **parameters)

    def abort(self) -> None:
        if self._id is not None:
            self._call("abort_multipart_upload", UploadId=self._id)
