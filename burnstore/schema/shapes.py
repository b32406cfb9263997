"""Whether some config of a built-in module could give the shapes that its tensors have."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

from .._codec import Slot
from ..checkpoint.record import Node, leaves_of
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape
from ..releases.modules import WIDTHS

Misshapen = tuple[TensorSnapshot, list[int]]
"""A tensor, and the shape that the rest of its module calls for."""


@cache
def _rules(kind: str) -> list[list[tuple[str, str, str]]]:
    """For each way to configure a built-in: a field, its kind if it is a module, and its widths."""
    return [re.findall(r"(\w+):(\w*):(\w+)", way) for way in WIDTHS[kind][1].split("|")]


def _tensors_in(
    rule: list[tuple[str, str, str]], node: Node, outer: Mapping[str, str]
) -> Iterator[tuple[str, list[str]]]:
    """Each tensor's name, and the width that each of its leading dimensions stands for."""
    if type(node) is not dict:
        return
    for field, kind, letters in rule:
        child, widths = node.get(field), [outer.get(letter, letter) for letter in letters]
        if isinstance(child, Slot):
            yield child.name, widths
        elif kind:
            inner = dict(zip(WIDTHS[kind][0], widths, strict=True))
            for item in child if type(child) is list else [child]:
                # Burn makes the parts of a built-in, and in their default way.
                yield from _tensors_in(_rules(kind)[0], item, inner)


def _outvoted(widths: list[tuple[TensorSnapshot, list[str]]]) -> list[Misshapen]:
    """Each width is taken to be what most of its dimensions say."""
    votes: dict[str, list[int]] = {}
    for tensor, letters in widths:
        for letter, size in zip(letters, tensor.shape, strict=False):
            votes.setdefault(letter, []).append(size)
    if all(len(set(sizes)) == 1 for sizes in votes.values()):
        return []
    agreed = {letter: Counter(sizes).most_common(1)[0][0] for letter, sizes in votes.items()}
    wanted = ((t, [*map(agreed.__getitem__, ws), *t.shape[len(ws) :]]) for t, ws in widths)
    return [(tensor, shape) for tensor, shape in wanted if list(tensor.shape) != shape]


def widths_of(
    kind: str, node: dict[str, Node], tensors: Mapping[str, TensorSnapshot]
) -> dict[str, int] | None:
    """By their letters. None unless the default way to configure it gives all its tensors."""
    if kind not in WIDTHS:
        return None if impossible_shapes(kind, node, tensors) else {}
    found = [(tensors[name], widths) for name, widths in _tensors_in(_rules(kind)[0], node, {})]
    if _outvoted(found) or len(found) != sum(isinstance(each, Slot) for each in leaves_of(node)):
        return None
    return {k: size for tensor, ws in found for k, size in zip(ws, tensor.shape, strict=False)}


def _suits_groups(weight: Shape, bias: Shape) -> bool:
    """A transposed convolution's weight has the outputs of one group, and its bias those of all."""
    inputs, outputs = weight[:2]
    groups, rest = divmod(bias[0], outputs or 1)
    return not rest and inputs % (groups or 1) == 0


def impossible_shapes(
    kind: str, node: dict[str, Node], tensors: Mapping[str, TensorSnapshot]
) -> list[Misshapen]:
    """`node` holds the tensors of one built-in, whose ranks are already known to be right."""
    weight, bias = node.get("weight"), node.get("bias")
    if kind.startswith("ConvTranspose") and isinstance(weight, Slot) and isinstance(bias, Slot):
        shape, stored = tensors[weight.name].shape, tensors[bias.name]
        return [] if _suits_groups(shape, stored.shape or (1,)) else [(stored, [shape[1]])]
    faults = []
    if kind in WIDTHS:
        for rule in _rules(kind):
            found = ((tensors[name], widths) for name, widths in _tensors_in(rule, node, {}))
            faults.append(_outvoted([(tensor, widths) for tensor, widths in found if tensor.shape]))
            if not faults[-1]:
                break
    return min(faults, key=len, default=[])
