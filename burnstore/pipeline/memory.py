"""From a checkpoint to arrays, and from arrays to a checkpoint."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .. import _codec
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Voucher
from ..checkpoint.kinds import kinds_shown
from ..checkpoint.snapshot import Provenance, TensorSnapshot, provenance_of
from ..core.arrays import Array, array_over, numpy_dtype
from ..core.collector import collector_paused
from ..core.dtypes import NUMPY_NAMES, DType
from ..core.errors import ConversionError, listing
from ..core.messages import Message
from ..core.notices import Notices
from ..core.payloads import Cast, InMemory, Readable, Span
from ..core.rearrange import Transposed
from ..formats.pieces import make_gatherer
from ..pytorch.orientation import orientation_of
from ..streams.rerun import Visited
from ..streams.sources import Progress
from ..streams.workers import Workers
from .index import borrow

# bf16 has no buffer format, and is slow to import.
_PLAIN: dict[DType, np.dtype[Any]] = {
    dtype: numpy_dtype(dtype) for dtype in NUMPY_NAMES if dtype is not DType.BF16
}
_OURS = {theirs: ours for ours, theirs in _PLAIN.items()}
_WRAPPER = _codec.ArrayWrapper(np.ndarray, _OURS, TensorSnapshot, InMemory)
wrap_plain = _WRAPPER.wrap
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


def _offset_of(named: tuple[str, TensorSnapshot]) -> int:
    data: Any = named[1].data
    if type(data) in (Cast, Transposed):
        data = data.inner
    return data.offset if type(data) is Span else 0


def read_small(tensors: Mapping[str, TensorSnapshot]) -> dict[str, Array | None]:
    """Reads the small tensors in the order of their file, many to a system call."""
    return make_gatherer().read_arrays(sorted(tensors.items(), key=_offset_of), np.empty, _PLAIN)[0]


def load_arrays(
    checkpoint: Checkpoint, threads: int = 0, progress: Progress | None = None
) -> dict[str, Array]:
    """Reads each tensor into an array of its own, so that keeping one pins no other's memory."""
    if any(isinstance(source, Visited) for source in checkpoint.origin.sources):
        arrays = {name: _array_without_copy(tensor) for name, tensor in checkpoint.items()}
        others: list[TensorSnapshot] = []
    else:
        arrays, others = make_gatherer().read_arrays(checkpoint.items(), np.empty, _PLAIN)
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


def _snapshot(users: dict[str, TensorSnapshot], name: object, value: object) -> TensorSnapshot:
    """Makes a snapshot that the pipeline may change, and notes in `users` one that was given."""
    if not isinstance(name, str) or not (
        name.isascii() or name.encode(errors="ignore").decode() == name
    ):
        raise ConversionError(f"the name {name!r} is not text", hint="Key the arrays by strings")
    if not isinstance(value, TensorSnapshot):
        return TensorSnapshot.from_array(name, value)
    users[name] = value
    return value.replace(name=name, kinds=value.kinds if value.name == name else ())


def _drop_copied_ids(tensors: dict[str, TensorSnapshot], users: dict[str, TensorSnapshot]) -> None:
    """Leaves one id to several tensors only if their checkpoint tied them.

    Burn takes tensors with one id for one parameter, and would never train the copy.
    """
    owners: dict[int, Provenance | None] = {}
    seen: set[tuple[int, str]] = set()
    for name in sorted(users, key=lambda name: users[name].name != name):  # originals first
        given, provenance = users[name], provenance_of(users[name])
        if (number := given.param_id) is not None:
            is_copy = (number, given.name) in seen
            if is_copy or owners.setdefault(number, provenance) is not provenance:
                tensors[name].stored_id = None
            seen.add((number, given.name))


@dataclass(frozen=True)
class Wrapped:
    """A caller's arrays as snapshots that nothing else holds."""

    tensors: dict[str, TensorSnapshot]
    layouts: dict[str, Orientation]
    """Of the snapshots that came from a checkpoint whose layout is known."""


