"""The bridge to NumPy. Converting a file never needs it, so it is imported late."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from .dtypes import NUMPY_NAMES, DType
from .errors import ConversionError
from .payloads import CHUNK, InMemory, Payload

Array = np.ndarray[Any, np.dtype[Any]]
_BY_NAME = {name: dtype for dtype, name in NUMPY_NAMES.items()}
_PLAIN = {np.dtype(name): dtype for name, dtype in _BY_NAME.items() if name != "bfloat16"}


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return dtype.dtype


def array_over(data: memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, numpy_dtype(dtype), data)


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array. bf16 has no buffer format, hence the view as bytes."""
    return array.reshape(-1).view(np.uint8).data


def as_array(value: object) -> Array:
    """Takes whatever NumPy does, and torch tensors, bf16 included, without importing torch."""
    if type(value) is np.ndarray:
        return value
    tensor: Any = value
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            bits: Array = tensor.view(torch.int16).numpy()
            return bits.view(numpy_dtype(DType.BF16))
    if np.ma.is_masked(tensor):
        raise ValueError("it has masked elements, which have no values")
    return np.asarray(tensor)


@cache
def _dtype_named(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NAME.get(dtype.name)


def describe(value: object, name: str | None) -> tuple[DType, tuple[int, ...], Payload]:
    # Most arrays are of this kind, for which the general way below takes three times as long.
    if type(value) is np.ndarray and value.size:
        dtype = _PLAIN.get(value.dtype)
        if dtype is not None and (data := value.data).c_contiguous:
            return dtype, value.shape, InMemory(data.cast("B"))
    try:
        array = as_array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConversionError(
            f"this is not an array: {error}", tensor=name, hint="Give a dense array of numbers"
        ) from None
    dtype = _dtype_named(array.dtype)
    if dtype is None:
        raise ConversionError(
            f"no checkpoint holds elements of type {array.dtype}",
            tensor=name,
            hint="Give an array of floats, integers or bools",
        )
    if array.flags.c_contiguous and array.dtype.isnative:
        return dtype, array.shape, InMemory(bytes_of(array))
    return dtype, array.shape, Strided(array)


class Strided(Payload):
    """An array in another order or byte order, straightened a chunk at a time."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array
        self.nbytes = array.nbytes

    def chunks(self) -> Iterator[memoryview]:
        return _straightened(self._array)


def _straightened(array: Array) -> Iterator[memoryview]:
    if array.nbytes <= CHUNK:
        yield bytes_of(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
        return
    rows = CHUNK // (array.nbytes // len(array))
    for start in range(0, len(array), rows or 1):
        yield from _straightened(array[start : start + rows] if rows else array[start])
