"""A written file as a tree, to be changed in ways that no writer allows, and spelled again."""

import io
import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import cbor2

from ..checkpoint.facts import Format
from ..checkpoint.record import children_of
from ..releases import Release
from ._edges import ORDINARY, Edge

PACK_PREFIX, PACK_ALIGNMENT = struct.Struct("<4sHI"), 256
METADATA = "__metadata__"
_WIDTHS = (1, 2, 4, 8)
_CBOR_MAJORS: dict[type, int] = {int: 0x00, str: 0x60, list: 0x80, dict: 0xA0}
# For each type, the marker of each width of its count; and where the count lies in the marker.
_MARKERS: dict[type, dict[int, int]] = {
    int: {1: 0xCC, 2: 0xCD, 4: 0xCE, 8: 0xCF},
    str: {1: 0xD9, 2: 0xDA, 4: 0xDB},
    bytes: {1: 0xC4, 2: 0xC5, 4: 0xC6},
    list: {2: 0xDC, 4: 0xDD},
    dict: {2: 0xDE, 4: 0xDF},
}
_FIXED: dict[type, range] = {
    int: range(0x80),
    dict: range(0x80, 0x90),
    list: range(0x90, 0xA0),
    str: range(0xA0, 0xC0),
}
_HEADS = {m: (kind, 0, m - fixed.start) for kind, fixed in _FIXED.items() for m in fixed}
_HEADS |= {m: (kind, width, 0) for kind, each in _MARKERS.items() for width, m in each.items()}
_SIGNED = {1: 0xD0, 2: 0xD1, 4: 0xD2, 8: 0xD3}
_OTHER_WIDTHS = {0xCA: 4, 0xCB: 8} | {marker: width for width, marker in _SIGNED.items()}


class Prespelled(NamedTuple):
    """A MessagePack or CBOR value that keeps its spelling."""

    data: bytes


@dataclass
class Document:
    format: Format
    release: Release
    tree: dict[str, Any]
    """A whole record, or the header of a flat file."""
    body: bytes = b""
    """The data of a flat file."""

    @property
    def entries(self) -> dict[str, Any]:
        """The map in which a flat file lists its tensors."""
        return self.tree["tensors"] if self.format is Format.BURNPACK else self.tree

    def tensors(self) -> list[dict[str, Any]]:
        """Each map that has a tensor's shape."""
        if self.format.is_record:
            return list(_tensors_in(self.tree["item"]))
        return [entry for name, entry in self.entries.items() if name != METADATA]

    def spell(self, edge: Edge = ORDINARY) -> bytes:
        match self.format:
            case Format.MSGPACK:
                return _spell_msgpack(self.tree, edge)
            case Format.JSON:
                return _spell_json(self.tree, edge)
            case Format.SAFETENSORS:
                text = _spell_json(self.tree, edge)
                text += b" " * (-len(text) % 8)
                return len(text).to_bytes(8, "little") + text + self.body
        header = _spell_cbor(self.tree, edge)
        head = PACK_PREFIX.pack(b"NRUB", 1, len(header)) + header
        return head + bytes(_padding(len(head), self.release)) + self.body


def _padding(header_end: int, release: Release) -> int:
    return -header_end % PACK_ALIGNMENT if release.pads_burnpack else 0


def parse_document(data: bytes, format: Format, release: Release) -> Document:
    """Parses a valid file that is not gzipped, of any format but bincode."""
    match format:
        case Format.MSGPACK:
            return Document(format, release, _parse_msgpack(io.BytesIO(data).read))
        case Format.JSON:
            return Document(format, release, json.loads(data))
        case Format.SAFETENSORS:
            end = 8 + int.from_bytes(data[:8], "little")
            return Document(format, release, json.loads(data[8:end]), data[end:])
    end = PACK_PREFIX.size + PACK_PREFIX.unpack_from(data)[-1]
    header = cbor2.loads(data[PACK_PREFIX.size : end])
    return Document(format, release, header, data[end + _padding(end, release) :])


