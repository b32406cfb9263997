"""A tensor with its axes in another order."""

from collections.abc import Iterator
from math import prod

from .. import _codec
from .dtypes import DType, Shape
from .payloads import InMemory, Payload, scratch
from .rearrange import Rearranged, band_size, held, strided, transposed
from .spools import in_strips, needs_spool


def permuted(data: Payload, dtype: DType, shape: Shape, axes: Shape) -> Payload:
    """Most permutations are transposes, once axes that stay neighbours count as one."""
    shape, axes = _merged(shape, axes)
    if len(axes) < 2 or not data.nbytes:
        return data
    return transposed(data, shape, dtype) if len(axes) == 2 else _Permuted(data, dtype, shape, axes)


def _merged(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The same permutation, with no axis of size 1 and none that follows its old neighbour."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[list[int]] = []
    for place in (long.index(axis) for axis in axes if axis in long):
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    in_source = sorted(runs)
    sizes = tuple(prod(shape[long[place]] for place in run) for run in in_source)
    return sizes, tuple(map(in_source.index, runs))


class _Permuted(Rearranged):
    """It is made in lines, each of which has one index of the result's first axis."""

    __slots__ = ("_axes", "_dtype", "_inner", "_line", "_outer", "_shape")

    def __init__(self, inner: Payload, dtype: DType, shape: Shape, axes: Shape) -> None:
        self._inner, self._dtype, self._shape, self._axes = inner, dtype, shape, axes
        self.nbytes = inner.nbytes
        self._line = self.nbytes // shape[axes[0]]
        self._outer = prod(shape[: axes[0]])
        """In how many separate runs of the source a line lies."""

    def _of_lines(self, part: Payload) -> Payload:
        """The lines that a part of the source gives."""
        shape = list(self._shape)
        shape[self._axes[0]] = part.nbytes // self._line
        return permuted(part, self._dtype, tuple(shape), self._axes)

    def narrow(self, start: int, nbytes: int) -> Payload | None:
        if start % self._line or nbytes % self._line:
            return None
        part = strided(self._inner, self._outer, start // self._outer, nbytes // self._outer)
        return part and self._of_lines(part)

    def chunks(self) -> Iterator[memoryview]:
        if needs_spool(self._inner):
            for strip in in_strips(self._inner, self._outer, self._line // self._outer):
                yield from self._of_lines(strip).chunks()
            return
        shape, width, step = self._shape, self._dtype.itemsize, band_size(self._line)
        (_, stride), *others = [(shape[axis], prod(shape[axis + 1 :])) for axis in self._axes]
        with held(self._inner) as source, scratch(min(step, self.nbytes)) as buffer:
            for start in range(0, self.nbytes, step):
                band = buffer[: self.nbytes - start]
                view = [(len(band) // self._line, stride), *others]
                _codec.copy_strided(source[start // self._outer :], band, view, width)
                yield from InMemory(band).chunks()
