"""A long list of tensors as a few parts, with repeated layers folded together."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

from ..core.folding import format_indices
from .description import TensorDescription

_NUMBERED = re.compile(r"(.*?)(0|[1-9][0-9]*)", re.DOTALL)
_LONGEST_INDEX = 9  # digits. Longer numbers are ids, as in an optimizer's state.
_DEEPEST = 32
_MOMENTS = ("moment_1", "moment_2")  # an optimizer's means of gradients and of squares, no layers


@lru_cache(4096)
def _stem(step: str) -> tuple[str, bool]:
    """A step of a name without the number at its end, and whether it had one."""
    if step in _MOMENTS:
        return step, False
    match = _NUMBERED.fullmatch(step[-200:]) if step[-1:].isdigit() else None
    return (step[: -len(match[2])], True) if match else (step, False)


def _fold_step(steps: set[str]) -> str:
    """Steps of one stem, as `{0..23}` or `conv{1..4}`."""
    if len(steps) == 1:
        return next(iter(steps))
    stem = _stem(next(iter(steps)))[0]
    numbers = [step[len(stem) :] for step in steps]
    if max(map(len, numbers)) > _LONGEST_INDEX:
        return f"{stem}{{…}}"
    return f"{stem}{{{format_indices(map(int, numbers))}}}"


SplitName = tuple[list[str], TensorDescription]
"""A tensor, after the steps of its name."""


@dataclass(frozen=True, eq=False)
class TensorGroup:
    """Tensors whose names agree in their first `depth` steps, but for numbers."""

    entries: list[SplitName]
    depth: int = 0
    is_rest: bool = False
    """Whether these are just the ones that there was no room for."""

    @cached_property
    def tensors(self) -> list[TensorDescription]:
        return [tensor for _, tensor in self.entries]

    @cached_property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @cached_property
    def steps(self) -> list[str]:
        folded = [_fold_step({steps[n] for steps, _ in self.entries}) for n in range(self.depth)]
        if self.is_rest:
            return [*folded, "(others)"]
        return folded + ["*"] * any(len(steps) > self.depth for steps, _ in self.entries)

    @cached_property
    def layers(self) -> tuple[str, ...]:
        """The steps as far as the first that is folded, unless that is the last."""
        ends = (n for n, step in enumerate(self.steps[:-1], 1) if step.endswith("}"))
        return tuple(self.steps[: next(ends, 0)])

    @cached_property
    def children(self) -> list["TensorGroup"]:
        """Splits the tensors by the next step of their names, or at the last by type and shape."""
        if self.is_rest:
            return []
        is_leaf = all(len(steps) == self.depth for steps, _ in self.entries)
        groups: dict[object, list[SplitName]] = {}
        for entry in self.entries:
            steps, tensor = entry
            step = _stem(steps[self.depth]) if len(steps) > self.depth else None
            groups.setdefault((tensor.dtype, tensor.shape) if is_leaf else step, []).append(entry)
        if is_leaf and len(groups) == 1:
            return []
        parts = (
            TensorGroup(each, min(self.depth + 1, len(each[0][0]))) for each in groups.values()
        )
        return [part.narrowed() for part in parts]

    def narrowed(self) -> "TensorGroup":
        """The same tensors, with as many steps as their names have in common."""
        depth = self.depth
        while all(len(steps) > depth for steps, _ in self.entries) and (
            len({_stem(steps[depth]) for steps, _ in self.entries}) == 1
        ):
            depth += 1
        return TensorGroup(self.entries, depth)


def _joined(parts: Iterable[TensorGroup], depth: int, is_rest: bool = False) -> TensorGroup:
    return TensorGroup([entry for part in parts for entry in part.entries], depth, is_rest)


def _group_adjacent(
    parts: Sequence[TensorGroup],
) -> list[tuple[tuple[str, ...], list[TensorGroup]]]:
    """Groups adjacent rows by the layers that they share. A lone row gets no heading."""
    runs = ((layers, list(run)) for layers, run in groupby(parts, lambda part: part.layers))
    return [(layers if len(run) > 1 else (), run) for layers, run in runs]


def _height(parts: Sequence[TensorGroup]) -> int:
    return len(parts) + sum(bool(layers) for layers, _ in _group_adjacent(parts))


def _opened(parts: list[TensorGroup], part: TensorGroup, most: int) -> list[TensorGroup]:
    """The parts with one replaced by `most` of its own: the largest, and then the others as one."""
    children = part.children
    if len(children) > most:
        largest = set(sorted(children, key=lambda child: -child.nbytes)[: most - 1])
        rest = _joined((child for child in children if child not in largest), part.depth, True)
        children = [*filter(largest.__contains__, children), rest]
    place = parts.index(part)
    return [*parts[:place], *children, *parts[place + 1 :]]


def _open_one(parts: list[TensorGroup], height: int) -> list[TensorGroup] | None:
    """Opens the largest part that there is room for, or else as much of the largest as fits."""
    closed = sorted((part for part in parts if part.children), key=lambda part: -part.nbytes)
    room = height - len(parts) + 1
    for part in (part for part in closed if len(part.children) <= room):
        if _height(opened := _opened(parts, part, room)) <= height:
            return opened
    if not closed:
        return None
    for most in range(room, 2, -1):
        if _height(opened := _opened(parts, closed[0], most)) <= height:
            return opened
    return None


def outline(
    tensors: Sequence[TensorDescription], height: int
) -> list[tuple[str, list[TensorDescription]]]:
    """At most `height` rows, each a label and its tensors. An indented row details a layer."""
    if len(tensors) <= height:
        return [(tensor.name, [tensor]) for tensor in tensors]
    parts = [TensorGroup([(each.name.split(".", _DEEPEST), each) for each in tensors]).narrowed()]
    while opened := _open_one(parts, height):
        parts = opened
    rows = []
    for layers, run in _group_adjacent(parts):
        if layers:
            rows.append((".".join(layers), _joined(run, 0).tensors))
        indent = "  " * bool(layers)
        rows += ((indent + ".".join(part.steps[len(layers) :]), part.tensors) for part in run)
    return rows
