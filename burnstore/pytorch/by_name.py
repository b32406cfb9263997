"""From PyTorch's names and layout to Burn's."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from ..checkpoint.facts import TorchName
from ..checkpoint.types import Schema
from ..modules.clues import Clues, bias_axis, why_dropped
from ..modules.rules import (
    CONV1D,
    NORM,
    NORMS,
    PARAM,
    Finding,
    GuessedKind,
    Rules,
    burn_fields,
    burn_kind,
    for_columns,
    suits,
    torch_fields,
)
from ..modules.tree import Branch
from ..schema.settings import COLUMNS, setting_at
from .align import Site
from .fused import LAYERS, layer_names
from .pairs import Pair, Pairing

_SCHEMA = "the schema says so"
_COLUMNS = Finding(CONV1D, "the schema has it as [out, in] too")
_LIKE_OTHERS = Finding(CONV1D, "the schema has its other Linears as [out, in]")
_LEFTOVERS = {
    re.compile(r"(^|\.)(weight_(g|v|orig)|weight\.original[0-9]?)$"): (
        "PyTorch computes a weight from these, which were kept as they are; remove the"
        " parametrization before saving to get the weight itself: {}"
    ),
    re.compile(r"(^|\.)state\.[0-9]+\.(exp_avg|momentum_buffer|square_avg)$"): (
        "this file holds optimizer state too; pass --key to take the model alone: {}"
    ),
}


class Judge:
    """The order of trust: the user's rule, a live module, a schema, and then the clues."""

    def __init__(self, clues: Clues, rules: Rules, schema: Schema | None) -> None:
        self._clues, self._rules = clues, rules
        self._schema, self._known = schema, (schema and schema.tensors) or {}

    def of(self, site: Site) -> Finding:
        branch = site.branch
        if branch.derived and branch.kind:
            return Finding(branch.kind, "it is part of a module that PyTorch fuses")
        if ruled := self._rules.of(branch):
            return ruled
        if branch.rank("weight") == 2 and (site.fields or {}).get("weight", "weight") == "weight":
            return self._for_target(site, self._matrix(site))
        if site.kind:
            return Finding(site.kind, _SCHEMA)
        found = self._declared(branch) or self._clues.of(branch)
        wanted = (site.fields or {}).get("weight")
        if wanted and (not found.kind or wanted != burn_fields(found.kind).get("weight", "weight")):
            kind = {"gamma": NORM, "alpha": "PRelu"}.get(wanted, PARAM)
            return Finding(kind, f"the schema has {site.prefix}{wanted}")
        return replace(found, guessed=False) if wanted else found

    def _declared(self, branch: Branch) -> Finding | None:
        if branch.kind and (branch.kind in NORMS or suits(branch.kind, branch)):
            guessed = isinstance(branch.kind, GuessedKind)
            reason = "of the name of its class" if guessed else "the PyTorch model says so"
            return Finding(str(branch.kind), reason, guessed=guessed)
        return None

    def _for_target(self, site: Site, finding: Finding) -> Finding:
        """Allows for a Linear that Burn stores in columns, where its shape could not show that."""
        shape, known = site.branch.leaves["weight"].shape, f"{site.prefix}weight" in self._known
        if (
            not self._schema
            or finding.kind not in ("Linear", CONV1D)
            or (known and shape[0] != shape[1])
        ):
            return finding
        if (COLUMNS, site.prefix[:-1]) in self._schema.settings or not known:
            return for_columns(finding, setting_at(self._schema, COLUMNS, site.prefix[:-1], False))
        if self._axes == {0} and finding.kind == "Linear":
            return _LIKE_OTHERS
        return for_columns(finding, None if 0 in self._axes else False)

    @cached_property
    def _axes(self) -> set[int]:
        """The dimensions of the schema's matrices that their biases are as long as."""
        return {
            weight.shape.index(bias.shape[0])
            for name, weight in self._known.items()
            if name.endswith("weight") and (bias := self._known.get(f"{name[:-6]}bias"))
            if len(weight.shape) == 2 and len(bias.shape) == 1 == weight.shape.count(bias.shape[0])
        }

    def _matrix(self, site: Site) -> Finding:
        branch, known = site.branch, self._known.get(f"{site.prefix}weight")
        shape, declared = branch.leaves["weight"].shape, self._declared(branch)
        oblong = known is not None and shape[0] != shape[1]
        same, reverse = (oblong and known and known.shape == each for each in (shape, shape[::-1]))
        bias = self._known.get(f"{site.prefix}bias")
        if same and bias_axis(branch) == 0 and bias and bias.shape == branch.shape("bias"):
            return _COLUMNS
        if same and site.kind == "Linear" and (declared or self._clues.of(branch)).kind == "Linear":
            return _COLUMNS
        if declared and (declared.kind != PARAM or not (reverse or site.kind == "Linear")):
            return declared
        if declared and shape[0] == shape[1]:
            reason = "its class is not PyTorch's, so it could be [out, in] or [in, out]"
            return Finding(None, reason, ("Linear", CONV1D))
        if site.kind not in (None, "Linear") and not reverse:
            return Finding(site.kind, _SCHEMA)
        if reverse:
            return Finding("Linear", f"the schema has {list(shape[::-1])}")
        if site.kind and declared and same:
            return declared
        if site.kind:
            return self._clues.linear(branch, _SCHEMA)
        if same:
            kind = CONV1D if "bias" in branch.leaves else "Embedding"
            return Finding(kind, f"the schema has {list(shape)}")
        return self._clues.of(branch)


