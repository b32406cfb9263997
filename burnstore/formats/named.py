"""Named records. MessagePack and JSON are two spellings of this one tree:

    {"metadata": {five strings}, "item": tree, "_b": nothing}

A parameter is `{id, param: tensor}`. A tensor is `{bytes, shape, dtype}` from Burn 0.14 on, and
before that `{value, shape}`, which does not name its type.
"""

from dataclasses import replace
from typing import Any

from .. import _codec
from .._codec import Found, Scanner, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.record import Node, Record, name_contents
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.tags import PLAIN_TAGS, encode_tensor
from ..core.dtypes import DType
from ..core.errors import NotACheckpointError, damaged
from ..core.frozen import frozen_with_slots
from ..core.ids import id_text
from ..core.payloads import Payload, Span
from ..releases import Release, minors_where
from ..schema.infer import kinds_in_record
from ..streams.sources import Source
from .checks import element_count, release_showing, scan, snapshots_of, tagged_tensor
from .doubts import SMALLEST_NORMAL, MaybeIntegers, WithNulls
from .envelope import FIELDS, element_types, envelope_for, record_checkpoint
from .numbers import Decoded, Numbers
from .request import Request


def read(
    scanner: Scanner, spelling: str, source: Source, request: Request, pretty: bool | None = None
) -> Checkpoint:
    root = scan(scanner, request.limits)
    envelope = _envelope(root, spelling)
    record = Record(
        root["item"],
        phantom="_b" in root,
        pretty=pretty,
        plus_exponent=bool(scanner.kinds & _codec.SAW_PLUS_EXPONENT),
        reordered=tuple(root["metadata"]) != FIELDS,
    )
    contents = name_contents(record.item)
    slots: list[Found] = contents.slots
    if len(slots) != scanner.tensors:
        raise damaged("a tensor lies outside the record's `item`")
    untyped = bool(slots) and slots[0].tag is None

    def snapshot(slot: Found) -> TensorSnapshot:
        name, start = slot.name, slot.start
        if untyped != (slot.tag is None):
            raise damaged(
                "the record mixes two ways to store tensors, from different releases of Burn",
                tensor=name,
                offset=start,
            )
        if untyped:
            dtype = _untyped_dtype(slot, envelope, request)
            data: Payload = _decoded(slot, spelling, dtype, source)
            tensor = TensorSnapshot(name, dtype, slot.shape, data, slot.id)
            if slot.kinds & _codec.SAW_MISSING:
                return tensor.replace(data=WithNulls(tensor, source.name, request.notices))
            return tensor
        if slot.spelled:
            data = _decoded(slot, spelling, DType.U8, source)
        else:
            data = Span(source, start, slot.count)
        return tagged_tensor(name, slot.tag, slot.shape, data, slot.id, start, request.limits)

    tensors = snapshots_of(
        slots, source, 0, {} if untyped else PLAIN_TAGS, request.limits, snapshot
    )
    if contents.owners:
        for tensor in tensors:
            tensor.stored_id = tensor.stored_id or contents.owners[tensor.name]

    stamp = request.release.stamp if request.release else envelope["version"]
    allowed = minors_where(
        lambda r: r.has_records and (not slots or untyped != bool(r.dtype_names))
    )
    release = release_showing(() if untyped else tensors, stamp, allowed)
    checkpoint = record_checkpoint(envelope, record, contents, tensors, release)
    return _settle_integers(checkpoint, slots, spelling, source, request) if untyped else checkpoint


def _envelope(root: Any, spelling: str) -> dict[str, str]:
    metadata = root.get("metadata") if type(root) is dict else None
    has_item = type(root) is dict and "item" in root
    if type(metadata) is not dict or not metadata.keys() & {"float", "int", "settings"}:
        if spelling == "json" and not (has_item and "_b" in root):
            raise NotACheckpointError("this is JSON, but not a Burn record", hint="Check the path")
        raise damaged("the record has no `metadata`")
    for field in FIELDS:
        if type(metadata.get(field)) is not str:
            raise damaged(f"the record's metadata has no `{field}`")
    if not has_item:
        raise damaged("the record has no `item`")
    return {field: metadata[field] for field in FIELDS}


def _decoded(slot: Found, spelling: str, dtype: DType, source: Source) -> Decoded:
    return Decoded(Numbers(spelling, dtype, slot.name), source, slot.start, slot.end, slot.count)


def _integer_type(slot: Found, declared: DType) -> DType:
    """The record's integer type, or a wider one where Burn misnamed it."""
    negative = slot.kinds & _codec.SAW_NEGATIVE
    for dtype in (declared, DType.I32, DType.I64):
        signed = dtype.startswith("i")
        if slot.magnitudes.bit_length() <= 8 * dtype.itemsize - signed and (signed or not negative):
            return dtype
    return DType.U64


