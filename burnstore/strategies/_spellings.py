"""Other spellings of a written file: those that Burn's readers accept and its writers never use."""

import gzip
import io
import json
import struct
import zlib
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import cbor2

from ..checkpoint.facts import Format, Target
from ..releases import Release
from ._edges import Edge

PACK_PREFIX, PACK_ALIGNMENT = struct.Struct("<4sHI"), 256
_UNKNOWN = {"comment": ["not Burn's", {"shape": None}]}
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
_SPELLINGS = {"wide", "signed", "indefinite", "reordered", "unknown", "listed", "gaps"}
_SPELLINGS |= {"spaced", "escaped"}


class _Verbatim(NamedTuple):
    """A MessagePack value that keeps its spelling: a float, a negative number, a bool or nil."""

    data: bytes


def respell(data: bytes, target: Target, release: Release, edge: Edge) -> bytes:
    """The same tensors, spelled as `edge` says. Other edges leave the file as it is."""
    if edge.name == "gzip":
        return _with_gzip_fields(data)
    if edge.name not in _SPELLINGS:
        return data
    if target.format is Format.BURNPACK:
        return _respell_burnpack(data, release, edge)
    if target.format is Format.SAFETENSORS:
        return _respell_safetensors(data, edge)
    data = gzip.decompress(data) if target.gzipped else data
    if target.format is Format.JSON:
        data = _spell_json(_change_record(json.loads(data), edge), edge)
    else:
        data = _spell_msgpack(_change_record(_parse_msgpack(io.BytesIO(data).read), edge), edge)
    return gzip.compress(data, 1, mtime=0) if target.gzipped else data


def _with_gzip_fields(data: bytes) -> bytes:
    """Fills in the optional fields of gzip's header: extra, name, comment and checksum."""
    head = data[:3] + b"\x1e" + data[4:10] + b"\x04\x00ab\x00\x00" + b"model\0" + b"comment\0"
    return head + struct.pack("<H", zlib.crc32(head) & 0xFFFF) + data[10:]


def _change_fields(fields: dict[str, Any], edge: Edge) -> dict[str, Any]:
    if edge.name == "unknown":
        return fields | _UNKNOWN
    return dict(reversed(fields.items())) if edge.name == "reordered" else fields


def _is_tensor(node: Any) -> bool:
    return (
        type(node) is dict
        and tuple(node) in (("bytes", "shape", "dtype"), ("value", "shape"))
        and type(node["shape"]) is list
        and set(map(type, node["shape"])) == {int}
    )


def _change_record(root: dict[str, Any], edge: Edge) -> dict[str, Any]:
    """A model's own fields keep their order, since it is that of the tensors."""

    def change(node: Any) -> Any:
        if type(node) is list:
            return list(map(change, node))
        if type(node) is not dict:
            return node
        if not _is_tensor(node):
            node = {field: change(child) for field, child in node.items()}
            if tuple(node) != ("id", "param") or type(node["id"]) is not str:
                return node
        elif edge.name == "listed":
            return node | {"bytes": list(node["bytes"])}
        return _change_fields(node, edge) if edge.name == "reordered" else node

    changed = {"metadata": _change_fields(root["metadata"], edge), "item": change(root["item"])}
    return _change_fields(root | changed, edge)


def _spell_json(tree: Any, edge: Edge) -> bytes:
    separators = (" ,\r\n", "\t: ") if edge.name == "spaced" else (",", ":")
    text = json.dumps(tree, ensure_ascii=edge.name == "escaped", separators=separators)
    if edge.name == "escaped":  # so that a file with only ASCII names has an escape too
        text = text.replace('"shape":', '"sh\\u0061pe":')
    return text.encode()


def _parse_msgpack(take: Callable[[int], bytes]) -> Any:
    marker = take(1)
    if marker[0] not in _HEADS:
        return _Verbatim(marker + take(_OTHER_WIDTHS.get(marker[0], 0)))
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
    if type(node) is _Verbatim or node is None:
        return node.data if node else b"\xc0"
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


def _respell_burnpack(data: bytes, release: Release, edge: Edge) -> bytes:
    alignment = PACK_ALIGNMENT if release.pads_burnpack else 1
    magic, version, length = PACK_PREFIX.unpack_from(data)
    end = PACK_PREFIX.size + length
    header, body = cbor2.loads(data[PACK_PREFIX.size : end]), data[end + -end % alignment :]
    if edge.name == "gaps":
        body = _spread(list(header["tensors"].values()), body, edge.size)
    tensors = {name: _change_fields(entry, edge) for name, entry in header["tensors"].items()}
    header["tensors"] = _change_fields(tensors, edge) if edge.name == "reordered" else tensors
    spelled = _spell_cbor(_change_fields(header, edge), edge)
    head = PACK_PREFIX.pack(magic, version, len(spelled)) + spelled
    return head + bytes(-len(head) % alignment) + body


def _spread(entries: list[dict[str, Any]], body: bytes, gap: int) -> bytes:
    """Puts `gap` unused bytes before each tensor, and moves the offsets to match."""
    spread = bytearray()
    for entry in sorted(entries, key=lambda entry: entry["data_offsets"]):
        start, end = entry["data_offsets"]
        spread += bytes(-len(spread) % PACK_ALIGNMENT + gap)
        entry["data_offsets"] = [len(spread), len(spread) + end - start]
        spread += body[start:end]
    return bytes(spread)


def _respell_safetensors(data: bytes, edge: Edge) -> bytes:
    end = 8 + int.from_bytes(data[:8], "little")
    header = {
        name: _change_fields(entry, edge) if name != "__metadata__" else entry
        for name, entry in json.loads(data[8:end]).items()
    }
    text = _spell_json(_change_fields(header, edge) if edge.name == "reordered" else header, edge)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data[end:]
