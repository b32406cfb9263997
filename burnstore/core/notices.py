"""Things that the user should know, which stop nothing."""

import os
import sys
import warnings
from collections.abc import Iterator

from .errors import BurnstoreWarning, listing, printable

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Notices:
    """Gathers notices, each once. Those that concern many tensors are tallied into one."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._tallies: dict[str, dict[str, int]] = {}
        self._at_once = False

    def add(self, text: str) -> None:
        self._texts[text] = None

    def tally(self, template: str, tensor: str, count: int = 1) -> None:
        """`template` may use {total} and {tensors}. Reading a tensor again counts nothing twice."""
        self._tallies.setdefault(template, {})[tensor] = count
        if self._at_once:
            self.warn()

    def __iter__(self) -> Iterator[str]:
        yield from map(printable, self._texts)
        for template, counts in self._tallies.items():
            names = list(counts)
            if "{total" in template and len(names) > 1:
                names = [f"{name} ({count:,})" for name, count in counts.items()]
            yield printable(template.format(total=sum(counts.values()), tensors=listing(names, 8)))

    def warn(self, from_now_on: bool = False) -> None:
        """Raises each notice as a warning from the caller's own line, and forgets it.

        `from_now_on` is for a checkpoint that stays open, whose casts are yet to run.
        """
        self._at_once |= from_now_on
        texts = list(self)
        self._texts.clear()
        self._tallies.clear()
        level, frame = 1, sys._getframe()
        while texts and frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            level, frame = level + 1, frame.f_back
        for text in texts:
            warnings.warn(text, BurnstoreWarning, stacklevel=level)
