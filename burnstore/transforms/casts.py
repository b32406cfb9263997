"""Changing element types, and what to do about values that do not survive it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Precision
from ..core.errors import ConversionError, OptionError, counted
from ..core.folding import exact_glob
from ..core.messages import Message, Use
from ..core.notices import Notices
from ..core.payloads import Payload, Rounded
from ..core.questions import UNDERFLOW, Question

OnOverflow = Literal["error", "inf", "clamp"]
_WAYS_OUT = Message(
    "Choose a wider type, exempt the tensor with {keep}, or pass {} or {}",
    Use(on_overflow="clamp"),
    Use(on_overflow="inf"),
)
_BIAS = re.compile(r"(^|[._])(bias(_[a-z0-9_]+)?|beta)$")

OnUnderflow = Callable[[str, DType, float], None]
"""Hears of a tensor that is too small for its new type, with its name, that type and its error."""


class Caster(NamedTuple):
    """Casts tensors. It holds what to do, and whom to tell, when a value does not survive."""

    notices: Notices
    on_overflow: str = "error"
    ways_out: str = _WAYS_OUT
    on_underflow: OnUnderflow | None = None
    """Without one, such a tensor gets a notice."""

    def payload(self, data: Payload, old: DType, new: DType, name: str | None) -> Payload:
        return data.cast(old, new, _Losses(name, new, self), self.on_overflow == "clamp")

    def tensor(self, tensor: TensorSnapshot, dtype: DType) -> TensorSnapshot:
        """Floats to a float type, or integers to an integer type."""
        if tensor.dtype is dtype:
            return tensor
        name = tensor.name
        data = self.payload(tensor.data, tensor.dtype, dtype, name)
        return TensorSnapshot(name, dtype, tensor.shape, data, tensor.stored_id, None, tensor.kinds)

    def round_computed(self, tensor: TensorSnapshot, dtype: DType) -> TensorSnapshot:
        """Narrows a computed tensor, in a way that a later cast replaces rather than follows."""
        if tensor.dtype is dtype:
            return tensor
        losses, clamp = _Losses(tensor.name, dtype, self), self.on_overflow == "clamp"
        return tensor.replace(
            dtype=dtype, data=Rounded(tensor.data, tensor.dtype, dtype, losses, clamp)
        )


def parse_on_overflow(given: object) -> str:
    if given not in ("error", "inf", "clamp"):
        raise OptionError(
            Message("{} is not a valid value of {on_overflow}", repr(given)),
            hint="Use error, inf or clamp",
        )
    return str(given)


@dataclass(slots=True)
class _Losses:
    """What to do when a cast has lost values. Smaller than a closure, and each tensor has one."""

    name: str | None
    dtype: DType
    caster: Caster

    def __call__(self, overflow: int, error: float) -> None:
        dtype, label = self.dtype, self.name or "the array"
        notices, on_overflow, ways_out, on_underflow = self.caster
        if overflow and dtype.element != "float":
            raise ConversionError(
                f"{counted(overflow, 'integer')} will not fit in {dtype}",
                tensor=self.name,
                hint="Choose a wider precision",
            )
        if overflow and on_overflow == "error":
            raise ConversionError(
                f"{counted(overflow, 'finite value')} would overflow {dtype} and become infinite",
                tensor=self.name,
                hint=ways_out,
            )
        if overflow:
            fate = "were clamped to its largest" if on_overflow == "clamp" else "became infinite"
            template = f"{{total:,}} value(s) overflowed {dtype} and {fate}: {{tensors}}"
            notices.tally(template, label, overflow)
        # A bias that vanishes beside its layer's weights changes nothing.
        if not error or _BIAS.search(label) or UNDERFLOW in notices.accepted:
            return
        if on_underflow:
            on_underflow(label, dtype, error)
        else:
            template = (
                f"these tensors have values too small for {dtype}, and are now over 1% off. Keep"
                f" them in a wider type: {{tensors}}"
            )
            notices.tally(template, label)


def underflow_error(
    name: str, dtype: DType, error: float, can_keep: bool, can_choose_type: bool
) -> ConversionError:
    """Makes the error for a tensor that a cast would spoil, with the answers that apply."""
    answers = [Use(keep=exact_glob(name))] if can_keep else []
    if can_choose_type:
        answers.append(Use(dtype="bf16" if dtype is DType.F16 else "f64"))
    text = f"Which type should {name} have?"
    return ConversionError(
        f"its values are too small for {dtype}, and would be {error:.0%} off",
        tensor=name,
        questions=[Question(UNDERFLOW, text, tuple(answers or [Use(accept=UNDERFLOW)]))],
    )


def refuse_underflow(name: str, dtype: DType, error: float) -> None:
    """Stops a cast whose caller has no keyword for another type, and so can only agree."""
    raise underflow_error(name, dtype, error, can_keep=False, can_choose_type=False)


def cast_floats(
    checkpoint: Checkpoint, dtype: DType, caster: Caster, chosen: Callable[[str], bool] | None
) -> Checkpoint:
    """Casts the floats whose names are `chosen`, or all of them."""
    cast = {
        name: caster.tensor(tensor, dtype)
        for name, tensor in checkpoint.items()
        if (old := tensor.dtype) is not dtype and old.element == "float" and old.itemsize
        if chosen is None or chosen(name)
    }
    return _with_cast(checkpoint, cast)


def _with_cast(checkpoint: Checkpoint, cast: dict[str, TensorSnapshot]) -> Checkpoint:
    if not cast:
        return checkpoint
    tensors = cast if len(cast) == len(checkpoint) else checkpoint.tensors | cast
    return replace(checkpoint, tensors=tensors, recast=True)


def cast_to_precision(checkpoint: Checkpoint, precision: Precision, on_overflow: str) -> Checkpoint:
    """Casts as a recorder does: bool and quantized tensors pass."""
    ways_out = 'Choose wider settings, or give the recorder on_overflow="clamp" or "inf"'
    caster = Caster(checkpoint.notices, on_overflow, ways_out, refuse_underflow)
    types = {"float": precision.floats, "int": precision.integers}
    cast = {
        name: caster.tensor(each, dtype)
        for name, each in checkpoint.items()
        if (dtype := types.get(each.dtype.element, each.dtype)) is not each.dtype
        if each.dtype.itemsize
    }
    return _with_cast(checkpoint, cast)


def dequantize(checkpoint: Checkpoint) -> Checkpoint:
    return checkpoint.with_values(tensor.dequantize() for tensor in checkpoint.values())
