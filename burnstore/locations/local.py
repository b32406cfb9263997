"""A path on this machine."""

import errno
import io
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Self

from ..core.errors import FormatError, OptionError, access_error
from ..streams import system
from ..streams.atomic import PARTIAL_SUFFIX, Replacement, check_destination, existing_folder
from ..streams.sinks import Sink, StreamSink
from ..streams.sources import ANYONE, FileSource, Source
from .base import Address, Draft, Location, Status
from .file_objects import FileObject

_ABANDONED_SECONDS = 600


class _LocalDraft(Replacement):
    def final_status(self) -> Status:
        found = self.status()
        return Status(found.st_size, found.st_mtime_ns)


class LocalPath(Address):
    is_local = True

    def __init__(self, path: str, is_real: bool = False) -> None:
        self.name, self._is_real = path, is_real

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
            whole = self.absolute()
            source = FileSource(file, self.name, whole.name)
            # The change time tells a file from another that was given its time of modification.
            source.stamp = found.st_mtime_ns, found.st_ctime_ns
            source.reopen, source.mode = whole.open, stat.S_IMODE(mode)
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

    def is_link(self) -> bool:
        return os.path.islink(self.name.rstrip(os.sep))

    def status(self) -> Status:
        try:
            found = os.stat(self.name or os.curdir)
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        except ValueError:  # a null character
            raise access_error(errno.ENOENT, self.name, "read") from None
        is_file, is_folder = stat.S_ISREG(found.st_mode), stat.S_ISDIR(found.st_mode)
        has_twins = is_file and found.st_nlink > 1
        return Status(
            found.st_size,
            found.st_mtime_ns,
            is_folder,
            is_special=not (is_file or is_folder),
            identity=self.key if has_twins else system.file_identity(self.name, found),
            ctime_ns=found.st_ctime_ns,
        )

    @property
    def globbable(self) -> str:
        return self.name

    @cached_property
    def real(self) -> Self:
        return self if self._is_real else type(self)(os.path.realpath(self.name), is_real=True)

    @cached_property
    def key(self) -> str:
        return self.real.name.casefold() if system.FOLDS_CASE else self.real.name

    def shorten(self, real_name: str) -> str:
        if os.path.isabs(real_name):  # unlike a URL
            with suppress(ValueError):  # they lie on different drives
                return os.path.relpath(real_name, self.real.name).replace(os.sep, "/")
        return real_name

    def resolve(self, name: str) -> str:
        return name if "://" in name else os.path.normpath(os.path.join(self.real.name, name))

    def remove_abandoned(self) -> None:
        with suppress(OSError), os.scandir(self.name or os.curdir) as files:
            for file in (file for file in files if file.name.endswith(PARTIAL_SUFFIX)):
                if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    os.unlink(file)

    def link_to(self, target: Location, overwrite: bool, is_relative: bool) -> None:
        try:
            folder = self.parent().real.name
            os.makedirs(folder, exist_ok=True)
            if overwrite and (self.is_link() or self.is_file()):
                os.unlink(self.name)
            path = os.path.relpath(target.real.name, folder) if is_relative else target.real.name
            os.symlink(path, self.name, target_is_directory=target.is_folder())
        except OSError as error:
            raise access_error(error, self.name, "make the link") from None

    def hand_on_permissions(self, draft: Draft) -> None:
        if isinstance(draft, Replacement):
            with suppress(OSError):
                system.copy_permissions(os.stat(self.name), draft.read_back().fileno())

    def child(self, name: str) -> Self:
        return type(self)(os.path.join(self.name, *name.split("/")))

    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.name), self._is_real)

    def absolute(self) -> Self:
        try:
            whole = self.name if os.path.isabs(self.name) else os.path.join(os.getcwd(), self.name)
        except OSError:  # the current folder is gone
            return self
        # After a link, `..` does not undo the step before it.
        return type(self)(whole if os.pardir in whole.split(os.sep) else os.path.normpath(whole))

    def remembering(self) -> Self:
        if not self.name:  # as from a shell variable that is not set
            raise OptionError("a path is empty", hint="Write . for the current folder")
        return self

    def remove(self) -> None:
        try:
            Path(self.name).unlink(missing_ok=True)
        except OSError as error:
            raise access_error(error, self.name, "delete") from None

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

    @contextmanager
    def stream(self) -> Iterator[Sink]:
        if not self._opens_once():
            with super().stream() as sink:
                yield sink
            return
        try:  # a pipe or a device, such as /dev/stderr, cannot be replaced
            file = io.FileIO(self.name, "w")
        except OSError as error:
            raise access_error(error, self.name, "write") from None
        with file:
            yield StreamSink(file, self.name)

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> str:
        check_destination(self.name, overwrite)
        self._require_file_name()
        return existing_folder(self.name)  # the temporary folder may be RAM

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> _LocalDraft:
        return _LocalDraft(self.name, overwrite, sync, mode)
