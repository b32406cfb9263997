"""Element types."""

from enum import StrEnum

from .errors import OptionError


class DType(StrEnum):
    """The type of a tensor's elements. `itemsize` is 0 for quantized tensors."""

    itemsize: int
    element: str
    """Burn's kind of tensor: "float", "int" or "bool"."""

    def __new__(cls, value: str, itemsize: int = 0, element: str = "") -> "DType":
        member = str.__new__(cls, value)
        member._value_ = value
        member.itemsize = itemsize
        member.element = element
        return member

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


FLOATS = (DType.F16, DType.BF16, DType.F32, DType.F64)

NUMPY_NAMES = {
    DType.F64: "float64",
    DType.F32: "float32",
    DType.F16: "float16",
    DType.BF16: "bfloat16",
    DType.I64: "int64",
    DType.I32: "int32",
    DType.I16: "int16",
    DType.I8: "int8",
    DType.U64: "uint64",
    DType.U32: "uint32",
    DType.U16: "uint16",
    DType.U8: "uint8",
    DType.BOOL: "bool",
}


def float_type(given: object) -> DType:
    """Takes our name for a float type, NumPy's or torch's name, or the type itself."""
    name = str(getattr(given, "__name__", given)).lower().removeprefix("torch.")
    for dtype in FLOATS:
        if name in (dtype, NUMPY_NAMES[dtype]):
            return dtype
    raise OptionError(f"{given!r} is not a float type", hint="Use f16, bf16, f32 or f64")
