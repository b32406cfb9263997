"""A parameter: an array with an id."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from ...checkpoint.snapshot import Kinds, TensorSnapshot
from ...core.arrays import Array, as_array, bytes_of, describe
from ...core.dtypes import DType
from ...core.ids import ParamId, checked_id, id_value
from ...core.payloads import InMemory, Payload
from ...pipeline.memory import wrap_plain

if TYPE_CHECKING:
    import typing_extensions

    Element = typing_extensions.TypeVar("Element", bound=float, default=Any)
else:
    Element = TypeVar("Element", bound=float)


def new_id() -> int:
    return int.from_bytes(os.urandom(8), "little")


@dataclass(frozen=True)
class Uninitialised:
    """f32 values that are drawn on first use, since a load usually replaces them unseen."""

    shape: tuple[int, ...]
    draw: Callable[[], Array]


@dataclass(frozen=True)
class _Quantized:
    shape: tuple[int, ...]
    tag: Any
    data: bytes


Held = Array | Uninitialised | _Quantized


def held_from(tensor: TensorSnapshot) -> Held:
    """Reads a tensor into memory of its own."""
    if tensor.dtype is DType.QFLOAT:
        return _Quantized(tensor.shape, tensor.tag, tensor.data.read().tobytes())
    return tensor.numpy()


class _Drawn(Payload):
    __slots__ = ("_held",)

    def __init__(self, held: Uninitialised) -> None:
        self._held, self.nbytes = held, 4 * prod(held.shape)

    def chunks(self) -> Iterator[memoryview]:
        return InMemory(bytes_of(self._held.draw())).chunks()


class Param(Generic[Element]):
    """A tensor that is saved with its module. `value` is a NumPy array, and `id` a u64.

    As an annotation, `Param[float]`, `Param[int]` or `Param[bool]` also fixes the kind of element.
    Python floats become f32, as in Burn; an array is held as it is, without a copy.
    """

    __slots__ = ("_held", "_id")
    _held: Held
    _id: ParamId

    def __init__(self, value: Any, id: int | None = None) -> None:
        self.value = value
        self.id = new_id() if id is None else id

    @classmethod
    def holding(cls, held: Held, stored_id: ParamId | None = None) -> Self:
        param = object.__new__(cls)
        param._held, param._id = held, new_id() if stored_id is None else stored_id
        return param

    @property
    def value(self) -> Array:
        """For a quantized parameter, a read-only f32 copy; assigning ends the quantization."""
        if isinstance(self._held, _Quantized):
            return self._snapshot("").view()
        if isinstance(self._held, Uninitialised):
            self._held = self._held.draw()
        return self._held

    @value.setter
    def value(self, value: Any) -> None:
        describe(value, None)
        array = as_array(value)
        from_python = not hasattr(value, "dtype") and array.dtype == np.float64
        self._held = array.astype(np.float32) if from_python else array

    @property
    def id(self) -> int:
        return id_value(self._id)

    @id.setter
    def id(self, id: int) -> None:
        self._id = checked_id(id)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._held.shape

    @property
    def dtype(self) -> DType:
        return self._snapshot("").dtype

    def _snapshot(self, name: str, kinds: Kinds = ()) -> TensorSnapshot:
        held, id = self._held, self._id
        if isinstance(held, Uninitialised):
            return TensorSnapshot(name, DType.F32, held.shape, _Drawn(held), id, None, kinds)
        if isinstance(held, _Quantized):
            data = InMemory(held.data)
            return TensorSnapshot(name, DType.QFLOAT, held.shape, data, id, held.tag, kinds)
        if (plain := wrap_plain(name, held, id, kinds)) is not None:
            return plain
        return TensorSnapshot(name, *describe(held, name), id, None, kinds)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, {list(self.shape)})"


class RunningState(Param[Element]):
    """A tensor that is not trained, such as a running mean. Burn stores it as a parameter."""

    __slots__ = ()
