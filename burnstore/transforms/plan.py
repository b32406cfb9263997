"""Plans, and `apply_plan`, the only code that changes a tensor's name.

Selecting, renaming, store names and both PyTorch directions only make plans, so scalars, ids,
kinds and history follow a tensor in one way whoever moves it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import takewhile
from typing import NamedTuple, Protocol

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import HISTORY_KEY, KINDS_KEY, Orientation
from ..checkpoint.recipes import History
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, listing
from ..core.frozen import frozen
from ..core.messages import Message
from ..core.names import without_raw_prefixes
from ..core.notices import Notices
from ..core.payloads import Rounded
from ..core.rearrange import transposed
from .casts import Caster


class Operation(Protocol):
    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        """The changed tensor, unread."""


@frozen
class Transpose:
    """Swaps a matrix's axes. Any other tensor is left for a check of shapes to report."""

    def apply(self, tensor: TensorSnapshot) -> TensorSnapshot:
        if len(tensor.shape) != 2:
            return tensor
        data = transposed(require_plain(tensor).data, tensor.shape, tensor.dtype)
        return tensor.replace(shape=tensor.shape[::-1], data=data)


Merge = Callable[[Sequence[TensorSnapshot]], TensorSnapshot]


class Term(NamedTuple):
    """A tensor of the source, and what is done to it."""

    name: str
    operations: tuple[Operation, ...] = ()


class Move(NamedTuple):
    """A tensor of the result. Several terms are made one by `merge`."""

    name: str
    terms: tuple[Term, ...]
    merge: Merge | None = None
    operations: tuple[Operation, ...] = ()
    """What is done once the terms are one tensor."""
    computes: bool = False
    """Whether it does arithmetic, rather than only move values."""

    @property
    def only_renames(self) -> bool:
        return not (self.merge or self.operations or self.terms[0].operations)


@frozen
class _Renames:
    """Moves that are made as they are needed, since tensors may be very many."""

    names: Mapping[str, str]

    def __iter__(self) -> Iterator[Move]:
        return (Move(new, (Term(old),)) for old, new in self.names.items())


@frozen
class Plan:
    """The tensors of a result, in order. What is left None follows from the source."""

    moves: Iterable[Move] | None = None
    scalars: Mapping[str, str] | None = None
    """Old name to new, for each scalar that is kept."""
    reasons: list[str] = field(default_factory=list)
    """Why, in lines for a dry run."""
    orientation: Orientation | None = None
    kinds: Mapping[str, str] | None = None
    history: History | None = None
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
    changed, followed = set(), {}
    for move in plan.moves:
        if move.name in tensors:
            rivals = [each.terms[0].name for each in plan.moves if each.name == move.name]
            raise _clash(move.name, f"two tensors would get this name: {listing(rivals)}")
        tensors[move.name] = build_tensor(move, checkpoint.tensors)
        if not move.only_renames:
            changed.add(move.name)
        elif move.terms[0].name in checkpoint.followed:
            followed[move.name] = checkpoint.followed[move.terms[0].name]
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
        flat_metadata={
            key: text for key, text in checkpoint.flat_metadata.items() if key not in stale
        },
        orientation=plan.orientation or checkpoint.orientation,
        module_kinds=_kinds_after(plan.moves, checkpoint) if plan.kinds is None else plan.kinds,
        history=plan.history if plan.orientation else _history_after(plan.moves, checkpoint),
        followed=followed,
        record=None,
        schema=None,
    )


def _clash(name: str, cause: str) -> ConversionError:
    return ConversionError(cause, tensor=name, hint="Change the renaming, or exclude one of them")


def require_plain(tensor: TensorSnapshot) -> TensorSnapshot:
    if tensor.dtype is DType.QFLOAT:
        raise ConversionError(
            "a quantized tensor cannot be rearranged",
            tensor=tensor.name,
            hint=Message("Pass {dequantize}", dequantize=True),
        )
    return tensor


def build_tensor(move: Move, source: Mapping[str, TensorSnapshot]) -> TensorSnapshot:
    """Returns the tensor that one move makes, unread."""
    if move.only_renames:
        tensor = source[move.terms[0].name]
    else:
        parts = [source[term.name] for term in move.terms]
        tensor = (_build_wide if _needs_wide_values(move, parts) else _build)(move, parts)
    return tensor if tensor.name == move.name else tensor.replace(name=move.name)


def _build(move: Move, parts: list[TensorSnapshot]) -> TensorSnapshot:
    for index, term in enumerate(move.terms):
        for operation in term.operations:
            parts[index] = operation.apply(parts[index])
    tensor = move.merge(parts) if move.merge else parts[0]
    for operation in move.operations:
        tensor = operation.apply(tensor)
    return tensor


def _needs_wide_values(move: Move, parts: list[TensorSnapshot]) -> bool:
    """Whether the move computes floats, or moves floats that were computed."""
    if not (move.computes or any(type(part.data) is Rounded for part in parts)):
        return False
    return parts[0].dtype in FLOATS and all(part.dtype is parts[0].dtype for part in parts)


def _build_wide(move: Move, parts: list[TensorSnapshot]) -> TensorSnapshot:
    """Does the whole move in a wide type, so that its result is rounded only once."""
    rounded = [part.data for part in parts if isinstance(part.data, Rounded)]
    wide = DType.F64 if move.computes else rounded[0].wide_type
    caster = Caster(Notices())
    result = _build(move, [caster.tensor(part, wide) for part in parts])
    if rounded and result.dtype is not parts[0].dtype:  # with the user's choice about overflow
        data = Rounded(result.data, wide, parts[0].dtype, rounded[0].on_losses, rounded[0].clamp)
        return result.replace(dtype=parts[0].dtype, data=data)
    return caster.round_computed(result, parts[0].dtype)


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
    if not kinds:
        return {}
    seen = set()
    for move in moves:
        old, new = move.terms[0].name, move.name
        while old and new:
            (old, _, before), (new, _, after) = old.rpartition("."), new.rpartition(".")
            if before.removeprefix("r#") != after.removeprefix("r#"):
                break
            if (old, new) in seen:  # and so is all above it
                break
            seen.add((old, new))
            if (kind := kinds.get(old)) and found.setdefault(new, kind) != kind:
                found[new] = None
    return {path: kind for path, kind in found.items() if kind}


def _history_after(moves: Iterable[Move], source: Checkpoint) -> History | None:
    """A renamed tensor keeps its recipe, and goes back to PyTorch under its new path."""
    if source.history is None:
        return None
    history = {}
    for move in moves:
        if recipe := source.history.get(move.terms[0].name):
            old, new = (without_raw_prefixes(name) for name in (move.terms[0].name, move.name))
            sources = tuple(
                (_follow_rename(name, old, new), shape) for name, shape in recipe.sources
            )
            history[move.name] = recipe._replace(sources=sources)
    return history


def _follow_rename(torch_name: str, old: str, new: str) -> str:
    """Renames a PyTorch tensor as its Burn tensor was, as far as their two paths were the same."""
    if old == new:
        return torch_name
    if torch_name == old:
        return new
    torch_steps, old_steps, new_steps = (name.split(".") for name in (torch_name, old, new))
    shared = len(list(takewhile(bool, map(str.__eq__, old_steps[:-1], torch_steps[:-1]))))
    own = old_steps[shared:]
    if new_steps[-len(own) :] != own:
        return torch_name
    return ".".join(new_steps[: -len(own)] + torch_steps[shared:])
