"""The kinds of module that layouts tell apart, and the user's `--kind` rules."""

import glob
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..core.errors import OptionError, listing
from ..core.names import glob_matcher
from ..core.notices import Notices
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


@dataclass(frozen=True)
class Finding:
    """`kind` is None where it stays undecided, and then `choices` are the likely ones."""

    kind: str | None
    reason: str
    choices: tuple[str, ...] = ()
    guessed: bool = False
    """Whether a name alone decided it."""


class GuessedKind(str):
    """A kind that only the name of a module's class suggests."""

    __slots__ = ()


def burn_kind(kind: str | None) -> str | None:
    return "Linear" if kind == CONV1D else None if kind in (PARAM, NORM, *NORM_ORDERS) else kind


def burn_fields(kind: str | None) -> dict[str, str]:
    """PyTorch's names to Burn's, where they differ."""
    if kind in NORMS:
        return {"weight": "gamma", "bias": "beta"}
    return {"weight": "alpha"} if kind == "PRelu" else {}


def torch_fields(kind: str | None) -> dict[str, str]:
    return {ours: theirs for theirs, ours in burn_fields(kind).items()}


def kind_called(name: object) -> str | None:
    """The kind that a name or a class stands for. Case counts only in `Conv1D` and `Conv1d`."""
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


def kind_option(pattern: str, kind: str) -> str:
    return f"--kind {shlex.quote(pattern)} {kind}"


def exact_glob(branch: Branch) -> str:
    """A glob for just this module. The root's path is empty, so its weight stands for it."""
    return glob.escape(branch.path or ("weight" if "weight" in branch.leaves else ""))


class _Rule:
    def __init__(self, pattern: str, name: object) -> None:
        kind = kind_called(name)
        if kind is None:
            raise OptionError(
                f"{name!r} is no kind of module",
                hint="Use Linear, Embedding, Conv1D (GPT-2's), LayerNorm, RmsNorm, PRelu, another"
                " of Burn's modules, or Param to leave its tensors alone",
            )
        self.pattern, self.kind, self.matches = pattern, kind, glob_matcher([pattern])
        self.finding = Finding(kind, kind_option(pattern, kind))

    def names(self, branch: Branch) -> bool:
        own = (branch.prefix + f for f in ("weight", "gamma", "alpha") if f in branch.leaves)
        return any(map(self.matches, (branch.path, *own)))

    def names_matrix(self, branch: Branch, field: str) -> bool:
        """A bare matrix must be meant, so a glob that ends in a star passes over it."""
        return (
            field != "weight"
            and branch.rank(field) == 2
            and not self.pattern.endswith("*")
            and self.matches(branch.prefix + field)
        )


class Rules:
    """A rule covers the modules that it suits. Of several, the one with the most text wins."""

    def __init__(self, given: Sequence[tuple[str, object]]) -> None:
        rules = (_Rule(pattern, kind) for pattern, kind in reversed(given))
        self._rules = sorted(rules, key=lambda rule: -len(re.sub("[*?]", "", rule.pattern)))

    def of(self, branch: Branch) -> Finding | None:
        found = (rule for rule in self._rules if rule.names(branch) and suits(rule.kind, branch))
        return next((rule.finding for rule in found), None)

    def of_matrix(self, branch: Branch, field: str) -> Finding | None:
        return next((r.finding for r in self._rules if r.names_matrix(branch, field)), None)

    def check(self, branches: Iterable[Branch], notices: Notices) -> None:
        branches = list(branches) if self._rules else []
        for rule in self._rules:
            named = [branch for branch in branches if rule.names(branch)]
            if any(suits(rule.kind, branch) for branch in named) or any(
                rule.names_matrix(branch, field) for branch in branches for field in branch.leaves
            ):
                continue
            held = [leaf.tensor for branch in named for leaf in branch.leaves.values()]
            if not held:
                notices.add(f"{rule.finding.reason} matches no module that holds tensors")
                continue
            shapes = listing(f"{tensor.name} {list(tensor.shape)}" for tensor in held)
            raise OptionError(
                f"{rule.finding.reason} does not suit {shapes}",
                hint="Check the glob and the kind (GPT-2's layer is Conv1D, with a capital D)",
            )


def for_columns(finding: Finding, columns: bool | None) -> Finding:
    """The finding for a Linear that Burn stores as [out, in] if `columns`, or perhaps does."""
    if columns is None:
        reason = "the schema has Linears in Burn's column layout, and does not show if this is one"
        return Finding(None, reason, ("Linear", CONV1D))
    if not columns:
        return finding
    kind = CONV1D if finding.kind == "Linear" else "Linear"
    return replace(finding, kind=kind, reason="the model gives it Burn's column layout")
