"""NumPy's indexing on a payload, reading only the rows that are asked for."""

from math import prod
from operator import index as as_int
from typing import Any, SupportsIndex

import numpy as np

from .arrays import Array, array_over, numpy_dtype
from .dtypes import DType, Shape
from .payloads import CHUNK, Cast, InMemory, Payload, Span
from .rearrange import sliced

_WIDEST_GAP = 4096  # bytes that are cheaper to read through than to skip


def _part(data: Payload, start: int, nbytes: int) -> Payload:
    if type(data) is not Cast:
        return sliced(data, start, nbytes)
    old, new = data.source_type, data.target_type
    inner = _part(data.inner, *(each // new.itemsize * old.itemsize for each in (start, nbytes)))
    return Cast(inner, old, new, data.on_losses, data.clamp, is_whole=False)


def _can_skip(data: Payload) -> bool:
    return _can_skip(data.inner) if type(data) is Cast else isinstance(data, Span | InMemory)


class _Rows:
    def __init__(self, data: Payload, dtype: DType, shape: Shape) -> None:
        self._data, self._dtype, self._row = data, dtype, shape[1:]
        self._width = prod(self._row) * dtype.itemsize

    def run(self, first: int, count: int) -> Array:
        nbytes = count * self._width
        data = _part(self._data, first * self._width, nbytes) if nbytes else InMemory(b"")
        return array_over(data.read(), self._dtype, (count, *self._row))

    def picked(self, rows: Array) -> Array:
        """`rows` ascend. Near neighbours are read together, a chunk at a time."""
        result = np.empty((len(rows), *self._row), numpy_dtype(self._dtype))
        if not result.size:
            return result
        ends = [len(rows)]
        if _can_skip(self._data):
            is_far = (np.diff(rows) - 1) * self._width > _WIDEST_GAP
            ends[:0] = np.flatnonzero(is_far | (np.diff(rows * self._width // CHUNK) > 0)) + 1
        for start, end in zip([0, *ends], ends, strict=False):
            first, last = int(rows[start]), int(rows[end - 1])
            result[start:end] = self.run(first, last - first + 1)[rows[start:end] - first]
        return result


def _require_within(low: int, high: int, length: int) -> None:
    if low < -length or high >= length:
        wrong = low if low < -length else high
        raise IndexError(f"index {wrong} is out of bounds for axis 0 with size {length}")


def _read_rows(rows: _Rows, length: int, first: Any) -> tuple[Array, Any]:
    """The rows that an index of the first axis names, and the index that finds them among those."""
    if isinstance(first, slice):
        wanted = range(length)[first]
        order = slice(None, None, 1 if wanted.step > 0 else -1)
        wanted = wanted[order]
        if wanted.step == 1:
            return rows.run(wanted.start, len(wanted)), order
        return rows.picked(np.arange(wanted.start, wanted.stop, wanted.step)), order
    numbers = np.asarray(first)
    if numbers.dtype.kind == "b" and numbers.shape == (length,):
        numbers = np.flatnonzero(numbers)
    if not numbers.size and isinstance(first, list):
        numbers = numbers.astype(np.intp)
    if numbers.dtype.kind not in "iu":  # such as `...`, None, or a mask of elements
        return rows.run(0, length), first
    if numbers.size:
        _require_within(int(numbers.min()), int(numbers.max()), length)
    if not numbers.ndim and isinstance(first, SupportsIndex):
        return rows.run(as_int(first) % length, 1), 0
    distinct, places = np.unique(numbers.astype(np.intp) % (length or 1), return_inverse=True)
    return rows.picked(distinct), places.reshape(numbers.shape)


def read_indexed(data: Payload, dtype: DType, shape: Shape, index: Any) -> Any:
    """What `array[index]` would give, in memory of its own."""
    parts = index if isinstance(index, tuple) else (index,)
    if not (shape and parts):
        return array_over(data.read(), dtype, shape)[index]
    block, first = _read_rows(_Rows(data, dtype, shape), shape[0], parts[0])
    result = block[(first, *parts[1:])]
    is_partial_view = isinstance(result, np.ndarray) and (
        result.size < block.size or not result.flags.c_contiguous
    )
    return result.copy() if is_partial_view else result
