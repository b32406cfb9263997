"""Burnpack (`.bpk`), from Burn 0.19 on.

    "NRUB", u16 version 1, u32 header length, CBOR {tensors, metadata, scalars}, data

From 0.20 the data, and each tensor in it, starts on a multiple of 256. Burn 0.19 pads nothing,
yet writes the same version.
"""

import struct
from typing import Any

import cbor2

from .._codec import BurnpackWriter, CborScanner, Found
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Origin, Target
from ..checkpoint.snapshot import TensorSnapshot, by_name
from ..checkpoint.tags import PLAIN_TAGS, encode_tensor
from ..core.dtypes import DType
from ..core.errors import ConversionError, FormatError, damaged, listing
from ..core.limits import Limits
from ..core.payloads import Payload, Span
from ..quantization import lacks_writer, note_writer
from ..releases import UNPADDED_STAMP, minor_of, minors_where
from ..streams.sources import Source
from . import flat
from .checks import release_showing, snapshots_of, tagged_tensor
from .marks import flat_checkpoint, metadata_for, stamp_in, store_stamps
from .pieces import Piece
from .request import Request

_PREFIX = struct.Struct("<4sHI")
_ALIGNMENT = 256
_PADDING = [bytes(length) for length in range(_ALIGNMENT)]
_MAP = 0xA0
_PARAM_ID = cbor2.dumps("param_id")


def _read_header(source: Source, limits: Limits) -> tuple[dict[str, Any], int]:
    if source.size < _PREFIX.size:
        raise damaged("the file is cut short before its header", offset=source.size)
    _, version, length = _PREFIX.unpack(source.read(0, _PREFIX.size))
    if version != 1:
        raise FormatError(
            f"this is version {version} of burnpack, and only 1 is known",
            offset=4,
            hint="The file is damaged, or from a Burn newer than this burnstore",
        )
    if length > source.size - _PREFIX.size:
        raise damaged(f"the file is cut short inside its header of {length:,} bytes", offset=6)
    scanner = CborScanner(source.read_into, _PREFIX.size + length, _PREFIX.size)
    header = flat.scan_header(scanner, limits, descriptor_depth=2)
    if scanner.offset < scanner.size:
        raise damaged("the header has extra bytes after its CBOR", offset=scanner.offset)
    if type(header) is not dict or type(header.get("tensors")) is not dict:
        raise damaged("the header lists no `tensors`", offset=_PREFIX.size)
    return header, _PREFIX.size + length


def _is_padded(source: Source, header_end: int, found: list[Found], stamp: str | None) -> bool:
    """Whether the data is aligned. A padded file that is cut short can have an unpadded length."""
    padding = -header_end % _ALIGNMENT
    spare = source.size - header_end - flat.data_length(found)
    stamped = bool(stamp and UNPADDED_STAMP.match(stamp))
    if padding and spare == padding and not stamped:
        return True
    unaligned = any(slot.start % _ALIGNMENT for slot in found)
    occupied = any(source.read(header_end, padding))
    if spare <= 0:
        return not (stamped or unaligned or occupied)
    if stamped and (unaligned or occupied or spare < padding):
        return False
    if occupied and spare > padding:
        raise damaged(
            "the padding after the header is not zeros, and the file is longer than the header"
            " says",
            offset=header_end,
        )
    return True


