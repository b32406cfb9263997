"""A tensor as a view of a storage: an offset, strides and a byte order."""

from array import array
from collections.abc import Iterator
from math import prod
from operator import itemgetter

from ...core.dtypes import DType
from ...core.errors import damaged
from ...core.payloads import CHUNK, InMemory, Payload, Span
from ...core.permutations import permuted
from ...core.rearrange import sliced
from .checksums import CheckedEntry
from .constructors import PickledTensor

Axes = list[tuple[int, int]]
"""The size and the stride of each dimension that is longer than one."""

_TYPECODES = {2: "H", 4: "I", 8: "Q"}


def _extent(axes: Axes) -> int:
    return 1 + sum((size - 1) * stride for size, stride in axes)


def _merged(tensor: PickledTensor) -> Axes:
    """Neighbouring dimensions that follow each other in memory count as one."""
    axes: Axes = []
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == size * stride:
            size *= axes.pop()[0]
        axes.append((size, stride))
    return axes


def payload_of(name: str, tensor: PickledTensor, storage: Payload, big_endian: bool) -> Payload:
    if 0 in tensor.shape:
        return InMemory(b"")
    width, axes = tensor.dtype.itemsize, _merged(tensor)
    start, nbytes = tensor.storage.start + tensor.offset * width, _extent(axes) * width
    if start + nbytes > storage.nbytes:
        raise damaged(
            f"the tensor ends at byte {start + nbytes:,} of a storage that has only"
            f" {storage.nbytes:,} bytes",
            tensor=name,
        )
    if isinstance(storage, Span) and isinstance(storage.source, CheckedEntry):
        storage.source.is_read_in_parts |= (
            nbytes < storage.nbytes or prod(tensor.shape) * width < nbytes
        )
    data = sliced(storage, start, nbytes)
    if [stride for _, stride in axes] != [1]:
        data = _straightened(data, axes, tensor.dtype)
    return _Swapped(data, width) if big_endian and width > 1 else data


def _straightened(data: Payload, axes: Axes, dtype: DType) -> Payload:
    stored = sorted(axes, key=itemgetter(1), reverse=True)
    shape = tuple(size for size, _ in stored)
    if all(stride == prod(shape[place + 1 :]) for place, (_, stride) in enumerate(stored)):
        return permuted(data, dtype, shape, tuple(map(stored.index, axes)))
    return _Gathered(data, axes, dtype.itemsize)  # it has gaps, or repeats elements


class _Gathered(Payload):
    """Any strides. Where rows do not interleave, only a few are held at a time."""

    __slots__ = ("_axes", "_inner", "_width")

    def __init__(self, inner: Payload, axes: Axes, width: int) -> None:
        self._inner, self._axes, self._width = inner, axes, width
        self.nbytes = prod(size for size, _ in axes) * width

    def chunks(self) -> Iterator[memoryview]:
        return self._bands(0, self._axes)

    def _bands(self, offset: int, axes: Axes) -> Iterator[memoryview]:
        import numpy as np

        from ...core.arrays import Strided

        width = self._width
        if _extent(axes) * width > CHUNK and axes[0][1] >= _extent(axes[1:]):
            (size, stride), *inner = axes
            rows = CHUNK // (stride * width)
            for row in range(0, size, rows or 1):
                band = [(min(rows, size - row), stride), *inner] if rows else inner
                yield from self._bands(offset + row * stride, band)
            return
        data = sliced(self._inner, offset * width, _extent(axes) * width).read()
        shape, strides = [size for size, _ in axes], [stride * width for _, stride in axes]
        yield from Strided(np.ndarray(shape, f"u{width}", data, 0, strides)).chunks()


class _Swapped(Payload):
    __slots__ = ("_inner", "_width")

    def __init__(self, inner: Payload, width: int) -> None:
        self._inner, self._width = inner, width
        self.nbytes = inner.nbytes

    def chunks(self) -> Iterator[memoryview]:
        for chunk in self._inner.chunks():
            elements = array(_TYPECODES[self._width])
            elements.frombytes(chunk)
            elements.byteswap()
            yield memoryview(elements).cast("B")
