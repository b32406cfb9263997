"""Everything that differs between operating systems and file systems.

A call that only buys something (speed, durability, a lock, an owner) may be missing or refused.
Its function then says so in its result, and the caller goes on. A failing disk still raises.
"""

import errno
import math
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import Popen

CAN_REPLACE_OPEN_FILES = sys.platform != "win32"
FOLDS_CASE = sys.platform in ("darwin", "win32")
"""Whether names that differ only in case are, as a rule, one file."""

RESOLVES_STEPWISE = sys.platform != "win32"
"""Whether only links change a path's real name. Windows also has junctions and short names."""

FileIdentity = tuple[int, int] | str

# EPERM is a sandbox's answer. EROFS and EACCES are left out: they also report a write that failed.
_REFUSALS = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EPERM}
# ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER, ERROR_CALL_NOT_IMPLEMENTED
_WINDOWS_REFUSALS = {1, 50, 87, 120}
_OWN_PROCESS = "/proc/self"
_RENAME_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)
_LOCK_PAUSE = 0.005


def usable_cores() -> int:
    """How many cores this process may keep busy, within its affinity and its container's quota."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            cores = len(os.sched_getaffinity(0))
        cores = min(cores, _quota_in_cores(_OWN_PROCESS) or cores)
    return cores


def most_open_files() -> int:
    """How many files this process may hold open."""
    if sys.platform == "win32":
        return 512
    most = os.sysconf("SC_OPEN_MAX")
    return most if most > 0 else sys.maxsize


@cache
def _quota_in_cores(process_folder: str) -> int | None:
    """The tightest CPU quota on the process's control groups, rounded up."""
    quotas = []
    with suppress(OSError, ValueError):
        for group in _control_groups(process_folder):
            for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                with suppress(OSError, ValueError, ZeroDivisionError):
                    words = " ".join(_read_text(f"{group}/{name}") for name in names).split()
                    quota, period = map(int, words)  # no limit is spelled "max", or -1
                    if quota > 0:
                        quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _control_groups(process_folder: str) -> Iterator[str]:
    """The folders of the groups that can limit the process's CPU time: its own, and those above."""
    own = {}
    for line in _read_text(f"{process_folder}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = path
    for line in _read_text(f"{process_folder}/mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        version = file_system.partition(" ")[0]
        if version in own:
            # A container often has only its own part of the hierarchy mounted.
            root, folder = mount.split()[3:5]
            yield folder
            for name in filter(None, own[version].removeprefix(root).split("/")):
                yield (folder := f"{folder}/{name}")


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def file_identity(path: str, status: os.stat_result) -> FileIdentity:
    """A value that is equal for two paths to one file. Some file systems number every file 0."""
    if status.st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def is_on_a_disk(descriptor: int) -> bool:
    """Memory, network and FUSE file systems have no device, and gain by their cache."""
    return sys.platform == "linux" and os.major(os.fstat(descriptor).st_dev) != 0


def create_nameless(folder: str, mode: int) -> int | None:
    """Opens a file in `folder` that vanishes unless it is linked. None where there are none."""
    if hasattr(os, "O_TMPFILE") and _shows_descriptors(_OWN_PROCESS):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


@cache
def _shows_descriptors(process_folder: str) -> bool:
    return os.path.isdir(f"{process_folder}/fd")


def link_nameless(descriptor: int, path: str) -> bool:
    """Gives a nameless file a name that is free. False if it is taken, or links are refused."""
    try:
        # Giving a folder's descriptor makes Python follow the link; the path ignores it.
        os.link(f"{_OWN_PROCESS}/fd/{descriptor}", path, src_dir_fd=descriptor)
    except OSError:
        return False
    return True


def create_named(path: str, mode: int) -> int:
    """Opens a file that does not exist yet, to write it and read it back."""
    flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
    if sys.platform == "win32":
        flags |= os.O_BINARY
        mode |= stat.S_IWRITE  # a read-only file could not be removed again
    return os.open(path, flags, mode)


def copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """Hands on as much of a file's owner and mode as the user and the file system allow."""
    if sys.platform != "win32":
        new = os.fstat(descriptor)
        if (new.st_uid, new.st_gid, new.st_mode) == (old.st_uid, old.st_gid, old.st_mode):
            return
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def copy_range(source: int, offset: int, count: int, destination: int) -> int | None:
    """Has the kernel copy up to `count` bytes between descriptors. None if it will not."""
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        with suppress(OSError):  # another file system, or a fault that plain reading will name
            return os.copy_file_range(source, destination, count, offset)
    return None


def write_gathered(descriptor: int, parts: Sequence[bytes | bytearray | memoryview]) -> int:
    """Writes buffers in one call. Returns how many bytes were taken, which may be none."""
    if sys.platform != "win32":
        with suppress(OSError):  # too many buffers, or a fault that plain writing will name
            return os.writev(descriptor, parts)
    return 0


def will_read(descriptor: int, offset: int, count: int) -> None:
    """Has the system start fetching a range, where it takes such hints."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, count, os.POSIX_FADV_WILLNEED)


def rename_over(old: str, new: str) -> None:
    """Renames a closed file, replacing whatever has the name."""
    _rename_patiently(os.replace, old, new)


def rename_if_free(old: str, new: str) -> None:
    """Renames a closed file, or raises `FileExistsError`, so that of two writers one wins.

    A file system without links leaves a moment between the look and the rename.
    """
    if sys.platform == "win32":
        _rename_patiently(os.rename, old, new)  # which replaces nothing there
        return
    try:
        os.link(old, new)
    except OSError:
        if os.path.lexists(new):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(old, new)
    else:
        with suppress(OSError):
            os.unlink(old)


def _rename_patiently(rename: Callable[[str, str], None], old: str, new: str) -> None:
    """On Windows, a virus scanner or an indexer holds a new file open for a moment."""
    if not CAN_REPLACE_OPEN_FILES:
        for pause in _RENAME_PAUSES:
            with suppress(PermissionError):
                return rename(old, new)
            time.sleep(pause)
    return rename(old, new)


def sync_file(descriptor: int) -> bool:
    """Waits until a file's data would survive a power cut. False if that is refused."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # `os.fsync` gives EBADF both for a refusal and for a failing disk.
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        if ctypes.WinDLL("kernel32", use_last_error=True).FlushFileBuffers(handle):
            return True
        if (code := ctypes.get_last_error()) not in _WINDOWS_REFUSALS:
            raise ctypes.WinError(code)
        return False
    elif sys.platform == "darwin":
        import fcntl

        # There `fsync` stops at the drive's cache, so it is only the second best.
        if _is_granted(lambda: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)):
            return True
        _is_granted(lambda: os.fsync(descriptor))
        return False
    else:
        return _is_granted(lambda: os.fsync(descriptor))


def _is_granted(call: Callable[[], object]) -> bool:
    try:
        call()
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        return False
    return True


def sync_folder(folder: str) -> bool:
    """Waits until a folder's names would survive a power cut. False if that fails in any way."""
    if sys.platform == "win32":  # Python cannot open a folder there
        return True
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            return sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return False


@contextmanager
def exclusive_lock(file: IO[bytes]) -> Iterator[bool]:
    """Waits for an open file's lock and holds it. Gives False where locks are refused.

    Windows and SMB also keep whoever lacks the lock from reading the file.
    """
    held = _lock(file)
    try:
        yield held
    finally:
        if held:
            _unlock(file)


if sys.platform == "win32":

    def _lock(file: IO[bytes]) -> bool:
        import portalocker

        while True:  # Windows' own waiting sleeps a second at a time, and then gives up
            try:
                portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            except portalocker.AlreadyLocked:
                time.sleep(_LOCK_PAUSE)
            except portalocker.LockException:
                return False
            else:
                return True

    def _unlock(file: IO[bytes]) -> None:
        import portalocker

        with suppress(portalocker.LockException):  # closing the file releases it too
            portalocker.unlock(file)

else:  # importing portalocker would take a sixth of a worker's start

    def _lock(file: IO[bytes]) -> bool:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            return False
        return True

    def _unlock(file: IO[bytes]) -> None:
        import fcntl

        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def is_safe_to_fork() -> bool:
    """Whether this process is known to have a single thread, counting those of C libraries."""
    with suppress(OSError):
        return sys.platform == "linux" and len(os.listdir(f"{_OWN_PROCESS}/task")) == 1
    return False


def ask_to_stop(process: "Popen[bytes]") -> None:
    """Signals a process in a way that lets it tidy up. Windows has no such signal."""
    if sys.platform != "win32":
        process.terminate()


def kill_group(process: "Popen[bytes]") -> None:
    """Ends a process that leads a session, with its children. Windows ends only the process."""
    if sys.platform == "win32":
        process.kill()
    else:
        import signal

        with suppress(ProcessLookupError, PermissionError):  # it has just ended
            os.killpg(process.pid, signal.SIGKILL)
