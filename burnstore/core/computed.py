"""Payloads that NumPy computes from others. Like a transpose, each holds one tensor at most."""

from collections.abc import Iterator
from math import prod

import numpy as np

from .arrays import Array, array_over, bytes_of, describe
from .dtypes import DType, Shape
from .payloads import CHUNK, InMemory, Payload
from .rearrange import Rearranged, strided


class Permuted(Rearranged):
    __slots__ = ("_axes", "_dtype", "_inner", "_shape")

    def __init__(self, inner: Payload, dtype: DType, shape: Shape, axes: Shape) -> None:
        self._inner, self._dtype, self._shape, self._axes = inner, dtype, shape, axes
        self.nbytes = inner.nbytes

    def narrow(self, start: int, nbytes: int) -> Payload | None:
        axis = self._axes[0]
        row, outer = self.nbytes // self._shape[axis], prod(self._shape[:axis])
        if start % row or nbytes % row:
            return None
        shape = (*self._shape[:axis], nbytes // row, *self._shape[axis + 1 :])
        part = strided(self._inner, outer, start // outer, nbytes // outer)
        return part and Permuted(part, self._dtype, shape, self._axes)

    def chunks(self) -> Iterator[memoryview]:
        array = array_over(self._inner.read(), self._dtype, self._shape)
        return describe(array.transpose(self._axes), None)[2].chunks()


class Shifted(Payload):
    """f64 values with a constant added to each."""

    __slots__ = ("_amount", "_inner")

    def __init__(self, inner: Payload, amount: float) -> None:
        self._inner, self._amount, self.nbytes = inner, amount, inner.nbytes

    def chunks(self) -> Iterator[memoryview]:
        for chunk in self._inner.chunks():
            yield bytes_of(np.frombuffer(chunk, "f8") + self._amount)


class WeightNormed(Payload):
    """`gain * direction / |direction|`, in f64, normed over each axis where the gain has size 1."""

    __slots__ = ("_direction", "_gain", "_gain_shape", "_shape")

    def __init__(self, gain: Payload, gain_shape: Shape, direction: Payload, shape: Shape) -> None:
        self._gain, self._gain_shape = gain, gain_shape
        self._direction, self._shape = direction, shape
        self.nbytes = direction.nbytes

    def chunks(self) -> Iterator[memoryview]:
        direction = array_over(self._direction.read(), DType.F64, self._shape)
        gain = array_over(self._gain.read(), DType.F64, self._gain_shape)
        axes = tuple(axis for axis, size in enumerate(gain.shape) if size == 1)
        step = max(CHUNK // 8 // max(prod(self._shape[1:]), 1), 1)
        bands = [slice(start, start + step) for start in range(0, len(direction), step)]

        def rows(array: Array, band: slice) -> Array:
            return array if len(array) == 1 else array[band]

        squares = np.zeros_like(gain)
        for band in bands:
            total = rows(squares, band)
            total += np.square(direction[band]).sum(axes, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):  # as in PyTorch, 0 / 0 is NaN
            factor = gain / np.sqrt(squares)
        for band in bands:
            with np.errstate(invalid="ignore"):
                result = direction[band] * rows(factor, band)
            yield from InMemory(bytes_of(result)).chunks()
