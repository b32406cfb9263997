"""What the steps have to tell the user: notices, which stop nothing, and their reasons."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator

from .errors import BurnstoreError, BurnstoreWarning, ConversionError, listing, unanswered
from .messages import Use, in_both_spellings, printable
from .questions import Question

Listener = Callable[[str], None]
_NOT_THE_CALLER = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


def warn(text: str) -> None:
    """Raises a notice as a warning from the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(text), BurnstoreWarning, stacklevel=level)


class Notices:
    """Gathers notices, each once. Those that concern many tensors are tallied into one.

    A `listener` hears each tally at once, for a checkpoint that stays open and is cast later.
    """

    def __init__(self, listener: Listener | None = None, accepted: Iterable[str] = ()) -> None:
        self.listener = listener
        self.reasons: list[str] = []
        """What was decided about tensors and why, for a dry run to show."""
        self.beyond_burn: dict[str, None] = {}
        """What the reader put up with that Burn's own would not, for `verify` to tell."""
        self.plan_file: str | None = None
        """The text of the plan file for an import, if the user asked to save one."""
        self.accepted = set(accepted)
        """The names of the questions that the user has agreed to."""
        self.idle: dict[str, str] = {}
        """Each option that did nothing, with the reason. They are notices, and stop a write."""
        self._questions: dict[Question, None] = {}
        self._texts: dict[str, None] = {}
        self._tallies: dict[str, dict[str, int]] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def tally(self, template: str, tensor: str, count: int = 1) -> None:
        """Counts a tensor, once, in a notice whose `template` may use {total} and {tensors}."""
        self._tallies.setdefault(template, {})[tensor] = count
        if self.listener:
            self.deliver(self.listener)

    def ask(self, *questions: Question) -> None:
        """Keeps questions for `require_answers`, so that the user meets them all at once."""
        self._questions.update(dict.fromkeys(questions))

    def _open_questions(self) -> list[Question]:
        agreed = {Use(accept=name) for name in self.accepted}
        return [each for each in self._questions if agreed.isdisjoint(each.answers)]

    def unanswered(self, error_class: type[BurnstoreError], hint: str | None) -> BurnstoreError:
        """Makes the error that has every question so far."""
        return unanswered(self._open_questions(), error_class, hint)

    def require_answers(self) -> None:
        if self._open_questions():
            raise self.unanswered(ConversionError, None)

    def __iter__(self) -> Iterator[str]:
        yield from map(printable, [*self._texts, *self.idle.values()])
        for template, counts in self._tallies.items():
            yield printable(_fill_tally(template, counts))

    def deliver(self, listener: Listener) -> None:
        """Tells the listener each notice so far, and forgets them."""
        texts = list(self)
        self._texts.clear()
        self.idle.clear()
        self._tallies.clear()
        for text in texts:
            listener(text)


def _fill_tally(template: str, counts: dict[str, int]) -> str:
    names = list(counts)
    if "{total" in template and len(names) > 1:
        names = [f"{name} ({count:,})" for name, count in counts.items()]
    total, tensors = sum(counts.values()), listing(names, 8)
    return in_both_spellings(lambda spell: spell(template).format(total=total, tensors=tensors))
