"""What `diff` finds."""

import math
from dataclasses import dataclass, field
from typing import NoReturn

from ..core.shown import Shown


@dataclass
class Difference:
    """One name that both sides have. The measures are None where the shapes forbid comparing.

    The errors are NaN if a NaN faces a number, and infinite if an infinity faces anything else.
    `mismatched` counts the elements beyond the tolerance. `rms_error` is the root of the mean
    squared difference. `cosine` is that of the angle between the two tensors as vectors: 1 if they
    are equal, and 0 if just one is all zeros.
    """

    name: str
    dtype: list[str]
    shape: list[list[int]]
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    mismatched: int = 0
    same: bool = False
    rms_error: float | None = None
    cosine: float | None = None


def magnitude(error: float | None) -> float:
    """Returns an error as a number that can be sorted."""
    return math.inf if math.isnan(error or 0) else error or 0.0


def _badness(each: Difference) -> tuple[bool, float, float]:
    if each.rms_error is None or each.cosine is None:
        return not each.same, math.inf, math.inf
    return not each.same, magnitude(each.rms_error), magnitude(1 - each.cosine)


@dataclass(repr=False)
class Comparison(Shown):
    """`tensors` and `scalars` have an entry for each name that both sides have, in A's order."""

    same: bool = True
    only_in_a: list[str] = field(default_factory=list)
    only_in_b: list[str] = field(default_factory=list)
    tensors: list[Difference] = field(default_factory=list)
    scalars: list[Difference] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.sources = ("a", "b")
        """The names of the two sides."""

    @property
    def ranked(self) -> list[Difference]:
        """The entries that are not the same bit for bit, by `rms_error` and then by `cosine`.

        The worst is first, and those within the tolerance come after all others.
        """
        entries = (*self.tensors, *self.scalars)
        notable = (e for e in entries if not e.same or e.max_abs_error or len(set(e.dtype)) > 1)
        return sorted(notable, key=_badness, reverse=True)

    def __bool__(self) -> NoReturn:
        raise TypeError("a comparison is neither true nor false: use its `same`")
