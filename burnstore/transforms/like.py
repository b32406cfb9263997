"""`like=`: new values in the place of another checkpoint's, under its ids, order and tree."""

from collections.abc import Mapping
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.record import with_scalars
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import ConversionError, listing, unanswered
from ..core.folding import fold_layers
from ..core.messages import Message, Use
from ..core.names import without_raw_prefixes
from ..core.questions import REVERSED, Question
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
    is_other_model = bool(like) and len(mismatch.missing) == len(like)
    if record and (like.kind != "model" or not mismatch):
        mismatch.unused += (name for name in given.scalars if name not in like.scalars)
        mismatch.require_none("the record given as `like`", "Give just the names of that record")
        record = replace(record, item=with_scalars(record.item, given.scalars))
    elif is_other_model:
        mismatch.require_none("`like`, whose ids would all be lost", "Rename them, or drop `like`")
    else:
        record = None  # whose tree has no place for a new tensor
        if mismatch.missing:
            lost = listing(fold_layers(mismatch.missing), 8)
            given.notices.add(
                f"these tensors are only in `like`, so they and their ids were left out: {lost}"
            )
    turned = [name for name, new in given.items() if name in like and is_reversed(new, like[name])]
    if turned and REVERSED not in given.notices.accepted:
        raise unanswered([ask_about_reversed(turned, "`like`", like.orientation)])
    tensors = {name: _adopt(new, like.get(name)) for name, new in given.items()}
    if mismatch.unused:
        drop_repeated_ids(tensors, like)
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


def is_reversed(new: TensorSnapshot, old: TensorSnapshot) -> bool:
    return len(new.shape) == 2 and new.shape[::-1] == old.shape != new.shape


def ask_about_reversed(names: list[str], earlier: str, layout: Orientation) -> Question:
    """Asks about matrices with the reverse shape. Their square siblings would be wrong unseen."""
    change = Use(to_pytorch=True) if layout is Orientation.PYTORCH else Use(from_pytorch=True)
    text = (
        f"{earlier} has {listing(fold_layers(names))} with the reverse shape. Did you change"
        " between Burn's layout and PyTorch's?"
    )
    return Question(REVERSED, text, (change, Use(accept=REVERSED)))


def drop_repeated_ids(
    tensors: dict[str, TensorSnapshot], earlier: Mapping[str, TensorSnapshot]
) -> None:
    """Keeps a tensor under a new name from having the id of one under an old name."""
    taken = {each.param_id for name, each in tensors.items() if name in earlier} - {None}
    for name, each in tensors.items():
        if name not in earlier and each.param_id in taken:
            tensors[name] = each.replace(stored_id=None)


def _adopt(new: TensorSnapshot, old: TensorSnapshot | None) -> TensorSnapshot:
    if old is None:
        return new
    tag = new.tag or (old.tag if old.dtype is new.dtype else None)
    return new.replace(stored_id=new.stored_id if old.stored_id is None else old.stored_id, tag=tag)
