"""The one report of tensors that do not fit a model, whatever searched for their places."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product, zip_longest
from typing import TypeVar

from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import KnownTensor, Schema, Type
from ..core.dtypes import DType, Shape, burn_shape
from ..core.errors import MOST_LINES, MismatchError, SchemaError, abridged, listing
from ..core.folding import fold_layers, group_by_layer
from ..core.messages import Message, Use
from ..core.names import names_variant
from ..core.questions import Question

_Trial = TypeVar("_Trial")


@dataclass
class Mismatch:
    missing: list[str] = field(default_factory=list)
    """Names that only the model has."""
    unused: list[str] = field(default_factory=list)
    """Names that only the file has."""
    misshapen: list[str] = field(default_factory=list)
    """A line for each name that both have, differently."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of the missing and the unused, where they are known."""
    cases: list[str] = field(default_factory=list)
    """What no renaming would mend, each named for what it is."""

    def __len__(self) -> int:
        return len(self.missing) + len(self.unused) + len(self.misshapen)

    def add_misshapen(self, name: str, dtype: DType, shape: Shape, wanted: object) -> None:
        self.misshapen.append(f"{name} is {dtype} {list(shape)}, and the schema has {wanted}")

    def lines(self) -> Iterator[str]:
        """Folded by layer. A name is called nearest only where it can be no other tensor."""
        missing, unused = self._folded(self.missing), self._folded(self.unused)
        nearest = {}
        if not self.cases:
            nearest = _nearest(self.missing, self.unused) | _nearest(list(missing), list(unused))
        for label, names in (("missing", missing), ("unused", unused)):
            lines = [
                f"{label}: {name}" + (f" (nearest: {nearest[name]})" if name in nearest else shape)
                for name, shape in names.items()
            ]
            yield from abridged(lines, f"{label}:")
        yield from abridged([f"misshapen: {n}" for n in fold_layers(self.misshapen)], "misshapen:")
        yield from self.cases

    def _folded(self, names: Iterable[str]) -> dict[str, str]:
        """Returns each folded name, with the text of its shape."""
        folded = {}
        for name, alike in group_by_layer(names, str, self.shapes.get):
            shape = self.shapes.get(alike[0])
            folded[name] = "" if shape is None else f" {list(shape)}"
        return folded

    def add_shapes(
        self, *tensors: Mapping[str, TensorSnapshot] | Mapping[str, KnownTensor]
    ) -> None:
        names = [*self.missing, *self.unused]
        self.shapes |= {
            name: each[name].shape for each in tensors for name in names if name in each
        }

    def require_none(self, model: str, hint: str) -> None:
        if self:
            raise MismatchError(f"the tensors do not fit {model}", details=self.lines(), hint=hint)


def _nearest(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Each name to the only one on the other side that it could be a slip for."""
    most = 5 * MOST_LINES
    twins = [pair for pair in product(ours[:most], theirs[:most]) if _is_slip(*pair)]
    counts = Counter(name for pair in twins for name in pair)
    return {a: b for pair in twins for a, b in (pair, pair[::-1]) if counts[a] == counts[b] == 1}


def _is_slip(one: str, other: str) -> bool:
    """Whether two names differ only by a prefix, by variants, or by a letter of a long word."""
    short, long = sorted((one[:200], other[:200]), key=len)
    if long.endswith(f".{short}") and "." in short and not re.search("[0-9]", long[: -len(short)]):
        return True
    if [step for step in long.split(".") if not names_variant(step)] == short.split("."):
        return True
    words = zip_longest(*(re.split("[._]", name) for name in (short, long)), fillvalue="")
    match [(a, b) for a, b in words if a != b]:
        case [(a, b)] if len(a) > 4 and b.isalpha():
            return any(b[:at] + b[at + 1 :] == a for at in range(len(b)))
    return False


def compare_names(given: Collection[str], wanted: Collection[str]) -> Mismatch:
    return Mismatch([n for n in wanted if n not in given], [n for n in given if n not in wanted])


def compare_tensors(
    given: Mapping[str, TensorSnapshot], wanted: Mapping[str, TensorSnapshot]
) -> Mismatch:
    mismatch = compare_names(given, wanted)
    mismatch.add_shapes(given, wanted)
    for name, tensor in given.items():
        if name in wanted and burn_shape(wanted[name].shape) != burn_shape(tensor.shape):
            mismatch.add_misshapen(name, tensor.dtype, tensor.shape, list(wanted[name].shape))
    return mismatch


def only_reading(
    whole: Sequence[tuple[Schema, _Trial]], meaning: Callable[[_Trial], object]
) -> tuple[Schema, _Trial]:
    """Of the candidate roots that all fit, the first, provided that the choice changes nothing."""
    whole = [pair for pair in whole if not pair[0].fallback] or whole
    firsts = {schema.origin: trial for schema, trial in reversed(whole)}
    if len(firsts) > 1 and len({repr(meaning(trial)) for trial in firsts.values()}) > 1:
        raise several_roots(schema for schema, _ in whole)
    return whole[0]


def several_roots(schemas: Iterable[Schema]) -> SchemaError:
    """Makes the error that asks which struct is the model."""
    places: dict[tuple[str, Type], dict[str, None]] = {}
    for schema in schemas:
        places.setdefault((schema.origin.partition(" (")[0], schema.root), {})[schema.origin] = None
    # Copies of one struct, as in several binaries, are one choice.
    choices = dict.fromkeys(
        f"{first} and {len(copies)} like it" if copies else first
        for first, *copies in places.values()
    )
    names = list(dict.fromkeys(name for name, _ in places))
    text = "Which struct is the whole model?"
    if any(name.startswith("#[cfg") for name in names):
        text = "Which struct is the whole model, and with which cfg options was it built?"
    if len(names) < len(places):
        text = Message(
            "{} If two structs have the same name, pass only the right one's file as {schema}", text
        )
    return SchemaError(
        f"several structs fit the tensors, and they give different results: {listing(choices, 12)}",
        questions=[Question("root", text, tuple(Use(root=name) for name in names[:12]))],
    )
