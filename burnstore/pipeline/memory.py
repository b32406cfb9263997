"""From a checkpoint to arrays, and from arrays to a checkpoint."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import _codec
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Voucher
from ..checkpoint.kinds import kinds_shown
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, array_over, numpy_dtype
from ..core.dtypes import NUMPY_NAMES, DType
from ..core.errors import ConversionError
from ..core.notices import Notices
from ..core.payloads import SMALL, InMemory, Readable, Span
from ..formats.marks import marked_orientation
from ..pytorch.orientation import orientation_of
from ..streams.rerun import Visited
from ..streams.sources import Progress
from ..streams.workers import Workers
from .index import borrow, collector_paused

# bf16 has no buffer format, and is slow to import.
_PLAIN = {dtype: numpy_dtype(dtype) for dtype in NUMPY_NAMES if dtype is not DType.BF16}
_SLICE = 8 << 20
_SMALLEST_JOB = 2 << 20  # handing a job to a thread costs as much as reading 100 kB
_Read = tuple[Readable, int, memoryview]


def _read_all(reads: list[_Read]) -> None:
    for source, offset, out in reads:
        source.read_into(offset, out)


def _array_without_copy(tensor: TensorSnapshot) -> Array:
    """Wraps the bytes that indexing has read already, or else reads them."""
    is_as_stored = type(tensor.data) is Span and tensor.dtype is not DType.QFLOAT
    held = tensor.data.view() if is_as_stored else None
    return array_over(held, tensor.dtype, tensor.shape) if held else tensor.numpy()


def load_arrays(
    checkpoint: Checkpoint, threads: int = 0, progress: Progress | None = None
) -> dict[str, Array]:
    """Reads each tensor into an array of its own, so that keeping one pins no other's memory."""
    if any(isinstance(source, Visited) for source in checkpoint.origin.sources):
        arrays = {name: _array_without_copy(tensor) for name, tensor in checkpoint.items()}
        others: list[TensorSnapshot] = []
    else:
        arrays, others = _codec.read_small(checkpoint.tensors, Span, SMALL, np.empty, _PLAIN)
    if sum(tensor.nbytes for tensor in others) <= _SLICE:
        threads = 0
    total = sum(tensor.nbytes for tensor in checkpoint.values()) if progress else 0
    done = total - sum(tensor.nbytes for tensor in others)
    reads, waiting = list[_Read](), 0
    with Workers[None](threads, backlog=4 * threads) as workers:
        for tensor in others:
            data = tensor.data
            if not isinstance(data, Span) or tensor.dtype is DType.QFLOAT:
                arrays[tensor.name] = tensor.numpy()
                done += tensor.nbytes
                if progress and done < total:
                    progress("reading", done, total)
                continue
            out = _codec.allocate(data.nbytes)
            arrays[tensor.name] = array_over(out, tensor.dtype, tensor.shape)
            for start in range(0, data.nbytes, _SLICE):
                reads.append((data.source, data.offset + start, out[start : start + _SLICE]))
                waiting += len(reads[-1][2])
                if waiting >= _SMALLEST_JOB:
                    workers.submit(partial(_read_all, reads))
                    if progress:
                        progress("reading", done, total)
                    reads, waiting, done = [], 0, done + waiting
        _read_all(reads)
        list(workers.drain())
    checkpoint.require_unchanged()
    if progress:
        progress("reading", total, total)
    return arrays


def _snapshot(name: object, value: object) -> TensorSnapshot:
    if not isinstance(name, str) or not (
        name.isascii() or name.encode(errors="ignore").decode() == name
    ):
        raise ConversionError(f"the name {name!r} is not text", hint="Key the arrays by strings")
    if isinstance(value, TensorSnapshot):
        return value if value.name == name else value.replace(name=name, kinds=())
    return TensorSnapshot.from_array(name, value)


def from_arrays(arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> Checkpoint:
    """Makes a checkpoint of a caller's arrays or snapshots, and judges their layout."""
    if isinstance(arrays, Checkpoint):
        return borrow(arrays)
    if not isinstance(arrays, Mapping):
        raise TypeError(f"expected a mapping of names to arrays, not a {type(arrays).__name__}")
    dtypes = {theirs: ours for ours, theirs in _PLAIN.items()}
    with collector_paused:
        tensors = _codec.wrap_arrays(
            arrays, np.ndarray, dtypes, TensorSnapshot, InMemory, _snapshot
        )
    marked = marked_orientation(metadata or {})
    orientation = marked or orientation_of(tensors, Voucher.NOBODY)
    if not marked and "torch" in sys.modules:
        from ..pytorch.live import is_state_dict

        if orientation is Orientation.UNKNOWN and is_state_dict(arrays):
            orientation = Orientation.PYTORCH
    return Checkpoint(tensors, orientation=orientation, module_kinds=kinds_shown(tensors.values()))


def in_memory(checkpoint: Checkpoint) -> Checkpoint:
    """Returns a copy for a user, which depends on no file and no module."""
    tensors = {
        name: each.replace(data=InMemory(each.data.read())) for name, each in checkpoint.items()
    }
    checkpoint.require_unchanged()
    origin = replace(checkpoint.origin, sources=(), location=None)
    return replace(checkpoint, tensors=tensors, origin=origin, notices=Notices()).label_snapshots()
