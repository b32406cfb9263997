"""Where readers get bytes. Every source is read at an offset, so threads can share one."""

import io
import mmap
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import IO

from ..core.errors import BurnstoreError, FormatError, access_error
from .forks import renew_after_fork
from .workers import Workers

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the bytes done and the bytes in all."""

ANYONE = 0o666
"""The permissions of a file that nothing makes private, before the umask."""
_OWNER = 0o600
_LONGEST_READ = 16 << 20  # so that Ctrl-C is heard inside a large tensor
_SPOOL_IN_MEMORY = 4 << 20


class Source:
    name: str
    size: int
    stamp: object = None
    """With `size`, what tells this version of the file from another."""
    mode: int = ANYONE
    """The permissions of a file that was named by its path."""
    reopen: Callable[[], "Source"] | None = None
    """Opens the same place in any process. It is all that pickling keeps of the bytes."""
    pass_over: Callable[[int, int], None] | None = None
    """Where coming back is dear, wants the offset and size of each tensor that an index skips."""

    def read_into(self, offset: int, out: memoryview) -> None:
        """Fills `out`, or raises."""
        raise NotImplementedError

    def view(self, offset: int, count: int) -> memoryview | None:
        raise NotImplementedError

    def read(self, offset: int, count: int) -> bytearray:
        """At most `count` bytes: fewer where the source ends."""
        data = bytearray(max(0, min(count, self.size - offset)))
        self.read_into(offset, memoryview(data))
        return data

    def chunks(self, step: int, offset: int = 0) -> Iterator[bytearray]:
        return (self.read(start, step) for start in range(offset, self.size, step))

    def require_unchanged(self) -> None:
        """Raises if someone wrote to the source after it was opened."""

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[object, ...]:
        if self.reopen is None:
            raise TypeError(
                f"cannot pickle tensors that lie in {self.name}: open them by a path or a URL"
            )
        return _Reopened, (self.name, self.size, self.stamp, self.reopen), {"mode": self.mode}

    def _changed(self, how: str, offset: int | None = None) -> FormatError:
        return changed(self.name, how, offset)

    def _closed(self) -> BurnstoreError:
        return BurnstoreError(
            "the checkpoint is closed",
            path=self.name,
            hint="Read its tensors inside the `with` block",
        )


def changed(name: str, how: str = "changed", offset: int | None = None) -> FormatError:
    return FormatError(
        f"the file {how} while it was being read",
        path=name,
        offset=offset,
        hint="Wait until nothing is writing it, then try again",
    )


def mode_for_output(sources: Iterable[Source]) -> int:
    """Returns permissions that allow others no more than every source does."""
    mode = ANYONE
    for source in sources:
        mode &= source.mode
    return mode | _OWNER


class Borrowed(Source):
    """Another source from `start` on. Its owner closes it."""

    def __init__(self, inner: Source, start: int = 0) -> None:
        self.name, self.size = inner.name, max(inner.size - start, 0)
        self._inner, self._start = inner, start

    def read_into(self, offset: int, out: memoryview) -> None:
        self._inner.read_into(self._start + offset, out)

    def view(self, offset: int, count: int) -> memoryview | None:
        return self._inner.view(self._start + offset, count)

    def require_unchanged(self) -> None:
        self._inner.require_unchanged()


def _open_again(source: Source) -> Source:
    assert source.reopen
    found = source.reopen()
    if (found.size, found.stamp) != (source.size, source.stamp):
        found.close()
        raise FormatError(
            "the file changed after this checkpoint was opened",
            path=source.name,
            hint="Open it again",
        )
    return found


class Intermittent(Source):
    """Takes the place of an open file, and holds no descriptor between its reads."""

    def __init__(self, file: Source) -> None:
        self.name, self.size, self.mode = file.name, file.size, file.mode
        self.stamp, self.reopen = file.stamp, file.reopen
        self._is_closed = False
        file.close()

    def _opened(self) -> "closing[Source]":
        if self._is_closed:
            raise self._closed()
        return closing(_open_again(self))

    def read_into(self, offset: int, out: memoryview) -> None:
        with self._opened() as file:
            file.read_into(offset, out)

    def view(self, offset: int, count: int) -> None:
        return None  # a mapping would hold a descriptor

    def require_unchanged(self) -> None:
        with self._opened():
            pass

    def close(self) -> None:
        self._is_closed = True


class _Reopened(Source):
    """An unpickled source. It opens on first use, as an error in unpickling can hang a pool."""

    def __init__(self, name: str, size: int, stamp: object, reopen: Callable[[], Source]) -> None:
        self.name, self.size, self.stamp, self.reopen = name, size, stamp, reopen
        self._lock = threading.Lock()
        self._inner: Source | None = None
        self._is_closed = False
        renew_after_fork(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def _opened(self) -> Source:
        with self._lock:
            if self._is_closed or self.reopen is None:
                raise self._closed()
            if self._inner is None:
                self._inner = _open_again(self)
            return self._inner

    def read_into(self, offset: int, out: memoryview) -> None:
        self._opened().read_into(offset, out)

    def view(self, offset: int, count: int) -> memoryview | None:
        return self._opened().view(offset, count)

    def require_unchanged(self) -> None:
        if self._inner:
            self._inner.require_unchanged()

    def close(self) -> None:
        self._is_closed = True
        if self._inner:
            self._inner.close()


class MemorySource(Source):
    def __init__(self, data: bytes | bytearray | memoryview, name: str = "<bytes>") -> None:
        view = memoryview(data)
        self._bytes = (
            view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))
        )
        self.name = name
        self.size = len(self._bytes)

    def read_into(self, offset: int, out: memoryview) -> None:
        if out and len(out) > self.size - offset:
            raise self._changed("ended", self.size)
        out[:] = self._bytes[offset : offset + len(out)]

    def view(self, offset: int, count: int) -> memoryview:
        return self._bytes[offset : offset + count]


class FileSource(Source):
    """Reads rather than maps, because a mapped file that someone truncates kills the process."""

    def __init__(
        self,
        file: io.FileIO,
        name: str,
        path: str | None = None,
        status: os.stat_result | None = None,
    ) -> None:
        """`path` is where the file lies, if `name` does not say so from every current folder."""
        self.name, self._path = name, path or name
        self._file = file
        self._lock = threading.Lock()
        self._mapped: memoryview | None = None
        self._known = status or os.fstat(self.fileno())
        self.size = self._known.st_size
        renew_after_fork(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def fileno(self) -> int:
        if self._file.closed:
            raise self._closed()
        return self._file.fileno()

    def _read_some(self, offset: int, out: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.fileno(), (out,), offset)
        with self._lock:
            os.lseek(self.fileno(), offset, os.SEEK_SET)
            return self._file.readinto(out) or 0

    def read_into(self, offset: int, out: memoryview) -> None:
        done = 0
        while done < len(out):
            try:
                count = self._read_some(offset + done, out[done : done + _LONGEST_READ])
            except OSError as error:
                raise access_error(error, self.name, "read") from None
            if count == 0:
                raise self._changed("shrank", offset + done)
            done += count
        self.require_unchanged()

    def view(self, offset: int, count: int) -> memoryview | None:
        with self._lock:
            self.require_unchanged()
            if self._mapped is None:
                try:
                    mapping = mmap.mmap(self.fileno(), self.size, access=mmap.ACCESS_READ)
                except (OSError, ValueError):
                    return None
                self._mapped = memoryview(mapping)
            return self._mapped[offset : offset + count]

    def require_unchanged(self) -> None:
        known, now = self._known, os.fstat(self.fileno())
        if now.st_size != self.size or now.st_mtime_ns != known.st_mtime_ns:
            raise self._changed("shrank" if now.st_size < self.size else "changed")
        # A writer can put the time of modification back, as `cp -p` does, but not this one.
        # Linking, moving or replacing the file also changes it, and leaves our bytes alone.
        if now.st_ctime_ns != known.st_ctime_ns:
            if now.st_nlink == known.st_nlink and self._is_at_its_path(now):
                raise self._changed("changed")
            self._known = now

    def _is_at_its_path(self, own: os.stat_result) -> bool:
        try:
            return os.path.samestat(os.stat(self._path), own)
        except (OSError, ValueError):
            return False

    def close(self) -> None:
        self._mapped = None  # the mapping lives on for as long as an array views it
        self._file.close()

    def __del__(self) -> None:
        self._file.close()  # a store's snapshots outlive it, and nobody is left to close them


def _append(file: IO[bytes], chunk: bytes) -> None:
    if chunk[-1:] == b"\0" and chunk == bytes(len(chunk)):
        file.seek(len(chunk), os.SEEK_CUR)  # a hole, so that a bomb fills no disk
    else:
        file.write(chunk)


def spool(chunks: Iterable[bytes], name: str, folder: str | None, overlap: bool = False) -> Source:
    """Keeps a small stream in memory, and a large one in a nameless file in `folder`.

    With `overlap`, a second thread writes while this one makes the next chunk.
    """
    chunks = iter(chunks)
    head, size = list[bytes](), 0
    for chunk in filter(None, chunks):
        head.append(bytes(chunk))
        if (size := size + len(chunk)) > _SPOOL_IN_MEMORY:
            break
    else:
        return MemorySource(b"".join(head), name)

    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(head)
            del head
            with Workers[None](1 if overlap else 0, backlog=3) as writer:
                for _ in writer.run(partial(_append, file, chunk) for chunk in chunks):
                    pass
            file.truncate()
            return FileSource(io.FileIO(os.dup(file.fileno())), name)
    except BurnstoreError:
        raise
    except OSError as error:
        where = folder or tempfile.gettempdir()
        raise access_error(error, name, f"unpack it into {where}") from None
