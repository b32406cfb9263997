"""What burnpack and safetensors share: a header of descriptors, then the tensors' bytes."""

import json
from collections.abc import Mapping
from typing import Any

from ..core.checkpoint import KINDS_KEY, Checkpoint, Scalar, Signed
from ..core.errors import ConversionError, counted, damaged
from ..core.notices import Notices
from ..core.releases import Release, minor_of
from ..core.snapshot import TensorSnapshot
from ..schema.kinds import declared_kinds, module_kinds

Descriptor = tuple[int, int, str, tuple[int, ...], dict[str, Any]]
"""Start, end, name, shape and all the fields."""

_STORE_FORMATS = ("burnpack", "safetensors")
_PRODUCERS = ("burn", "burnstore")


def descriptors(header: Mapping[Any, Any]) -> list[Descriptor]:
    """Checks the types of each entry, and sorts them into the order of their data."""
    found = []
    for name, fields in header.items():
        try:
            start, end = fields["data_offsets"]
            shape = fields["shape"]
            sound = (
                type(name) is str
                and type(shape) is list
                and "dtype" in fields
                and type(start) is type(end) is int
                and 0 <= start <= end < 1 << 64
            )
            for size in shape:
                if type(size) is not int or not 0 <= size < 1 << 64:
                    sound = False
        except (TypeError, KeyError, ValueError, IndexError):
            sound = False
        if not sound:
            name = name if type(name) is str else None
            raise damaged("the header's entry for this tensor is malformed", tensor=name)
        found.append((start, end, name, tuple(shape), fields))
    found.sort(key=lambda descriptor: descriptor[:2])
    return found


def check_extents(found: list[Descriptor], data_start: int, size: int, notices: Notices) -> None:
    reached, last = 0, ""
    for start, end, name, _, _ in found:
        if start < reached and start < end:
            raise damaged(
                f"its data overlaps that of {last}", tensor=name, offset=data_start + start
            )
        if data_start + end > size:
            cause = f"the file is cut short: it has {size:,} bytes, and needs {data_start + end:,}"
            raise damaged(cause, tensor=name, offset=data_start + start)
        if end > reached:
            reached, last = end, name
    if data_start > size:
        raise damaged("the file is cut short after its header", offset=size)
    if stray := size - data_start - reached:
        notices.add(f"ignored {counted(stray, 'stray byte')} after the last tensor")


def text_map(given: Any) -> dict[str, str]:
    if type(given) is not dict or not all(type(k) is type(v) is str for k, v in given.items()):
        raise damaged("the header's metadata is not a map of strings")
    return given


def decode_scalars(given: Any) -> dict[str, Scalar]:
    """From Burn's spelling: a one-entry map of `Int`, `UInt`, `Float` or `Bool`."""
    if type(given) is not dict:
        raise damaged("the header's scalars are not a map")
    scalars: dict[str, Scalar] = {}
    for name, tagged in given.items():
        match type(name) is str and type(tagged) is dict and list(tagged.items()):
            case [("Bool", bool() as value)] | [("Float", float() as value)]:
                scalars[name] = value
            case [("UInt", value)] if type(value) is int and 0 <= value < 1 << 64:
                scalars[name] = value
            case [("Int", value)] if type(value) is int and -(1 << 63) <= value < 1 << 63:
                scalars[name] = Signed(value)
            case _:
                raise damaged(
                    "this scalar is malformed", tensor=name if type(name) is str else None
                )
    return scalars


def encode_scalar(value: Scalar) -> dict[str, Scalar]:
    if isinstance(value, bool):
        return {"Bool": value}
    if isinstance(value, float):
        return {"Float": float(value)}
    return {"Int" if isinstance(value, Signed) or value < 0 else "UInt": int(value)}


def kind_of(tensors: Mapping[str, TensorSnapshot], scalars: Mapping[str, Scalar]) -> str:
    if any(name.endswith(".__rank") for name in scalars):
        return "optimizer"
    if not tensors:
        grouped = scalars and all(name.partition(".")[0].isdigit() for name in scalars)
        return "scheduler" if grouped else "other"
    if all(name.startswith(f"{tensor.stored_id}.") for name, tensor in tensors.items()):
        return "optimizer"
    return "other" if scalars else "model"


def burn_version_in(metadata: Mapping[str, str]) -> str | None:
    return metadata.get("version") if metadata.get("producer") in _PRODUCERS else None


def store_metadata(store_format: str, release: Release) -> dict[str, str]:
    """What Burn's stores write by default, under our own name."""
    return {"format": store_format, "producer": "burnstore", "version": release.stamp}


def metadata_for(
    checkpoint: Checkpoint, store_format: str, release: Release, keeps_layout: bool
) -> dict[str, str]:
    """A flat source's metadata, with the kinds now known, and restamped if Burn stamped it."""
    metadata = dict(checkpoint.own_metadata)
    if metadata.get("format") in _STORE_FORMATS:
        metadata["format"] = store_format
    stamp = burn_version_in(metadata)
    if stamp and not keeps_layout and minor_of(stamp) != release.minor:
        metadata["version"] = release.stamp
    declared = declared_kinds(metadata)
    kinds = declared | module_kinds(checkpoint.values())
    if kinds != declared:
        metadata[KINDS_KEY] = compact_json(kinds)
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise ConversionError(f"the metadata {key!r} is not text", hint="Convert it with str()")
    return metadata


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
