"""The operations that a plan file can name. A step is one's text, such as `rotary 64`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from math import isfinite, prod

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape, fits_array
from ..core.errors import ConversionError, listing
from ..core.limits import Limits
from ..core.permutations import permuted
from ..core.rearrange import Joined, Shuffled, sliced
from .plan import Merge, Move, Operation, Term, Transpose, require_plain

WEIGHT_NORM = "weight_norm"
ADD_ONE, ADD_NOTHING = "add 1", "add 0"
USAGE = (
    "transpose, split START STOP, reshape SIZE..., permute AXIS..., rotary HEAD [ROWS],"
    " unrotary HEAD [ROWS], deinterleave ROWS..., interleave ROWS..., add NUMBER or weight_norm"
)
_HEAD = re.compile(r"(?:(?:([0-9]+)\.\.)?([0-9]+)/)?([0-9]+)")
"""A head's size, as `64`, perhaps after the part that is rotated: `16/64` or `48..64/64`."""


def _require(possible: object, tensor: TensorSnapshot, what: str) -> None:
    if not possible:
        raise ConversionError(
            f"cannot {what} {tensor.dtype} {list(tensor.shape)}",
            tensor=tensor.name,
            hint="Correct the plan",
        )


def _row_bytes(tensor: TensorSnapshot) -> int:
    return require_plain(tensor).nbytes // tensor.shape[0]


@dataclass(frozen=True)
class Rows:
    """Takes the rows from `start` up to `stop`."""

    start: int
    stop: int

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        possible = tensor.shape and 0 <= self.start < self.stop <= tensor.shape[0]
        _require(possible, tensor, f"take rows {self.start} to {self.stop} of")
        count, width = self.stop - self.start, _row_bytes(tensor)
        data = sliced(tensor.data, self.start * width, count * width)
        return tensor.replace(shape=(count, *tensor.shape[1:]), data=data, stored_id=None)


