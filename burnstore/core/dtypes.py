"""Element types and shapes."""

from enum import Enum
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from .errors import OptionError

if TYPE_CHECKING:
    import numpy as np


class DType(Enum):
    """The type of a tensor's elements. It equals its name, such as "f16", and prints as that.

    It is no `str`, because NumPy counts a string's digits in bytes: "f16" is its float128, and "i8"
    its int64. `itemsize` is 0 for quantized tensors.
    """

    _value_: str
    itemsize: int
    element: str
    """What Burn's `Tensor` holds: "float", "int" or "bool"."""

    def __new__(cls, value: str, itemsize: int = 0, element: str = "") -> "DType":
        member = object.__new__(cls)
        member._value_ = value
        member.itemsize = itemsize
        member.element = element
        vars(member)["_hash_of_name"] = value.__hash__
        return member

    if not TYPE_CHECKING:
        # Writers look a type up for each tensor, and this way runs no Python code.
        __hash__ = property(attrgetter("_hash_of_name"))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and self._value_ == other)

    def __lt__(self, other: "DType | str") -> bool:
        return self._value_ < str(other)

    def __str__(self) -> str:
        return self._value_

    def startswith(self, prefix: str | tuple[str, ...]) -> bool:
        return self._value_.startswith(prefix)

    def upper(self) -> str:
        return self._value_.upper()

    @property
    def dtype(self) -> "np.dtype[Any]":
        """NumPy's type for these elements. NumPy looks here when it is given a `DType`."""
        if self not in NUMPY_NAMES:
            raise TypeError(f"NumPy has no type for {self} elements; see a snapshot's numpy_dtype")
        import numpy as np

        if self is DType.BF16:
            import ml_dtypes  # noqa: F401  (slow to import; it teaches NumPy the name)
        return np.dtype(NUMPY_NAMES[self])

    F64 = "f64", 8, "float"
    F32 = "f32", 4, "float"
    F16 = "f16", 2, "float"
    BF16 = "bf16", 2, "float"
    I64 = "i64", 8, "int"
    I32 = "i32", 4, "int"
    I16 = "i16", 2, "int"
    I8 = "i8", 1, "int"
    U64 = "u64", 8, "int"
    U32 = "u32", 4, "int"
    U16 = "u16", 2, "int"
    U8 = "u8", 1, "int"
    BOOL = "bool", 1, "bool"
    QFLOAT = "qfloat", 0, "float"


Shape = tuple[int, ...]
FLOATS = (DType.F16, DType.BF16, DType.F32, DType.F64)

_LARGEST_COUNT = 1 << 59  # an array of any type must stay within 2^63 bytes
_NUMPY_RANK = 64
_FAMILIES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
NUMPY_NAMES = {
    dtype: f"{_FAMILIES[family]}{8 * dtype.itemsize}"
    for dtype in DType
    if (family := dtype.value.rstrip("0123456789")) in _FAMILIES
} | {DType.BOOL: "bool"}
BY_TORCH_NAME = {f"torch.{name}": dtype for dtype, name in NUMPY_NAMES.items()}


class _TorchType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


FloatType: TypeAlias = (
    "Literal['f16', 'bf16', 'f32', 'f64', 'float16', 'bfloat16', 'float32', 'float64']"
    " | DType | type[np.generic] | np.dtype[Any] | _TorchType"
)


class Precision(NamedTuple):
    """The element types of a recorder, under the name of Burn's settings."""

    name: str
    floats: DType
    integers: DType


HALF = Precision("HalfPrecisionSettings", DType.F16, DType.I16)
FULL = Precision("FullPrecisionSettings", DType.F32, DType.I32)
DOUBLE = Precision("DoublePrecisionSettings", DType.F64, DType.I64)


def burn_shape(shape: Shape) -> Shape:
    """The shape that Burn gives a tensor, having no rank 0."""
    return shape or (1,)


def fits_array(shape: Shape) -> bool:
    """Whether an array can have this shape. A size of 0 does not excuse the others."""
    return len(shape) <= _NUMPY_RANK and prod(filter(None, shape)) < _LARGEST_COUNT


def holds_elements(element: str | None, dtype: DType) -> bool:
    """Whether a tensor of `dtype` can fill a field of such elements. GPUs tag bools as integers."""
    return element in (None, dtype.element) or (element == "bool" and dtype in ("u8", "u32"))


def float_type(given: object) -> DType:
    """Takes our name for a float type, NumPy's or torch's name, or the type itself."""
    name = str(getattr(given, "__name__", given)).lower().removeprefix("torch.")
    for dtype in FLOATS:
        if name in (dtype, NUMPY_NAMES[dtype]):
            return dtype
    raise OptionError(f"{given!r} is not a float type", hint="Use f16, bf16, f32 or f64")