def is_tensor(node: Any) -> bool:
    """Whether a node of a record is a tensor, rather than a struct with fields of those names."""
    return (
        type(node) is dict
        and node.keys() in ({"bytes", "shape", "dtype"}, {"value", "shape"})
        and type(node["shape"]) is list
        and set(map(type, node["shape"])) == {int}
    )


def _tensors_in(node: Any) -> Iterator[dict[str, Any]]:
    if is_tensor(node):
        yield node
    else:
        for _, child in children_of(node):
            yield from _tensors_in(child)


def _spell_json(tree: Any, edge: Edge) -> bytes:
    separators = (" ,\r\n", "\t: ") if edge.name == "spaced" else (",", ":")
    text = json.dumps(tree, ensure_ascii=edge.name == "escaped", separators=separators)
    if edge.name == "escaped":  # so that a file with only ASCII names has an escape too
        text = text.replace('"shape":', '"sh\\u0061pe":')
    return text.encode()


def _parse_msgpack(take: Callable[[int], bytes]) -> Any:
    marker = take(1)
    if marker[0] not in _HEADS:
        return Prespelled(marker + take(_OTHER_WIDTHS.get(marker[0], 0)))
    kind, width, count = _HEADS[marker[0]]
    count += int.from_bytes(take(width))
    if kind is dict:
        return {_parse_msgpack(take): _parse_msgpack(take) for _ in range(count)}
    if kind is list:
        return [_parse_msgpack(take) for _ in range(count)]
    return count if kind is int else take(count).decode() if kind is str else take(count)


def _parts(node: Any, spell: Callable[[Any], bytes]) -> tuple[int, bytes]:
    """The number in a value's head, and what follows the head."""
    if type(node) is int:
        return node, b""
    if type(node) in (str, bytes):
        data = node.encode() if type(node) is str else node
        return len(data), data
    children = chain.from_iterable(node.items()) if type(node) is dict else node
    return len(node), b"".join(map(spell, children))


def _spell_msgpack(node: Any, edge: Edge) -> bytes:
    if type(node) is Prespelled or node is None:
        return node.data if node else b"\xc0"
    if type(node) is int and node < 0:
        return bytes([_SIGNED[8]]) + node.to_bytes(8, signed=True)
    if node == []:  # it may be a unit, such as `_b`, which Burn takes in no other spelling
        return b"\x90"
    kind = type(node)
    count, body = _parts(node, lambda child: _spell_msgpack(child, edge))
    signed = edge.name == "signed" and kind is int and not count >> 63
    markers = _SIGNED if signed else _MARKERS[kind]
    least = min(edge.size, max(markers)) if signed or edge.name == "wide" else 0
    if not least and count < len(_FIXED.get(kind, ())):
        return bytes([_FIXED[kind][count]]) + body
    width = next(each for each in markers if each >= least and not count >> 8 * each - signed)
    return bytes([markers[width]]) + count.to_bytes(width) + body


def _spell_cbor(node: Any, edge: Edge) -> bytes:
    if type(node) is Prespelled:
        return node.data
    major = _CBOR_MAJORS.get(type(node))
    if major is None or (type(node) is int and node < 0):
        return cbor2.dumps(node)
    count, body = _parts(node, lambda child: _spell_cbor(child, edge))
    # Burn needs the length of a tuple, and of an enum, which is a map of one entry.
    if edge.name == "indefinite" and type(node) is dict and count != 1:
        return bytes([major | 31]) + body + b"\xff"
    least = edge.size if edge.name == "wide" else 0
    if not least and count < 24:
        return bytes([major | count]) + body
    width = next(each for each in _WIDTHS if each >= least and not count >> 8 * each)
    return bytes([major | 24 + _WIDTHS.index(width)]) + count.to_bytes(width) + body
