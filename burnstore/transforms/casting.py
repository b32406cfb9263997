"""Changing element types, and what to do about values that do not survive it."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.checkpoint import Checkpoint
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, counted
from ..core.notices import Notices
from ..core.payloads import Payload
from ..core.snapshot import TensorSnapshot

OVERFLOW_POLICIES = ("error", "inf", "clamp")


@dataclass(slots=True)
class _Losses:
    """What to do when a cast has lost values. Smaller than a closure, and each tensor has one."""

    name: str | None
    dtype: DType
    policy: str
    notices: Notices

    def __call__(self, overflow: int, underflow: int) -> None:
        dtype, label = self.dtype, self.name or "the array"
        if overflow and dtype.element != "float":
            raise ConversionError(
                f"{counted(overflow, 'integer')} will not fit in {dtype}",
                tensor=self.name,
                hint="Choose a wider precision",
            )
        if overflow and self.policy == "error":
            raise ConversionError(
                f"{counted(overflow, 'finite value')} would overflow {dtype} and become infinite",
                tensor=self.name,
                hint="Choose a wider type, exempt the tensor with --keep, or pass --on-overflow"
                " clamp or inf",
            )
        if overflow:
            fate = "were clamped to its largest" if self.policy == "clamp" else "became infinite"
            template = f"{{total:,}} value(s) overflowed {dtype} and {fate}: {{tensors}}"
            self.notices.tally(template, label, overflow)
        if underflow:
            template = f"{{total:,}} value(s) too small for {dtype} became zero: {{tensors}}"
            self.notices.tally(template, label, underflow)


def cast_payload(
    data: Payload, old: DType, new: DType, name: str | None, policy: str, notices: Notices
) -> Payload:
    return data.cast(old, new, _Losses(name, new, policy, notices), policy == "clamp")


def cast_tensor(
    tensor: TensorSnapshot, dtype: DType, notices: Notices, on_overflow: str = "error"
) -> TensorSnapshot:
    """Floats to a float type, or integers to an integer type."""
    if tensor.dtype is dtype:
        return tensor
    data = cast_payload(tensor.data, tensor.dtype, dtype, tensor.name, on_overflow, notices)
    return tensor.replace(dtype=dtype, data=data, tag=None)


def cast_floats(
    checkpoint: Checkpoint,
    dtype: DType,
    on_overflow: str = "error",
    chosen: Callable[[TensorSnapshot], bool] = lambda tensor: True,
) -> Checkpoint:
    return checkpoint.with_values(
        cast_tensor(tensor, dtype, checkpoint.notices, on_overflow)
        if tensor.dtype in FLOATS and chosen(tensor)
        else tensor
        for tensor in checkpoint.values()
    )


def dequantize(checkpoint: Checkpoint) -> Checkpoint:
    from ..core.quantization import dequantized

    return checkpoint.with_values(
        dequantized(tensor) if tensor.dtype is DType.QFLOAT else tensor
        for tensor in checkpoint.values()
    )