def _pairs(site: Site, finding: Finding, rules: Rules, pairing: Pairing) -> Iterator[Pair]:
    branch, renames, placed = site.branch, burn_fields(finding.kind), site.fields or {}
    for field, leaf in branch.leaves.items():
        name = leaf.tensor.name
        if field not in placed and (reason := why_dropped(branch, field, leaf)):
            pairing.dropped[name] = reason
            continue
        for pattern, notice in _LEFTOVERS.items() if finding.kind == PARAM else ():
            if pattern.search(name):
                pairing.note(notice, name)
        ruled = None if branch.derived else rules.of_matrix(branch, field)
        turn = (ruled or finding).kind == "Linear" and bool(ruled or field == "weight")
        torch = TorchName(name, turn and len(leaf.shape) == 2, leaf.part, leaf.parts, site.derived)
        yield Pair(
            torch, site.prefix + placed.get(field, renames.get(field, field)), ruled or finding
        )


def pair_for_burn(
    sites: Iterable[Site], clues: Clues, rules: Rules, schema: Schema | None, exact: bool = True
) -> Pairing:
    """Pairs each tensor with its place in Burn. An `exact` schema will refuse what it lacks."""
    pairing, judge = Pairing(from_torch=True), Judge(clues, rules, schema)
    for site in sites:
        branch, path = site.branch, site.prefix[:-1]
        if not branch.leaves:
            if branch.derived and branch.kind:
                pairing.kinds[path] = branch.kind
            continue
        finding = judge.of(site)
        if kind := burn_kind(finding.kind):
            pairing.kinds[path] = kind
        # What a schema lacks is reported as that, which is the first thing to mend.
        if (finding.kind is None or finding.guessed) and (site.fields or not (schema and exact)):
            pairing.doubts.append((branch, finding))
        elif finding.kind == PARAM and branch.rank("weight") == 2 and not rules.of(branch):
            pairing.custom.append(branch.path)
        if finding in (_COLUMNS, _LIKE_OTHERS):
            notice = "left as [out, in], as in the schema, which suits only a Linear with the"
            pairing.note(f"{notice} column layout: {{}}", branch.path)
        pairing.pairs += _pairs(site, finding, rules, pairing)
    return pairing


def order_norms(pairing: Pairing, sites: Iterable[Site], is_first: Callable[[Site], bool]) -> None:
    """Moves the norms of each transformer layer that normalises first to where Burn uses them."""
    moved: dict[str, str] = {}
    for site in sites:
        if site.branch.derived and site.branch.kind in LAYERS and is_first(site):
            usual, first = (layer_names(site.branch.kind, each) for each in (False, True))
            moved |= {site.prefix + usual[name]: site.prefix + first[name] for name in usual}
    for index, pair in enumerate(pairing.pairs if moved else ()):
        path, dot, field = pair.burn.rpartition(".")
        pairing.pairs[index] = replace(pair, burn=moved.get(path, path) + dot + field)


def is_unusual(pair: Pair) -> bool:
    """Whether the way back needs more than the module's kind."""
    torch, kind = pair.torch, pair.finding.kind
    (old_path, _, old), (path, _, field) = torch.name.rpartition("."), pair.burn.rpartition(".")
    if (
        torch.fused
        or old_path != path
        or torch.transposed != (kind == "Linear" and old == "weight")
    ):
        return True
    if kind in (None, PARAM, NORM, CONV1D):
        return field in ("weight", "gamma", "beta", "alpha") or old != field
    return torch_fields(kind).get(field, field) != old
