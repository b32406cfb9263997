"""Questions: what a step raises when it lacks a fact that only the user has."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .messages import Message, Use

MATCH = "match"
NORM_ORDER = "norm-order"
NORM_OFFSET = "norm-offset"
CHANGED_MODULE = "changed-module"
UNDERFLOW = "underflow"
STRAY_BYTES = "stray-bytes"
SCHEDULER = "scheduler"
HALF_FLOATS = "half-floats"
PLAIN_FIELDS = "plain-fields"
PLAIN_NAMES = "plain-names"
DEFAULTS = "defaults"
LOST_VALUES = "lost-values"
BACKEND = "backend"
REVERSED = "reversed"
OPTIMIZER_MODEL = "optimizer-model"
UNTUNED = "untuned"
NULL_READINGS = {"null-is-minus-inf": "-inf", "null-is-inf": "inf", "null-is-nan": "nan"}
OPTIMIZER_READINGS = {"sgd": "SgdState", "adagrad": "AdaGradState", "muon": "MuonState"}
READINGS = (*NULL_READINGS, *OPTIMIZER_READINGS)
"""The names that choose how bytes are read, and so shape an output."""
ACCEPTABLE = (
    MATCH,
    NORM_ORDER,
    NORM_OFFSET,
    CHANGED_MODULE,
    UNDERFLOW,
    STRAY_BYTES,
    SCHEDULER,
    HALF_FLOATS,
    PLAIN_FIELDS,
    PLAIN_NAMES,
    DEFAULTS,
    LOST_VALUES,
    BACKEND,
    REVERSED,
    OPTIMIZER_MODEL,
    UNTUNED,
    *READINGS,
)
"""The questions that a user answers by agreeing, with `accept`."""


@dataclass(frozen=True)
class Question:
    """Something that must be answered before an output can be right."""

    name: str
    """A stable word for the kind of question, such as "rotary"."""
    text: str
    answers: tuple[str, ...]
    """Each is ready to paste: some options, or lines for a plan file. One of them is enough."""
    details: tuple[str, ...] = ()
    """Lines that the user needs in order to answer, such as the pairs of a proposal."""

    def lines(self) -> Iterator[str]:
        """Lays the question out for a reader."""
        yield Message("[{}] {}", self.name, self.text)
        for line in self.details:
            yield Message("    {}", line)
        for number, answer in enumerate(self.answers):
            label = "or:    " if number else "answer:"
            if "\n" in answer:
                first, *rest = answer.split("\n")
                yield f"  {label} {first}"
                yield from (f"          {line}" for line in rest)
            else:
                yield Message("  {} {}", label, answer)


def ask_to_accept(name: str, text: str, details: Iterable[str] = ()) -> Question:
    """Makes a question to which the user only has to agree."""
    assert name in ACCEPTABLE
    return Question(name, text, (Use(accept=name),), tuple(details))
