"""Named MessagePack records (`.mpk`), in the shortest spellings, as rmp-serde writes them."""

import struct

from .._codec import Float32, MsgpackScanner, MsgpackWriter, Slot, pack_integer
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import ConversionError
from ..releases import Release
from ..streams.readahead import hopping_reader
from ..streams.sources import Source
from ..streams.stray import judge_stray_bytes
from . import named
from .numbers import Numbers, Spelled
from .pieces import Piece
from .request import Request


def read(source: Source, request: Request) -> Checkpoint:
    scanner = MsgpackScanner(hopping_reader(source), source.size)
    scanner.on_bytes = source.pass_over
    checkpoint = named.read(scanner, "msgpack", source, request)
    judge_stray_bytes(source, scanner.offset, "the record", request.notices)
    return checkpoint


def shows_raw_tensors(head: bytes) -> bool:
    """Whether the record that begins so has tensors as they lie in memory, as from Burn 0.14 on."""
    return b"\xa5bytes" in head


def _scalar(node: Node) -> bytes:
    if isinstance(node, bool):
        return b"\xc3" if node else b"\xc2"
    if isinstance(node, int):
        return pack_integer("msgpack", node)
    if isinstance(node, Float32):
        return struct.pack(">Bf", 0xCA, node)
    return struct.pack(">Bd", 0xCB, node) if isinstance(node, float) else b"\xc0"


class _MessagePackWriter(MsgpackWriter):
    def __init__(self, checkpoint: Checkpoint, release: Release) -> None:
        super().__init__(checkpoint.tensors)
        self._checkpoint, self._release = checkpoint, release

    def frame(self, tensor: TensorSnapshot) -> list[Piece]:
        """Returns the bytes before a tensor's data, that data, and the bytes after it."""
        alone = _MessagePackWriter(self._checkpoint, self._release)
        bare = Slot(tensor.name, False)
        alone.spell(named.expand(bare, self._checkpoint, self._release, phantom=[]))
        return alone.finish()

    def spell_value(self, node: Node) -> None:
        if isinstance(node, named.Data):
            self._spell_data(node)
        else:
            self.literal(_scalar(node))

    def _spell_data(self, data: named.Data) -> None:
        count = data.payload.nbytes // (data.dtype.itemsize if data.dtype else 1)
        if count >> 32:
            size = data.payload.nbytes
            raise ConversionError(
                f"MessagePack cannot hold a tensor of 4 GiB or more ({size:,} bytes)",
                tensor=data.tensor,
                hint="Write .bpk or .safetensors",
            )
        if data.dtype:
            numbers = Spelled(Numbers("msgpack", data.dtype, data.tensor), data.payload)
            self.spell_data(numbers, count, is_array=True)
        else:
            self.spell_data(data.payload, count, is_array=False)


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    writer = _MessagePackWriter(checkpoint, target.release)
    writer.spell(named.root_of(checkpoint, target, phantom=[]))
    return writer.finish()
