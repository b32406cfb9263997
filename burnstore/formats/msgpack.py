"""Named MessagePack records (`.mpk`), in the shortest spellings, as rmp-serde writes them."""

import struct
from functools import lru_cache

from .._codec import Float32, MsgpackScanner, Slot, frame_params, pack_integer
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Shape
from ..core.errors import ConversionError
from ..releases import Release
from ..streams.readahead import hopping_reader
from ..streams.sources import Source
from ..streams.stray import judge_stray_bytes
from . import named
from .numbers import Numbers, Spelled
from .pieces import Piece, Pieces
from .request import Request

# The marker that holds a small count itself and how small, then those of 1-, 2- and 4-byte counts.
_STRING = (0xA0, 32, 0xD9, 0xDA, 0xDB)
_BINARY = (0, 0, 0xC4, 0xC5, 0xC6)
_ARRAY = (0x90, 16, 0, 0xDC, 0xDD)
_MAP = (0x80, 16, 0, 0xDE, 0xDF)
_PARAM = b"\xa5param"


def read(source: Source, request: Request) -> Checkpoint:
    scanner = MsgpackScanner(hopping_reader(source), source.size)
    scanner.on_bytes = source.pass_over
    checkpoint = named.read(scanner, "msgpack", source, request)
    judge_stray_bytes(source, scanner.offset, "the record", request.notices)
    return checkpoint


def shows_raw_tensors(head: bytes) -> bool:
    """Whether the record that begins so has tensors as they lie in memory, as from Burn 0.14 on."""
    return _string("bytes") in head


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


class _MessagePackWriter:
    def __init__(self, checkpoint: Checkpoint, release: Release) -> None:
        self._checkpoint, self._release = checkpoint, release
        self._frames: dict[tuple[DType, Shape], tuple[bytes, bytes]] = {}

    def spell(self, node: Node, pieces: Pieces) -> None:
        if isinstance(node, Slot):
            node = named.expand(node, self._checkpoint, self._release, phantom=[])
        if isinstance(node, dict):
            pieces.literal(_header(_MAP, len(node)))
            self._spell_children(list(map(_string, node)), list(node.values()), pieces)
        elif isinstance(node, list):
            pieces.literal(_header(_ARRAY, len(node)))
            self._spell_children([b""] * len(node), node, pieces)
        elif isinstance(node, named.Data):
            _spell_data(node, pieces)
        else:
            pieces.literal(_scalar(node))

    def _spell_children(self, labels: list[bytes], children: list[Node], pieces: Pieces) -> None:
        """A kernel takes each run of plain parameters."""
        tensors, done = self._checkpoint.tensors, 0
        while done < len(children):
            if isinstance(children[done], Slot) and self._release.dtype_names:
                done = frame_params(labels, children, done, tensors, self._frame, pieces.so_far())
            if done < len(children):
                pieces.literal(labels[done])
                self.spell(children[done], pieces)
                done += 1

    def _frame(self, tensor: TensorSnapshot) -> tuple[bytes, bytes]:
        """Tensors of one type and shape have the same bytes round them, which are spelled once."""
        if not (frame := self._frames.get((tensor.dtype, tensor.shape))):
            bare, once = Slot(tensor.name, False), Pieces()
            self.spell(bare, once)
            before, _, after = once.finish()
            assert isinstance(before, bytes) and isinstance(after, bytearray)
            frame = self._frames[tensor.dtype, tensor.shape] = _PARAM + before, bytes(after)
        return frame


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    pieces, root = Pieces(), named.root_of(checkpoint, target, phantom=[])
    _MessagePackWriter(checkpoint, target.release).spell(root, pieces)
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
