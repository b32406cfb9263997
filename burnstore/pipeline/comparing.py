"""Two checkpoints of any formats, side by side, a chunk at a time."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.checkpoint import Checkpoint, Scalar
from ..core.dtypes import DType
from ..core.errors import OptionError, SchemaError, blame
from ..core.snapshot import TensorSnapshot
from ..core.statistics import value_chunks
from ..streams.sources import Input, Progress
from ..transforms import optimizers, retargeting, schedulers
from ..transforms.paths import with_record_names
from .options import Options
from .reading import Job, labelled, read
from .training import schedule_of
from .verification import same_bytes

_STEP = 1 << 15  # elements, so that the f64 temporaries stay in the cache
_BEYOND_F64 = 1 << 11  # an integer of 64 bits has this much more precision than an f64


@dataclass(frozen=True)
class Tolerance:
    """Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). None means not given."""

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        if not all(0 <= bound < math.inf for bound in (self.atol or 0, self.rtol or 0)):
            raise OptionError("a tolerance is negative or not finite", hint="Give 0 or more")


@dataclass
class Difference:
    """One name that both sides have. The errors are None where the shapes forbid comparing.

    They are NaN if a NaN faces a number, and infinite if an infinity faces anything else.
    `mismatched` counts the elements beyond the tolerance.
    """

    name: str
    dtype: list[str]
    shape: list[list[int]]
    max_abs_error: float | None = 0.0
    max_rel_error: float | None = 0.0
    mismatched: int = 0
    same: bool = True


@dataclass
class Comparison:
    same: bool = True
    only_in_a: list[str] = field(default_factory=list)
    only_in_b: list[str] = field(default_factory=list)
    tensors: list[Difference] = field(default_factory=list)
    scalars: list[Difference] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def _value_pairs(a: TensorSnapshot, b: TensorSnapshot) -> Iterator[tuple[Array, Array]]:
    others, other = value_chunks(b), np.empty(0)
    for values in value_chunks(a):
        while values.size:
            while not other.size:
                other = next(others)
            count = min(values.size, other.size, _STEP)
            yield values[:count], other[:count]
            values, other = values[count:], other[count:]


def _split(values: Array) -> tuple[Array, Any]:
    """Two f64 parts whose sum is exact, so that integers past 2**53 stay apart."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64), 0.0
    low = np.fmod(values, _BEYOND_F64)
    return (values - low).astype(np.float64), low.astype(np.float64)


