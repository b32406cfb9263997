"""The element types that a recorder stores."""

from typing import ClassVar

from ..core.checkpoint import Checkpoint
from ..core.dtypes import FLOATS, DType
from ..core.snapshot import TensorSnapshot
from ..formats.envelope import DOUBLE, FULL, HALF
from ..transforms.casting import cast_tensor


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


def converted(checkpoint: Checkpoint, settings: type[PrecisionSettings]) -> Checkpoint:
    """Bool and quantized tensors pass. As in Burn, a float that overflows becomes infinite."""

    def convert(tensor: TensorSnapshot) -> TensorSnapshot:
        if tensor.dtype in FLOATS:
            return cast_tensor(tensor, DType(settings.float_elem), checkpoint.notices, "inf")
        if tensor.dtype.element == "int":
            return cast_tensor(tensor, DType(settings.int_elem), checkpoint.notices)
        return tensor

    return checkpoint.with_values(map(convert, checkpoint.values()))
