"""One tensor of a checkpoint, described but not read."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from ..core.deferred import Deferred
from ..core.dtypes import DType
from ..core.errors import OptionError, damaged
from ..core.ids import ParamId, checked_id, id_value
from ..core.payloads import Payload
from ..quantization import floats_of
from .declared import computed, declared_dtype, declared_shape
from .facts import Orientation

if TYPE_CHECKING:
    import numpy as np

    from ..core.arrays import Array

Kinds = tuple[str | None, ...]


class Provenance:
    """What the snapshots of one checkpoint share, so that each still knows it in a user's dict.

    Snapshots with one id are tied only if they have the very same provenance.
    """

    __slots__ = ("orientation",)

    def __init__(self, orientation: Orientation) -> None:
        self.orientation = orientation


class TensorSnapshot:
    """A tensor's name, type, shape and id, and a way to get its values.

    It reads like an array: `np.asarray(tensor)` gives all of it, and `tensor[2:5]` some rows.
    `kinds` names the built-in modules that hold it, outermost first and ending with its parent;
    `None` stands for a level that is no built-in. Treat a snapshot as read-only.
    """

    __slots__ = ("data", "dtype", "kinds", "name", "provenance", "shape", "stored_id", "tag")
    provenance: Provenance
    """Set only on a snapshot that a user was given, and not on its copies: see `provenance_of`."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: tuple[int, ...],
        data: Payload,
        stored_id: ParamId | None = None,
        tag: Any = None,
        kinds: Kinds = (),
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.data = data
        self.stored_id = stored_id
        # Burn's dtype tag, only where it says more than `dtype`: see `tags`.
        self.tag = tag
        self.kinds = kinds

    @classmethod
    def from_array(cls, name: str, array: object, param_id: int | None = None) -> "TensorSnapshot":
        """Wraps an array of any strides or byte order, without copying it."""
        from ..core.arrays import describe

        if not isinstance(param_id, str | None):
            param_id = checked_id(param_id, name)
        return cls(name, *describe(array, name), param_id)

    @classmethod
    def from_closure(
        cls,
        name: str,
        dtype: object,
        shape: Iterable[int],
        function: Callable[[], object],
        param_id: int | None = None,
    ) -> "TensorSnapshot":
        """A tensor whose array `function()` gives each time that it is needed. Nothing is kept.

        The array must have this type and shape. `save` calls the functions in an order of its own.
        """
        if not callable(function):
            raise OptionError(
                f"a {type(function).__name__} is not a function",
                tensor=name,
                hint="Give a function that takes no arguments, or use from_array",
            )
        if not isinstance(param_id, str | None):
            param_id = checked_id(param_id, name)
        plain, sizes = declared_dtype(dtype, name), declared_shape(shape, name)
        provide = partial(computed, function, name, plain, sizes)
        return cls(name, plain, sizes, Deferred(provide, prod(sizes) * plain.itemsize), param_id)

    def replace(self, **changes: Any) -> "TensorSnapshot":
        copy = TensorSnapshot(
            self.name, self.dtype, self.shape, self.data, self.stored_id, self.tag, self.kinds
        )
        for field, value in changes.items():
            setattr(copy, field, value)
        return copy

    @property
    def param_id(self) -> int | None:
        return id_value(self.stored_id) if isinstance(self.stored_id, str) else self.stored_id

    @property
    def kind(self) -> str | None:
        """The built-in module whose field this is, such as "Linear", where that is known."""
        return self.kinds[-1] if self.kinds else None

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numpy_dtype(self) -> "np.dtype[Any]":
        """The type of the array that `numpy` gives."""
        from ..core.arrays import numpy_dtype

        return numpy_dtype(DType.F32 if self.dtype is DType.QFLOAT else self.dtype)

    def chunks(self) -> Iterator[memoryview]:
        """The little-endian, row-major bytes, at most 1 MiB at a time, each safe to keep."""
        return (memoryview(bytearray(chunk)) for chunk in self.data.chunks())

    def dequantize(self) -> "TensorSnapshot":
        """A quantized tensor as its f32 values, unread. Any other tensor as it is."""
        if self.dtype is not DType.QFLOAT:
            return self
        return inheriting(self, self.replace(dtype=DType.F32, data=floats_of(self), tag=None))

    def numpy(self) -> "Array":
        """A new, writable array. A quantized tensor gives its values as f32."""
        from ..core.arrays import array_over

        plain = self.dequantize()
        return array_over(plain.data.read(), plain.dtype, plain.shape)

    def view(self) -> "Array":
        """A read-only array that outlives `close`: the mapped file where possible, else a copy."""
        from ..core.arrays import array_over

        mapped = None if self.dtype is DType.QFLOAT else self.data.view()
        if mapped is not None:
            return array_over(mapped.toreadonly(), self.dtype, self.shape)
        array = self.numpy()
        array.flags.writeable = False
        return array

    def torch(self) -> Any:
        """A new torch tensor on the CPU, with the values that `numpy` gives."""
        from ..core.frameworks import as_torch

        return as_torch(self.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "Array":
        if copy is False:
            raise ValueError("reading a snapshot makes a copy; its view() may avoid one")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __getitem__(self, index: Any) -> Any:
        """NumPy's indexing, which reads only the rows that the first index names."""
        from ..core.indexing import read_indexed

        plain = self.dequantize()
        return read_indexed(plain.data, plain.dtype, plain.shape, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __bool__(self) -> bool:
        return True  # whatever its length, so that `checkpoint.get(name) or default` holds

    def __repr__(self) -> str:
        return f"TensorSnapshot({self.name!r}, {self.dtype}, {list(self.shape)})"


def provenance_of(tensor: TensorSnapshot) -> Provenance | None:
    return getattr(tensor, "provenance", None)


def inheriting(original: TensorSnapshot, copy: TensorSnapshot) -> TensorSnapshot:
    """Gives a copy whose layout is unchanged the provenance of its original."""
    if provenance := provenance_of(original):
        copy.provenance = provenance
    return copy


def by_name(tensors: list[TensorSnapshot]) -> dict[str, TensorSnapshot]:
    named = {tensor.name: tensor for tensor in tensors}
    if len(named) < len(tensors):
        twice = next(tensor for tensor in tensors if named[tensor.name] is not tensor)
        raise damaged("two tensors have this name", tensor=twice.name)
    return named
