"""Folding names that differ only in the index of their layer, as in `layers.{0..23}.fc`."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from .names import glob_matcher

_Item = TypeVar("_Item")

LAYER_INDEX = re.compile(r"(?<![^.])(0|[1-9][0-9]{0,8})(?![^.])")
"""A whole step of a name that is an index. Longer numbers are ids, as in an optimizer's state."""
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})(?=[^0-9]*$)")


def format_indices(indices: Iterable[int]) -> str:
    """Spells indices as runs, such as `0..2,5`."""
    present = set(indices)
    firsts = sorted(index for index in present if index - 1 not in present)
    lasts = sorted(index for index in present if index + 1 not in present)
    runs = zip(firsts, lasts, strict=True)
    return ",".join(f"{first}..{last}" if first < last else str(first) for first, last in runs)


def group_by_layer(
    items: Iterable[_Item],
    name_of: Callable[[_Item], str],
    likeness: Callable[[_Item], Hashable] = lambda item: None,
) -> list[tuple[str, list[_Item]]]:
    """Groups the items that are alike and whose names differ only in their first index.

    Each group comes with its folded name.
    """
    groups: dict[tuple[tuple[str, ...], Hashable], tuple[set[int], list[_Item]]] = {}
    for item in items:
        before, *rest = LAYER_INDEX.split(name_of(item), maxsplit=1)
        indices, members = groups.setdefault(((before, *rest[1:]), likeness(item)), (set(), []))
        indices.update(map(int, rest[:1]))
        members.append(item)
    folded = []
    for (around, _), (indices, members) in groups.items():
        text = format_indices(indices)
        folded.append(((f"{{{text}}}" if len(indices) > 1 else text).join(around), members))
    return folded


def group_by_number(
    items: Iterable[_Item],
    path_of: Callable[[_Item], str],
    likeness: Callable[[_Item], Hashable] = lambda item: None,
) -> list[tuple[str, list[_Item]]]:
    """Groups the files that are alike and differ only in the last number of their paths.

    Each group comes with its folded path, such as `run/model-{1..9}.mpk`.
    """
    groups: dict[tuple[tuple[str, ...], Hashable], tuple[list[str], list[_Item]]] = {}
    for item in items:
        before, *rest = _LAST_NUMBER.split(path_of(item), maxsplit=1)
        numbers, members = groups.setdefault(((before, *rest[1:]), likeness(item)), ([], []))
        numbers += rest[:1]
        members.append(item)
    folded = []
    for (around, _), (numbers, members) in groups.items():
        text = f"{{{_as_runs(numbers)}}}" if len(numbers) > 1 else "".join(numbers)
        folded.append((text.join(around), members))
    return folded


def _as_runs(numbers: list[str]) -> str:
    """Spells numbers as runs, each with the leading zeros that it has."""
    spelled = {int(number): number for number in numbers}
    return re.sub("[0-9]+", lambda index: spelled[int(index[0])], format_indices(spelled))


def fold_layers(names: Iterable[str]) -> list[str]:
    """Joins the names that differ only in their first index."""
    return [folded for folded, _ in group_by_layer(names, str)]


def exact_glob(name: str) -> str:
    """Returns the glob that matches only this name."""
    return re.sub(r"([*?[])", r"[\1]", name)


def glob_for_any_layer(name: str) -> str:
    """Returns a glob that matches this name with any indices."""
    return LAYER_INDEX.sub("*", exact_glob(name))


def globs_covering(names: Iterable[str], others: Iterable[str]) -> dict[str, list[str]]:
    """Returns few globs that match all of `names` and none of `others`, each with its names."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(glob_for_any_layer(name), []).append(name)
    others, covering = list(others), {}
    for pattern, members in groups.items():
        if len(members) > 1 and not _matches_any(pattern, others):
            covering[pattern] = members
        else:
            covering |= {exact_glob(name): [name] for name in members}
    return covering


def _matches_any(pattern: str, names: list[str]) -> bool:
    return any(map(glob_matcher([pattern]), names))
