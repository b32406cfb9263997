"""Between a `TensorSnapshot` and a plain entry of a burnpack."""

import builtins
from collections.abc import Callable, Iterable, Iterator
from math import prod

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..core.errors import ConversionError, OptionError, listing
from ..core.ids import checked_id
from ..core.payloads import InMemory, Payload
from ..streams.sinks import Bytes


def _checked(data: Bytes, name: str, nbytes: int) -> InMemory:
    view = memoryview(data)
    if view.nbytes != nbytes:
        raise ConversionError(
            f"its shape and dtype need {nbytes:,} bytes, found {view.nbytes:,}",
            tensor=name,
            hint="Give the little-endian, row-major bytes of every element",
        )
    return InMemory(view.cast("B") if view.c_contiguous and nbytes else view.tobytes())


class _Deferred(Payload):
    __slots__ = ("_name", "_provide")

    def __init__(self, provide: Callable[[], Bytes], name: str, nbytes: int) -> None:
        self._provide, self._name, self.nbytes = provide, name, nbytes

    def chunks(self) -> Iterator[memoryview]:
        return _checked(self._provide(), self._name, self.nbytes).chunks()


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
        plain, shape = [each for each in DType if each.itemsize], tuple(map(int, shape))
        if dtype not in plain:
            raise OptionError(
                f"{dtype!r} is not a plain dtype", tensor=name, hint=f"Use {listing(plain, 20)}"
            )
        if min(shape, default=0) < 0:
            raise OptionError("a size is not a u64", tensor=name, hint="Correct it")
        param_id = None if param_id is None else checked_id(param_id, name)
        nbytes = prod(shape) * DType(dtype).itemsize
        data = _Deferred(bytes, name, nbytes) if callable(bytes) else _checked(bytes, name, nbytes)
        self._tensor = TensorSnapshot(name, DType(dtype), shape, data, param_id)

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
