"""Checks that every reader makes on what a file claims, before anything is allocated for it."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any

from .._codec import CutShort, Found, ScanError, Scanner, make_snapshots
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.tags import BOOLS_AS_NUMBERS, decode_tag, releases_spelling, stored_type
from ..core.dtypes import DType, fits_array
from ..core.errors import BurnstoreError, damaged
from ..core.ids import ParamId
from ..core.limits import Limits
from ..core.payloads import Cast, Payload, Span
from ..quantization import check_quantized
from ..releases import Minors, Release, nearest_release
from ..streams.sources import Source


def scan_error(error: ScanError, limits: Limits, tensor: str | None = None) -> BurnstoreError:
    offset, cause, limit = error.args
    if limit:
        return limits.exceeded(limit, cause, tensor=tensor, offset=offset)
    return damaged(cause, tensor=tensor, offset=offset)


def scan(scanner: Scanner, limits: Limits, descriptor_depth: int = -1) -> Any:
    """Reads a record's tree, or a flat file's header whose descriptors lie at that depth."""
    records = descriptor_depth < 0
    try:
        return scanner.scan(limits, records, descriptor_depth)
    except ScanError as error:
        steps = [str(step) for step in scanner.trail if step is not None]
        if records and steps[:1] == ["item"]:
            del steps[0]
        for inner in (("bytes", "value", "shape", "dtype"), ("param", "id")):
            if records and steps and steps[-1] in inner:
                steps.pop()
        if isinstance(error, CutShort) and not records:
            error = ScanError(error.args[0], "the header ends in the middle of a value", None)
        raise scan_error(error, limits, ".".join(steps)) from None


def element_count(name: str, shape: tuple[int, ...], limits: Limits) -> int:
    if len(shape) > limits.rank:
        limits.check("rank", len(shape), "dimensions", name)
    if not fits_array(shape):
        raise damaged(f"no array can have the shape {list(shape)}", tensor=name)
    return prod(shape)


def check_size(
    name: str, dtype: DType, shape: tuple[int, ...], nbytes: int, offset: int, limits: Limits
) -> None:
    needed = element_count(name, shape, limits) * dtype.itemsize
    if needed != nbytes and dtype is not DType.QFLOAT:
        cause = f"shape {list(shape)} of {dtype} needs {needed:,} bytes, found {nbytes:,}"
        raise damaged(cause, tensor=name, offset=offset)


def tagged_tensor(
    name: str,
    tag: Any,
    shape: tuple[int, ...],
    data: Payload,
    param_id: ParamId | None,
    offset: int,
    limits: Limits,
) -> TensorSnapshot:
    """A tensor as Burn stores it from 0.14 on: raw bytes, a shape and a dtype tag."""
    dtype, tag = decode_tag(tag, name)
    stored = dtype if tag is None else stored_type(dtype, tag)
    check_size(name, stored, shape, data.nbytes, offset, limits)
    if dtype is DType.BOOL and tag in BOOLS_AS_NUMBERS:  # any number but 0 is true
        data = Cast(data, DType.U8 if stored is dtype else stored, dtype)
    tensor = TensorSnapshot(name, dtype, shape, data, param_id, tag)
    if tag is not None and dtype is DType.QFLOAT:
        check_quantized(tensor)
    return tensor


def snapshots_of(
    slots: list[Found],
    source: Source,
    base: int,
    tags: Mapping[str, DType],
    limits: Limits,
    otherwise: Callable[[Found], TensorSnapshot],
) -> list[TensorSnapshot]:
    """A kernel makes the plain ones; `otherwise` makes, or refuses, all the rest."""
    plain = {tag: (dtype, dtype.itemsize) for tag, dtype in tags.items()}
    return make_snapshots(slots, source, base, plain, limits.rank, TensorSnapshot, Span, otherwise)


def release_showing(
    tensors: Iterable[TensorSnapshot], stamp: str | None, allowed: Minors
) -> Release:
    """The release that wrote the tensors. Tags outrank the stamp, which a dev build gets wrong."""
    first, last = allowed
    bools, u16 = DType.BOOL, DType.U16
    for tensor in tensors:
        if tensor.tag is not None or tensor.dtype is bools or tensor.dtype is u16:
            earliest, latest = releases_spelling(tensor)
            if earliest <= last and latest >= first:
                first, last = max(first, earliest), min(last, latest)
    return nearest_release(stamp, (first, last))
