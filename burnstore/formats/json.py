"""JSON records, as serde_json writes them: `.json` pretty and `.json.gz` compact."""

import codecs
import json
import math
import struct
from collections.abc import Iterator
from functools import lru_cache

from .. import _codec
from .._codec import Float32, JsonFloat, JsonScanner, Pieces, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node
from ..core.dtypes import DType
from ..core.errors import ConversionError, damaged
from ..core.payloads import CHUNK
from ..streams.sources import Source, spool
from ..streams.stray import judge_stray_bytes
from . import named
from .numbers import Numbers, Spelled
from .pieces import Piece
from .request import Request

_LONGEST_TAG = len("Flex32")
_quote = json.JSONEncoder(ensure_ascii=False).encode


def _as_utf8(source: Source, encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(map(bytes, source.chunks(CHUNK)), encoding))
    except UnicodeError:
        raise damaged(f"the text is not valid {encoding.upper()}") from None


def read(source: Source, request: Request) -> Checkpoint:
    if (encoding := json.detect_encoding(bytes(source.read(0, 4)))) != "utf-8":
        request.notices.beyond_burn["its text has a byte-order mark or is not UTF-8"] = None
        source = request.keep(spool(_as_utf8(source, encoding), source.name, request.spool_folder))
    scanner = JsonScanner(source.read_into, source.size)
    pretty = source.read(scanner.offset, 2) != b'{"'
    checkpoint = named.read(scanner, "json", source, request, pretty)
    judge_stray_bytes(source, scanner.offset, "the record", request.notices)
    return checkpoint


def _scalar(node: Node, plus_exponent: bool) -> bytes:
    if isinstance(node, JsonFloat):
        return node.text.encode()
    if type(node) is int:
        return b"%d" % node
    if not isinstance(node, float):
        return _quote(node).encode() if isinstance(node, int | str) else b"null"
    if not math.isfinite(node):
        raise ConversionError(f"JSON cannot hold the number {node}", hint="Write .mpk or .bpk")
    dtype, code = ("f32", "<f") if isinstance(node, Float32) else ("f64", "<d")
    text = bytearray(128)
    length, *_ = _codec.encode_numbers(
        "json", dtype, struct.pack(code, node), text, plus_exponent=plus_exponent
    )
    return bytes(text[:length])


@lru_cache(64)
def _separator(margin: bytes) -> bytes:
    return b"," + margin


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    assert checkpoint.record
    pretty, plus_exponent = checkpoint.record.pretty, checkpoint.record.plus_exponent
    if pretty is None or not target.has_format_of(checkpoint.origin):
        pretty = not target.gzipped
    indent, colon = (b"  ", b": ") if pretty else (b"", b":")
    pieces = Pieces()

    def spell(node: Node, margin: bytes) -> None:
        inner = margin + indent
        if isinstance(node, Slot):
            node = named.expand(node, checkpoint, target.release, phantom=None)
        if isinstance(node, dict):
            for index, (field, child) in enumerate(node.items()):
                pieces.literal((b"," if index else b"{") + inner + _quote(field).encode() + colon)
                spell(child, inner)
            pieces.literal(margin + b"}" if node else b"{}")
        elif isinstance(node, list):
            for index, child in enumerate(node):
                pieces.literal((b"," if index else b"[") + inner)
                spell(child, inner)
            pieces.literal(margin + b"]" if node else b"[]")
        elif isinstance(node, str) and len(node) > _LONGEST_TAG:
            pieces.add(_quote(node).encode())
        elif not isinstance(node, named.Data):
            pieces.literal(_scalar(node, plus_exponent))
        elif node.payload.nbytes:
            numbers = Numbers("json", node.dtype or DType.U8, node.tensor)
            pieces.literal(b"[")
            pieces.add(Spelled(numbers, node.payload, _separator(inner), plus_exponent))
            pieces.literal(margin + b"]")
        else:
            pieces.literal(b"[]")

    spell(named.root_of(checkpoint, target, phantom=None), b"\n" if pretty else b"")
    return pieces.finish()
