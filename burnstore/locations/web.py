"""HTTP, whose every answer says which bytes it holds and of which version.

fsspec's own reads drop those facts, so these requests go through its session directly.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, wait
from functools import cache
from html.parser import HTMLParser
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

from .base import FOLDER, Status
from .failures import http_status
from .services import STREAM_STEP, Download, RangesIgnoredError, Service, stamp_of

_Result = TypeVar("_Result")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_ORIGIN = re.compile(r"([^:]+://[^/?#]*)([^#]*)")
_PATIENCE_SECONDS = 60
_LARGEST_PAGE = 64 << 20


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    read: Callable[[int], Coroutine[Any, Any, bytes]]
    close: Callable[[], object]

    def span(self) -> tuple[int, int, int] | None:
        """Returns where its bytes start and end, and the file's size, if it says all three."""
        if self.headers.get("content-encoding", "identity") != "identity":
            return None
        if found := _CONTENT_RANGE.fullmatch(self.headers.get("content-range", "")):
            return int(found[1]), int(found[2]) + 1, int(found[3])
        length = self.headers.get("content-length", "")
        return (0, int(length), int(length)) if self.is_whole and length.isdigit() else None

    @property
    def is_whole(self) -> bool:
        return self.status != 206 and "content-range" not in self.headers


def result_of(request: Future[_Result], seconds: float = float("inf")) -> _Result:
    """Waits for a request. Unlike fsspec's `sync`, it ends the request on Ctrl-C."""
    deadline = time.monotonic() + seconds
    try:
        while not wait([request], 0.5).done:  # Windows hears Ctrl-C only between waits
            if time.monotonic() > deadline:
                raise TimeoutError("the server did not respond")
        return request.result()
    finally:
        request.cancel()


class RangedService(Service):
    """A server that is read by GET requests with a `Range`."""

    async def _get(self, span: str | None) -> Answer:
        raise NotImplementedError

    def start(self, request: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        return asyncio.run_coroutine_threadsafe(request, self.system.loop)

    def _run(self, request: Coroutine[Any, Any, _Result]) -> _Result:
        return result_of(self.start(request))

    def read(self, start: int, end: int) -> tuple[Status, bytes]:
        try:
            return self._run(self._read(start, end))
        except Exception as error:
            if http_status(error) == 416:  # the file is empty, or no longer reaches so far
                raise RangesIgnoredError from None
            raise

    async def _read(self, start: int, end: int) -> tuple[Status, bytes]:
        answer = await self._get(f"bytes={start}-{end - 1}")
        try:
            span = answer.span()
            if not span or span[:2] != (start, min(end, span[2])):
                raise RangesIgnoredError
            pieces, left = [], span[1] - start
            while left > 0 and (piece := await _read_body(answer.read(left))):
                pieces.append(piece)
                left -= len(piece)
            if left:
                raise ConnectionError("the response was cut short")
            return Status(span[2], stamp_of(answer.headers)), b"".join(pieces)
        finally:
            answer.close()

    def download(self) -> Download:
        answer = self._run(self._get(None))

        def chunks() -> Iterator[bytes]:
            try:
                size, span = 0, answer.span()
                while chunk := self._run(_read_body(answer.read(STREAM_STEP))):
                    size += len(chunk)
                    yield chunk
                if not (size == span[2] if span else answer.is_whole):
                    raise ConnectionError("the response holds only a part of the file")
            finally:
                self.system.loop.call_soon_threadsafe(answer.close)

        return Download(stamp_of(answer.headers), chunks())


async def _read_body(reading: Awaitable[bytes]) -> bytes:
    """No client tries again once an answer has begun, so all that fails here is worded alike."""
    try:
        return await reading
    except Exception as error:
        raise ConnectionError(str(error) or type(error).__name__) from None


def _as_given(url: str) -> Any:
    """Escapes only what no request can hold, since a signature may cover the exact text."""
    from yarl import URL

    parts = _ORIGIN.match(url)
    assert parts
    rest = quote(parts[2], safe="%/:?@!$&'()*+,;=[]|^`{}\\", errors="surrogateescape")
    return URL(f"{URL(parts[1])}".removesuffix("/") + rest, encoded=True)


@cache
def _request_class() -> type:
    """Returns a request that also escapes a redirect's space, which aiohttp would now send."""
    from aiohttp import ClientRequest

    class Request(ClientRequest):  # type: ignore[misc,unused-ignore]
        def __init__(self, method: str, url: Any, **details: Any) -> None:
            super().__init__(method, _as_given(str(url)), **details)

    return Request


def with_web_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Adds to fsspec's options those that obey the proxy variables and respell no URL."""
    ours = {"trust_env": True, "requote_redirect_url": False, "request_class": _request_class()}
    return {"encoded": True, **options, "client_kwargs": ours | options.get("client_kwargs", {})}


class PageLink(NamedTuple):
    step: str
    """The name as the page spells it, with a slash at the end of a folder's."""
    query: str


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


class Http(RangedService):
    """A folder is a URL that ends in a slash, and holds what its page links to."""

    async def _get(self, span: str | None) -> Answer:
        from aiohttp import ClientTimeout

        options = dict(self.system.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        options["headers"] |= {"Range": span} if span else {}
        if "timeout" not in self.system.client_kwargs:  # aiohttp's own would end a long download
            patience = ClientTimeout(sock_connect=_PATIENCE_SECONDS, sock_read=_PATIENCE_SECONDS)
            options.setdefault("timeout", patience)
        session = await self.system.set_session()
        response = await session.get(_as_given(self.path), **options)
        response.raise_for_status()
        if response.status not in (200, 203, 206):
            response.release()
            raise ConnectionError(f"the response has HTTP status {response.status}, and no file")
        headers = {name.lower(): value for name, value in response.headers.items()}
        return Answer(response.status, headers, response.content.read, response.release)

    def status(self) -> Status:
        return FOLDER if urlsplit(self.path).path.endswith("/") else self._run(self._status())

    async def _status(self) -> Status:
        """Asks with GET, since a signed URL allows only the method that it was signed for."""
        try:
            answer = await self._get("bytes=0-0")
        except Exception as error:
            if http_status(error) == 416:
                return Status(0, None)
            raise
        answer.close()
        if not (answer.span() or answer.is_whole):  # a range need not tell the size
            (answer := await self._get(None)).close()
        span = answer.span()
        return Status(span[2] if span else 0, stamp_of(answer.headers))

    def links(self) -> dict[str, PageLink]:
        """Returns what the page links to in this folder, by name."""
        page, anchors = bytearray(), _Anchors()
        for chunk in self.download().chunks:
            page += chunk
            if len(page) > _LARGEST_PAGE:
                raise ValueError("the page is too large to be a folder's listing")
        anchors.feed(page.decode(errors="replace"))
        own, links = urlsplit(self.path), dict[str, PageLink]()
        above = [unquote(step) for step in own.path.split("/")[:-1]]
        for target in (urlsplit(urljoin(self.path, each)) for each in anchors.targets):
            steps = target.path.split("/")
            if target.hostname != own.hostname or list(map(unquote, steps[: len(above)])) != above:
                continue
            step, *deeper = steps[len(above) :] or [""]
            if (name := unquote(step)) not in ("", ".", "..") and "/" not in name:
                link = PageLink(
                    step + "/" * bool(deeper), f"?{target.query}" if target.query else ""
                )
                # Of `model.bpk` and `model.bpk?preview`, the plain one is the file.
                if name not in links or not link.query:
                    links[name] = link
        return links