def _measure(result: Difference, a: Array, b: Array, tolerance: Tolerance) -> None:
    with np.errstate(all="ignore"):
        (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
        error = np.abs((a_high - b_high) + (a_low - b_low))
        scale = np.maximum(np.abs(a_high + a_low), np.abs(b_high + b_low))
        relative = error / np.where(scale == 0, 1, scale)
        allowed = (tolerance.atol or 0) + (tolerance.rtol or 0) * scale
        if (odd := ~np.isfinite(scale)).any():
            alike = odd & ((a_high == b_high) | (np.isnan(a_high) & np.isnan(b_high)))
            error[alike] = 0
            relative[odd], allowed[odd] = error[odd], 0
        result.mismatched += error.size - int(np.count_nonzero(error <= allowed))
        # Unlike Python's `max`, this one keeps a NaN.
        result.max_abs_error = float(error.max(initial=result.max_abs_error or 0))
        result.max_rel_error = float(relative.max(initial=result.max_rel_error or 0))


def _compare(a: TensorSnapshot, b: TensorSnapshot, tolerance: Tolerance) -> Difference:
    result = Difference(a.name, [str(a.dtype), str(b.dtype)], [list(a.shape), list(b.shape)])
    if (a.shape or (1,)) != (b.shape or (1,)):
        return replace(result, max_abs_error=None, max_rel_error=None, same=False)
    alike = a.dtype is b.dtype and (a.dtype is not DType.QFLOAT or a.tag == b.tag)
    if not (alike and same_bytes(a.data, b.data)):
        for one, other in _value_pairs(a, b):
            _measure(result, one, other, tolerance)
    # A tolerance is how one compares a checkpoint with its cast.
    excused = tolerance != Tolerance() and a.dtype.element == b.dtype.element
    result.same = not result.mismatched and a.shape == b.shape and (a.dtype is b.dtype or excused)
    return result


def _compare_scalars(name: str, a: Scalar, b: Scalar, tolerance: Tolerance) -> Difference:
    kinds = [next(k.__name__ for k in (bool, int, float) if isinstance(v, k)) for v in (a, b)]
    result = Difference(name, kinds, [[], []])
    _measure(result, np.array([a]), np.array([b]), tolerance)
    result.same = not result.mismatched
    return result


def _scalars(checkpoint: Checkpoint, other: Checkpoint) -> Mapping[str, Scalar]:
    """A record's scalars, under the names that a flat file would give them."""
    are_counters = all(s.record and type(s.record.item) is int for s in (checkpoint, other))
    if not checkpoint.record or are_counters:
        return checkpoint.scalars
    if checkpoint.kind == "scheduler":
        state = schedule_of(checkpoint)
        scalars = schedulers.as_scalars(state)
        # Of the kinds that a bare counter could be, those count that the other side has.
        is_told = other.record and other.kind == "scheduler"
        theirs = schedulers.as_scalars(schedule_of(other)) if is_told else other.scalars
        shared = {name: value for name, value in scalars.items() if name in theirs}
        return shared if shared and len(state.readings) > 1 else scalars
    if checkpoint.kind == "optimizer" or optimizers.is_lbfgs(checkpoint):
        return optimizers.flattened(checkpoint).scalars
    return checkpoint.scalars


def _named(checkpoint: Checkpoint, other: Checkpoint, given: Input, job: Job) -> Checkpoint:
    """A bincode record without a schema takes its names from the other side."""
    if not checkpoint.positional or other.positional:
        return checkpoint
    try:
        return read(given, Job(replace(job.options, schema=other), job.progress))
    except SchemaError as error:
        error.hint = "Pass --schema with the Rust source of this bincode record's model"
        raise


def _in_common_names(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """A record and the flat file made from it name a few tensors differently."""
    return with_record_names(retargeting.with_current_fields(labelled(checkpoint), options.limits))


def compare_files(
    first: Input,
    second: Input,
    options: Options,
    tolerance: Tolerance,
    progress: Progress | None = None,
) -> Comparison:
    """Parameter ids, metadata and the order of the tensors do not count."""
    job = Job(options, progress)
    with ExitStack() as stack:
        a, b = (stack.enter_context(read(given, job)) for given in (first, second))
        a = stack.enter_context(_named(a, b, first, job))
        b = stack.enter_context(_named(b, a, second, job))
        if bool(a.release) != bool(b.release):  # only one is in a format of Burn's
            a, b = map(retargeting.without_rank_zero, (a, b))
        if bool(a.record) != bool(b.record):
            a, b = (_in_common_names(side, options) for side in (a, b))
        with blame(a.path):
            a_scalars = _scalars(a, b)
        with blame(b.path):
            b_scalars = _scalars(b, a)
        result = Comparison(
            only_in_a=[n for n in a if n not in b] + [n for n in a_scalars if n not in b_scalars],
            only_in_b=[n for n in b if n not in a] + [n for n in b_scalars if n not in a_scalars],
        )
        shared = [tensor for name, tensor in a.items() if name in b]
        total, done = sum(tensor.nbytes for tensor in shared), 0
        for tensor in shared:
            with blame(f"{a.path} or {b.path}"):
                result.tensors.append(_compare(tensor, b[tensor.name], tolerance))
            done += tensor.nbytes
            if progress:
                progress("comparing", done, total)
        a.require_unchanged()
        b.require_unchanged()
    result.scalars = [
        _compare_scalars(name, value, b_scalars[name], tolerance)
        for name, value in a_scalars.items()
        if name in b_scalars
    ]
    result.notices = [f"{side.path}: {notice}" for side in (a, b) for notice in side.notices]
    result.same = not (result.only_in_a or result.only_in_b) and all(
        each.same for each in (*result.tensors, *result.scalars)
    )
    return result
