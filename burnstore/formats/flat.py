"""What burnpack and safetensors share: a header of descriptors, then the tensors' bytes."""

from operator import attrgetter
from typing import Any

from .._codec import Found, Scanner, order_descriptors
from ..checkpoint import Scalar, Signed
from ..core.errors import damaged
from ..core.limits import Limits
from ..core.notices import Notices
from ..streams.sources import Source
from ..streams.stray import judge_stray_bytes
from .checks import scan


def scan_header(scanner: Scanner, limits: Limits, descriptor_depth: int) -> Any:
    """Reads the header, at whose end `scanner` must end."""
    limits.check("header_bytes", scanner.size - scanner.offset, "bytes of header")
    return scan(scanner, limits, descriptor_depth)


def descriptors(entries: dict[str, Any], gaps_allowed: bool) -> list[Found]:
    """The header's entries in the order of their data, which is checked not to overlap."""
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


def check_length(found: list[Found], data_start: int, source: Source, notices: Notices) -> None:
    needed, size = data_start + data_length(found), source.size
    if needed > size:
        cause = f"the file is cut short: it has {size:,} bytes, and needs {needed:,}"
        first = next((slot for slot in found if data_start + slot.end > size), None)
        offset = data_start + first.start if first else size
        raise damaged(cause, tensor=first.name if first else None, offset=offset)
    judge_stray_bytes(source, needed, "the last tensor", notices)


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