@dataclass(frozen=True)
class Reshape:
    """One size may be -1, for whatever is left."""

    shape: Shape

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        count, given = prod(tensor.shape), prod(size for size in self.shape if size != -1)
        shape = tuple(count // max(given, 1) if size == -1 else size for size in self.shape)
        possible = prod(shape) == count and min(shape, default=0) >= 0 and self.shape.count(-1) < 2
        readable = len(shape) <= Limits.rank and fits_array(shape)
        _require(possible and readable, tensor, f"give the shape {list(self.shape)} to")
        return require_plain(tensor).replace(shape=shape)


@dataclass(frozen=True)
class Permute:
    axes: Shape

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        possible = sorted(self.axes) == list(range(len(tensor.shape)))
        _require(possible, tensor, f"give the axes {list(self.axes)} to")
        data = permuted(require_plain(tensor).data, tensor.dtype, tensor.shape, self.axes)
        return tensor.replace(shape=tuple(tensor.shape[axis] for axis in self.axes), data=data)


def _inverted(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@dataclass(frozen=True)
class Rotary:
    """Within each head of the first `rows` rows, makes paired halves into paired neighbours.

    Only the rows of a head from `start` up to `stop` are rotated, and the others stay.
    """

    head_size: int
    start: int
    stop: int
    rows: int | None = None
    backwards: bool = False

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        every, size = tensor.shape[0] if tensor.shape else 0, self.head_size
        rows, count = every if self.rows is None else self.rows, self.stop - self.start
        is_paired = count > 0 and count % 2 == 0 and self.stop <= size
        possible = is_paired and rows % size == 0 and 0 < rows <= every and tensor.nbytes
        _require(possible, tensor, f"find heads of {size} paired rows in")
        paired = (self.start + row // 2 + row % 2 * (count // 2) for row in range(count))
        order = [*range(self.start), *paired, *range(self.stop, size)]
        if self.backwards:
            order = _inverted(order)
        width, data = _row_bytes(tensor), tensor.data
        if rows == every:
            return tensor.replace(data=Shuffled(data, width, order))
        turned = Shuffled(sliced(data, 0, rows * width), width, order)
        rest = sliced(data, rows * width, (every - rows) * width)
        return tensor.replace(data=Joined([turned, rest]))


@dataclass(frozen=True)
class Deinterleave:
    """Sorts rows that repeat runs of these lengths, as q k v q k v, into q q k k v v."""

    runs: Shape
    backwards: bool = False

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        group = sum(self.runs)
        possible = tensor.shape and min(self.runs) > 0 and tensor.shape[0] % group == 0
        _require(possible and tensor.nbytes, tensor, f"find groups of {list(self.runs)} rows in")
        order = [
            first + row
            for start, stop in pairwise([0, *accumulate(self.runs)])
            for first in range(0, tensor.shape[0], group)
            for row in range(start, stop)
        ]
        if self.backwards:
            order = _inverted(order)
        return tensor.replace(data=Shuffled(tensor.data, _row_bytes(tensor), order))


@dataclass(frozen=True)
class Add:
    """Adds a constant. `build_tensor` has widened the tensor to f64 for that."""

    amount: float

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        from ..core.computed import Shifted

        _require(tensor.dtype.element == "float", tensor, "add a constant to")
        if not self.amount:
            return tensor
        return tensor.replace(data=Shifted(require_plain(tensor).data, self.amount))


def join_rows(parts: Sequence[TensorSnapshot]) -> TensorSnapshot:
    first = parts[0]
    if any(not p.shape or (p.dtype, p.shape[1:]) != (first.dtype, first.shape[1:]) for p in parts):
        given = listing(f"{part.name} {part.dtype} {list(part.shape)}" for part in parts)
        raise ConversionError(f"cannot join the rows of {given}", hint="Correct the plan")
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    if not fits_array(shape):
        cause = f"cannot make {list(shape)} by joining rows, as no array can have that shape"
        raise ConversionError(cause, tensor=first.name, hint="Correct the plan")
    data = Joined([require_plain(part).data for part in parts])
    return first.replace(shape=shape, data=data, stored_id=None)


def fold_weight_norm(parts: Sequence[TensorSnapshot]) -> TensorSnapshot:
    from ..core.computed import WeightNormed

    _require(len(parts) == 2, parts[0], "fold a weight norm, which is a gain and a direction, from")
    gain, direction = map(require_plain, parts)
    shape = gain.shape or (1,) * len(direction.shape)
    possible = (
        len(shape) == len(direction.shape) > 0
        and all(size in (1, full) for size, full in zip(shape, direction.shape, strict=True))
        and (gain.dtype, "float") == (direction.dtype, direction.dtype.element)
    )
    _require(possible, gain, f"scale the direction {list(direction.shape)} by the gain")
    data = WeightNormed(gain.data, shape, direction.data, direction.shape)
    return direction.replace(data=data, stored_id=None)


def _parse_rotary(backwards: bool, head: str, rows: str | None = None) -> Rotary:
    if not (found := _HEAD.fullmatch(head)):
        raise ValueError(head)
    start, stop, size = int(found[1] or 0), int(found[2] or found[3]), int(found[3])
    return Rotary(size, start, stop, None if rows is None else int(rows), backwards)


@lru_cache(1024)
def parse_step(step: str) -> Operation:
    name, *words = step.split() or [""]
    try:
        if name == "add" and len(words) == 1 and isfinite(float(words[0])):
            return Add(float(words[0]))
        if name in ("rotary", "unrotary") and len(words) in (1, 2):
            return _parse_rotary(name == "unrotary", *words)
        match name, tuple(map(int, words)):
            case "transpose", ():
                return Transpose()
            case "split", (start, stop):
                return Rows(start, stop)
            case "reshape", shape if shape:
                return Reshape(shape)
            case "permute", axes if axes:
                return Permute(axes)
            case "deinterleave" | "interleave", runs if len(runs) > 1:
                return Deinterleave(runs, backwards=name == "interleave")
    except ValueError:
        pass
    cause = "must come first" if step == WEIGHT_NORM else "is not an operation"
    raise ConversionError(f"{step!r} {cause}", hint=f"Use {USAGE}")


def move_of(name: str, sources: Sequence[str], steps: Sequence[str]) -> Move:
    """Several sources are joined by rows before the steps, unless the first step folds them."""
    merge, operations, is_computed = _parse_steps(tuple(steps), len(sources) > 1)
    return Move(name, tuple(map(Term, sources)), merge, operations, is_computed)


@lru_cache(256)
def _parse_steps(
    steps: tuple[str, ...], has_several: bool
) -> tuple[Merge | None, tuple[Operation, ...], bool]:
    """Most tensors of a model take one of a few runs of steps."""
    folds = steps[:1] == (WEIGHT_NORM,)
    merge = fold_weight_norm if folds else join_rows if has_several else None
    operations = tuple(map(parse_step, steps[1:] if folds else steps))
    return merge, operations, folds or computes(operations)


def computes(operations: Iterable[Operation]) -> bool:
    """Whether any of the operations does arithmetic."""
    return any(isinstance(operation, Add) and operation.amount for operation in operations)


def inverse_of(operation: Operation, before: Shape) -> Operation | None:
    """Returns the inverse of an operation, given the shape that it met. Taking rows has none."""
    match operation:
        case Transpose():
            return operation
        case Reshape():
            return Reshape(before)
        case Permute(axes):
            return Permute(tuple(map(axes.index, range(len(axes)))))
        case Rotary() | Deinterleave():
            return replace(operation, backwards=not operation.backwards)
        case Add(amount):
            return Add(-amount)
    return None
