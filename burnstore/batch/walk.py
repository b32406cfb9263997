"""The walk from files, globs and folders to the files that they stand for, each file once."""

import errno
import fnmatch
import posixpath
import re
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing, suppress
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from ..core.errors import BurnstoreError, FileAccessError
from ..core.limits import Limits
from ..locations.base import Location, Status
from ..streams.atomic import PARTIAL_SUFFIX
from ..training.recognition import suggests_checkpoint
from .journal import JOURNAL_NAME
from .skips import Skips

_MAGIC = re.compile("[*?[]")
_INDEX = ".index.json"
_NUMBER = re.compile("([0-9]+)")
_VERSION_CONTROL = (".git", ".hg", ".svn", ".jj", ".bzr", ".pijul")
_BUILD_OUTPUT = ("node_modules", "__pycache__")
_MARKS_OF_BUILD_OUTPUT = {"CACHEDIR.TAG", ".rustc_info.json", "pyvenv.cfg"}


class Reach(Enum):
    """How much of a tree a walk takes in."""

    CHECKPOINTS = auto()
    """No hidden folders. An index stands for its shards."""
    FILES = auto()
    """Every file of a project, but for build output and version control."""
    FILES_AND_LINKS = auto()
    """The same, with each link as a link: one to a folder is not followed."""


class Found(NamedTuple):
    place: Location
    relative: str
    """Its place below the folder that was named, or below a glob's last plain folder."""
    status: Status | None = None
    named: bool = False
    """Whether the user gave this very path."""
    linked: bool = False
    """Whether the way to it led through a link."""
    shards: tuple[Status, ...] = ()
    """Of the files that it lists, if it is the index of a sharded checkpoint."""
    passed_over: str | None = None
    """Why it is not to be opened."""
    is_alias: bool = False
    """Whether it is passed over as another name for what is found elsewhere."""
    is_left_out: bool = False
    """Whether a rule of ours passes it over, although a copy of the tree would have it."""
    is_link: bool = False
    """Whether it is a link that may be kept as one."""
    is_log: bool = False
    """Whether it is a log of Burn's `Learner`, which goes wherever the checkpoints go."""
    is_globbed: bool = False
    """Whether a glob found it, and so may have left out what lies around it."""
    error: str | None = None

    @property
    def is_metric(self) -> bool:
        """Whether it is one of the `Learner`'s own lists of numbers, which need not be opened."""
        return self.is_log and self.relative.endswith(".log")

    @property
    def size(self) -> int:
        if self.shards:
            return sum(each.size for each in self.shards)
        return self.status.size if self.status else 0


class _Step(NamedTuple):
    place: Location
    relative: str
    pattern: tuple[str, ...]
    """The parts of a glob that are still to match. With none, all that is here is wanted."""
    linked: bool = False

    def into(self, child: Location, pattern: tuple[str, ...]) -> "_Step":
        if (name := child.basename) not in ("", ".", ".."):
            relative = f"{self.relative}/{name}" if self.relative else name
            return _Step(child, relative, pattern, self.linked)
        relative = posixpath.normpath(posixpath.join(self.relative, name))
        if relative.partition("/")[0] == "..":  # or its output would leave the output folder
            relative = posixpath.basename(relative)
        return _Step(child, "" if relative in (".", "..") else relative, pattern, self.linked)


def find(
    sources: Iterable[Location],
    out: Location | None = None,
    skips: Skips | None = None,
    reach: Reach = Reach.CHECKPOINTS,
) -> list[Found]:
    """Lists files in the order given, and by name within a folder. `out` is not entered unasked."""
    walks = (_FolderWalk(source, out, skips or Skips(()), reach) for source in sources)
    found = [each for walk in walks for each in walk.run()]
    return _without_repeats(with_shards(found) if reach is Reach.CHECKPOINTS else found)


class Projects:
    """Tells which project a path is in: the outermost folder with a Cargo.toml or a repository."""

    def __init__(self, found: Iterable[Found]) -> None:
        marks = (e.place for e in found if e.place.basename in ("Cargo.toml", *_VERSION_CONTROL))
        self._folders = {mark.parent().name for mark in marks}

    def of(self, file: Location) -> str | None:
        project, folder = None, file.parent()
        while True:
            project = folder.name if folder.name in self._folders else project
            if folder.name == (folder := folder.parent()).name:
                return project


