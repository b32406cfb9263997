"""The facts that a flat file keeps in its metadata. They are parsed and spelled only here."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import (
    HISTORY_KEY,
    KINDS_KEY,
    Format,
    Orientation,
    Origin,
    Recipe,
    Target,
    TorchName,
)
from ..checkpoint.kinds import LazyKinds, kinds_holding
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import ConversionError
from ..core.names import with_raw_prefixes
from ..pytorch.orientation import Voucher, orientation_of
from ..releases import minor_of
from ..training.recognition import kind_of_flat

_STORES = {Format.BURNPACK: "burnpack", Format.SAFETENSORS: "safetensors"}
_PRODUCERS = ("burn", "burnstore")
_FOREIGN = ("flax", "jax", "tf", "tensorflow", "keras", "mlx", "paddle", "foreign")
_MOST_PARTS = 4


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def stamp_in(metadata: Mapping[str, str]) -> str | None:
    return metadata.get("version") if metadata.get("producer") in _PRODUCERS else None


def store_stamps(target: Target) -> dict[str, str]:
    """What Burn's stores write by default, under our own name."""
    return {
        "format": _STORES[target.format],
        "producer": "burnstore",
        "version": target.release.stamp,
    }


def _table(metadata: Mapping[str, str], key: str) -> dict[str, Any]:
    """The JSON object under a key. Text that is no such object says nothing."""
    try:
        table = json.loads(metadata.get(key, "{}"))
    except (ValueError, RecursionError):
        return {}
    return table if type(table) is dict else {}


def _kinds_in(metadata: Mapping[str, str]) -> dict[str, str]:
    kinds = _table(metadata, KINDS_KEY)
    return kinds if all(isinstance(kind, str) for kind in kinds.values()) else {}


def _history_in(
    metadata: Mapping[str, str], tensors: Mapping[str, TensorSnapshot]
) -> dict[str, TorchName]:
    """Entries that are malformed, or that no longer suit their tensor, say nothing."""
    history = {}
    for key, row in _table(metadata, HISTORY_KEY).items():
        tensor = tensors.get(key) or tensors.get(with_raw_prefixes(key))
        match row:
            case [str(name), bool(turned), int(part), int(parts), bool(fused), *rest] if (
                tensor
                and 0 <= part < parts <= _MOST_PARTS
                and name.isprintable()
                and (not turned or len(tensor.shape) == 2)
            ):
                if (recipe := _recipe_in(rest)) or not rest:
                    history[tensor.name] = TorchName(name, turned, part, parts, fused, recipe)
    return history


def _recipe_in(rest: list[Any]) -> Recipe | None:
    match rest:
        case [[list(sources), list(steps)]] if (
            sources and all(map(_is_source, sources)) and all(type(step) is str for step in steps)
        ):
            return Recipe(tuple((name, tuple(shape)) for name, shape in sources), tuple(steps))
    return None


def _is_source(entry: Any) -> bool:
    match entry:
        case [str(name), list(shape)]:
            return name.isprintable() and all(type(size) is int and size >= 0 for size in shape)
    return False


def marked_orientation(metadata: Mapping[str, str]) -> Orientation | None:
    """Whose layout the metadata says outright that the tensors have."""
    mark = str(metadata.get("format")).lower()
    if mark in ("pt", "torch", "pytorch"):
        return Orientation.PYTORCH
    if mark in _FOREIGN:
        return Orientation.FOREIGN
    return Orientation.BURN if HISTORY_KEY in metadata else None


def flat_checkpoint(
    tensors: dict[str, TensorSnapshot],
    metadata: dict[str, str],
    scalars: dict[str, Scalar],
    origin: Origin,
) -> Checkpoint:
    """The checkpoint of a burnpack, a safetensors file or arrays, with all that they show."""
    producer, is_pack = metadata.get("producer"), origin.format is Format.BURNPACK
    first = next(iter(tensors.values()), None)
    voucher = Voucher.BURN_STORE if producer == "burn" else Voucher.NOBODY
    # Only a Burn model, or a conversion from one, gives a tensor an id.
    has_ids = first is not None and first.stored_id is not None
    if (
        has_ids
        or producer == "burnstore"
        or (is_pack and (producer == "burn" or KINDS_KEY in metadata))
    ):
        voucher = Voucher.BURN
    return Checkpoint(
        tensors,
        kind_of_flat(tensors, scalars),
        metadata,
        scalars,
        replace(origin, stamp=stamp_in(metadata)),
        marked_orientation(metadata) or orientation_of(tensors, voucher),
        LazyKinds(partial(_kinds_in, metadata)),
        _history_in(metadata, tensors) if HISTORY_KEY in metadata else None,
    )


def metadata_for(checkpoint: Checkpoint, target: Target, restamp: bool) -> dict[str, str]:
    """The metadata to write: the checkpoint's own, and its facts. Unchanged text stays as it is."""
    metadata = dict(checkpoint.metadata)
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise ConversionError(f"the metadata {key!r} is not text", hint="Convert it with str()")
    if metadata.get("format") in _STORES.values():
        metadata["format"] = _STORES[target.format]
    if restamp and (stamp := stamp_in(metadata)) and minor_of(stamp) != target.release.minor:
        metadata["version"] = target.release.stamp
    if not target.marked:
        return metadata
    mark = {Orientation.PYTORCH: "pt", Orientation.FOREIGN: "foreign"}.get(checkpoint.orientation)
    if mark and marked_orientation(metadata) is not checkpoint.orientation:
        if (lost := metadata.get("format")) not in (None, *_STORES.values()):
            checkpoint.notices.add(f"the metadata `format` says whose layout this is, not {lost!r}")
        metadata["format"] = mark
    if (history := checkpoint.history) is not None and (
        HISTORY_KEY not in metadata or history != _history_in(metadata, checkpoint)
    ):
        rows = {name: entry if entry.recipe else entry[:-1] for name, entry in history.items()}
        metadata[HISTORY_KEY] = compact_json(rows)
    declared = _kinds_in(metadata)
    if (kinds := declared | kinds_holding(checkpoint, checkpoint.module_kinds)) != declared:
        metadata[KINDS_KEY] = compact_json(kinds)
    return metadata
