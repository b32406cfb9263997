"""A path on this machine."""

import errno
import io
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path, PureWindowsPath
from typing import Self, cast

from ..core.errors import FormatError, OptionError, access_error
from ..streams import system
from ..streams.atomic import PARTIAL_SUFFIX, Replacement, check_destination, existing_folder
from ..streams.sinks import Sink, StreamSink
from ..streams.sources import ANYONE, FileSource, Source
from .base import Address, Draft, Location, Status
from .file_objects import FileObject

_ABANDONED_SECONDS = 600
_NO_STEPS = ("", os.curdir, os.pardir)
_DEEPEST_SHARED = 64  # a path asks its folder, and that the one above, on Python's stack


@lru_cache(256)
def _way_to(folder: str, start: str) -> str:
    """Returns what precedes the name of a file in `folder`, in its path relative to `start`."""
    way = os.path.relpath(folder, start).replace(os.sep, "/")
    return "" if way == os.curdir else f"{way}/"


def _as_key(real_name: str) -> str:
    return real_name.casefold() if system.FOLDS_CASE else real_name


class _LocalDraft(Replacement):
    def final_status(self) -> Status:
        found = self.status()
        return Status(found.st_size, found.st_mtime_ns)


class LocalPath(Address):
    is_local = True
    _real: Self | None = None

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
            source = FileSource(file, self.name, whole.name, found)
            # The change time tells a file from another that was given its time of modification.
            source.stamp = found.st_mtime_ns, found.st_ctime_ns
            source.reopen, source.mode = whole.open, stat.S_IMODE(mode)
            return source
        with file:
            if stat.S_ISCHR(mode):  # /dev/zero never ends
                raise FormatError(
                    "this is a device, not a file", path=self.name, hint="Name a file"
                )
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
            return self._status_from(self._stat())
        except OSError as error:
            raise access_error(error, self.name, "read") from None
        except ValueError:  # a null character
            raise access_error(errno.ENOENT, self.name, "read") from None

    def peek(self) -> Status | None:
        try:
            return self._status_from(self._stat())
        except (OSError, ValueError):
            return None

    def _stat(self) -> os.stat_result:
        return os.stat(self.name or os.curdir)

    def _status_from(self, found: os.stat_result) -> Status:
        is_file, is_folder = stat.S_ISREG(found.st_mode), stat.S_ISDIR(found.st_mode)
        has_twins = is_file and found.st_nlink > 1
        identity = self.key if has_twins else system.file_identity(self.name, found)
        is_special = not (is_file or is_folder)
        return Status(
            found.st_size, found.st_mtime_ns, is_folder, is_special, identity, found.st_ctime_ns
        )

    @property
    def globbable(self) -> str:
        return self.name

    @property
    def real(self) -> Self:
        if self._is_real:
            return self
        if self._real is None:
            self._real = self._resolve()
            self._real._is_real = True
        return self._real

    def _resolve(self) -> Self:
        return type(self)(os.path.realpath(self.name))

    @property
    def key(self) -> str:
        return _as_key(self.real.name)

    def shorten(self, real_name: str) -> str:
        if os.path.isabs(real_name):  # unlike a URL
            folder, name = os.path.split(real_name)
            with suppress(ValueError):  # they lie on different drives
                return _way_to(folder, self.real.name) + name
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
                draft.take_permissions(os.stat(self.name))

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
        return cast(Self, _WalkedPath(self.name))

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
        return existing_folder(self._target())  # the temporary folder may be RAM

    def create(
        self, overwrite: bool, sync: bool, read_back: bool = False, mode: int = ANYONE
    ) -> _LocalDraft:
        return _LocalDraft(self.name, overwrite, sync, mode, self._target())

    def _target(self) -> str:
        """Returns the real path to write, by the links and the current folder of this moment."""
        return os.path.realpath(self.name)


class _WalkedPath(LocalPath):
    """A path of one walk, which asks only once what a folder holds and where a link leads.

    The files of a folder share what was found out about the way to it.
    """

    _is_link: bool | None = None
    _key: str | None = None
    _parent: Self | None = None
    _basename: str | None = None
    """Set where the path is its parent's and one plain name."""

    def child(self, name: str) -> Self:
        if known := self._below.get(name):
            return known
        above, _, last = name.rpartition("/")
        if above.count("/") > _DEEPEST_SHARED:
            return super().child(name)
        self._below[name] = child = self.child(above).child(last) if above else self._step(last)
        return child

    @cached_property
    def _below(self) -> dict[str, Self]:
        return {}

    @cached_property
    def _prefix(self) -> str | None:
        """What precedes a child's name, if taking that off again gives this very path."""
        if not system.RESOLVES_STEPWISE or self.name.count(os.sep) > _DEEPEST_SHARED:
            return None
        if self._basename:
            return self.name + os.sep
        prefix = os.path.join(self.name, "")
        return prefix if os.path.dirname(prefix) == self.name else None

    def _step(self, name: str) -> Self:
        if self._prefix is None or name in _NO_STEPS:
            return super().child(name)
        child = type(self)(self._prefix + name)
        child._parent, child._basename = self, name
        return child

    @cached_property
    def _links(self) -> dict[str, bool]:
        """Says for each name in this folder, in order, whether it is a link."""
        try:
            with os.scandir(self.name or os.curdir) as entries:
                return dict(sorted([(entry.name, entry.is_symlink()) for entry in entries]))
        except OSError as error:
            raise access_error(error, self.name, "read") from None

    def names(self) -> list[str]:
        return list(self._links)

    def is_known_absent(self) -> bool:
        listed = vars(self.parent()).get("_links") if self._basename else None
        return listed is not None and self._basename not in listed

    def children(self) -> list[Self]:
        children = list(map(self.child, self._links))
        for child, is_link in zip(children, self._links.values(), strict=True):
            child._is_link = is_link
        return children

    def is_link(self) -> bool:
        if self._is_link is None:
            self._is_link = super().is_link()
        return self._is_link

    def _stat(self) -> os.stat_result:
        if self._is_link is None and self._basename:  # then one call answers `is_link` too
            self._is_link = False
            found = os.lstat(self.name)
            self._is_link = stat.S_ISLNK(found.st_mode)
            if not self._is_link:
                return found
        return super()._stat()

    @property
    def basename(self) -> str:
        return self._basename or super().basename

    @property
    def key(self) -> str:
        if self._key is None:
            above = self.parent().real._prefix if self._basename and not self.is_link() else None
            self._key = _as_key(f"{above}{self._basename}" if above else self.real.name)
        return self._key

    def parent(self) -> Self:
        if self._parent is None:
            self._parent = super().parent()
        return self._parent

    def _resolve(self) -> Self:
        if self._basename and not self.is_link():
            return self.parent().real._step(self._basename)
        return super()._resolve()

    def absolute(self) -> Self:
        return (
            self.parent()._absolute._step(self._basename) if self._basename else super().absolute()
        )

    @cached_property
    def _absolute(self) -> Self:
        return self.absolute()

    def remembering(self) -> Self:
        return self

    def _target(self) -> str:
        return self.real.name

    def __reduce__(self) -> tuple[object, ...]:
        is_resolved = self._real or self._key
        return (_walked, (self.name, self.real.name)) if is_resolved else (type(self), (self.name,))


def _walked(name: str, real_name: str) -> _WalkedPath:
    """Rebuilds a path in a worker, which writes where the batch has checked for clashes."""
    path = _WalkedPath(name)
    path._real = _WalkedPath(real_name, is_real=True)
    return path
