"""Named MessagePack records (`.mpk`), in the shortest spellings, as rmp-serde writes them."""

import struct
from functools import lru_cache

from .._codec import Float32, MsgpackScanner, Slot, pack_integer
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node
from ..core.errors import ConversionError, counted
from ..streams.readahead import hopping_reader
from ..streams.sources import Source
from . import named
from .numbers import Numbers, Spelled
from .pieces import Piece, Pieces
from .request import Request

# The marker that holds a small count itself and how small, then those of 1-, 2- and 4-byte counts.
_STRING = (0xA0, 32, 0xD9, 0xDA, 0xDB)
_BINARY = (0, 0, 0xC4, 0xC5, 0xC6)
_ARRAY = (0x90, 16, 0, 0xDC, 0xDD)
_MAP = (0x80, 16, 0, 0xDE, 0xDF)


def read(source: Source, request: Request) -> Checkpoint:
    scanner = MsgpackScanner(hopping_reader(source), source.size)
    checkpoint = named.read(scanner, "msgpack", source, request)
    if stray := source.size - scanner.offset:
        request.notices.add(f"ignored {counted(stray, 'stray byte')} after the record")
    return checkpoint


def _header(markers: tuple[int, ...], count: int) -> bytes:
    fixed, bound, one, two, four = markers
    if count < bound:
        return bytes((fixed | count,))
    if one and count < 1 << 8:
        return bytes((one, count))
    return struct.pack(">BH", two, count) if count < 1 << 16 else struct.pack(">BI", four, count)


@lru_cache(256)
def _string(text: str) -> bytes:
    encoded = text.encode()
    return _header(_STRING, len(encoded)) + encoded


def _scalar(node: Node) -> bytes:
    if isinstance(node, str):
        return _string(node)
    if isinstance(node, bool):
        return b"\xc3" if node else b"\xc2"
    if isinstance(node, int):
        return pack_integer("msgpack", node)
    if isinstance(node, Float32):
        return struct.pack(">Bf", 0xCA, node)
    return struct.pack(">Bd", 0xCB, node) if isinstance(node, float) else b"\xc0"


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    pieces = Pieces()

    def spell(node: Node) -> None:
        if isinstance(node, Slot):
            node = named.expand(node, checkpoint, target.release, phantom=[])
        if isinstance(node, dict):
            pieces.literal(_header(_MAP, len(node)))
            for field, child in node.items():
                pieces.literal(_string(field))
                spell(child)
        elif isinstance(node, list):
            pieces.literal(_header(_ARRAY, len(node)))
            for child in node:
                spell(child)
        elif isinstance(node, named.Data):
            _spell_data(node, pieces)
        else:
            pieces.literal(_scalar(node))

    spell(named.root_of(checkpoint, target, phantom=[]))
    return pieces.finish()


def _spell_data(data: named.Data, pieces: Pieces) -> None:
    count = data.payload.nbytes // (data.dtype.itemsize if data.dtype else 1)
    if count >> 32:
        raise ConversionError(
            f"MessagePack cannot hold a tensor of 4 GiB or more ({data.payload.nbytes:,} bytes)",
            tensor=data.tensor,
            hint="Write .bpk or .safetensors",
        )
    pieces.literal(_header(_ARRAY if data.dtype else _BINARY, count))
    if data.dtype:
        pieces.data(Spelled(Numbers("msgpack", data.dtype, data.tensor), data.payload))
    else:
        pieces.data(data.payload)
