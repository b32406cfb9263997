"""Writing beside the target, then renaming: a path holds the old file or the whole new one."""

import errno
import io
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from typing import Self

from .. import _codec
from ..core.errors import BurnstoreError, access_error
from . import group_sync, system
from .sinks import FileSink
from .sources import ANYONE, FileSource

Check = Callable[[], None]
PARTIAL_SUFFIX = ".burnstore-partial"
_COPY_STEP = 1 << 20
_LEAST_SYNCED_EARLY = 256 << 10  # smaller files are written more cheaply all together
_FILE_NOT_SYNCED = "the file system cannot sync, so the output may not survive a power cut"
_FOLDER_NOT_SYNCED = "the folder could not be synced, so a power cut may undo the write"


def check_destination(path: str, overwrite: bool) -> os.stat_result | None:
    """Refuses a path that a new file may not take. Returns the status of the file to replace."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, ValueError):
        return None
    except OSError as error:
        raise access_error(error, path, "write") from None
    if stat.S_ISDIR(found.st_mode):
        raise access_error(errno.EISDIR, path, "write")
    if not overwrite:
        raise access_error(errno.EEXIST, path, "write")
    if not stat.S_ISREG(found.st_mode):
        raise access_error(OSError(None, "it is a pipe or a device"), path, "replace it")
    return found


def existing_folder(target: str) -> str:
    """The folder that will hold a real path, or its nearest ancestor that is already there."""
    return _folders_gaining_a_name(target)[-1]


def _folders_gaining_a_name(target: str) -> list[str]:
    """From the target's folder up to the first that exists, or to a drive that does not."""
    folders = [os.path.dirname(target)]
    while not os.path.exists(folders[-1]) and os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    return folders


