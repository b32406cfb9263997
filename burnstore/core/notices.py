"""Things that the user should know, which stop nothing."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping

from .errors import BurnstoreWarning, listing, printable
from .wording import in_readers_words, verbatim, without_given

Listener = Callable[[str], None]
_NOT_THE_CALLER = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


class _Worded(str):
    """A notice in its final words, in which the file's names are no longer marked."""

    __slots__ = ()


def worded(text: str) -> str:
    """The notice as its reader gets it. A second call changes nothing."""
    return text if isinstance(text, _Worded) else _Worded(printable(in_readers_words(text)))


def warn(text: str) -> None:
    """Raises a notice as a warning from the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        level, frame = level + 1, frame.f_back
    warnings.warn(worded(text), BurnstoreWarning, stacklevel=level)


class Notices:
    """Gathers notices, each once. Those that concern many tensors are tallied into one.

    A `listener` hears each tally at once, for a checkpoint that stays open and is cast later.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener = listener
        self.reasons: list[str] = []
        """What was decided about tensors and why, for a dry run to show."""
        self.given: Mapping[str, object] = {}
        """The options that the user gave, by keyword, which no notice asks for."""
        self.names: list[str] = []
        """The file's own words that could be taken for flags."""
        self._texts: dict[str, None] = {}
        self._tallies: dict[str, dict[str, int]] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def tally(self, template: str, tensor: str, count: int = 1) -> None:
        """Counts a tensor, once, in a notice whose `template` may use {total} and {tensors}."""
        self._tallies.setdefault(template, {})[tensor] = count
        if self.listener:
            self.deliver(self.listener)

    def _final(self, text: str) -> str:
        for name in self.names:
            if verbatim(name) not in text:  # where `listing` has marked it, the rest is ours
                text = text.replace(name, verbatim(name))
        return worded(without_given(text, self.given))

    def __iter__(self) -> Iterator[str]:
        yield from map(self._final, self._texts)
        for template, counts in self._tallies.items():
            names = list(counts)
            if "{total" in template and len(names) > 1:
                names = [f"{name} ({count:,})" for name, count in counts.items()]
            total = sum(counts.values())
            yield self._final(template.format(total=total, tensors=listing(names, 8)))

    def deliver(self, listener: Listener) -> None:
        """Tells the listener each notice so far, and forgets them."""
        texts = list(self)
        self._texts.clear()
        self._tallies.clear()
        for text in texts:
            listener(text)
