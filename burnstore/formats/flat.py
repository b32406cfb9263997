"""What burnpack and safetensors share: a header of descriptors, then the tensors' bytes."""

import json
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from .._codec import Found, Scanner, order_descriptors
from ..core.checkpoint import KINDS_KEY, Checkpoint, Scalar, Signed
from ..core.errors import ConversionError, FormatError, counted, damaged
from ..core.limits import Limits
from ..core.notices import Notices
from ..core.releases import Release, minor_of
from ..core.snapshot import TensorSnapshot
from ..schema.kinds import declared_kinds, module_kinds
from .indexing import scan

_STORE_FORMATS = ("burnpack", "safetensors")
_PRODUCERS = ("burn", "burnstore")


def scan_header(scanner: Scanner, limits: Limits, descriptor_depth: int) -> Any:
    """`scanner` ends where the header does."""
    limits.check("header_bytes", scanner.size - scanner.offset, "bytes of header")
    try:
        return scan(scanner, limits, False, descriptor_depth)
    except FormatError as error:
        if error.cause.startswith("the file is cut short"):
            error.cause = "the header ends in the middle of a value"
        raise


def descriptors(entries: dict[str, Any], gaps_allowed: bool) -> list[Found]:
    """In the order of their data, which is checked not to overlap."""
    found, malformed, apart, gaps = order_descriptors(entries)
    if malformed is not None:
        raise damaged("the header's entry for this tensor is malformed", tensor=malformed)
    if apart and (gaps_allowed or not gaps):
        return found
    reached, last = 0, ""
    for slot in found:
        if slot.start < min(reached, slot.end):
            raise damaged(f"its data overlaps that of {last}", tensor=slot.name)
        if slot.start > reached and not gaps_allowed:
            raise damaged("the bytes before it belong to no tensor", tensor=slot.name)
        if slot.end > reached:
            reached, last = slot.end, slot.name
    return found


def data_length(found: list[Found]) -> int:
    return max(map(attrgetter("end"), found), default=0)


def check_length(found: list[Found], data_start: int, size: int, notices: Notices) -> None:
    needed = data_start + data_length(found)
    if needed > size:
        cause = f"the file is cut short: it has {size:,} bytes, and needs {needed:,}"
        first = next((slot for slot in found if data_start + slot.end > size), None)
        offset = data_start + first.start if first else size
        raise damaged(cause, tensor=first.name if first else None, offset=offset)
    if needed < size:
        notices.add(f"ignored {counted(size - needed, 'stray byte')} after the last tensor")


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
