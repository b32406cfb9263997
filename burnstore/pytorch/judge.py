"""Deciding the kind of a PyTorch module, once its place in the Burn model is known."""

from dataclasses import replace
from functools import cached_property

from ..checkpoint.types import Schema
from ..modules.kinds import (
    CONV1D,
    NORM,
    NORMS,
    PARAM,
    Finding,
    GuessedKind,
    burn_fields,
    for_columns,
    suits,
)
from ..modules.tree import Branch
from ..modules.widths import output_axes
from ..schema.settings import COLUMNS, setting_at
from .align import Site
from .evidence import ModelView
from .port import OWN_STRUCT

_SCHEMA = "the schema says so"

_COLUMNS = Finding(CONV1D, "the schema has it as [out, in] too")

_LIKE_OTHERS = Finding(CONV1D, "the schema has its other Linears as [out, in]")

_LONE = Finding(
    None,
    "the schema has a lone weight there, as an Embedding does, but it seems to be a Linear",
    ("Linear", "Embedding"),
)


class Judge:
    """Trusts the user's rule first, then a live module, a schema, and last the clues."""

    def __init__(self, view: ModelView, schema: Schema | None) -> None:
        self._clues, self._rules = view.clues, view.rules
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
        """The axes of their outputs that the schema's matrices show."""
        return set(output_axes(self._known).values())

    def _matrix(self, site: Site) -> Finding:
        branch, known = site.branch, self._known.get(f"{site.prefix}weight")
        shape, declared = branch.leaves["weight"].shape, self._declared(branch)
        oblong = known is not None and shape[0] != shape[1]
        same, reverse = (oblong and known and known.shape == each for each in (shape, shape[::-1]))
        bias = self._known.get(f"{site.prefix}bias")
        if same and branch.bias_axis == 0 and bias and bias.shape == branch.shape("bias"):
            return _COLUMNS
        if same and site.kind == "Linear" and (declared or self._clues.of(branch)).kind == "Linear":
            return _COLUMNS
        if declared and (declared.kind != PARAM or not (reverse or site.kind == "Linear")):
            return declared
        if declared and shape[0] == shape[1]:
            reason = "its class is not PyTorch's, so it could be [out, in] or [in, out]"
            return Finding(None, reason, ("Linear", CONV1D))
        is_lone = site.kind == "Embedding" and self._schema and self._schema.release
        if is_lone and known and not oblong and self._clues.of(branch).kind == "Linear":
            return _LONE
        if site.kind not in (None, "Linear") and not reverse:
            return OWN_STRUCT if site.kind == PARAM else Finding(site.kind, _SCHEMA)
        if reverse:
            return Finding("Linear", f"the schema has {list(shape[::-1])}")
        if site.kind:
            return self._clues.linear(branch, _SCHEMA)
        if same:
            kind = CONV1D if "bias" in branch.leaves else "Embedding"
            return Finding(kind, f"the schema has {list(shape)}")
        return self._clues.of(branch)
