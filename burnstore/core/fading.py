"""Measuring what a narrower float type takes from a tensor whose values are all very small."""

from math import dist, hypot, isfinite, sqrt
from struct import Struct

from .. import _codec
from .dtypes import DType

MOST_ERROR = 0.01
"""The root-mean-square error, as a share of the values' own, above which a tensor is spoilt."""
_SMALLEST = {DType.F16: 2.0**-24, DType.BF16: 2.0**-133, DType.F32: 2.0**-149}
_FIRST_BLOCK, _LONGEST_BLOCK = 8, 4096
_first_f32 = Struct("<f").unpack_from
_ZEROS = bytes(8 * _LONGEST_BLOCK)


def may_fade(old: DType, new: DType) -> bool:
    """Whether `old` holds values that are too small for `new`."""
    return new in _SMALLEST and (new is DType.F16 or old is DType.F64)


def plain_size(count: int, new: DType = DType.F16) -> float:
    """The size of one value that outweighs all that `count` values can lose. f16 loses the most."""
    return sqrt(count) * _SMALLEST[new] / MOST_ERROR


class FadingMeter:
    """Is shown a tensor's values before a cast, and tells how wrong they will be after it.

    A small value moves by at most half of the smallest one that the new type has. So once the
    values that were seen outweigh that error in every element, the rest need no look. For
    ordinary weights that is after the first few.
    """

    __slots__ = ("_enough", "_error", "_new", "_norm", "_old")

    def __init__(self, old: DType, new: DType, count: int) -> None:
        self._old, self._new = old, new
        self._norm = self._error = 0.0
        self._enough = plain_size(count, new)

    @property
    def error(self) -> float:
        """The error's share if it is above `MOST_ERROR`, and otherwise 0."""
        is_spoilt = self._norm < self._enough and self._error > MOST_ERROR * self._norm
        return self._error / self._norm if is_spoilt else 0.0

    def show(self, data: memoryview) -> None:
        if self._old is DType.F32 and data and abs(_first_f32(data)[0]) >= self._enough:
            self._norm = self._enough
            return
        start, count = 0, _FIRST_BLOCK
        while self._norm < self._enough and start < len(data):
            block = data[start : start + count * self._old.itemsize]
            start, count = start + len(block), min(8 * count, _LONGEST_BLOCK)
            if not _ZEROS.startswith(block):
                self._measure(block)

    def _measure(self, block: memoryview) -> None:
        values = _cast(block, self._old, DType.F64).cast("d")
        norm = hypot(self._norm, *values)
        self._norm = norm if isfinite(norm) else self._enough
        if self._norm < self._enough:
            rounded = _cast(_cast(block, self._old, self._new), self._new, DType.F64).cast("d")
            self._error = hypot(self._error, dist(values, rounded))


def _cast(data: memoryview, old: DType, new: DType) -> memoryview:
    out = memoryview(bytearray(len(data) // old.itemsize * new.itemsize))
    _codec.cast(data, out, old, new)
    return out