def _untyped_dtype(slot: Found, envelope: dict[str, str], request: Request) -> DType:
    """A float type wherever the values allow one; `_settle_integers` reconsiders."""
    count = element_count(slot.name, slot.shape, request.limits)
    if count != slot.count or not slot.spelled:
        cause = f"shape {list(slot.shape)} needs {count:,} elements, found {slot.count:,}"
        raise damaged(cause, tensor=slot.name, offset=slot.start)
    floats, integers = element_types(envelope)
    if slot.kinds & _codec.SAW_BOOLEAN:
        return DType.BOOL
    if floats.itemsize > 2 or slot.kinds & (_codec.SAW_REAL | _codec.SAW_MISSING):
        return floats
    # Half floats are spelled as the integers of their bits.
    if slot.kinds & _codec.SAW_NEGATIVE or slot.magnitudes >> 16:
        return _integer_type(slot, integers)
    return floats


def _settle_integers(
    checkpoint: Checkpoint, slots: list[Found], spelling: str, source: Source, request: Request
) -> Checkpoint:
    """Decides the tensors that hold only integers and could still be floats."""
    envelope, release = checkpoint.origin.envelope, checkpoint.origin.release
    assert envelope and checkpoint.record and release
    floats, integers = element_types(envelope)
    doubtful = [
        slot
        for slot in slots
        if checkpoint[slot.name].dtype is floats
        and not slot.kinds & (_codec.SAW_REAL | _codec.SAW_MISSING)
        and not (floats.itemsize == 2 and slot.magnitudes >> (8 * integers.itemsize - 1))
    ]
    if not doubtful or checkpoint.kind == "optimizer":
        return checkpoint
    tensors, placed = dict(checkpoint.tensors), {}
    if request.schemas:
        from ..schema.fit import best_fit

        placed = best_fit(request.schemas, checkpoint.record.item, checkpoint, release).placed
    for slot in doubtful:
        kind = checkpoint.kind_holding(slot.name)
        if slot.name in placed and placed[slot.name].element:
            element = placed[slot.name].element
        elif floats.itemsize == 2 or not slot.count:
            # Any struct of one `weight` looks like an Embedding.
            is_subnormal = 0 < slot.magnitudes < SMALLEST_NORMAL.get(floats, 0)
            element = "int" if is_subnormal and kind in (None, "Embedding") else "float"
            if element == "float" and slot.magnitudes and not kind:
                tensor = tensors[slot.name]
                data: Payload = MaybeIntegers(tensor, source.name, request.notices)
                tensors[slot.name] = tensor.replace(data=data)
        else:
            # Some JSON tools write 1.0 as 1.
            element = "float" if spelling == "json" and kind not in (None, "Embedding") else "int"
        if element != "float":
            dtype = DType.BOOL if element == "bool" else _integer_type(slot, integers)
            data = _decoded(slot, spelling, dtype, source)
            tensors[slot.name] = tensors[slot.name].replace(dtype=dtype, data=data)
    kinds = kinds_in_record(checkpoint.record.item, tensors, release)
    return replace(checkpoint, tensors=tensors, module_kinds=kinds)


@frozen_with_slots
class Data:
    """A tensor's `bytes`, where `dtype` is None, or else its `value`."""

    tensor: str
    payload: Payload
    dtype: DType | None


def root_of(checkpoint: Checkpoint, target: Target, phantom: Node) -> dict[str, Node]:
    assert checkpoint.record
    envelope = envelope_for(checkpoint, target)
    if checkpoint.record.reordered:  # which tells the next reader that the order means nothing
        envelope = dict(sorted(envelope.items()))
    root = {"metadata": envelope, "item": checkpoint.record.item}
    kept = checkpoint.record.phantom
    if target.release.has_phantom if kept is None else kept:
        root["_b"] = phantom
    return root


def expand(slot: Slot, checkpoint: Checkpoint, release: Release, phantom: Node) -> dict[str, Node]:
    """The fields that stand in a slot's place."""
    tensor = checkpoint[slot.name]
    if release.dtype_names:
        tag, payload = encode_tensor(tensor, release, phantom)
        data = Data(tensor.name, payload, None)
        fields = {"bytes": data, "shape": list(tensor.shape), "dtype": tag}
    else:
        fields = {
            "value": Data(tensor.name, tensor.data, tensor.dtype),
            "shape": list(tensor.shape),
        }
    if not slot.is_param:
        return fields
    assert tensor.stored_id is not None
    return {"id": id_text(tensor.stored_id), "param": fields}
