"""Where a checkpoint is. No other package knows a path from a URL, a pipe or a file object."""

import errno
import io
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, Self

from ..core.errors import FormatError, access_error
from ..streams.atomic import Replacement, check_destination, existing_folder
from ..streams.sources import FileSource, MemorySource, Source
from .base import FOLDER, Address, Draft, Location, Opened, Status
from .file_objects import FileObject, StandardStreams

__all__ = [
    "Address",
    "Draft",
    "Input",
    "LocalPath",
    "Location",
    "Opened",
    "Output",
    "PathLike",
    "Status",
    "is_path",
    "locate",
]

PathLike = str | os.PathLike[str]
Input = PathLike | bytes | bytearray | memoryview | BinaryIO
Output = PathLike | BinaryIO
_URL = re.compile(r"(?:\w+::)*([A-Za-z][\w+.-]+)://")


class _LocalDraft(Replacement):
    def final_status(self) -> Status:
        found = self.status()
        return Status(found.st_size, found.st_mtime_ns)


class LocalPath(Address):
    is_local = True

    def __init__(self, path: str) -> None:
        self.name = path

    def _opens_once(self) -> bool:
        return self.exists() and not (self.is_file() or self.is_folder())

    def open(self, spool_folder: str | None = None) -> Source:
        try:
            file = io.FileIO(self.name)
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        except ValueError:  # a null character
            raise access_error(errno.ENOENT, self.name, "read") from None
        found = os.fstat(file.fileno())
        if stat.S_ISREG(mode := found.st_mode):
            source = FileSource(file, self.name)
            # The change time tells a file from another that was given its time of modification.
            source.stamp = found.st_mtime_ns, found.st_ctime_ns
            source.reopen = self.absolute().open
            return source
        with file:
            if stat.S_ISCHR(mode):  # /dev/zero never ends
                raise FormatError("this is a device", path=self.name, hint="Name a file")
            return FileObject(file).open(spool_folder)

    def exists(self) -> bool:
        return os.path.exists(self.name)

    def is_file(self) -> bool:
        return os.path.isfile(self.name)

    def is_folder(self) -> bool:
        return os.path.isdir(self.name)

    def status(self) -> Status:
        try:
            found = os.stat(self.name or os.curdir)
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        return FOLDER if stat.S_ISDIR(found.st_mode) else Status(found.st_size, found.st_mtime_ns)

    def child(self, name: str) -> Self:
        return type(self)(os.path.join(self.name, name))

    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.name))

    def absolute(self) -> Self:
        try:
            return self if os.path.isabs(self.name) else type(self)(os.getcwd()).child(self.name)
        except OSError:  # the current folder is gone
            return self

    def remove(self) -> None:
        try:
            Path(self.name).unlink(missing_ok=True)
        except OSError as error:
            raise access_error(error, self.name, "delete") from None

    def listing(self) -> dict[str, Status]:
        children = {name: self.child(name) for name in self.names()}
        return {name: child.status() for name, child in children.items() if child.exists()}

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.name or os.curdir))
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    def encloses(self, name: str) -> bool:
        """Whether a name from a file stays inside this folder, or inside its model's hub cache."""
        if not super().encloses(name):
            return False
        home = Path(os.path.realpath(self.name))
        path = Path(os.path.realpath((home / name).parent)) / PureWindowsPath(name).name
        if Path(os.path.realpath(home / name)).is_relative_to(home):
            return True
        if not (path.is_relative_to(home) and os.path.islink(path)):
            return False
        # The cache links <model>/snapshots/<revision>/<file> to <model>/blobs/<hash>.
        target = os.path.realpath((path.parent / os.readlink(path)).parent)
        blobs = (up.with_name("blobs") for up in home.parents if up.name == "snapshots")
        return any(target == str(each) for each in blobs)

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> str:
        check_destination(self.name, overwrite)
        self._require_file_name()
        return existing_folder(self.name)  # the temporary folder may be RAM

    def create(self, overwrite: bool, sync: bool, read_back: bool = False) -> _LocalDraft:
        return _LocalDraft(self.name, overwrite, sync)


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