def in_numeric_order(path: str) -> list[tuple[list[str | int], str]]:
    """A key that sorts paths step by step, with `model-9` before `model-10`."""
    return list(map(_numbers_in, path.split("/")))


@lru_cache(1024)
def _numbers_in(step: str) -> tuple[list[str | int], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(_NUMBER.split(step))], step


class _FolderWalk:
    """Visits each folder once, and links last, so that a file is found under its own name."""

    def __init__(self, source: Location, out: Location | None, skips: Skips, reach: Reach) -> None:
        self._source, self._skips, self._reach = source, skips, reach
        self._base, self._pattern = _split_glob(source)
        outside = out and not self._base.is_within(out) and out.peek()
        self._out = outside.identity if outside else None
        self._visited: dict[tuple[Hashable, tuple[str, ...]], Location] = {}
        self._waiting: deque[_Step] = deque()
        self._has_matched = not self._pattern

    def run(self) -> list[Found]:
        self._waiting.append(_Step(self._base, "", self._pattern, self._base.is_link()))
        found: dict[str, Found] = {}
        while self._waiting:
            for each in self._visit(self._waiting.popleft()):
                found.setdefault(each.place.name, each)
        if not self._has_matched:
            name = self._source.name
            error = BurnstoreError("nothing matches this glob", path=name, hint="Check the path")
            found.setdefault(name, Found(self._source, "", error=str(error)))
        return sorted(found.values(), key=lambda each: in_numeric_order(each.relative))

    def _visit(self, step: _Step) -> Iterator[Found]:
        place, is_wanted = step.place, not step.pattern
        is_named = place is self._source
        relative = step.relative or place.basename
        here = Found(place, relative, None, is_named, step.linked, is_globbed=bool(self._pattern))
        if _is_ours(place.basename):
            if is_named:
                yield here._replace(passed_over="it is a batch's own journal or partial file")
            return
        if self._reach is Reach.FILES_AND_LINKS and is_wanted and not is_named and place.is_link():
            here = here._replace(is_link=True)
        try:
            status = place.status()
        except FileAccessError as error:
            is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
            if is_absent and not (is_named or (is_wanted and place.is_link())):
                return
            here = here._replace(error=str(error))
            if is_absent and not (is_named or suggests_checkpoint(place.basename)):
                here = here._replace(error=None, passed_over="it is a link to nothing")
            status = None
        is_folder = status is not None and status.is_folder
        if status and not (is_folder or is_wanted):
            return
        self._has_matched |= is_wanted
        if glob := self._skips.match(place, step.relative if is_folder else here.relative):
            self._has_matched = True
            yield Found(place, here.relative, passed_over=f"it matches the skipped glob '{glob}'")
        elif status is None:
            yield here
        elif place is not self._base and (reason := self._why_left_out(place, is_folder)):
            yield here._replace(passed_over=reason, is_left_out=True, is_link=False)
        elif is_folder and here.is_link:
            yield here._replace(passed_over="it is a link to a folder")
        elif is_folder:
            try:
                yield from self._enter(step, here, status)
            except FileAccessError as error:
                yield here._replace(error=str(error))
        elif status.is_file:
            yield here._replace(status=status)
        else:
            yield here._replace(passed_over="it is a pipe, a socket or a device", is_left_out=True)

    def _why_left_out(self, place: Location, is_folder: bool) -> str | None:
        """Says why a walk of whole projects leaves this out, if it does."""
        if self._reach is Reach.CHECKPOINTS:
            return None
        if place.basename in _VERSION_CONTROL:
            return "it belongs to version control"
        return "it is build output" if is_folder and _is_build_output(place) else None

    def _enter(self, step: _Step, here: Found, status: Status) -> Iterator[Found]:
        folder = step.place
        if folder is not self._base:
            if status.identity == self._out:
                return
            if folder.is_link() and folder.parent().is_within(folder):
                if not folder.is_within(self._base):
                    yield here._replace(
                        passed_over="it is a link to a parent folder", is_alias=True
                    )
                return
            # Git keeps a copy of each LFS file under a name of its own.
            is_hidden = step.relative and here.relative.rpartition("/")[2][0] == "."
            if is_hidden and not step.pattern and self._reach is Reach.CHECKPOINTS:
                reason = "a hidden folder is skipped unless you pass it as a source"
                yield here._replace(passed_over=reason, is_left_out=True)
                return
        if first := self._visited.get((status.identity, step.pattern)):
            if step.linked and first.name != folder.name:
                yield here._replace(passed_over=f"it is the same as {first.name}", is_alias=True)
            return
        self._visited[status.identity, step.pattern] = folder
        for child, pattern in _matches(folder, step.pattern):
            if child is folder:
                self._waiting.appendleft(step._replace(pattern=pattern))
            elif child.is_link():
                self._waiting.append(step.into(child, pattern)._replace(linked=True))
            else:
                self._waiting.appendleft(step.into(child, pattern))


