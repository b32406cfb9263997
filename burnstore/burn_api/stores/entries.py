"""Between a `TensorSnapshot` and a plain entry of a burnpack."""

import builtins
from collections.abc import Callable, Iterable
from functools import partial
from math import prod

from ...checkpoint.declared import declared_dtype, declared_shape
from ...checkpoint.snapshot import TensorSnapshot
from ...core.deferred import Deferred
from ...core.dtypes import DType
from ...core.errors import ConversionError
from ...core.ids import checked_id
from ...core.payloads import InMemory
from ...streams.sinks import Bytes


def _checked(data: Bytes, name: str, nbytes: int) -> InMemory:
    view = memoryview(data)
    if view.nbytes != nbytes:
        raise ConversionError(
            f"its shape and dtype need {nbytes:,} bytes, found {view.nbytes:,}",
            tensor=name,
            hint="Give the little-endian, row-major bytes of every element",
        )
    return InMemory(view.cast("B") if view.c_contiguous and nbytes else view.tobytes())


def _provided(provide: Callable[[], Bytes], name: str, nbytes: int) -> InMemory:
    return _checked(provide(), name, nbytes)


class PackTensor:
    """A name, a dtype, a shape, a parameter id and bytes, with nothing of the module around it.

    `bytes` may be given as a function, which is called each time that they are asked for.
    """

    __slots__ = ("_tensor",)

    def __init__(
        self,
        name: str,
        dtype: DType | str,
        shape: Iterable[int],
        param_id: int | None,
        bytes: Bytes | Callable[[], Bytes],
    ) -> None:
        dtype, shape = declared_dtype(dtype, name), declared_shape(shape, name)
        param_id = None if param_id is None else checked_id(param_id, name)
        nbytes = prod(shape) * dtype.itemsize
        data = (
            Deferred(partial(_provided, bytes, name, nbytes), nbytes)
            if callable(bytes)
            else _checked(bytes, name, nbytes)
        )
        self._tensor = TensorSnapshot(name, dtype, shape, data, param_id)

    @property
    def name(self) -> str:
        return self._tensor.name

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def param_id(self) -> int | None:
        return self._tensor.param_id

    @property
    def nbytes(self) -> int:
        return self._tensor.nbytes

    @property
    def bytes(self) -> builtins.bytes:
        """Reads the data, from the file if that is where it lies."""
        return self._tensor.data.read().tobytes()

    def __repr__(self) -> str:
        return f"PackTensor({self.name!r}, {self.dtype}, {list(self.shape)})"


def snapshot_to_tensor(snapshot: TensorSnapshot) -> PackTensor:
    """Reads nothing: the entry's `bytes` does."""
    tensor = object.__new__(PackTensor)
    tensor._tensor = snapshot.replace(kinds=())
    return tensor


def tensor_to_snapshot(tensor: PackTensor) -> TensorSnapshot:
    """Reads nothing: the snapshot's `numpy` does."""
    return tensor._tensor.replace()
