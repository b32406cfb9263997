"""Laying tensors into a schema: the tree that a release expects, and whatever does not fit."""

from collections.abc import Iterable, Mapping, Sequence

from ..core.errors import SchemaError, listing
from ..core.record import Node
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from .placing import Fit, Fitter
from .types import Schema

__all__ = ["Fit", "best_fit", "fit", "several_roots"]


def _attempt(
    schema: Schema, tree: Node, tensors: Mapping[str, TensorSnapshot], release: Release
) -> Fit:
    result = Fit(schema, kinds=dict(schema.kinds))
    fitter = Fitter(result, tensors, release)
    result.tree = fitter.place(schema.root, tree, schema.example, "")
    known, names = schema.tensors, fitter.names_in_schema
    result.unused = [
        name
        for name in tensors
        if name not in result.placed or (known is not None and names[name] not in known)
    ]
    if known is not None:
        present = {*tensors, *names.values()}
        absent = (name for name in known if name not in present)
        result.missing = list(dict.fromkeys([*result.missing, *absent]))
    result.assumed = [
        template.format(listing(paths)) for template, paths in fitter.assumptions.items()
    ]
    if schema.features:
        result.assumed.append(schema.assumption)
    return result


def fit(schema: Schema, tree: Node, tensors: Mapping[str, TensorSnapshot], release: Release) -> Fit:
    """`tree` is a record's own, of any release, or one nested from flat names."""
    return best_fit([schema], tree, tensors, release)


def best_fit(
    schemas: Sequence[Schema], tree: Node, tensors: Mapping[str, TensorSnapshot], release: Release
) -> Fit:
    """Of several candidate roots, the one that fits, or else the one that comes nearest."""
    fits: list[Fit] = []
    for fallback in (False, True):
        tier = (schema for schema in schemas if schema.fallback == fallback)
        fits += (_attempt(schema, tree, tensors, release) for schema in tier)
        whole = [each for each in fits if not (each.faults or each.refusal)]
        # Of one struct's layouts, the nearest to its default features comes first.
        whole = list({each.schema.origin: each for each in reversed(whole)}.values())[::-1]
        if len(whole) > 1 and len({repr((each.tree, each.kinds)) for each in whole}) > 1:
            raise several_roots(each.schema for each in whole)
        if whole:
            return whole[0]
    # With nothing placed, a small struct is no nearer for lacking less.
    nearest = min(fits, key=lambda each: (-each.reach, each.faults if each.reach else 0))
    if nearest.refusal:
        raise nearest.refusal
    return nearest


def several_roots(schemas: Iterable[Schema]) -> SchemaError:
    origins = dict.fromkeys(schema.origin for schema in schemas)
    return SchemaError(
        f"several structs fit, differently: {listing(origins)}",
        hint="Name the top one with --root",
    )
