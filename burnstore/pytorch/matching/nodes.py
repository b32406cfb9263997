"""The one shape in which the matcher sees both models."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Self

from ...core.names import is_index
from ...modules.vocabulary import GENERIC, read_name

WEIGHT, BIAS, GAIN, DIRECTION = "weight", "bias", "weight_g", "weight_v"
_FIELDS = {
    WEIGHT: ("weight", "gamma", "scale", "w"),
    BIAS: ("bias", "beta", "shift", "b"),
    "running_mean": ("running_mean", "mean"),
    "running_var": ("running_var", "var"),
}
_LONE = ("alpha", "lambda1", "g", "a", "gain")
_NORMED_FIELDS = {GAIN: (GAIN, "g"), DIRECTION: (DIRECTION, "v"), BIAS: (BIAS,)}


class Form(Enum):
    UNIT = auto()
    """One layer's tensors, or one bare tensor."""
    GROUP = auto()
    LIST = auto()
    CHOICE = auto()
    """An enum, whose children are its variants."""


def unit_fields(names: list[str], has_children: bool) -> dict[str, str]:
    """Which of a module's tensors make one layer, each under the name of what it does there."""
    for table in (_NORMED_FIELDS, _FIELDS):
        present = {role: [n for n in each if n in names] for role, each in table.items()}
        found = {role: each[0] for role, each in present.items() if each}
        is_whole = len(found) == len(names) and not has_children
        if {GAIN, DIRECTION} <= found.keys() or (WEIGHT in found and is_whole):
            return found
    if WEIGHT in names:
        return {name: name for name in _FIELDS if name in names}
    is_lone = len(names) == 1 and not has_children
    return {WEIGHT: names[0]} if is_lone and names[0] in _LONE else {}


@dataclass(eq=False)
class MatchNode:
    name: str
    """What it goes by here, which for one of Burn's own fields may be a clearer name."""
    path: str
    parent: Self | None = field(repr=False)
    form: Form = Form.GROUP
    children: list[Self] = field(default_factory=list, repr=False)
    ranks: dict[str, int | None] = field(default_factory=dict)
    """Of a unit's tensors."""
    is_bare: bool = False
    """Whether it is a parameter of no layer, or the only one of a layer of the author's own."""
    hints: frozenset[str] = frozenset()
    """Words that its type adds to its name."""
    role: str | None = None
    """What it does, such as `q`, or `q k v` for the three at once."""
    role_is_guessed: bool = False
    place: tuple[int, int] | None = None
    """For a norm of a transformer layer: which of how many it is, or -1 where that is unknown."""

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(read_name(self.name).words)

    @cached_property
    def own(self) -> frozenset[str]:
        """The words that tell it from others of its kind. A wrapper's name is its content's."""
        parent = self.parent
        if self.words <= GENERIC and parent and parent.parent and len(parent.children) == 1:
            return parent.own
        return self.words - GENERIC

    @cached_property
    def lineage(self) -> tuple[Self, ...]:
        return (*self.parent.lineage, self) if self.parent else (self,)

    @cached_property
    def all_words(self) -> frozenset[str]:
        return self.words | self.parent.all_words if self.parent else frozenset()

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        """Those in a name such as `conv2`. The index of an item is a position, and no name."""
        return () if is_index(self.name) else read_name(self.name).numbers

    @cached_property
    def _families(self) -> dict[frozenset[str], dict[tuple[int, ...], int]]:
        families: dict[frozenset[str], dict[tuple[int, ...], int]] = {}
        for child in sorted(self.children, key=lambda each: each.numbers):
            if child.numbers:
                family = families.setdefault(child.words, {})
                family.setdefault(child.numbers, len(family))
        return families

    @cached_property
    def family(self) -> dict[tuple[int, ...], int]:
        """The numbers of the siblings that differ from it in nothing else, each with its rank."""
        family = self.parent._families.get(self.words, {}) if self.parent else {}
        return family if self.numbers in family else {self.numbers: 0}

    def drop_children(self, gone: Container[Self]) -> None:
        for child in self.children:
            child.family  # noqa: B018  (which must still count its siblings)
        self.children = [child for child in self.children if child not in gone]

    @property
    def rank(self) -> int | None:
        return self.ranks.get(WEIGHT, self.ranks.get(DIRECTION))

    @property
    def is_norm(self) -> bool:
        is_affine = self.ranks.get(BIAS) == 1
        return self.rank == 1 and (is_affine or "norm" in self.words | self.hints)

    @property
    def is_in_list(self) -> bool:
        return any(each.form is Form.LIST for each in self.lineage[:-1])

    def walk(self) -> Iterator[Self]:
        yield self
        for child in self.children:
            yield from child.walk()

    def units(self) -> Iterator[Self]:
        return (each for each in self.walk() if each.form is Form.UNIT)
