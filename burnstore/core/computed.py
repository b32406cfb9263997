"""Payloads that NumPy computes from others."""

from collections.abc import Iterator

import numpy as np

from .arrays import Array, array_over, bytes_of
from .dtypes import DType, Shape
from .payloads import InMemory, Payload, in_multiples
from .spools import needs_spool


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
        if not self.nbytes:
            return
        # It is read twice, so it is held unless that takes too much memory.
        direction = self._direction
        if not needs_spool(direction):
            direction = InMemory(direction.read())
        gain = array_over(self._gain.read(), DType.F64, self._gain_shape)
        axes = tuple(axis for axis, size in enumerate(gain.shape) if size == 1)

        def bands() -> Iterator[tuple[slice, Array]]:
            start = 0
            for chunk in in_multiples(direction, self.nbytes // self._shape[0]):
                values = np.frombuffer(chunk, "f8").reshape(-1, *self._shape[1:])
                yield slice(start, start + len(values)), values
                start += len(values)

        def rows(array: Array, band: slice) -> Array:
            return array if len(array) == 1 else array[band]

        squares = np.zeros_like(gain)
        for band, values in bands():
            total = rows(squares, band)
            total += np.square(values).sum(axes, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):  # as in PyTorch, 0 / 0 is NaN
            factor = gain / np.sqrt(squares)
        for band, values in bands():
            with np.errstate(invalid="ignore"):
                result = values * rows(factor, band)
            yield from InMemory(bytes_of(result)).chunks()
