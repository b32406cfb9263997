"""The globs of `--skip`, which read as those of a `.gitignore` do."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch

from ..locations.base import Location


class Skips:
    """A glob without a slash fits a name below a source, and one with a slash the end of a path."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._parts = {glob: _split(glob) for glob in globs}
        self.idle = dict.fromkeys(globs)
        """The globs that have matched nothing so far."""

    def match(self, place: Location, relative: str) -> str | None:
        """The first glob that leaves this file or folder out."""
        if not (self._parts and relative):
            return None
        paths = _split(place.name), _split(place.absolute().name)
        fitting = [
            glob
            for glob, parts in self._parts.items()
            if parts and any(_fits_end(parts, path) for path in paths)
        ]
        for glob in fitting:
            self.idle.pop(glob, None)
        return next(iter(fitting), None)


def _split(path: str) -> list[str]:
    return [part for part in path.replace(os.sep, "/").split("/") if part not in ("", ".")]


def _fits_end(parts: list[str], path: list[str]) -> bool:
    lengths = {len(path)}  # of what is left of the path, once the parts so far have had their share
    for part in reversed(parts):
        if part == "**":
            lengths = set(range(max(lengths, default=-1) + 1))
        else:
            lengths = {left - 1 for left in lengths if left and fnmatch(path[left - 1], part)}
    return bool(lengths)
