"""Lines that many processes add to, in a file or in an object store."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

from ..core.errors import (
    BurnstoreError,
    FileAccessError,
    FormatError,
    MissingFileError,
    OptionError,
    access_error,
)
from ..streams import system
from ..streams.atomic import Replacement
from .base import Address, Location
from .remote import RemoteAddress

_OPENING_ATTEMPTS = 8  # some FUSE file systems never give an open file the number that its path has
_PIECE = ".jsonl"
_REQUESTS_AT_ONCE = 16
_Result = TypeVar("_Result")
Tidy = Callable[[list[bytes]], bytes]
"""Makes one text from the pieces of a log, without what is outdated."""


class Log:
    """Each piece of a log begins with the header."""

    def __init__(self, name: str, header: bytes, sync: bool) -> None:
        self.name, self._header, self._sync = name, header, sync

    def read(self) -> list[bytes]:
        """Its pieces, oldest first."""
        raise NotImplementedError

    def append(self, line: bytes) -> None:
        raise NotImplementedError

    def amend(self, line: bytes) -> None:
        """Adds a line that makes the last one from this writer needless."""
        self.append(line)

    def start(self, tidy: Tidy, is_untidy: bool) -> bool:
        """Proves that it can be written, and shortens it. False if writers may lose lines."""
        raise NotImplementedError

    def finish(self, tidy: Tidy) -> None:
        """Leaves it quick to read."""


class FileLog(Log):
    """One file, appended to under its lock."""

    def read(self) -> list[bytes]:
        try:
            with open(self.name, "rb") as file, system.exclusive_lock(file):
                return [file.read()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    @contextmanager
    def _locked(self) -> Iterator[tuple[BinaryIO, bool]]:
        """The file open for appending, and whether its lock is held.

        Appending is not atomic on NFS or Windows, and another process may be tidying the file.
        """
        try:
            for attempts_left in reversed(range(_OPENING_ATTEMPTS)):
                with open(self.name, "a+b") as file, system.exclusive_lock(file) as is_locked:
                    is_current = os.path.samestat(os.fstat(file.fileno()), os.stat(self.name))
                    if is_current or not attempts_left:
                        yield file, is_locked
                        file.flush()
                        return
        except OSError as error:
            raise access_error(error, self.name, "write") from None

    def append(self, line: bytes) -> None:
        with self._locked() as (file, _):
            start = self._header
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                start = b"" if file.read(1) == b"\n" else b"\n"
            file.write(start + line)
            file.flush()
            if self._sync:  # if that is refused, the commit of the output gives the notice
                system.sync_file(file.fileno())

    def start(self, tidy: Tidy, is_untidy: bool) -> bool:
        folder = os.path.dirname(self.name) or os.curdir
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise access_error(error, folder, "make this folder") from None
        with self._locked() as (file, is_locked):
            if not file.seek(0, os.SEEK_END):
                file.write(self._header)
            # Without the lock, a rewrite could drop what another process is appending.
            elif is_untidy and is_locked and system.CAN_REPLACE_OPEN_FILES:
                file.seek(0)
                with (
                    suppress(FileAccessError),  # an SMB share replaces no open file either
                    Replacement(self.name, overwrite=True, sync=self._sync) as draft,
                ):
                    draft.sink.write(self._header + tidy([file.read()]))
                    draft.commit()
        return is_locked


class ObjectLog(Log):
    """A folder of small objects, since a store can neither append nor lock.

    Each writer makes objects of its own. They are folded by writing their sum under a new name and
    only then deleting them, so that every line is in some object at every moment.
    """

    def __init__(self, folder: Address, header: bytes, is_absent: bool) -> None:
        super().__init__(folder.name, header, sync=True)
        self._folder, self._is_absent, self._last = folder, is_absent, ""

    def _pieces(self) -> dict[str, bytes]:
        for attempts_left in reversed(range(_OPENING_ATTEMPTS)):
            try:
                names = [name for name in self._folder.names() if name.endswith(_PIECE)]
            except MissingFileError:
                break
            try:
                return dict(zip(names, self._each(Address.read_bytes, names), strict=True))
            except (MissingFileError, FormatError):  # it was folded or amended after the listing
                if not attempts_left:
                    raise
        return {}

    def _each(self, request: Callable[[Address], _Result], names: list[str]) -> list[_Result]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(request, map(self._folder.child, names)))

    def read(self) -> list[bytes]:
        return [] if self._is_absent else list(self._pieces().values())

    def _put(self, name: str, lines: bytes) -> None:
        with self._folder.child(name).create(overwrite=True, sync=True) as draft:
            draft.sink.write(self._header + lines)
            draft.commit()

    def append(self, line: bytes) -> None:
        self._last = f"{time.time_ns():020}-{os.urandom(8).hex()}{_PIECE}"
        self._put(self._last, line)

    def amend(self, line: bytes) -> None:
        self._put(self._last, line)

    def _fold(self, tidy: Tidy) -> None:
        pieces = self._pieces()
        self._put(f"{0:020}-{os.urandom(8).hex()}{_PIECE}", tidy(list(pieces.values())))
        with suppress(FileAccessError):  # a key that may not delete only makes the log longer
            self._each(lambda piece: piece.remove(), list(pieces))

    def start(self, tidy: Tidy, is_untidy: bool) -> bool:
        self._fold(tidy)
        return True

    def finish(self, tidy: Tidy) -> None:
        with suppress(BurnstoreError):
            self._fold(tidy)


def log_in(folder: Location, name: str, header: bytes, sync: bool) -> Log:
    """Returns the log of that name in a folder. Nothing is read or written yet."""
    if not isinstance(folder, RemoteAddress):
        return FileLog(folder.child(name).name, header, sync)
    if folder.is_read_only:
        raise OptionError(
            "this location is read-only", path=folder.name, hint="Use a URL such as s3://"
        )
    pieces = folder.child(f"{name}.d")
    return ObjectLog(pieces.fresh(), header, pieces.is_known_absent())
