"""The kinds of module that layouts tell apart, and what each implies for its tensors."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ..core.frozen import frozen
from ..releases.modules import MODULES
from .tree import Branch

CONV1D = "Conv1D"
"""A Linear whose matrix is the same on both sides, such as GPT-2's."""

PARAM = "Param"
"""No built-in module: its tensors are left as they are."""

NORM = "Norm"
"""A lone scale, which RmsNorm and a LayerNorm without bias both have."""

NORM_ORDERS = {"NormFirstLayer": True, "NormLastLayer": False}
"""PyTorch's transformer layers, told apart by whether they normalise first."""

NORMS = frozenset({"BatchNorm", "LayerNorm", "GroupNorm", "InstanceNorm", "RmsNorm", NORM})

_KINDS = sorted({row[0] for row in MODULES} | {CONV1D, PARAM})

_BY_LOWER_CASE = {kind.lower(): kind for kind in _KINDS} | {"parameter": PARAM}

_CONVOLUTION = re.compile("(?:Deform)?Conv(?:Transpose)?([123])d")


@frozen
class Finding:
    """A module's kind, and why. `kind` is None where it stays undecided."""

    kind: str | None
    reason: str
    choices: tuple[str, ...] = ()
    """The kinds that it could be instead."""
    guessed: bool = False
    """Whether only a name, or the order of modules, speaks for it."""
    stated: bool = False
    """Whether the user said so, with an option or in a plan."""


class GuessedKind(str):
    """A kind that only the name of a module's class suggests."""

    __slots__ = ()


def burn_kind(kind: str | None) -> str | None:
    return "Linear" if kind == CONV1D else None if kind in (PARAM, NORM, *NORM_ORDERS) else kind


def burn_fields(kind: str | None) -> dict[str, str]:
    """Maps PyTorch's names of fields to Burn's, where they differ."""
    if kind in NORMS:
        return {"weight": "gamma", "bias": "beta"}
    return {"weight": "alpha"} if kind == "PRelu" else {}


@cache
def torch_fields(kind: str | None) -> Mapping[str, str]:
    return {ours: theirs for theirs, ours in burn_fields(kind).items()}


def kind_called(name: object) -> str | None:
    """Returns the kind that a name or a class stands for. Case counts only in `Conv1D`."""
    text = str(getattr(name, "__name__", name)).rpartition(".")[2]
    return (
        text if text in _KINDS else _BY_LOWER_CASE.get(re.sub("(?<=norm)[123]d", "", text.lower()))
    )


def suits(kind: str, branch: Branch) -> bool:
    """Whether a module of that kind could have these tensors, in either layout."""
    if kind in ("Linear", CONV1D, "Embedding"):
        return branch.rank("weight") == 2
    if match := _CONVOLUTION.fullmatch(kind):
        return branch.rank("weight") == int(match[1]) + 2
    if kind in NORMS or kind == "PRelu":
        if branch.leaves.keys() & {"running_mean", *torch_fields(kind)}:
            return True
        return branch.rank("weight") == 1 or (branch.shape("weight") or ()) == branch.shape("bias")
    if kind == PARAM:
        return bool(branch.leaves)
    return bool(branch.children) or any(name.startswith("weight_ih") for name in branch.leaves)


def for_columns(finding: Finding, columns: bool | None) -> Finding:
    """Adjusts a Linear's finding to Burn's column layout. None means that it may have that."""
    if columns is None:
        reason = "the schema has Linears in Burn's column layout, and does not show if this is one"
        return Finding(None, reason, ("Linear", CONV1D))
    if not columns:
        return finding
    kind = CONV1D if finding.kind == "Linear" else "Linear"
    return replace(finding, kind=kind, reason="the model gives it Burn's column layout")


def kind_of_torch_class(package: str, name: str, attributes: Mapping[str, Any]) -> str | None:
    """Tells the kind that a well-known class stands for, in a live module or in a pickle."""
    if name == CONV1D and "nf" in attributes:
        return CONV1D
    if not package.startswith("torch.nn.modules"):
        return None
    if name in ("TransformerEncoderLayer", "TransformerDecoderLayer"):
        return "NormFirstLayer" if attributes.get("norm_first") else "NormLastLayer"
    return kind_called(name.removesuffix("Bag").removeprefix("NonDynamicallyQuantizable"))
