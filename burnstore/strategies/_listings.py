"""What a reader says that a file holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape


class Seen(NamedTuple):
    """A tensor as a reader gave it."""

    name: str
    dtype: Any
    """A type's name, or Burn's tag."""
    shape: Shape
    data: bytes
    param_id: Any = ...
    """None says that the tensor has no id, and an ellipsis that the reader does not report ids."""


class Listing(NamedTuple):
    """What the reader does not report is None. From a damaged file, the rest may be anything."""

    tensors: list[Seen]
    metadata: Any = None
    scalars: Any = None


def bytes_of(tensor: TensorSnapshot) -> bytes:
    return b"".join(map(bytes, tensor.data.chunks()))


def listing_of_json(printed: Any) -> Listing:
    """Raises KeyError, TypeError or ValueError for JSON of another form."""
    whole = printed if isinstance(printed, dict) else {"tensors": printed}
    if not isinstance(whole["tensors"], list):
        raise TypeError("the tensors are not a list")
    tensors = [
        Seen(
            each["name"],
            each["dtype"],
            tuple(each["shape"]),
            bytes.fromhex(each["hex"]),
            each.get("param_id", ...),
        )
        for each in whole["tensors"]
    ]
    return Listing(tensors, whole.get("metadata"), whole.get("scalars"))


def _seen(name: str, value: Any) -> Seen:
    if isinstance(value, tuple):
        dtype, shape, data, *more = value
        return Seen(name, dtype, tuple(shape), memoryview(data).tobytes(), *more)
    tensor = value if isinstance(value, TensorSnapshot) else TensorSnapshot.from_array(name, value)
    param_id = ... if tensor.stored_id is None else tensor.stored_id
    return Seen(name, tensor.tag or tensor.dtype, tensor.shape, bytes_of(tensor), param_id)


def listing_of_result(result: Any, pairs: list[Any]) -> Listing:
    """The listing of what a callable returned, whose items are `pairs`."""
    tensors = [_seen(name, value) for name, value in pairs]
    extras = (getattr(result, name, None) for name in ("metadata", "scalars"))
    return Listing(tensors, *(each if isinstance(each, Mapping) else None for each in extras))
