"""From PyTorch's names and layout to Burn's."""

from collections.abc import Iterable, Iterator

from ...schema.types import Schema
from .aligning import Site
from .clues import Clues, bias_axis, why_dropped
from .kinds import (
    CONV1D,
    NORM,
    NORMS,
    PARAM,
    Rules,
    Verdict,
    burn_fields,
    burn_kind,
    suits,
    torch_fields,
)
from .moves import Move, Plan
from .tree import Branch

_SCHEMA = "the schema says so"
COLUMNS = Verdict(CONV1D, "the schema has it as [out, in] too")


class _Judge:
    """The order of trust: the user's rule, a live module, a schema, and then the clues."""

    def __init__(self, clues: Clues, rules: Rules, schema: Schema | None) -> None:
        self._clues, self._rules = clues, rules
        self._known = (schema and schema.tensors) or {}

    def of(self, site: Site) -> Verdict:
        branch = site.branch
        if branch.derived and branch.kind:
            return Verdict(branch.kind, "it is part of a module that PyTorch fuses")
        if ruled := self._rules.of(branch):
            return ruled
        if branch.rank("weight") == 2 and (site.fields or {}).get("weight", "weight") == "weight":
            return self._matrix(site)
        if site.kind:
            return Verdict(site.kind, _SCHEMA)
        found = self._declared(branch) or self._clues.of(branch)
        wanted = (site.fields or {}).get("weight")
        if wanted and (not found.kind or wanted != burn_fields(found.kind).get("weight", "weight")):
            kind = {"gamma": NORM, "alpha": "PRelu"}.get(wanted, PARAM)
            return Verdict(kind, f"the schema has {site.prefix}{wanted}")
        return found

    def _declared(self, branch: Branch) -> Verdict | None:
        if branch.kind and (branch.kind in NORMS or suits(branch.kind, branch)):
            return Verdict(branch.kind, "the PyTorch model says so")
        return None

    def _matrix(self, site: Site) -> Verdict:
        branch, known = site.branch, self._known.get(f"{site.prefix}weight")
        shape, declared = branch.leaves["weight"].shape, self._declared(branch)
        oblong = known is not None and shape[0] != shape[1]
        same, reverse = (oblong and known and known.shape == each for each in (shape, shape[::-1]))
        bias = self._known.get(f"{site.prefix}bias")
        if same and bias_axis(branch) == 0 and bias and bias.shape == branch.shape("bias"):
            return COLUMNS
        if declared and (declared.kind != PARAM or not (reverse or site.kind == "Linear")):
            return declared
        if declared and shape[0] == shape[1]:
            reason = "its class is not PyTorch's, so it could be [out, in] or [in, out]"
            return Verdict(None, reason, ("Linear", CONV1D))
        if site.kind not in (None, "Linear") and not reverse:
            return Verdict(site.kind, _SCHEMA)
        if reverse:
            return Verdict("Linear", f"the schema has {list(shape[::-1])}")
        if site.kind and declared and same:
            return declared
        if site.kind:
            return self._clues.linear(branch, _SCHEMA)
        if same:
            kind = CONV1D if "bias" in branch.leaves else "Embedding"
            return Verdict(kind, f"the schema has {list(shape)}")
        return self._clues.of(branch)


def _moves(site: Site, verdict: Verdict, rules: Rules, plan: Plan) -> Iterator[Move]:
    branch, renames, placed = site.branch, burn_fields(verdict.kind), site.fields or {}
    for field, leaf in branch.leaves.items():
        if field not in placed and (reason := why_dropped(branch, field, leaf)):
            plan.dropped[leaf.tensor.name] = reason
            continue
        ruled = None if branch.derived else rules.of_matrix(branch, field)
        turn = (ruled or verdict).kind == "Linear" and bool(ruled or field == "weight")
        yield Move(
            leaf.tensor.name,
            site.prefix + placed.get(field, renames.get(field, field)),
            ruled or verdict,
            turn and len(leaf.shape) == 2,
            leaf.part,
            leaf.parts,
            site.derived,
        )


def plan_import(sites: Iterable[Site], clues: Clues, rules: Rules, schema: Schema | None) -> Plan:
    plan, judge = Plan(from_torch=True), _Judge(clues, rules, schema)
    for site in sites:
        branch = site.branch
        if not branch.leaves:
            if branch.derived and branch.kind:
                plan.kinds[site.prefix[:-1]] = branch.kind
            continue
        verdict = judge.of(site)
        if kind := burn_kind(verdict.kind):
            plan.kinds[site.prefix[:-1]] = kind
        # What a schema lacks is reported as that, which is the first thing to mend.
        elif verdict.kind is None and (schema is None or site.fields):
            plan.undecided.append((branch, verdict))
        elif verdict.kind == PARAM and branch.rank("weight") == 2 and not rules.of(branch):
            plan.custom.append(branch.path)
        plan.moves += _moves(site, verdict, rules, plan)
    return plan


def is_unusual(move: Move) -> bool:
    """Whether the way back needs more than the module's kind."""
    (old_path, _, old), (path, _, field) = move.torch.rpartition("."), move.burn.rpartition(".")
    kind = move.verdict.kind
    if move.fused or old_path != path or move.transposed != (kind == "Linear" and old == "weight"):
        return True
    if kind in (None, PARAM, NORM, CONV1D):
        return field in ("weight", "gamma", "beta", "alpha") or old != field
    return torch_fields(kind).get(field, field) != old
