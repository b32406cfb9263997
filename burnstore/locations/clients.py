"""From a URL and the user's options to fsspec's client for it."""

import os
import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from .s3 import S3
from .services import Memory, ObjectStore, Service
from .spelling import WEB, UrlParts
from .web import Http, with_web_defaults

_SYNTAX_TO_FSSPEC = re.compile(r"::|://|[?#\t\r\n]")
_STAND_IN = "burnstore-path"


class _Clients:
    """Keeps a forked child from closing its parent's clients, whose sockets it shares."""

    def __init__(self) -> None:
        self.in_use: WeakSet[Any] = WeakSet()
        self._forking: list[Any] = []
        self._inherited: list[Any] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self._forking.extend(self.in_use),
                after_in_parent=self._forking.clear,
                after_in_child=lambda: self._inherited.extend(self._forking),
            )


_clients = _Clients()


def connect(url: UrlParts, options: Mapping[str, Any]) -> Service:
    """Returns the service for a URL. No request is made."""
    service = _choose_service(url, options)
    _clients.in_use.add(service.system)
    return service


def _choose_service(url: UrlParts, options: Mapping[str, Any]) -> Service:
    import fsspec

    known = set(fsspec.available_protocols())
    first, *others = re.findall(r"(?:^|::)(\w+)(?=::|://|$)", url.head + url.chain) or [""]
    split = {key for key, value in options.items() if key in known and isinstance(value, Mapping)}
    by_protocol = {each: dict(options[each]) if each in split else {} for each in (first, *others)}
    by_protocol[first] |= {key: value for key, value in options.items() if key not in split}
    for each in by_protocol.keys() & WEB:
        by_protocol[each] = with_web_defaults(by_protocol[each])
    own = by_protocol.pop(first)
    if url.is_web:
        return Http(fsspec.filesystem(first, **own), url.whole)
    if url.is_s3:
        system, path = fsspec.filesystem(first, **own), url.login + url.path
        if url.names_a_version:
            return S3(system, path, version=url.query.partition("=")[2])
        return S3(system, path + url.query)
    top, slash, below = url.path.rstrip("/").partition("/")
    is_masked = _SYNTAX_TO_FSSPEC.search(url.path[len(top) :])
    plain = url._replace(path=top + slash + _STAND_IN) if is_masked else url
    system, path = fsspec.url_to_fs(plain.whole, **by_protocol, **own)
    path = path.replace(_STAND_IN, below) if is_masked else path
    if url.is_store and url.path.endswith("//"):
        path = path.rstrip("/") + url.path[len(url.path.rstrip("/")) :]
    if not url.is_store:
        return Service(system, path)
    return (Memory if first == "memory" else ObjectStore)(system, path)
