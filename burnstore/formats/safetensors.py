"""Safetensors: u64 header length, JSON {name: {dtype, shape, data_offsets}}, data without gaps.

The format has no place for parameter ids or scalars, so they travel as JSON in its metadata.
"""

import json
from operator import attrgetter
from typing import Any

from .._codec import Found, JsonScanner
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Origin, Target
from ..checkpoint.snapshot import TensorSnapshot, by_name
from ..core.dtypes import DType, Shape
from ..core.errors import ConversionError, damaged
from ..core.ids import ParamId
from ..core.limits import Limits
from ..core.messages import Message
from ..core.payloads import Span
from ..streams.sources import Source
from . import flat
from .checks import check_size, element_count, snapshots_of
from .history import compact_json
from .marks import flat_checkpoint, metadata_for
from .packed import notice_packed
from .pieces import Piece
from .request import Request
from .unreadable import foreign_type, unreadable

IDS_KEY, SCALARS_KEY = "burnstore.param_ids", "burnstore.scalars"
_quote = json.encoder.encode_basestring
_METADATA = "__metadata__"
_DTYPES = {dtype.upper(): dtype for dtype in DType if dtype.itemsize}


def _read_header(source: Source, limits: Limits) -> tuple[dict[str, Any], int]:
    length = int.from_bytes(source.read(0, 8), "little")
    if length > source.size - 8:
        raise damaged(f"the file is cut short inside its header of {length:,} bytes", offset=0)
    scanner = JsonScanner(source.read_into, 8 + length, 8)
    header = flat.scan_header(scanner, limits, descriptor_depth=1)
    if type(header) is not dict:
        raise damaged("the header is not a map from names to tensors", offset=8)
    if scanner.take(scanner.size - scanner.offset).strip():
        raise damaged("the header has extra bytes after its JSON", offset=8)
    return header, 8 + length


def _embedded(metadata: dict[str, str], key: str) -> Any:
    try:
        text = metadata.pop(key, "{}")
        embedded = json.loads(text)
        if "\\u" in text:
            compact_json(embedded).encode()  # refuses half a surrogate pair
        return embedded
    except ValueError:
        raise damaged(f"the metadata `{key}` is not JSON") from None


def _is_id(given: Any) -> bool:
    return type(given) is str or (type(given) is int and 0 <= given < 1 << 64)


def read(source: Source, request: Request) -> Checkpoint:
    limits = request.limits
    header, data_start = _read_header(source, limits)
    metadata = flat.text_map(header.pop(_METADATA, None) or {})
    scalars = flat.decode_scalars(_embedded(metadata, SCALARS_KEY))
    ids: dict[str, ParamId] = _embedded(metadata, IDS_KEY)
    if type(ids) is not dict or not all(map(_is_id, ids.values())):
        raise damaged(f"the metadata `{IDS_KEY}` is not a map of ids")
    found = flat.descriptors(header, gaps_allowed=False)
    flat.check_length(found, data_start, source, request.notices)

    def snapshot(slot: Found) -> TensorSnapshot:
        dtype = _DTYPES.get(str(slot.tag))
        data = Span(source, data_start + slot.start, slot.end - slot.start)
        if dtype is None:
            element_count(slot.name, slot.shape, limits)
            refusal = foreign_type(str(slot.tag))
            return unreadable(request.location.name, slot.name, refusal, slot.shape, data.nbytes)
        check_size(slot.name, dtype, slot.shape, data.nbytes, data.offset, limits)
        return TensorSnapshot(slot.name, dtype, slot.shape, data)

    tensors = by_name(snapshots_of(found, source, data_start, _DTYPES, limits, snapshot))
    for name in ids.keys() & tensors.keys():
        tensors[name].stored_id = ids[name]
    notice_packed(tensors, request.notices)
    return flat_checkpoint(tensors, metadata, scalars, Origin(format=Format.SAFETENSORS))


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    metadata = metadata_for(checkpoint, target, restamp=False)
    # Gaps are not allowed, so wider elements go first to keep every tensor aligned.
    tensors, end = sorted(checkpoint.values(), key=attrgetter("dtype.itemsize"), reverse=True), 0
    ids = {
        each.name: each.stored_id
        for each in tensors
        if target.marked and each.stored_id is not None
    }
    scalars = {name: flat.encode_scalar(value) for name, value in checkpoint.scalars.items()}
    for key, embedded in ((IDS_KEY, ids), (SCALARS_KEY, scalars)):
        metadata.pop(key, None)
        if embedded:
            metadata[key] = compact_json(embedded)
    header = bytearray(b"{")
    if metadata:
        header += f'"{_METADATA}":{compact_json(metadata)},'.encode()
    shared: dict[tuple[DType, Shape], str] = {}
    for tensor in tensors:
        dtype, shape = form = tensor.dtype, tensor.shape
        if (fields := shared.get(form)) is None or tensor.name == _METADATA:
            _check(tensor, target)
            fields = f'"dtype":"{dtype.upper()}","shape":[{",".join(map(str, shape))}]'
            shared[form] = fields
        start, end = end, end + tensor.data.nbytes
        header += f'{_quote(tensor.name)}:{{{fields},"data_offsets":[{start},{end}]}},'.encode()
    header[max(len(header) - 1, 1) :] = b"}"
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little"), header, *map(attrgetter("data"), tensors)]


def _check(tensor: TensorSnapshot, target: Target) -> None:
    if tensor.dtype is DType.U16 and target.named:
        raise ConversionError(
            "Burn cannot load u16 from safetensors",
            tensor=tensor.name,
            hint=Message("Write .bpk, or drop {burn} if the file is for another reader"),
        )
    if tensor.dtype is DType.QFLOAT:
        raise ConversionError(
            "safetensors cannot hold a quantized tensor",
            tensor=tensor.name,
            hint=Message("Pass {dequantize} to store it as floats", dequantize=True),
        )
    if tensor.name == _METADATA:
        raise ConversionError(
            "safetensors reserves this name",
            tensor=tensor.name,
            hint=Message("Change it with {rename}"),
        )