def _is_build_output(folder: Location) -> bool:
    if folder.basename == "target" and folder.parent().child("Cargo.toml").peek():
        return True
    if folder.basename in _BUILD_OUTPUT:
        return True
    with suppress(FileAccessError):  # which entering it reports
        return not _MARKS_OF_BUILD_OUTPUT.isdisjoint(folder.names())
    return False


def _is_ours(name: str) -> bool:
    return name.startswith(JOURNAL_NAME) or name.endswith(PARTIAL_SUFFIX)


def _split_glob(source: Location) -> tuple[Location, tuple[str, ...]]:
    """The last plain folder and the parts after it. A name that exists is no glob."""
    base, parts = source, deque[str]()
    while _MAGIC.search(base.globbable) and not (base.is_link() or base.peek()):
        if (parent := base.parent()).globbable == base.globbable:
            break
        parts.appendleft(base.basename)
        base = parent
    return base, tuple(parts)


def _matches(
    folder: Location, pattern: tuple[str, ...]
) -> Iterator[tuple[Location, tuple[str, ...]]]:
    """What in a folder fits the pattern's first part, each with the parts that remain."""
    if pattern in ((), ("**",)):
        yield from ((child, ()) for child in folder.children())
        return
    part, rest = pattern[0], pattern[1:]
    if part in ("", ".", "**"):
        yield folder, rest
    elif not _MAGIC.search(part):
        yield folder.child(part), rest
    if not _MAGIC.search(part):
        return
    for child in folder.children():
        is_shown = part.startswith(".") or not child.basename.startswith(".")
        if is_shown and fnmatch.fnmatch(child.basename, part):
            yield child, pattern if part == "**" else rest


def _shards_of(index: Location) -> tuple[Status, ...]:
    """Nothing, if the index is amiss: reading it as a checkpoint will say how."""
    from ..formats.shards import weight_map

    with suppress(BurnstoreError, RecursionError), closing(index.open()) as source:
        names = sorted(set(weight_map(source, Limits()).values()))
        return tuple(filter(None, (index.parent().child(name).peek() for name in names)))
    return ()


def with_shards(found: list[Found]) -> list[Found]:
    """An index stands for its shards, which are then no checkpoints of their own."""
    found = [
        each._replace(shards=_shards_of(each.place))
        if each.size and each.place.basename.endswith(_INDEX)
        else each
        for each in found
    ]
    index_of = {shard.identity: each.place.basename for each in found for shard in each.shards}
    return [
        each._replace(passed_over=f"it is a shard of {index_of[each.status.identity]}")
        if each.status and not each.shards and each.status.identity in index_of
        else each
        for each in found
    ]


def _without_repeats(found: list[Found]) -> list[Found]:
    """Of a file's names, the first that leads through no link stands for it."""
    identities = list(map(_identity_of, found))
    if len(set(identities)) == len(found):
        return found
    by_path: dict[tuple[str, Hashable], Found] = {}
    for each, identity in zip(found, identities, strict=True):
        key = each.place.absolute().name, identity
        first = by_path.setdefault(key, each)
        if each.named and not first.named:
            by_path[key] = first._replace(named=True)
    chosen: dict[Hashable, Found] = {}
    for (_, identity), each in sorted(by_path.items(), key=lambda item: item[1].linked):
        chosen.setdefault(identity, each)
    unique = []
    for (_, identity), each in by_path.items():
        if each.status and not each.passed_over and (first := chosen[identity]) is not each:
            reason = f"it is the same as {first.place.name}"
            unique.append(each._replace(passed_over=reason, is_alias=True))
        else:
            unique.append(each)
    return unique


def _identity_of(found: Found) -> Hashable:
    # Two revisions in a hub's cache can share one index, and differ in their shards.
    shards = tuple(shard.identity for shard in found.shards) if found.shards else ()
    return (found.status.identity, shards) if found.status else None
