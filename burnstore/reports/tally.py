"""How far the values of two tensors are apart. Only integers and bools call for NumPy."""

import math
from array import array
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _codec
from ..checkpoint import Scalar
from ..checkpoint.snapshot import TensorSnapshot
from ..core.payloads import in_step
from .comparison import Difference

if TYPE_CHECKING:
    from ..core.arrays import Array

_STEP = 1 << 15  # elements, so that the f64 temporaries stay in the cache
_BEYOND_F64 = 1 << 11  # an integer of 64 bits has this much more precision than an f64
_UNSIGNED: dict[int, Any] = {2: "H", 4: "I", 8: "Q"}


class Tally:
    """What the elements of two tensors have shown so far."""

    def __init__(self, atol: float | None, rtol: float | None) -> None:
        self._atol, self._rtol = atol or 0, rtol or 0
        self._mismatched, self._error, self._relative = 0, 0.0, 0.0
        # Of (a - b)^2, a * b, a^2 and b^2, over the pairs that are finite.
        self._sums = array("d", [0.0] * 4)

    def add_tensors(self, a: TensorSnapshot, b: TensorSnapshot) -> None:
        if a.dtype.element == b.dtype.element == "float":
            self._add_floats(a.dequantize(), b.dequantize())
            return
        from .statistics import value_chunks

        for one, other in in_step(value_chunks(a), value_chunks(b)):
            for start in range(0, len(one), _STEP):
                self._add_arrays(one[start : start + _STEP], other[start : start + _STEP])

    def add_scalars(self, a: Scalar, b: Scalar) -> None:
        import numpy as np

        self._add_arrays(np.array([a]), np.array([b]))

    def fill(self, result: Difference, count: int) -> None:
        squares, product, a_squares, b_squares = self._sums
        result.mismatched = self._mismatched
        result.max_abs_error, result.max_rel_error = self._error, self._relative
        if not self._error:
            result.rms_error, result.cosine = 0.0, 1.0
        elif not math.isfinite(self._error):
            result.rms_error, result.cosine = self._error, math.nan
        else:
            result.rms_error = math.sqrt(squares / count)
            lengths = math.sqrt(a_squares) * math.sqrt(b_squares)
            result.cosine = min(max(product / lengths, -1.0), 1.0) if lengths else 0.0

    def _add_arrays(self, a: "Array", b: "Array") -> None:
        import numpy as np

        with np.errstate(all="ignore"):
            (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
            error = np.abs((a_high - b_high) + (a_low - b_low))
            a, b = a_high + a_low, b_high + b_low
            scale = np.maximum(np.abs(a), np.abs(b))
            relative = error / np.where(scale == 0, 1, scale)
            allowed = self._atol + self._rtol * scale
            if (odd := ~np.isfinite(scale)).any():
                error[odd & ((a == b) | (np.isnan(a) & np.isnan(b)))] = 0
                relative[odd], allowed[odd], a[odd], b[odd] = error[odd], 0, 0, 0
            mismatched = error.size - int(np.count_nonzero(error <= allowed))
            self._add_errors(mismatched, float(error.max()), float(relative.max()))
            for index, pair in enumerate(((error, error), (a, b), (a, a), (b, b))):
                self._sums[index] += np.einsum("i,i", *pair)

    def _add_floats(self, a: TensorSnapshot, b: TensorSnapshot) -> None:
        """Does what `_add_arrays` does, in a kernel."""
        for one, other in in_step(_elements_of(a), _elements_of(b)):
            found = _codec.compare_floats(
                one, other, a.dtype, b.dtype, self._atol, self._rtol, sums=self._sums
            )
            self._add_errors(*found)

    def _add_errors(self, mismatched: int, error: float, relative: float) -> None:
        self._mismatched += mismatched
        self._error, self._relative = _worse(self._error, error), _worse(self._relative, relative)


def _worse(old: float, new: float) -> float:
    """Returns the larger error, or a NaN if either is one."""
    return new if math.isnan(new) or new > old else old


def _elements_of(tensor: TensorSnapshot) -> Iterator[memoryview]:
    """Yields chunks whose lengths count elements, so that two widths can be read in step."""
    code = _UNSIGNED[tensor.dtype.itemsize]
    return (chunk.cast(code) for chunk in tensor.data.chunks() if chunk)


def _split(values: "Array") -> tuple["Array", Any]:
    """Two f64 parts whose sum is exact, so that integers past 2**53 stay apart."""
    import numpy as np

    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64), 0.0
    low = np.fmod(values, _BEYOND_F64)
    return (values - low).astype(np.float64), low.astype(np.float64)
