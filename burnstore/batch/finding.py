"""From files, globs and folders to the files that they stand for."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ..core.errors import BurnstoreError, access_error
from ..core.limits import Limits
from ..streams.atomic import PARTIAL_SUFFIX
from ..streams.locations import locate
from ..streams.system import FileIdentity, file_identity
from .journal import JOURNAL_NAME

# `.bin` and `.json` promise nothing, unless the name is one that Burn's trainer gives.
_PROMISING = re.compile(
    r"(?!\._)(.*\.(mpk|mpk\.gz|bpk|safetensors)|(model|optim|scheduler)-[0-9]+\.bin(\.gz)?)",
    re.IGNORECASE | re.DOTALL,
)
_MAGIC = re.compile("[*?[]")
_INDEX = ".index.json"


@dataclass(frozen=True)
class Found:
    path: str
    relative: str
    """Its place below the folder that was named, or below a glob's last plain folder."""
    size: int = 0
    named: bool = False
    """Whether the user gave this very path."""
    shards: tuple[str, ...] = ()
    """The files that it lists, if it is the index of a sharded checkpoint."""
    passed_over: str | None = None
    """Why it is not to be opened."""
    error: str | None = None


def promises_checkpoint(path: str) -> bool:
    """Whether it would be a fault, and not a matter of course, if the file were none."""
    return _PROMISING.fullmatch(os.path.basename(path)) is not None


def find(given: Iterable[str], skipped_folder: str | None = None) -> list[Found]:
    """In the order given, and by name within a folder. `skipped_folder` is not entered unasked."""
    skipped = set()
    with suppress(OSError):
        if skipped_folder:
            skipped = {file_identity(skipped_folder, os.stat(skipped_folder))}
    found: list[Found] = []
    for path in given:
        if os.path.lexists(path) or not _MAGIC.search(path):
            relative = "" if os.path.isdir(path) else os.path.basename(path)
            found += _visit(path, relative, skipped, named=True)
        else:
            found += _expand(path, skipped_folder, skipped)
    return _with_shards(list({(each.path, each.relative): each for each in found}.values()))


def _expand(pattern: str, skipped_folder: str | None, skipped: set[FileIdentity]) -> list[Found]:
    base = os.path.dirname(_MAGIC.split(pattern)[0]) or os.curdir
    matches = sorted(glob.glob(pattern, recursive=True))
    if skipped_folder and not is_within(base, skipped_folder):
        matches = [match for match in matches if not is_within(match, skipped_folder)]
    found: list[Found] = []
    for match in map(os.path.normpath, matches):
        relative = os.path.relpath(match, base)
        if relative.split(os.sep)[0] == os.pardir:  # or its output would leave the output folder
            relative = os.path.basename(match)
        found += _visit(match, "" if relative == os.curdir else relative, skipped)
    if matches:
        return found
    error = BurnstoreError("nothing matches this glob", path=pattern, hint="Check the path")
    return [Found(pattern, pattern, error=str(error))]


def is_within(path: str, folder: str) -> bool:
    inside = os.path.join(os.path.realpath(folder), "")
    return os.path.join(os.path.realpath(path), "").startswith(inside)


def _visit(
    path: str, relative: str, skipped: set[FileIdentity], named: bool = False
) -> Iterator[Found]:
    """Links are followed, except back into a folder that is being walked."""
    name = os.path.basename(path)
    if name == JOURNAL_NAME or name.endswith(PARTIAL_SUFFIX):
        return
    try:
        status = os.stat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and relative and file_identity(path, status) in skipped:
            return
        # Git keeps a copy of each LFS file under a name of its own.
        is_hidden = is_folder and bool(relative) and name.startswith(".")
        children = sorted(os.listdir(path)) if is_folder and not is_hidden else []
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP) and not (named or promises_checkpoint(path)):
            yield Found(path, relative, passed_over="it is a link to nothing")
        else:
            yield Found(path, relative, error=str(access_error(error, path, "read")))
        return
    if is_hidden:
        yield Found(path, relative, passed_over="a hidden folder is entered only if it is named")
    elif is_folder:
        skipped = skipped | {file_identity(path, status)}
        for child in children:
            yield from _visit(os.path.join(path, child), os.path.join(relative, child), skipped)
    elif stat.S_ISREG(status.st_mode):
        yield Found(path, relative, status.st_size, named)
    else:
        yield Found(path, relative, named=named, passed_over="it is a pipe, a socket or a device")


def _shards_of(index: Found) -> tuple[str, ...]:
    """Nothing, if the index is amiss: reading it as a checkpoint will say how."""
    from ..formats.shards import weight_map

    with suppress(BurnstoreError, RecursionError), closing(locate(index.path).open()) as source:
        names = sorted(set(weight_map(source, Limits()).values()))
        return tuple(os.path.join(os.path.dirname(index.path), name) for name in names)
    return ()


def _with_shards(found: list[Found]) -> list[Found]:
    """An index stands for its shards, which are then no checkpoints of their own."""
    indexes = {
        each.path: _shards_of(each) for each in found if each.path.endswith(_INDEX) and each.size
    }
    index_of = {shard: index for index, shards in indexes.items() for shard in shards}
    sizes = {each.path: each.size for each in found}
    for number, each in enumerate(found):
        if shards := indexes.get(each.path):
            size = sum(sizes.get(shard, 0) for shard in shards)
            found[number] = replace(each, shards=shards, size=size)
        elif each.path in index_of:
            reason = f"it is a shard of {os.path.basename(index_of[each.path])}"
            found[number] = replace(each, passed_over=reason)
    return found