def read(source: Source, request: Request) -> Checkpoint:
    header, data_start = _read_header(source, request.limits)
    metadata = flat.text_map(header.get("metadata", {}))
    scalars = flat.decode_scalars(header.get("scalars", {}))
    found = flat.descriptors(header.pop("tensors"), gaps_allowed=True)
    stamp = request.release.stamp if request.release else metadata.get("version")
    padded = _is_padded(source, data_start, found, stamp)
    if padded:
        data_start += -data_start % _ALIGNMENT
    flat.check_length(found, data_start, source, request.notices)

    def snapshot(slot: Found) -> TensorSnapshot:
        data = Span(source, data_start + slot.start, slot.end - slot.start)
        return tagged_tensor(
            slot.name, slot.tag, slot.shape, data, slot.id, data.offset, request.limits
        )

    tensors = by_name(snapshots_of(found, source, data_start, PLAIN_TAGS, request.limits, snapshot))
    allowed = minors_where(
        lambda r: (
            r.has_burnpack
            and r.pads_burnpack == padded
            and (r.has_scalars or not (scalars and padded))
        )
    )
    stamp = stamp if request.release else stamp_in(metadata)
    release = release_showing(tensors.values(), stamp, allowed)
    for tensor in tensors.values():
        if tensor.tag is not None and tensor.dtype is DType.QFLOAT:
            note_writer(tensor, release if minor_of(stamp) else None)
    return flat_checkpoint(
        tensors, metadata, scalars, Origin(format=Format.BURNPACK, release=release)
    )


def _open_map(name: str, length: int) -> bytes:
    head = bytearray(cbor2.dumps(length))
    head[0] |= _MAP
    return cbor2.dumps(name) + head


def _metadata(checkpoint: Checkpoint, target: Target) -> dict[str, str]:
    release = target.release
    metadata = metadata_for(checkpoint, target, restamp=not target.keeps_release)
    if not release.pads_burnpack and not target.keeps_release:
        # Nothing else is sure to mark the file as unpadded.
        metadata = store_stamps(target) | metadata
        if not UNPADDED_STAMP.match(metadata["version"]):
            metadata["version"] = release.stamp
    return metadata


def _header(checkpoint: Checkpoint, target: Target, entries: list[bytes]) -> bytearray:
    """Each map is in the order of Rust's BTreeMap."""
    metadata, scalars = _metadata(checkpoint, target), checkpoint.scalars
    header = bytearray([_MAP | 1 + bool(metadata) + bool(scalars)])
    header += _open_map("tensors", len(entries))
    for index in sorted(range(len(entries)), key=list(checkpoint).__getitem__):
        header += entries[index]
    if metadata:
        header += cbor2.dumps("metadata") + cbor2.dumps(dict(sorted(metadata.items())))
    if scalars:
        header += _open_map("scalars", len(scalars))
        for name in sorted(scalars):
            # Canonical means the shortest float that is exact, as Burn writes.
            header += cbor2.dumps({name: flat.encode_scalar(scalars[name])}, canonical=True)[1:]
    return header


class _BurnpackWriter(BurnpackWriter):
    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        super().__init__(checkpoint.tensors)
        self._target = target

    def frame(self, tensor: TensorSnapshot) -> tuple[bytes, Payload, bytes]:
        """Returns a descriptor's CBOR up to its extent, the data, and the CBOR before its id."""
        # A file that stays as it is needs no word on which release wrote it.
        if self._target.keeps_release and lacks_writer(tensor):
            tag, data = dict(tensor.tag), tensor.data
        else:
            tag, data = encode_tensor(tensor, self._target.release)
        fields = cbor2.dumps({"dtype": tag, "shape": tensor.shape, "data_offsets": (0, 0)})
        return fields[1:-2], data, _PARAM_ID


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    release = target.release
    if checkpoint.scalars and not release.has_scalars:
        raise ConversionError(
            f"a burnpack for Burn {release} cannot hold scalars: {listing(checkpoint.scalars)}",
            hint="Write it for Burn 0.22, or write a record such as .mpk",
        )
    alignment = _ALIGNMENT if release.pads_burnpack else 1
    entries, data = _BurnpackWriter(checkpoint, target).lay_out(_PADDING[:alignment])
    header = _header(checkpoint, target, entries)
    padding = _PADDING[-(_PREFIX.size + len(header)) % alignment]
    return [_PREFIX.pack(b"NRUB", 1, len(header)), header, padding, *data]
