"""Plans, and `apply_plan`, the only code that changes a tensor's name.

Selecting, renaming, store names and both PyTorch directions only make plans, so scalars, ids,
kinds and history follow a tensor in one way whoever moves it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple, Protocol

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import HISTORY_KEY, KINDS_KEY, Orientation, TorchName
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, fits_array
from ..core.errors import ConversionError, listing
from ..core.names import without_raw_prefixes
from ..core.rearrange import Joined, sliced, transposed


class Operation(Protocol):
    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        """The changed tensor, unread."""


@dataclass(frozen=True)
class Transpose:
    """Swaps a matrix's axes. Any other tensor is left for a check of shapes to report."""

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        if len(tensor.shape) != 2:
            return tensor
        data = transposed(require_plain(tensor).data, tensor.shape, tensor.dtype)
        return tensor.replace(shape=tensor.shape[::-1], data=data)


@dataclass(frozen=True)
class Split:
    """Takes one of `parts` equal runs of rows."""

    part: int
    parts: int

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        step, (rows, *rest) = require_plain(tensor).nbytes // self.parts, tensor.shape
        data = sliced(tensor.data, self.part * step, step)
        return tensor.replace(shape=(rows // self.parts, *rest), data=data, stored_id=None)


class Term(NamedTuple):
    """A tensor of the source, and what is done to it."""

    name: str
    operations: tuple[Operation, ...] = ()


class Move(NamedTuple):
    """A tensor of the result. Several terms are joined as equal runs of rows, or by `merge`."""

    name: str
    terms: tuple[Term, ...]
    merge: Callable[[Sequence[TensorSnapshot]], TensorSnapshot] | None = None
    operations: tuple[Operation, ...] = ()
    """What is done once the terms are one tensor."""


@dataclass(frozen=True)
class _Renames:
    """Moves that are made as they are needed, since tensors may be very many."""

    names: Mapping[str, str]

    def __iter__(self) -> Iterator[Move]:
        return (Move(new, (Term(old),)) for old, new in self.names.items())


@dataclass(frozen=True)
class Plan:
    """The tensors of a result, in order. What is left None follows from the source."""

    moves: Iterable[Move] | None = None
    scalars: Mapping[str, str] | None = None
    """Old name to new, for each scalar that is kept."""
    reasons: list[str] = field(default_factory=list)
    """Why, in lines for a dry run."""
    orientation: Orientation | None = None
    kinds: Mapping[str, str] | None = None
    history: Mapping[str, TorchName] | None = None
    """Stated together with `orientation`, since a change of layout ends the old history."""


def plan_names(
    checkpoint: Checkpoint, names: Mapping[str, str], scalars: Mapping[str, str] | None = None
) -> Plan:
    """Keeps the tensors in `names`, in its order and under their new names. Empty if idle."""
    same_scalars = scalars is None or _is_identity(scalars, checkpoint.scalars)
    return (
        Plan()
        if same_scalars and _is_identity(names, checkpoint)
        else Plan(_Renames(names), scalars)
    )


def _is_identity(names: Mapping[str, str], present: Iterable[str]) -> bool:
    return list(names) == list(names.values()) == list(present)


def apply_plan(plan: Plan, checkpoint: Checkpoint) -> Checkpoint:
    """Returns the tensors under their new names, unread. Scalars, ids, kinds and history follow.

    The record's tree and its schema describe the old names, and are dropped.
    """
    if plan.moves is None:
        return checkpoint
    tensors: dict[str, TensorSnapshot] = {}
    changed = set()
    for move in plan.moves:
        if move.name in tensors:
            rivals = [each.terms[0].name for each in plan.moves if each.name == move.name]
            raise _clash(move.name, f"two tensors would get this name: {listing(rivals)}")
        tensors[move.name] = build_tensor(move, checkpoint.tensors)
        if move.terms[0].operations or move.operations:
            changed.add(move.name)
    # Tied weights share an id only for as long as they are the same tensor.
    shared = {each.stored_id for name, each in tensors.items() if changed and name not in changed}
    tensors |= {
        n: tensors[n].replace(stored_id=None) for n in changed if tensors[n].stored_id in shared
    }
    checkpoint.notices.reasons += plan.reasons
    stale = (KINDS_KEY, HISTORY_KEY, "format" if plan.orientation else None)
    return replace(
        checkpoint,
        tensors=tensors,
        scalars=_scalars_after(plan, checkpoint.scalars),
        metadata={key: text for key, text in checkpoint.metadata.items() if key not in stale},
        orientation=plan.orientation or checkpoint.orientation,
        module_kinds=_kinds_after(plan.moves, checkpoint) if plan.kinds is None else plan.kinds,
        history=plan.history if plan.orientation else _history_after(plan.moves, checkpoint),
        record=None,
        schema=None,
    )


def _clash(name: str, cause: str) -> ConversionError:
    return ConversionError(cause, tensor=name, hint="Change the renaming, or exclude one of them")


def require_plain(tensor: TensorSnapshot) -> TensorSnapshot:
    if tensor.dtype is DType.QFLOAT:
        raise ConversionError(
            "a quantized tensor cannot be rearranged", tensor=tensor.name, hint="Pass --dequantize"
        )
    return tensor


def build_tensor(move: Move, source: Mapping[str, TensorSnapshot]) -> TensorSnapshot:
    """The tensor that one move makes, unread."""
    parts = []
    for name, operations in move.terms:
        parts.append(source[name])
        for operation in operations:
            parts[-1] = operation.apply(parts[-1])
    if move.merge:
        tensor = move.merge(parts)
    else:
        tensor = parts[0] if len(parts) == 1 else _join_alike(move.name, parts)
    for operation in move.operations:
        tensor = operation.apply(tensor)
    return tensor if tensor.name == move.name else tensor.replace(name=move.name)


def _join_alike(name: str, parts: Sequence[TensorSnapshot]) -> TensorSnapshot:
    first = parts[0]
    if not first.shape or any((p.dtype, p.shape) != (first.dtype, first.shape) for p in parts):
        given = listing(f"{part.name} {part.dtype} {list(part.shape)}" for part in parts)
        raise ConversionError(f"its parts differ: {given}", tensor=name, hint="Drop --fuse")
    return stack_rows(parts, "Drop --fuse")


def stack_rows(parts: Sequence[TensorSnapshot], hint: str) -> TensorSnapshot:
    """One tensor of all the rows of `parts`, whose rows are alike."""
    first = parts[0]
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    if not fits_array(shape):
        cause = f"cannot make {list(shape)} by joining rows, as no array can have that shape"
        raise ConversionError(cause, tensor=first.name, hint=hint)
    data = Joined([require_plain(part).data for part in parts])
    return first.replace(shape=shape, data=data, stored_id=None)


def _scalars_after(plan: Plan, scalars: dict[str, Scalar]) -> dict[str, Scalar]:
    if plan.scalars is None:
        return scalars
    result: dict[str, Scalar] = {}
    for old, new in plan.scalars.items():
        if new in result:
            raise _clash(new, "two scalars would get this name")
        result[new] = scalars[old]
    return result


def _kinds_after(moves: Iterable[Move], source: Checkpoint) -> dict[str, str]:
    """A module is still what it was only if the path from it down to a tensor is unchanged."""
    kinds, found = dict(source.module_kinds), dict[str, str | None]()
    for move in moves if kinds else ():
        old, new = move.terms[0].name, move.name
        while old and new:
            (old, _, before), (new, _, after) = old.rpartition("."), new.rpartition(".")
            if before.removeprefix("r#") != after.removeprefix("r#"):
                break
            if (kind := kinds.get(old)) and found.setdefault(new, kind) != kind:
                found[new] = None
    return {path: kind for path, kind in found.items() if kind}


def _history_after(moves: Iterable[Move], source: Checkpoint) -> dict[str, TorchName] | None:
    """A renamed tensor keeps what is known of its layout, and goes back under its new path."""
    if source.history is None:
        return None
    history = {}
    for move in moves:
        entry = source.history.get(move.terms[0].name)
        old, new = (without_raw_prefixes(n).split(".") for n in (move.terms[0].name, move.name))
        if entry and entry.recipe:
            history[move.name] = entry
        elif entry and (steps := _torch_steps(entry, old, new)):
            history[move.name] = entry._replace(name=".".join(steps))
    return history


def _torch_steps(entry: TorchName, old: list[str], new: list[str]) -> list[str] | None:
    torch = entry.name.split(".")
    if old == new:
        return torch
    if not entry.fused:
        return [*new[:-1], (torch if new[-1] == old[-1] else new)[-1]]
    # Only the path above a fused module can change, since PyTorch names what is inside it.
    above = len(list(takewhile(bool, map(str.__eq__, old[:-1], torch[:-1]))))
    inside = old[above:]
    return new[: -len(inside)] + torch[above:] if new[-len(inside) :] == inside else None
