"""The element types that a recorder stores."""

from typing import ClassVar

from ...core.dtypes import DOUBLE, FULL, HALF, DType


class PrecisionSettings:
    """The base of the settings. A recorder takes a subclass, or an instance of one."""

    float_elem: ClassVar[DType]
    int_elem: ClassVar[DType]


class FullPrecisionSettings(PrecisionSettings):
    """f32 and i32."""

    float_elem, int_elem = FULL.floats, FULL.integers


class HalfPrecisionSettings(PrecisionSettings):
    """f16 and i16."""

    float_elem, int_elem = HALF.floats, HALF.integers


class DoublePrecisionSettings(PrecisionSettings):
    """f64 and i64."""

    float_elem, int_elem = DOUBLE.floats, DOUBLE.integers
