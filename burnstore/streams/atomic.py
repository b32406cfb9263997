"""Writing beside the target, then renaming: a path holds the old file or the whole new one."""

import errno
import io
import os
import stat
from contextlib import suppress
from typing import Self

from ..core.errors import access_error
from .sinks import FileSink
from .sources import FileSource

PARTIAL_SUFFIX = ".burnstore-partial"


def check_destination(path: str, overwrite: bool) -> None:
    """Refuses before any work what `Replacement` would refuse after it."""
    if os.path.isdir(path):
        raise access_error(errno.EISDIR, path, "write")
    if os.path.exists(path) and not overwrite:
        raise access_error(errno.EEXIST, path, "write")
    if os.path.exists(path) and not os.path.isfile(path):
        raise access_error(OSError(None, "it is a pipe or a device"), path, "replace it")


def existing_folder(path: str) -> str:
    """The folder that will hold `path`, or its nearest ancestor that is already there."""
    folder = os.path.dirname(os.path.realpath(path))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return folder


class Replacement:
    """A new file that takes the name `path` on `commit`, and otherwise leaves no trace.

    On Linux it has no name until then, so that even a kill leaves nothing. A symbolic link is
    followed, missing folders are made, and a replaced file hands on its permissions.
    """

    def __init__(self, path: str, overwrite: bool = False, sync: bool = True) -> None:
        check_destination(path, overwrite)
        self._path, self._overwrite, self._sync = path, overwrite, sync
        self._target = os.path.realpath(path)
        self._folder = os.path.dirname(self._target)
        self._partial = os.path.join(self._folder, f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
        self._named = False
        try:
            with suppress(FileExistsError):  # a file in the folder's place fails just below
                os.makedirs(self._folder, exist_ok=True)
            self._file = io.FileIO(self._create(), "r+")
        except OSError as error:
            raise access_error(error, path, "write") from None
        self.sink = FileSink(self._file, path, durable=sync)

    def _create(self) -> int:
        try:
            mode = stat.S_IMODE(os.stat(self._target).st_mode)
        except FileNotFoundError:
            mode = 0o666
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):  # not every file system has nameless files
                return os.open(self._folder, os.O_TMPFILE | os.O_RDWR, mode)
        flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self._partial, flags, mode)
        self._named = True
        return descriptor

    def read_back(self) -> FileSource:
        self.sink.flush()
        return FileSource(io.FileIO(os.dup(self._file.fileno())), self._path)

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def commit(self) -> None:
        self.sink.flush()
        try:
            replacing = self._overwrite and self._inherit_permissions()
            if self._sync:
                os.fsync(self._file.fileno())
            if replacing or not self._claim():
                self._rename()
            if self._sync:
                self._sync_folder()
        except OSError as error:
            raise access_error(error, self._path, "write") from None

    def _inherit_permissions(self) -> bool:
        try:
            old = os.stat(self._target)
        except FileNotFoundError:
            return False
        if os.name == "posix":
            with suppress(OSError):  # only root may give a file away
                os.fchown(self._file.fileno(), old.st_uid, old.st_gid)
            with suppress(PermissionError):  # FAT has no permissions
                os.fchmod(self._file.fileno(), stat.S_IMODE(old.st_mode))
        return True

    def _link(self, path: str) -> None:
        if self._named:
            os.link(self._partial, path)
        else:
            # Giving a folder's descriptor makes Python follow the link; the path ignores it.
            descriptor = self._file.fileno()
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)

    def _claim(self) -> bool:
        """A link fails if the name is taken, so of two writers only one can win."""
        try:
            self._link(self._target)
        except OSError:
            if not self._overwrite and os.path.lexists(self._target):
                raise OSError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
            return False  # the name is ours to replace, or the file system has no links
        return True

    def _rename(self) -> None:
        if not self._named:
            self._link(self._partial)
        self._file.close()
        os.replace(self._partial, self._target)

    def _sync_folder(self) -> None:
        with suppress(OSError):  # not every system can open or sync a folder
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._partial)
