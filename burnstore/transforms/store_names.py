"""Plans for where Burn's stores name a tensor otherwise than its records do.

A store keeps the prefix of a raw identifier, as in `r#type.weight`. It can be told to leave out
variants, and in 0.19 it leaves out the index of a tuple.
"""

from collections.abc import Sequence

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.record import Node, children_of
from ..checkpoint.types import Builtin, EnumType, Items, Schema, Struct, Type
from ..core.errors import ConversionError
from ..core.limits import Limits
from ..core.messages import Message
from ..core.names import has_keywords, with_raw_prefixes, without_raw_prefixes
from ..releases import LAST_KNOWN, Release
from ..schema.builtins import builtin_type, child_type, without_options
from ..schema.infer import schema_of, tree_of
from .plan import Plan, plan_names


def plan_record_names(checkpoint: Checkpoint) -> Plan:
    if checkpoint.record or "r#" not in "".join(checkpoint):
        return Plan()
    return plan_names(checkpoint, {name: without_raw_prefixes(name) for name in checkpoint})


def plan_store_names(
    checkpoint: Checkpoint, release: Release, schemas: Sequence[Schema], limits: Limits
) -> Plan:
    """Names that neither a record nor a schema vouches for as Rust's stay as they are."""
    origin, schemas = checkpoint.origin, schemas or [*filter(None, [checkpoint.schema])]
    if not (origin.envelope or schemas):
        return Plan()
    # A safetensors file does not tell which release wrote it.
    has_indices = origin.envelope or (origin.release and origin.release.counts_in_tuples)
    names = {}
    if not (has_indices and release.counts_in_tuples) and (checkpoint.record or schemas):
        from ..schema.fit import best_fit

        candidates = schemas or [schema_of(checkpoint, limits)]
        fit = best_fit(candidates, tree_of(checkpoint, limits, candidates), checkpoint, release)
        names = store_names(fit.schema.root, fit.tree, release)
    if not (names or has_keywords(checkpoint)):
        return Plan()
    return plan_names(checkpoint, {n: names.get(n) or with_raw_prefixes(n) for n in checkpoint})


def store_names(
    root: Type, tree: Node, release: Release, skip_variants: bool = False
) -> dict[str, str]:
    """The name that a store of `release` gives each tensor in the tree, by its slot's name."""
    owners: dict[str, str] = {}

    def visit(layout: Type | None, node: Node, path: str) -> None:
        if isinstance(node, Slot):
            name = with_raw_prefixes(path[1:]) or node.name
            if owners.setdefault(name, node.name) != node.name:
                raise ConversionError(
                    f"Burn {release} leaves a tuple's index out of names, so it would call both"
                    f" this tensor and {owners[name]} {name}",
                    tensor=node.name,
                    hint=Message("Write a record, or choose a later {burn}"),
                )
        if isinstance(layout := without_options(layout), Builtin):
            layout = builtin_type(layout.name, LAST_KNOWN)
        skipped = isinstance(layout, EnumType) and skip_variants
        skipped |= isinstance(layout, Items) and not release.counts_in_tuples and _is_tuple(layout)
        for step, child in children_of(node):
            visit(child_type(layout, str(step)), child, path if skipped else f"{path}.{step}")

    visit(root, tree, "")
    return {old: new for new, old in owners.items()}


def _is_tuple(layout: Items) -> bool:
    """Whether the items are a tuple's, which a record shows only by their different types."""
    if layout.form:
        return layout.form == "tuple"
    types = {each.name for each in layout.items if isinstance(each, Builtin)}
    # A struct of one field may be a variant of an enum.
    structs = (each for each in layout.items if isinstance(each, Struct) and len(each.fields) > 1)
    return len(types) + len({tuple(dict(each.fields)) for each in structs}) > 1
