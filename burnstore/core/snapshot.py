"""One tensor of a checkpoint, described but not read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .dtypes import DType
from .ids import ParamId, id_value
from .payloads import Payload

if TYPE_CHECKING:
    from .arrays import Array

Kinds = tuple[str | None, ...]


class TensorSnapshot:
    """A tensor's name, type, shape and id, and a way to get its values.

    `kinds` names the built-in modules that hold it, outermost first and ending with its parent;
    `None` stands for a level that is no built-in. Treat a snapshot as read-only.
    """

    __slots__ = ("data", "dtype", "kinds", "name", "shape", "stored_id", "tag")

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
        # Burn's dtype tag, only where it says more than `dtype`: see `core.tags`.
        self.tag = tag
        self.kinds = kinds

    @classmethod
    def from_array(cls, name: str, array: object, param_id: int | None = None) -> "TensorSnapshot":
        """Wraps an array of any strides or byte order, without copying it."""
        from .arrays import describe

        return cls(name, *describe(array, name), param_id)

    def replace(self, **changes: Any) -> "TensorSnapshot":
        copy = TensorSnapshot(
            self.name, self.dtype, self.shape, self.data, self.stored_id, self.tag, self.kinds
        )
        for field, value in changes.items():
            setattr(copy, field, value)
        return copy

    @property
    def param_id(self) -> int | None:
        return None if self.stored_id is None else id_value(self.stored_id)

    @property
    def kind(self) -> str | None:
        """The built-in module whose field this is, such as "Linear", where that is known."""
        return self.kinds[-1] if self.kinds else None

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def chunks(self) -> Iterator[memoryview]:
        """The little-endian, row-major bytes. Each chunk is valid until the next is asked for."""
        return self.data.chunks()

    def numpy(self) -> "Array":
        """A new, writable array. A quantized tensor gives its values as f32."""
        from .arrays import over

        if self.dtype is DType.QFLOAT:
            from .quantization import dequantized

            return dequantized(self).numpy()
        return over(self.data.read(), self.dtype, self.shape)

    def view(self) -> "Array":
        """A read-only array that outlives `close`: the mapped file where possible, else a copy."""
        from .arrays import over

        mapped = None if self.dtype is DType.QFLOAT else self.data.view()
        if mapped is not None:
            return over(mapped.toreadonly(), self.dtype, self.shape)
        array = self.numpy()
        array.flags.writeable = False
        return array

    def __repr__(self) -> str:
        return f"TensorSnapshot({self.name!r}, {self.dtype}, {list(self.shape)})"
