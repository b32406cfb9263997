"""Checking what a caller declares of a tensor, and later the values against that."""

from collections.abc import Callable, Iterable
from operator import index
from typing import Any

from ..core.dtypes import NUMPY_NAMES, DType, Shape
from ..core.errors import ConversionError, OptionError, listing
from ..core.payloads import Payload


def declared_dtype(given: object, tensor: str) -> DType:
    """Takes our name for a type, NumPy's or torch's name, or the type itself."""
    text = str(getattr(given, "__name__", given)).lower().removeprefix("torch.").rstrip("_")
    for dtype, numpy_name in NUMPY_NAMES.items():
        if text in (dtype, numpy_name):
            return dtype
    hint = f"Use {listing(map(str, NUMPY_NAMES), 20)}"
    raise OptionError(f"{given!r} is not a plain dtype", tensor=tensor, hint=hint)


def declared_shape(given: Iterable[Any], tensor: str) -> Shape:
    hint = "Give a sequence of whole numbers, each 0 or more"
    try:
        shape = tuple(map(index, given))
    except TypeError:
        raise OptionError(f"{given!r} is not a shape", tensor=tensor, hint=hint) from None
    if not all(0 <= size < 1 << 64 for size in shape):
        raise OptionError("a size is not a u64", tensor=tensor, hint=hint)
    return shape


def computed(function: Callable[[], object], name: str, dtype: DType, shape: Shape) -> Payload:
    """The bytes of the array that `function` gives, which is never cast or reshaped to fit."""
    from ..core.arrays import describe

    try:
        value = function()
    except Exception as error:
        error.add_note(f"while computing the tensor {name!r}")
        raise
    found_dtype, found_shape, data = describe(value, name)
    if (found_dtype, found_shape) != (dtype, shape):
        raise ConversionError(
            f"it was declared as {dtype} {list(shape)}, and its function gave"
            f" {found_dtype} {list(found_shape)}",
            tensor=name,
            hint="Correct the declaration, or have the function cast or reshape its result",
        )
    return data
