"""Other spellings of a written file: those that Burn's readers accept and its writers never use."""

import gzip
import struct
import zlib
from typing import Any

from ..checkpoint.facts import Format, Target
from ..releases import Release
from ._documents import METADATA, PACK_ALIGNMENT, Document, is_tensor, parse_document
from ._edges import Edge

_UNKNOWN = {"comment": ["not Burn's", {"shape": None}]}
_SPELLINGS = {"wide", "signed", "indefinite", "reordered", "unknown", "listed", "gaps"}
_SPELLINGS |= {"spaced", "escaped"}


def respell(data: bytes, target: Target, release: Release, edge: Edge) -> bytes:
    """The same tensors, spelled as `edge` says. Other edges leave the file as it is."""
    if edge.name == "gzip":
        return _with_gzip_fields(data)
    if edge.name not in _SPELLINGS:
        return data
    data = gzip.decompress(data) if target.gzipped else data
    document = parse_document(data, target.format, release)
    if target.format.is_record:
        document.tree = _change_record(document.tree, edge)
    else:
        _change_header(document, edge)
    data = document.spell(edge)
    return gzip.compress(data, 1, mtime=0) if target.gzipped else data


def _with_gzip_fields(data: bytes) -> bytes:
    """Fills in the optional fields of gzip's header: extra, name, comment and checksum."""
    head = data[:3] + b"\x1e" + data[4:10] + b"\x04\x00ab\x00\x00" + b"model\0" + b"comment\0"
    return head + struct.pack("<H", zlib.crc32(head) & 0xFFFF) + data[10:]


def _change_fields(fields: dict[str, Any], edge: Edge) -> dict[str, Any]:
    if edge.name == "unknown":
        return fields | _UNKNOWN
    return dict(reversed(fields.items())) if edge.name == "reordered" else fields


def _change_record(root: dict[str, Any], edge: Edge) -> dict[str, Any]:
    """A model's own fields keep their order, since it is that of the tensors."""

    def change(node: Any) -> Any:
        if type(node) is list:
            return list(map(change, node))
        if type(node) is not dict:
            return node
        if not is_tensor(node):
            node = {field: change(child) for field, child in node.items()}
            if tuple(node) != ("id", "param") or type(node["id"]) is not str:
                return node
        elif edge.name == "listed":
            return node | {"bytes": list(node["bytes"])}
        return _change_fields(node, edge) if edge.name == "reordered" else node

    changed = {"metadata": _change_fields(root["metadata"], edge), "item": change(root["item"])}
    return _change_fields(root | changed, edge)


def _change_header(document: Document, edge: Edge) -> None:
    if edge.name == "gaps":
        document.body = _spread(document.tensors(), document.body, edge.size)
    entries = {
        name: entry if name == METADATA else _change_fields(entry, edge)
        for name, entry in document.entries.items()
    }
    entries = _change_fields(entries, edge) if edge.name == "reordered" else entries
    if document.format is Format.BURNPACK:
        document.tree = _change_fields(document.tree | {"tensors": entries}, edge)
    else:
        document.tree = entries


def _spread(entries: list[dict[str, Any]], body: bytes, gap: int) -> bytes:
    """Puts `gap` unused bytes before each tensor, and moves the offsets to match."""
    spread = bytearray()
    for entry in sorted(entries, key=lambda entry: entry["data_offsets"]):
        start, end = entry["data_offsets"]
        spread += bytes(-len(spread) % PACK_ALIGNMENT + gap)
        entry["data_offsets"] = [len(spread), len(spread) + end - start]
        spread += body[start:end]
    return bytes(spread)
