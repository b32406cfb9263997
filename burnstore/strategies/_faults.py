"""What a reader got wrong, from what it gave and what was expected."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import isnan, prod
from numbers import Integral, Real
from typing import Any

from ..checkpoint.facts import OWN_PREFIX, TARGETS, Format
from ..checkpoint.record import RANK
from ..core.dtypes import NUMPY_NAMES, DType
from ..schema.mismatch import compare_names
from ._expected import Duty, Expected, ExpectedTensor
from ._listings import Listing, Seen
from ._running import Crash, Outcome, Refusal

_DTYPES = {name: dtype for dtype, name in NUMPY_NAMES.items()} | {str(d): d for d in DType}
_DTYPES["flex32"] = DType.F32
_WORD = 4
"""The bytes of a bool that is stored as a u32."""


def find_fault(outcome: Outcome, expected: Expected, ordered: bool) -> str | None:
    """What the reader did wrong with a file, if anything."""
    if isinstance(outcome, Crash):
        return f"the reader failed: {outcome.reason}"
    if isinstance(outcome, Refusal):
        must_read = expected.must is Duty.READ
        return f"the reader refused a valid file: {outcome.reason}" if must_read else None
    if expected.must is Duty.REFUSE:
        return "the reader accepted a file that it must refuse"
    if expected.must is Duty.SURVIVE:
        return next(_misfits(outcome.tensors), None)
    difference = next(_differences(outcome, expected, ordered), None)
    if difference and expected.damage:
        return f"the reader accepted a file that is cut short, and {difference}"
    return difference


def _dtype_named(given: Any) -> DType | None:
    """Takes our name, NumPy's, or Burn's tag."""
    name = next(iter(given)) if isinstance(given, dict) and len(given) == 1 else given
    return _DTYPES.get(str(name).lower())


def _misfits(tensors: list[Seen]) -> Iterator[str]:
    for name, given, shape, data, _ in tensors:
        dtype = _dtype_named(given)
        sizes = {1, _WORD} if dtype is DType.BOOL else {dtype.itemsize if dtype else 0}
        is_shape = all(isinstance(side, Integral) and int(side) >= 0 for side in shape)
        if not is_shape or all(
            size and prod(map(int, shape)) * size != len(data) for size in sizes
        ):
            yield f"the reader gave {name!r} as {given} {list(shape)} with {len(data):,} bytes"


def _usual_name(name: str, expected: Expected) -> str:
    """A reader may name an optimizer's state by its path in the record, or as a burnpack would."""
    for path, prefix in expected.prefixes.items():
        if str(name).startswith(path):
            return prefix + name.removeprefix(path)
    return name


def _differences(listing: Listing, expected: Expected, ordered: bool) -> Iterator[str]:
    """Only the first is sure to make sense."""
    format = TARGETS[expected.format].format
    names = [_usual_name(each.name, expected) for each in listing.tensors]
    wanted = {
        each.name: each
        for each in expected.tensors
        # A reader that need not know quantized tensors may leave them out.
        if each.dtype != DType.QFLOAT or expected.must is Duty.READ or each.name in names
    }
    if mismatch := compare_names(dict.fromkeys(map(repr, names)), dict.fromkeys(map(repr, wanted))):
        yield f"the names differ: {'; '.join(mismatch.lines())}"
    if len(names) > len(wanted):
        yield f"the reader gave {max(names, key=names.count)!r} twice"
    for name, seen in zip(names, listing.tensors, strict=True):
        yield from _tensor_differences(seen, wanted[name], format)
        yield from _id_differences(seen, wanted[name], expected)
    for what, reported in (("metadata", listing.metadata), ("scalars", listing.scalars)):
        if not isinstance(reported, Mapping | None):
            yield f"the reader gave {reported!r} as the {what}, which is not a map"
    if listing.metadata is not None:
        yield from _metadata_differences(listing.metadata, expected)
    # Safetensors has no scalars of its own, so a reader that knows none is right.
    if listing.scalars is not None and (listing.scalars or format.is_burns):
        yield from _scalar_differences(listing.scalars, expected)
    if ordered and format.keeps_order:
        # An empty tensor shares its offset with the next, so a burnpack does not show its place.
        placed = {name for name in wanted if format is not Format.BURNPACK or wanted[name].hex}
        given, stored = (filter(placed.__contains__, each) for each in (names, wanted))
        for early, due in zip(given, stored, strict=True):
            if early != due:
                yield f"the order differs: {due!r} comes before {early!r} in the file"


