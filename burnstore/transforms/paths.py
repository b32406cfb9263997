"""Where Burn's stores name a tensor otherwise than its records do.

A store keeps the prefix of a raw identifier, as in `r#type.weight`, and in 0.19 it leaves out
the index of a tuple.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._codec import Slot
from ..core.checkpoint import Checkpoint
from ..core.errors import ConversionError
from ..core.identifiers import with_raw_prefixes, without_raw_prefixes
from ..core.limits import Limits
from ..core.record import Node
from ..core.releases import Release
from ..schema.builtins import resolve
from ..schema.fitting import best_fit
from ..schema.inference import schema_of, tree_of
from ..schema.types import Builtin, Enum, Items, Option, Schema, Struct, Type, Vec


def _renamed(checkpoint: Checkpoint, names: Mapping[str, str]) -> Checkpoint:
    if all(old == new for old, new in names.items()):
        return checkpoint
    return checkpoint.with_names(
        tensor.replace(name=names.get(name, name)) for name, tensor in checkpoint.items()
    )


def with_record_names(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.record:
        return checkpoint
    names = {name: without_raw_prefixes(name) for name in checkpoint if "r#" in name}
    return replace(_renamed(checkpoint, names), schema=checkpoint.schema)


def with_store_names(
    checkpoint: Checkpoint, release: Release, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    """Names that neither a record nor a schema vouches for as Rust's stay as they are."""
    schemas = schemas or ([checkpoint.schema] if checkpoint.schema else [])
    if not (checkpoint.envelope or schemas):
        return checkpoint
    # A safetensors file does not tell which release wrote it.
    source = checkpoint.release
    may_lack_indices = not (checkpoint.envelope or (source and source.counts_in_tuples))
    if (may_lack_indices or not release.counts_in_tuples) and (checkpoint.record or schemas):
        candidates = schemas or [schema_of(checkpoint, limits)]
        fit = best_fit(candidates, tree_of(checkpoint, limits), checkpoint, release)
        names = dict(_places(fit.schema.root, fit.tree, "", release))
        _refuse_shared(names, release)
        checkpoint = _renamed(checkpoint, names)
    return _renamed(checkpoint, {name: with_raw_prefixes(name) for name in checkpoint})


def _refuse_shared(names: Mapping[str, str], release: Release) -> None:
    owners: dict[str, str] = {}
    for old, new in names.items():
        if owners.setdefault(new, old) != old:
            raise ConversionError(
                f"Burn {release} leaves a tuple's index out of names, so it would call both this"
                f" tensor and {owners[new]} {new}",
                tensor=old,
                hint="Write a record, or choose a later --burn",
            )


def _is_tuple(layout: Items) -> bool:
    """A record does not tell a tuple from a Vec, unless its items are of different types."""
    if layout.form:
        return layout.form == "tuple"
    types = {each.name for each in layout.items if isinstance(each, Builtin)}
    # A struct of one field may be a variant of an enum.
    structs = (each for each in layout.items if isinstance(each, Struct) and len(each.fields) > 1)
    return len(types) + len({tuple(dict(each.fields)) for each in structs}) > 1


def _places(layout: Type, node: Node, path: str, release: Release) -> Iterator[tuple[str, str]]:
    """The name that each tensor came with, and the one that the release's stores give it."""
    if isinstance(node, Slot):
        yield node.name, path[1:] or node.name
    if not isinstance(node, dict | list):
        return
    match layout := resolve(layout, release):
        case Option(inner):
            yield from _places(inner, node, path, release)
        case Struct(fields=parts) | Enum(variants=parts) if isinstance(node, dict):
            for name, kind in parts:
                yield from _places(kind, node.get(name), f"{path}.{name}", release)
        case Vec(item):
            for index, child in enumerate(node):
                yield from _places(item, child, f"{path}.{index}", release)
        case Items(items):
            counted = release.counts_in_tuples or not _is_tuple(layout)
            for index, (kind, child) in enumerate(zip(items, node, strict=True)):
                yield from _places(kind, child, f"{path}.{index}" if counted else path, release)
