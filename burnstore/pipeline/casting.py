"""The steps that change element types: dequantizing, quantizing and casting."""

from collections.abc import Container
from functools import partial

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.lora import find_lora_factors, without_factors
from ..core.dtypes import FLOATS, DType
from ..core.frozen import frozen
from ..core.messages import Message
from ..core.names import glob_matcher
from ..core.notices import Notices
from ..training.optimizers import is_second_moment, is_state
from ..transforms.casts import Caster, cast_floats, dequantize, underflow_error
from ..transforms.renames import notice_idle_globs
from .job import Job
from .quantizing import quantize

_VANISHING_SQUARES = Message(
    "these squared gradients vanish in the new type, so the first steps will be too large:"
    " {{tensors}}; to keep them, pass {optimizer_dtype}",
    optimizer_dtype="bf16",
)


@frozen
class TypeChanges:
    """Which of the options for element types reach one checkpoint."""

    dtype: DType | None = None
    half: bool = False
    dequantize: bool = False
    quantize: bool = False
    only_widens: bool = False
    """Whether to cast only tensors of a narrower type. Neither f16 nor bf16 is narrower."""


def type_changes_for(job: Job) -> TypeChanges:
    """Returns the changes that the options ask for, all of which reach a model."""
    options = job.options
    return TypeChanges(options.dtype, options.half, job.dequantizes, bool(options.quantize))


def _judge_underflow(
    changes: TypeChanges, holds_state: bool, notices: Notices, name: str, dtype: DType, error: float
) -> None:
    """It is no closure, so that a checkpoint with a cast can be pickled."""
    if not holds_state:
        raise underflow_error(name, dtype, error, not changes.quantize, not changes.half)
    # Other state is a running mean of gradients, so small values in it move no weight.
    if is_second_moment(name):
        notices.tally(_VANISHING_SQUARES, name)


def change_types(
    checkpoint: Checkpoint, changes: TypeChanges, job: Job, target: Target | None
) -> Checkpoint:
    keep, notices = job.options.keep, checkpoint.notices
    if changes.dequantize:
        checkpoint = dequantize(checkpoint)
    if keep and (changes.dtype or changes.half or changes.quantize):
        notice_idle_globs([*checkpoint, *checkpoint.scalars], "keep", keep, notices)
    if changes.quantize and target:
        checkpoint = quantize(checkpoint, job, target.release)
        keep = ()  # it has named what stays a float, which is still cast
    if not (changes.dtype or changes.half):
        return checkpoint
    dtype, is_kept = changes.dtype or DType.F16, glob_matcher(keep)
    chosen: Container[str] = checkpoint.tensors
    if changes.half:
        from ..transforms.half import narrowed_by_default

        # A schema says nothing of PyTorch's fused modules.
        complete = not job.options.to_pytorch and any(each.has_constants for each in job.schemas)
        chosen = narrowed_by_default(without_factors(checkpoint), job.limits, complete, job.schemas)
    elif changes.only_widens:
        chosen = {name for name, each in checkpoint.items() if each.dtype.itemsize < dtype.itemsize}
    # Burn computes an adapted weight in the type of its factors, so they go as it goes.
    factors = find_lora_factors(checkpoint)

    holds_state = is_state(checkpoint)
    # Squared gradients vanish in f16, and the optimizer divides by their root.
    spares_squares = holds_state and dtype is DType.F16 and not job.options.optimizer_dtype

    def is_cast(name: str) -> bool:
        if spares_squares and is_second_moment(name):
            return False
        weight = factors.get(name, name)
        leads = weight in checkpoint and checkpoint[weight].dtype in FLOATS
        return (weight in chosen or not leads) and not (is_kept(name) or is_kept(weight))

    on_underflow = partial(_judge_underflow, changes, holds_state, notices)
    caster = Caster(notices, job.options.on_overflow, on_underflow=on_underflow)
    has_exceptions = spares_squares or factors or keep or chosen is not checkpoint.tensors
    return cast_floats(checkpoint, dtype, caster, is_cast if has_exceptions else None)