def _tensor_differences(seen: Seen, tensor: ExpectedTensor, format: Format) -> Iterator[str]:
    name, given = tensor.name, _dtype_named(seen.dtype)
    dtype, data = DType(tensor.dtype), bytes.fromhex(tensor.hex)
    if tensor.floats_hex is not None and given is DType.F32:
        dtype, data = DType.F32, bytes.fromhex(tensor.floats_hex)
    if format.is_record and tensor.tag is None and not data:
        dtype = given or dtype  # before there were tags, only its elements told a tensor's type
    if (given, list(seen.shape)) != (dtype, tensor.shape):
        yield f"{name!r} is {dtype} {tensor.shape}, not {given or seen.dtype} {list(seen.shape)}"
    is_tag = isinstance(seen.dtype, dict) or str(seen.dtype).lower() == "flex32"
    if is_tag and _lowered(seen.dtype) != _lowered(tensor.tag):
        yield f"{name!r} has the tag {tensor.tag or dtype}, not {seen.dtype}"
    size = dtype.itemsize or 1
    if tensor.tag == {"Bool": "U32"} and len(seen.data) == _WORD * len(data):
        data, size = b"".join(byte.to_bytes(_WORD, "little") for byte in data), _WORD
    if len(seen.data) != len(data):
        yield f"{name!r} has {len(data):,} bytes, not {len(seen.data):,}"
    if seen.data != data:
        at = next(at for at, byte in enumerate(data) if byte != seen.data[at]) // size * size
        was, got = data[at : at + size].hex(), seen.data[at : at + size].hex()
        yield f"{name!r} has {was} at byte {at:,}, not {got}"


def _lowered(tag: Any) -> Any:
    return tag.lower() if isinstance(tag, str) else tag


def _id_differences(seen: Seen, tensor: ExpectedTensor, expected: Expected) -> Iterator[str]:
    given = seen.param_id
    # Safetensors has no place for an id, and an optimizer's record has it above the tensor.
    may_lack = expected.prefixes or not TARGETS[expected.format].format.is_burns
    if given is ... or (given is None and (may_lack or tensor.param_id is None)):
        return
    if tensor.param_id is None:
        yield f"{tensor.name!r} has no id, but the reader gave {given}"
    if given is None or str(given) not in (tensor.param_id, tensor.stored_id):
        right = tensor.stored_id if isinstance(given, str) and not given.isdigit() else None
        yield f"{tensor.name!r} has the id {right or tensor.param_id}, not {given}"


def _metadata_differences(given: Mapping[str, Any], expected: Expected) -> Iterator[str]:
    for key, text in expected.metadata.items():
        # A reader may have turned burnstore's own keys into the ids and scalars that they hold.
        if key not in given and not key.startswith(OWN_PREFIX):
            yield f"the metadata {key!r} is missing"
        if given.get(key, text) != text:
            yield f"the metadata {key!r} is {text!r}, not {given[key]!r}"
    for key in given:
        if key not in expected.metadata and expected.edge != "unknown":
            yield f"the file has no metadata {key!r}"


def _scalar_differences(given: Mapping[str, Any], expected: Expected) -> Iterator[str]:
    given = {_usual_name(str(name), expected): value for name, value in given.items()}
    for name, value in expected.scalars.items():
        if name not in given:
            # In a record, the rank is only the name of a variant.
            if not (expected.prefixes and name.endswith(f".{RANK}")):
                yield f"the scalar {name!r} is missing"
        elif not _is_same_scalar(given[name], value, TARGETS[expected.format].format.is_record):
            yield f"the scalar {name!r} is {value!r}, not {given[name]!r}"
    for name in given:
        if name not in expected.scalars:
            yield f"the file has no scalar {name!r}"


def _is_same_scalar(given: Any, right: Any, may_be_single: bool) -> bool:
    """A number may be given as text, since JSON has no NaN and JavaScript no 64-bit numbers."""
    if isinstance(given, dict) and len(given) == 1:  # as a burnpack tags it
        [given] = given.values()
    if isinstance(right, bool) or isinstance(given, bool):
        return given is right
    if isinstance(given, str):
        with suppress(ValueError):
            given = float(given) if isinstance(right, float) else int(given)
    if not isinstance(right, float) or not isinstance(given, Real):
        return bool(given == right)
    with suppress(OverflowError):
        # JavaScript prints a large float as the shortest digits that round to it.
        number = float(given)
        if number == right or (isnan(number) and isnan(right)):
            return True
        return may_be_single and struct.unpack("f", struct.pack("f", number)) == (right,)
    return False
