"""`like=`: new values in the place of another checkpoint's, under its ids, order and tree."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.record import with_scalars
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import ConversionError, listing
from ..core.folding import fold_layers
from ..core.messages import Message
from ..core.names import without_raw_prefixes
from ..schema.mismatch import compare_names
from .plan import apply_plan, plan_names


def take_place_of(like: Checkpoint, given: Checkpoint) -> Checkpoint:
    """The values of `given`, with all else from `like`. Tells what either side loses."""
    _require_one_layout(like, given)
    ours = {without_raw_prefixes(name): name for name in given}
    names = {ours[key]: name for name in like if (key := without_raw_prefixes(name)) in ours}
    names |= {name: name for name in given if name not in names}
    given = apply_plan(plan_names(given, names), given)
    mismatch, record = compare_names(given, like), like.record
    if record:
        mismatch.unused += (name for name in given.scalars if name not in like.scalars)
        hint = "Give every tensor of that record, or drop `like`"
        mismatch.require_none("the record given as `like`", hint)
        record = replace(record, item=with_scalars(record.item, given.scalars))
    elif mismatch.missing:
        lost = listing(fold_layers(mismatch.missing), 8)
        given.notices.add(f"left out what only `like` has, and its ids: {lost}")
    tensors = {name: _adopt(new, like.get(name), given) for name, new in given.items()}
    recast = any(old.dtype is not tensors[n].dtype for n, old in like.items() if n in tensors)
    own = given.origin
    return replace(
        like,
        tensors=tensors,
        scalars=like.scalars | given.scalars,
        flat_metadata={**like.flat_metadata, **given.flat_metadata},
        origin=replace(like.origin, name=own.name, location=own.location, sources=own.sources),
        orientation=given.orientation
        if like.orientation is Orientation.UNKNOWN
        else like.orientation,
        module_kinds={**given.module_kinds, **like.module_kinds},
        history=like.history if given.history is None else given.history,
        record=record,
        schema=None if mismatch else like.schema,
        recast=recast,
        notices=given.notices,
    )


def _require_one_layout(like: Checkpoint, given: Checkpoint) -> None:
    sides = like.orientation, given.orientation
    if Orientation.UNKNOWN not in sides and sides[0] is not sides[1]:
        raise ConversionError(
            f"`like` is in {sides[0].value} layout, and these tensors are in {sides[1].value}",
            hint=Message(
                "Pass {from_pytorch} or {to_pytorch} to get the layout of `like`",
                from_pytorch=True,
                to_pytorch=True,
            ),
        )


def _adopt(new: TensorSnapshot, old: TensorSnapshot | None, given: Checkpoint) -> TensorSnapshot:
    if old is None:
        return new
    if len(new.shape) == 2 and new.shape[::-1] == old.shape != new.shape:
        given.notices.tally(
            Message(
                "`like` has these the other way round; if they are PyTorch's, pass {from_pytorch}:"
                " {{tensors}}",
                from_pytorch=True,
            ),
            new.name,
        )
    tag = new.tag or (old.tag if old.dtype is new.dtype else None)
    return new.replace(stored_id=new.stored_id if old.stored_id is None else old.stored_id, tag=tag)
