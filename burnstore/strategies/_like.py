"""New values under the names, shapes and ids of a real model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import numpy_dtype
from ..core.dtypes import FLOATS, DType, Precision
from ..core.errors import ConversionError, blame
from ..formats.registry import for_release, write_format
from ..pipeline.gather import SourceInputs
from ..pipeline.index import borrow
from ..pipeline.job import Job
from ..pipeline.options import Options
from ..pipeline.steps import run_steps
from ..releases import Release
from ._aim import Aim
from ._dice import Dice
from ._tensors import draw_plain, noise_tensor

# Hypothesis allows an example few choices, and a model may have thousands of tensors.
_MOST_DRAWN = 8


def _precisions(aim: Aim, format: Format, release: Release) -> list[Precision]:
    assert aim.like is not None
    own = tuple({tensor.dtype for tensor in aim.like.values()}.intersection(FLOATS))
    if aim.dtypes == (DType.QFLOAT,):
        raise ConversionError("`like` gives no quantized tensors", hint="Name a float type")
    if not set(aim.dtypes or ()) & set(FLOATS):
        aim = replace(aim, dtypes=(*(aim.dtypes or ()), *(own or [DType.F32])))
    if not (precisions := aim.precisions(format, release)):
        raise ConversionError(
            f"Burn {release} has no recorder for these dtypes", hint="Choose a later release"
        )
    return precisions


def _refilled(
    aim: Aim,
    target: Target,
    release: Release,
    precision: Precision,
    fill: Callable[[int, TensorSnapshot, DType], TensorSnapshot],
) -> tuple[Checkpoint, Target]:
    """The model with `fill`'s values, as it stands when it is written, and where it is written."""
    assert aim.like is not None
    named = {each.element for each in aim.dtypes or () if each is not DType.QFLOAT}
    by_element = {"float": precision.floats, "int": precision.integers, "bool": DType.BOOL}
    tensors = []
    for index, old in enumerate(aim.like.values()):
        keeps = release.dtype_names and old.dtype.itemsize and old.dtype.element not in named
        new = fill(index, old, old.dtype if keeps else by_element[old.dtype.element])
        tensors.append(old.replace(dtype=new.dtype, data=new.data, tag=None))
    target = for_release(target, release if target.format.is_burns else None)
    job = Job(Options(from_pytorch=False), schemas=aim.schemas)
    return run_steps(SourceInputs(borrow(aim.like.with_values(tensors))), job, target), target


def require_fit(aim: Aim, target: Target, release: Release) -> None:
    """Raises what writing `like` in this format, for this release, would."""
    if aim.like is None:
        return

    def blank(_index: int, old: TensorSnapshot, dtype: DType) -> TensorSnapshot:
        zero = np.zeros((), numpy_dtype(dtype))
        return TensorSnapshot.from_array("", np.broadcast_to(zero, old.shape))

    with blame(aim.like.origin.name):
        precision = _precisions(aim, target.format, release)[0]
        write_format(*_refilled(aim, target, release, precision, blank))


def draw_like(dice: Dice, aim: Aim, target: Target, release: Release) -> Checkpoint:
    """The dice choose the values of the first few tensors, and one seed gives the others'."""
    finite = aim.finite or (target.format is Format.JSON and not release.dtype_names)
    precision = dice.pick(_precisions(aim, target.format, release))
    seed = dice.number(32)

    def fill(index: int, old: TensorSnapshot, dtype: DType) -> TensorSnapshot:
        if index < _MOST_DRAWN:
            return draw_plain(dice, dtype, old.shape, finite)
        return noise_tensor("", dtype, old.shape, seed + index, finite)

    return _refilled(aim, target, release, precision, fill)[0]
