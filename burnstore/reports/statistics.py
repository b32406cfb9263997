"""A tensor's values in passing, a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import isfinite, prod

import numpy as np

from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, numpy_dtype
from ..core.dtypes import DType
from ..core.payloads import Cast

_SAMPLE = 1024
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fall evenly, and in step with no row's length


def value_chunks(tensor: TensorSnapshot) -> Iterator[Array]:
    """Flat arrays, each valid until the next. Half floats and quantized values come as f32."""
    tensor = tensor.dequantize()
    dtype, data = tensor.dtype, tensor.data
    if dtype in (DType.F16, DType.BF16):
        dtype, data = DType.F32, Cast(data, dtype, DType.F32)
    for chunk in data.chunks():
        yield np.frombuffer(chunk, numpy_dtype(DType.U8 if dtype is DType.BOOL else dtype))


@lru_cache(64)
def _even_places(count: int, length: int) -> Array:
    return (np.arange(count) * _GOLDEN % 1 * length).astype(np.intp)


@dataclass
class Statistics:
    """`min` and `max` are of the finite values, and None where there is none."""

    min: float | None = None
    max: float | None = None
    nan: int = 0
    inf: int = 0


@dataclass
class Spread:
    """The exact mean and deviation of finite values, and a sample of them for a histogram."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of the squared distances from the mean."""
    samples: list[tuple[Array, int]] = field(default_factory=list)
    """Each with the number of values that it stands for."""

    @property
    def deviation(self) -> float:
        return float((self.squares / self.count) ** 0.5)

    def merge(self, other: "Spread") -> None:
        if other.count:
            shift, share = other.mean - self.mean, other.count / (self.count + other.count)
            self.squares += other.squares + self.count * share * shift * shift
            self.mean += shift * share
            self.count += other.count
            self.samples += other.samples

    def add(self, values: Array, share: float) -> None:
        """Takes in finite values, which are that share of their tensor."""
        wide, size = values.astype(np.float64), max(round(_SAMPLE * share), 1)
        sample = values[_even_places(size, len(wide))] if size < len(wide) else values.copy()
        with np.errstate(all="ignore"):
            mean = float(np.add.reduce(wide)) / len(wide)
            wide -= mean
            squares = float(np.einsum("i,i", wide, wide))
        self.merge(Spread(len(wide), mean, squares, [(sample, len(wide))]))

    def histogram(self, low: float, high: float, bins: int) -> Sequence[float]:
        """About how many values lie in each of equal parts of their range."""
        values = np.concatenate([sample for sample, _ in self.samples], dtype=np.float64)
        shares = np.array([count / len(sample) for sample, count in self.samples])
        weights = shares.repeat([len(sample) for sample, _ in self.samples])
        width = high / 2 - low / 2  # halved, so that the widest range of f64 stays finite
        places = (values / 2 - low / 2) / width if width else np.full(len(values), 0.5)
        found = np.minimum((places * bins).astype(np.intp), bins - 1)
        counts: list[float] = np.bincount(found, weights, bins).tolist()
        return counts


def measure(tensor: TensorSnapshot, spread: Spread | None = None) -> Statistics:
    """Reads the tensor once, and adds its finite values to `spread`."""
    result = Statistics()
    for values in value_chunks(tensor):
        with np.errstate(invalid="ignore"):
            low, high = values.min(), values.max()
        if not (isfinite(low) and isfinite(high)):
            result.nan += int(np.isnan(values).sum())
            result.inf += int(np.isinf(values).sum())
            values = values[np.isfinite(values)]
            if not values.size:
                continue
            low, high = values.min(), values.max()
        if spread:
            spread.add(values, len(values) / prod(tensor.shape))
        result.min = low.item() if result.min is None else min(result.min, low.item())
        result.max = high.item() if result.max is None else max(result.max, high.item())
    return result
