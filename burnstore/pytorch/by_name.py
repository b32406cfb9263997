"""The proposer that pairs tensors of equal names. It needs no schema, and does not guess pairs."""

from collections.abc import Sequence

from ..checkpoint.recipes import split_steps
from ..checkpoint.types import Schema
from ..modules.clues import why_dropped
from ..modules.kinds import Finding, burn_fields
from ..modules.rules import KindRuleSet
from .align import Site, align, usual_sites
from .evidence import ModelView
from .fused import LAYERS
from .judge import Judge
from .port import Pair, Port, Proposer


def propose_by_name(
    view: ModelView, schemas: Sequence[Schema], exact: bool = True, unwrap: bool = False
) -> tuple[Port, Schema | None]:
    """Returns the port, and the candidate root that it was made for.

    A schema that is not `exact` only guides: the tensors may be more or fewer than it has.
    Without a schema, `unwrap` drops the prefixes of wrappers such as DataParallel.
    """
    port, schema = Port(Proposer.EQUAL_NAMES), None
    if schemas:
        alignment, schema = align(view.root, schemas, view.rules)
        sites, port.doubts = alignment.sites, alignment.doubts
    else:
        sites = list(usual_sites(view.root, view.rules, unwrap=unwrap))
        if prefix := sites[0].branch.prefix:
            view.checkpoint.notices.reasons.append(f"{prefix}: dropped (it is a wrapper's prefix)")
    judge = Judge(view, schema)
    for site in sites:
        if site.branch.leaves:
            finding = judge.of(site)
            if schema and exact and not site.fields:
                # The schema lacks this module, which is reported as that and is no doubt of kind.
                finding = Finding(finding.kind, finding.reason)
            _add_pairs(port, site, finding, view.rules)
    port.unordered_layers = {
        path: kind for path, kind in port.fused_kinds().items() if kind in LAYERS
    }
    return port, schema


def _add_pairs(port: Port, site: Site, finding: Finding, rules: KindRuleSet) -> None:
    branch, renames, placed = site.branch, burn_fields(finding.kind), site.fields or {}
    for field, leaf in branch.leaves.items():
        source = leaf.tensor.name
        if field not in placed and (reason := why_dropped(branch, field, leaf)):
            port.dropped[source] = reason
            continue
        name = site.prefix + placed.get(field, renames.get(field, field))
        steps = split_steps(leaf.tensor.shape, leaf.part, leaf.parts)
        ruled = None if branch.derived else rules.of_matrix(branch, field)
        if ruled and ruled.kind:
            port.pairs.append(Pair(name, (source,), steps, ruled).with_kind(ruled.kind))
        else:
            port.pairs.append(Pair(name, (source,), steps, finding))
