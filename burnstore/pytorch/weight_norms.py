"""PyTorch's weight norm: a gain and a direction, where Burn's modules have one `weight`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema
from ..core.limits import Limits
from ..core.names import parent_of
from ..modules.kinds import PARAM
from ..modules.rules import KindRuleSet
from ..modules.tree import grow_tree
from ..transforms.operations import WEIGHT_NORM
from .align import fits
from .port import WEIGHT_NORMS, Pair, Port

Folds = dict[str, tuple[str, str]]
"""The name of each weight to compute, with those of its gain and its direction."""


def find_folds(
    source: Checkpoint, schemas: Sequence[Schema], rules: KindRuleSet, limits: Limits
) -> Folds:
    """Returns the weight norms to fold: all, unless the schema or a rule keeps the two apart."""
    folds = {}
    for gain, direction in WEIGHT_NORMS:
        for name in source:
            prefix = name.removesuffix(gain)
            is_gain = prefix != name and prefix[-1:] in ("", ".")
            if is_gain and prefix + direction in source and f"{prefix}weight" not in source:
                folds[f"{prefix}weight"] = name, prefix + direction
    if not folds:
        return folds
    root = grow_tree(source.values(), source.module_kinds, limits)
    if any(fits(root, schema, rules) for schema in schemas):
        return {}

    def is_kept(gain: str) -> bool:
        ruled = rules.of(root.at(parent_of(gain)))
        is_placed = any(gain in (schema.tensors or ()) for schema in schemas)
        return is_placed or (ruled is not None and ruled.kind == PARAM)

    return {weight: parts for weight, parts in folds.items() if not is_kept(parts[0])}


def as_if_folded(source: Checkpoint, folds: Folds) -> Checkpoint:
    """Returns the checkpoint with each direction under its weight's name, to be judged as that."""
    if not folds:
        return source
    gains = {gain for gain, _ in folds.values()}
    weights = {direction: weight for weight, (_, direction) in folds.items()}
    kept = (each.replace(name=weights.get(n, n)) for n, each in source.items() if n not in gains)
    return replace(source, tensors={each.name: each for each in kept})


def add_folds(port: Port, folds: Folds) -> None:
    """Makes a port of `as_if_folded` one of the checkpoint itself."""

    def folding(pairs: Iterable[Pair]) -> list[Pair]:
        return [
            replace(pair, sources=folds[pair.sources[0]], steps=(WEIGHT_NORM, *pair.steps))
            if pair.sources[0] in folds
            else pair
            for pair in pairs
        ]

    port.pairs = folding(port.pairs)
    port.doubts = [
        replace(doubt, choices=tuple(tuple(folding(choice)) for choice in doubt.choices))
        for doubt in port.doubts
    ]
