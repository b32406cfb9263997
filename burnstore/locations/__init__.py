"""Where a checkpoint is. No other package knows a path from a URL, a pipe or a file object."""

import os
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

from ..streams.sources import MemorySource, Source
from .base import Location, Opened
from .file_objects import FileObject, StandardStreams
from .local import LocalPath

PathLike = str | os.PathLike[str]
Input = PathLike | bytes | bytearray | memoryview | BinaryIO
Output = PathLike | BinaryIO
_URL = re.compile(r"(?:\w+::)*([A-Za-z][\w+.-]+)://")


def is_path(given: object) -> bool:
    """Whether it is a path or a URL, rather than the bytes or the file itself."""
    return isinstance(given, str | os.PathLike)


def locate(given: object, storage_options: Mapping[str, Any] | None = None) -> Location:
    """The location of a path, a URL, `-`, bytes or a binary file object. Makes no request."""
    if isinstance(given, Location):
        return given
    if isinstance(given, bytes | bytearray | memoryview | Source):
        return Opened(given if isinstance(given, Source) else MemorySource(given))
    if not isinstance(given, str | os.PathLike):
        return FileObject(given)
    if given == "-":
        return StandardStreams()
    path = os.fsdecode(given)
    if not (url := _URL.match(path)):
        return LocalPath(path)
    scheme, rest = url[0].lower(), path[url.end() :]
    if scheme == "file://":
        from urllib.request import url2pathname

        return LocalPath(url2pathname(re.sub("^localhost/", "/", rest)))
    from .hub import Hub
    from .urls import Url

    return (Hub if scheme == "hf://" else Url)(scheme + rest, storage_options or {})