def wrap(arrays: Mapping[str, Any]) -> Wrapped:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"expected a mapping of names to arrays, not a {type(arrays).__name__}")
    users: dict[str, TensorSnapshot] = {}
    with collector_paused:
        tensors = _WRAPPER.wrap_all(arrays, partial(_snapshot, users))
    _drop_copied_ids(tensors, users)
    layouts: dict[str, Orientation] = {
        name: provenance.orientation
        for name, each in users.items()
        if (provenance := provenance_of(each)) and provenance.orientation is not Orientation.UNKNOWN
    }
    return Wrapped(tensors, layouts)


def _shown_layout(arrays: Mapping[str, Any], tensors: dict[str, TensorSnapshot]) -> Orientation:
    shown = orientation_of(tensors, Voucher.NOBODY)
    if shown is Orientation.UNKNOWN and "torch" in sys.modules:
        from ..pytorch.live import is_state_dict

        return Orientation.PYTORCH if is_state_dict(arrays) else shown
    return shown


def matrices_by_layout(wrapped: Wrapped) -> dict[Orientation, list[str]]:
    """Sorts the matrices, which are the only tensors whose values differ by layout."""
    found: dict[Orientation, list[str]] = {}
    for name, tensor in wrapped.tensors.items():
        if len(tensor.shape) == 2:
            found.setdefault(wrapped.layouts.get(name, Orientation.UNKNOWN), []).append(name)
    return found


def refuse_mixed_layouts(matrices: Mapping[Orientation, list[str]]) -> ConversionError:
    return ConversionError(
        "these tensors are not all in one layout",
        details=[f"{layout.value}: {listing(names)}" for layout, names in matrices.items()],
        hint=Message(
            "Open or load those of PyTorch with {from_pytorch}, or Burn's with {to_pytorch}",
            from_pytorch=True,
            to_pytorch=True,
        ),
    )


def _layout_of(arrays: Mapping[str, Any], wrapped: Wrapped) -> Orientation:
    """Goes by where the tensors came from, and else by what their names and shapes show."""
    if not wrapped.layouts:
        return _shown_layout(arrays, wrapped.tensors)
    matrices = matrices_by_layout(wrapped)
    others = matrices.pop(Orientation.UNKNOWN, [])
    known = set(matrices) if matrices or others else set(wrapped.layouts.values())
    if len(matrices) > 1:
        raise refuse_mixed_layouts(matrices)
    if len(known) == 1 and not others:
        return known.pop()
    shown = _shown_layout(arrays, wrapped.tensors)
    if shown is Orientation.UNKNOWN:
        # Taking the others for Burn's changes none of them. Taking them for PyTorch's would.
        return Orientation.BURN if Orientation.BURN in matrices else shown
    if matrices and shown not in matrices:
        raise refuse_mixed_layouts(matrices | {shown: others})
    return shown


def as_checkpoint(
    arrays: Mapping[str, Any], wrapped: Wrapped, marked: Orientation | None = None
) -> Checkpoint:
    """Judges the layout of wrapped arrays, unless it is `marked`."""
    kinds = kinds_shown(wrapped.tensors.values())
    layout = marked or _layout_of(arrays, wrapped)
    return Checkpoint(wrapped.tensors, orientation=layout, module_kinds=kinds)


def from_arrays(arrays: Mapping[str, Any]) -> Checkpoint:
    """Makes a checkpoint of a caller's arrays or snapshots, and judges their layout."""
    return borrow(arrays) if isinstance(arrays, Checkpoint) else as_checkpoint(arrays, wrap(arrays))


def in_memory(checkpoint: Checkpoint) -> Checkpoint:
    """Returns a copy for a user, which depends on no file and no module."""
    tensors = {
        name: each.replace(data=InMemory(each.data.read())) for name, each in checkpoint.items()
    }
    checkpoint.require_unchanged()
    origin = replace(checkpoint.origin, sources=(), location=None)
    return replace(checkpoint, tensors=tensors, origin=origin, notices=Notices()).hand_over()
