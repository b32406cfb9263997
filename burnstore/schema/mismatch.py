"""The one report of tensors that do not fit a model, whatever searched for their places."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Schema
from ..core.dtypes import DType, Shape, burn_shape
from ..core.errors import MOST_LINES, MismatchError, SchemaError, abridged, listing

_Trial = TypeVar("_Trial")


@dataclass
class Mismatch:
    missing: list[str] = field(default_factory=list)
    """Names that only the model has."""
    unused: list[str] = field(default_factory=list)
    """Names that only the file has."""
    misshapen: list[str] = field(default_factory=list)
    """A line for each name that both have, differently."""

    def __len__(self) -> int:
        return len(self.missing) + len(self.unused) + len(self.misshapen)

    def add_misshapen(self, name: str, dtype: DType, shape: Shape, wanted: object) -> None:
        self.misshapen.append(f"{name} is {dtype} {list(shape)}, and the schema has {wanted}")

    def lines(self) -> Iterator[str]:
        from difflib import get_close_matches

        for label, names, others in (
            ("missing", self.missing, self.unused),
            ("unused", self.unused, self.missing),
            ("misshapen", self.misshapen, []),
        ):
            lines = [f"{label}: {name}" for name in names]
            for index, name in enumerate(names[:MOST_LINES]):
                for nearest in get_close_matches(name[:200], others[:2000], 1):
                    lines[index] += f" (nearest: {nearest})"
            yield from abridged(lines, f"{label}:")

    def require_none(self, model: str, hint: str) -> None:
        if self:
            raise MismatchError(f"the tensors do not fit {model}", details=self.lines(), hint=hint)


def compare_names(given: Collection[str], wanted: Collection[str]) -> Mismatch:
    return Mismatch([n for n in wanted if n not in given], [n for n in given if n not in wanted])


def compare_tensors(
    given: Mapping[str, TensorSnapshot], wanted: Mapping[str, TensorSnapshot]
) -> Mismatch:
    mismatch = compare_names(given, wanted)
    for name, tensor in given.items():
        if name in wanted and burn_shape(wanted[name].shape) != burn_shape(tensor.shape):
            mismatch.add_misshapen(name, tensor.dtype, tensor.shape, list(wanted[name].shape))
    return mismatch


def only_reading(
    whole: Sequence[tuple[Schema, _Trial]], meaning: Callable[[_Trial], object]
) -> tuple[Schema, _Trial]:
    """Of the candidate roots that all fit, the first, provided that the choice changes nothing."""
    whole = [pair for pair in whole if not pair[0].fallback] or whole
    # Of one struct's types, the nearest to its default features comes first.
    firsts = {schema.origin: trial for schema, trial in reversed(whole)}
    if len(firsts) > 1 and len({repr(meaning(trial)) for trial in firsts.values()}) > 1:
        raise several_roots(schema for schema, _ in whole)
    return whole[0]


def several_roots(schemas: Iterable[Schema]) -> SchemaError:
    origins = dict.fromkeys(schema.origin for schema in schemas)
    return SchemaError(
        f"several structs fit, differently: {listing(origins)}",
        hint="Name the top one with --root",
    )
