"""The facts that a flat file keeps in its metadata. They are parsed and spelled only here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import HISTORY_KEY, KINDS_KEY, Format, Orientation, Origin, Target, Voucher
from ..checkpoint.kinds import LazyKinds, kinds_holding
from ..checkpoint.record import RANK
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import ConversionError
from ..releases import minor_of
from ..streams.gzip import MAGIC as GZIP_MAGIC
from ..streams.sources import Source
from .detection import HEAD, detect
from .envelope import orientation_in
from .history import compact_json, json_object_in, parse_history, spell_history

_STORES = {Format.BURNPACK: "burnpack", Format.SAFETENSORS: "safetensors"}
_LONGEST_SEARCH = 100 << 20
_PRODUCERS = ("burn", "burnstore")
_FOREIGN = ("flax", "jax", "tf", "tensorflow", "keras", "mlx", "paddle", "foreign")


def stamp_in(metadata: Mapping[str, str]) -> str | None:
    return metadata.get("version") if metadata.get("producer") in _PRODUCERS else None


def store_stamps(target: Target) -> dict[str, str]:
    """What Burn's stores write by default, under our own name."""
    return {
        "format": _STORES[target.format],
        "producer": "burnstore",
        "version": target.release.stamp,
    }


def _kinds_in(metadata: Mapping[str, str]) -> dict[str, str]:
    kinds = json_object_in(metadata.get(KINDS_KEY, "{}"))
    return kinds if all(isinstance(kind, str) for kind in kinds.values()) else {}


def marked_orientation(metadata: Mapping[str, str]) -> Orientation | None:
    """Whose layout the metadata says outright that the tensors have."""
    mark = str(metadata.get("format")).lower()
    if mark in ("pt", "torch", "pytorch"):
        return Orientation.PYTORCH
    if mark in _FOREIGN:
        return Orientation.FOREIGN
    if HISTORY_KEY in metadata:
        return Orientation.BURN
    return Orientation.UNKNOWN if mark == "unknown" else None


def may_have_ids_or_mark(source: Source) -> bool:
    """Looks through a flat file's header unparsed. False means that it has neither for certain."""
    head = bytes(source.read(0, HEAD))
    format = None if head.startswith(GZIP_MAGIC) else detect(head)
    if format not in _STORES:
        return True
    length = int.from_bytes(head[6:10] if format is Format.BURNPACK else head[:8], "little")
    header = bytes(source.read(0, min(length + 10, source.size, _LONGEST_SEARCH)))
    return length > _LONGEST_SEARCH or b"param_id" in header or b"format" in header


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
    marked = marked_orientation(metadata)
    return Checkpoint(
        tensors,
        kind_of_flat(tensors, scalars),
        metadata,
        scalars,
        replace(origin, stamp=stamp_in(metadata), voucher=None if marked else voucher),
        marked or Orientation.UNKNOWN,
        LazyKinds(partial(_kinds_in, metadata)),
        parse_history(metadata[HISTORY_KEY], tensors) if HISTORY_KEY in metadata else None,
    )


def metadata_for(checkpoint: Checkpoint, target: Target, restamp: bool) -> dict[str, str]:
    """The metadata to write: the checkpoint's own, and its facts. Unchanged text stays as it is."""
    metadata = dict(checkpoint.flat_metadata)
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
    envelope = checkpoint.origin.envelope
    if envelope and orientation_in(envelope) is checkpoint.orientation is Orientation.UNKNOWN:
        mark = "unknown"  # or the ids that the record gave would vouch for Burn's layout
    if mark and marked_orientation(metadata) is not checkpoint.orientation:
        if (lost := metadata.get("format")) not in (None, *_STORES.values()):
            checkpoint.notices.add(
                f"the metadata `format` was {lost!r}. It was replaced, because that key records"
                " which framework's layout the tensors have"
            )
        metadata["format"] = mark
    if (history := checkpoint.history) is not None and (
        HISTORY_KEY not in metadata or history != parse_history(metadata[HISTORY_KEY], checkpoint)
    ):
        metadata[HISTORY_KEY] = spell_history(history)
    declared = _kinds_in(metadata)
    if (kinds := declared | kinds_holding(checkpoint, checkpoint.module_kinds)) != declared:
        metadata[KINDS_KEY] = compact_json(kinds)
    return metadata


def kind_of_flat(tensors: Mapping[str, TensorSnapshot], scalars: Mapping[str, Scalar]) -> str:
    """Tells what a burnpack or a safetensors file holds, as `Checkpoint.kind` says it."""
    if any(name.endswith(f".{RANK}") for name in scalars):
        return "optimizer"
    if not tensors:
        grouped = scalars and all(name.partition(".")[0].isdigit() for name in scalars)
        return "scheduler" if grouped else "other"
    if all(name.startswith(f"{tensor.stored_id}.") for name, tensor in tensors.items()):
        return "optimizer"
    return "other" if scalars else "model"
