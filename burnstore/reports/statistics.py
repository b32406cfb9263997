"""A tensor's values in passing, a chunk at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, numpy_dtype
from ..core.dtypes import DType
from ..core.payloads import Cast
from ..streams.sources import Progress


def tracked(
    tensors: Collection[TensorSnapshot], stage: str, progress: Progress | None
) -> Iterator[TensorSnapshot]:
    """Gives each tensor, and reports it as done when the next is asked for."""
    total, done = sum(tensor.nbytes for tensor in tensors), 0
    for tensor in tensors:
        yield tensor
        done += tensor.nbytes
        if progress:
            progress(stage, done, total)


def value_chunks(tensor: TensorSnapshot) -> Iterator[Array]:
    """Flat arrays, each valid until the next. Half floats and quantized values come as f32."""
    tensor = tensor.dequantize()
    dtype, data = tensor.dtype, tensor.data
    if dtype in (DType.F16, DType.BF16):
        dtype, data = DType.F32, Cast(data, dtype, DType.F32)
    for chunk in data.chunks():
        yield np.frombuffer(chunk, numpy_dtype(DType.U8 if dtype is DType.BOOL else dtype))


@dataclass
class Statistics:
    """`min` and `max` are of the finite values, and None where there is none."""

    min: float | None = None
    max: float | None = None
    nan: int = 0
    inf: int = 0


def measure(tensor: TensorSnapshot) -> Statistics:
    result = Statistics()
    for values in value_chunks(tensor):
        with np.errstate(invalid="ignore"):
            low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            result.nan += int(np.isnan(values).sum())
            result.inf += int(np.isinf(values).sum())
            values = values[np.isfinite(values)]
            if not values.size:
                continue
            low, high = values.min(), values.max()
        result.min = low.item() if result.min is None else min(result.min, low.item())
        result.max = high.item() if result.max is None else max(result.max, high.item())
    return result