class Replacement:
    """A new file that takes the name `path` on `commit`, and otherwise leaves no trace.

    On Linux it has no name until then, so that even a kill leaves nothing. A symbolic link is
    followed, missing folders are made, and a replaced file hands on its permissions.
    """

    last_check: Check | None = None

    def __init__(
        self,
        path: str,
        overwrite: bool = False,
        sync: bool = True,
        mode: int = ANYONE,
        target: str | None = None,
    ) -> None:
        """`target` is the real path, if the caller knows it already."""
        old = check_destination(path, overwrite)
        self._mode = stat.S_IMODE(old.st_mode) if old else mode
        self._path, self._overwrite, self._sync = path, overwrite, sync
        self._target = target or os.path.realpath(path)
        self._folders = _folders_gaining_a_name(self._target)
        folder = self._folders[0]
        self._is_named = False
        self._readers: list[FileSource] = []
        self._promised: os.stat_result | None = None
        self._old: os.stat_result | None = None
        self._is_synced = False
        try:
            if len(self._folders) > 1:
                with suppress(FileExistsError):  # a file in the folder's place fails just below
                    os.makedirs(folder, exist_ok=True)
            descriptor = system.create_nameless(folder, self._mode)
            self._nameless = descriptor is not None
            self._file = self._create_named() if descriptor is None else io.FileIO(descriptor, "r+")
        except OSError as error:
            raise access_error(error, path, "write") from None
        self.sink = FileSink(self._file, path, durable=sync)

    @cached_property
    def _partial(self) -> str:
        return os.path.join(self._folders[0], f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")

    def take_permissions(self, original: os.stat_result) -> None:
        system.copy_permissions(original, self._descriptor)

    def _old_status(self) -> os.stat_result | None:
        try:
            return os.stat(self._target)
        except FileNotFoundError:
            return None

    def _create_named(self) -> io.FileIO:
        return io.FileIO(system.create_named(self._partial, self._mode), "r+")

    def read_back(self) -> FileSource:
        """What has been written so far. It is closed on `commit`, or on leaving the block."""
        self.sink.flush()
        self._readers.append(FileSource(io.FileIO(os.dup(self._file.fileno())), self._path))
        return self._readers[-1]

    def status(self) -> os.stat_result:
        """The finished file's size and modification time, which it keeps under its name."""
        self.sink.flush()
        self._promised = os.fstat(self._file.fileno())
        return self._promised

    def commit(self) -> list[str]:
        """Closes the file and gives it its name. Returns a notice if that is not durable.

        On Windows, nobody may hold the old file open.
        """
        (outcome,) = commit_together([self])
        if isinstance(outcome, BurnstoreError):
            raise outcome
        return outcome

    def start_syncing_if_large(self) -> None:
        """Sets the disk to work on the finished file, so that its commit has less to wait for."""
        if self.sink.size >= _LEAST_SYNCED_EARLY:
            self._start_syncing()

    def _start_syncing(self) -> None:
        if self._sync:
            _codec.start_writeback(self._descriptor, 0, self.sink.size)

    def _finish(self) -> None:
        """Writes what is left, and sets the permissions."""
        self.sink.flush()
        self._close_readers()
        self._old = self._old_status() if self._overwrite else None
        if self._old:
            self.take_permissions(self._old)
        if self._nameless:  # it is linked while open, but FUSE reports a failed write on closing
            os.close(os.dup(self._descriptor))

    def _make_durable(self) -> None:
        self._is_synced = self._sync and system.sync_file(self._descriptor)

    def _take_name(self) -> None:
        if self.last_check:
            self.last_check()
        is_free = self._nameless and not self._old
        if is_free and system.link_nameless(self._descriptor, self._target):
            self._file.close()
            self._is_named = True
            return
        if self._nameless and not system.link_nameless(self._descriptor, self._partial):
            self._copy_to_partial()
            self._finish()
            self._make_durable()
        self._rename_partial()

    def _notices(self, unsynced_folders: set[str]) -> list[str]:
        if not self._sync:
            return []
        if not self._is_synced:
            return [_FILE_NOT_SYNCED]
        return [] if unsynced_folders.isdisjoint(self._folders) else [_FOLDER_NOT_SYNCED]

    @property
    def _descriptor(self) -> int:
        return self._file.fileno()

    def _close_readers(self) -> None:
        while self._readers:
            self._readers.pop().close()

    def _copy_to_partial(self) -> None:
        """Saves a nameless file that may not be linked, as in some sandboxes."""
        with self._file as nameless:
            self._file = self._create_named()
            copy = FileSink(self._file, self._path, self._sync)
            nameless.seek(0)
            while chunk := nameless.read(_COPY_STEP):
                copy.write(chunk)
            copy.flush()

    def _rename_partial(self) -> None:
        # Windows renames no open file, and a network file system reports a failed write on closing.
        self._file.close()
        promised = self._promised
        if promised and os.stat(self._partial).st_mtime_ns != promised.st_mtime_ns:
            with suppress(OSError):  # some file systems stamp a file as it is closed
                os.utime(self._partial, ns=(promised.st_atime_ns, promised.st_mtime_ns))
        rename = system.rename_over if self._overwrite else system.rename_if_free
        rename(self._partial, self._target)
        self._is_named = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_named:
            return
        for tidy in (self._close_readers, self._file.close, lambda: os.unlink(self._partial)):
            with suppress(OSError):
                tidy()


def commit_together(drafts: Sequence[Replacement]) -> list[list[str] | BurnstoreError]:
    """Syncs every file, then names each, then syncs their folders.

    Returns each file's notices, or else the error that has kept it from its name.
    """
    errors: dict[Replacement, BurnstoreError] = {}

    def take_step(step: Callable[[Replacement], None]) -> None:
        for draft in (each for each in drafts if each not in errors):
            try:
                step(draft)
            except BurnstoreError as error:
                errors[draft] = error
            except OSError as error:
                errors[draft] = access_error(error, draft._path, "write")

    take_step(Replacement._finish)
    durable = [draft for draft in drafts if draft._sync and draft not in errors]
    descriptors = [draft._descriptor for draft in durable]
    with group_sync.opened(descriptors, durable[0]._folders[0] if durable else "") as sync_at_once:
        if sync_at_once():
            for draft in durable:
                draft._is_synced = True
        else:
            take_step(Replacement._start_syncing)
            take_step(Replacement._make_durable)
        take_step(Replacement._take_name)
        folders = {folder for draft in durable if draft not in errors for folder in draft._folders}
        unsynced = set() if sync_at_once() else {*filterfalse(system.sync_folder, sorted(folders))}
    return [errors.get(draft) or draft._notices(unsynced) for draft in drafts]
