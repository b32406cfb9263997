"""Opening two checkpoints so that their tensors have the same names and layout."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..checkpoint.types import Verbatim
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, ConversionError, SchemaError, blame, listing
from ..core.messages import Message
from ..core.names import Selection, with_raw_prefixes
from ..locations.base import Location
from ..pipeline.adapters import with_adapter
from ..pipeline.doors import notice_idle_key
from ..pipeline.gather import SourceInputs, gather_source
from ..pipeline.index import borrow
from ..pipeline.job import Job
from ..pipeline.names import keep_only
from ..pipeline.options import Options
from ..pipeline.schemas import schema_of_checkpoint
from ..pipeline.steps import run_steps
from ..transforms.plan import apply_plan
from ..transforms.renames import notice_idle_selection, rename_all
from ..transforms.store_names import plan_record_names
from ..transforms.trees import with_current_fields, without_rank_zero
from .labels import Labels, labels_of


class Side(NamedTuple):
    """One of the two, with what selecting and renaming take from a record."""

    checkpoint: Checkpoint
    labels: Labels
    verbatim: Verbatim | None
    """The bytes between the tensors, if it is bincode whose types are not known."""


def _changes_names(job: Job) -> bool:
    return job.changes_layout or bool(job.options.rename) or job.options.merge_lora is not None


def _source_side(sides: list[Checkpoint], options: Options) -> int:
    """Chooses the first side, unless only the second has the layout that the options start from."""
    done = Orientation.PYTORCH if options.to_pytorch else Orientation.BURN
    is_done = [side.orientation is done for side in sides]
    return int(bool(options.from_pytorch or options.to_pytorch) and is_done == [True, False])


def _convert(source: Checkpoint, result: Checkpoint, job: Job, selection: Selection) -> Checkpoint:
    """Returns the source as `convert` would give it in the format of `result`."""
    release, target = result.origin.release, None
    if job.options.from_pytorch and release and result.origin.format is Format.BURNPACK:
        target = Target(Format.BURNPACK, release)
    # A quantized matrix cannot be transposed, so an export of one was dequantized.
    is_plain = all(tensor.dtype is not DType.QFLOAT for tensor in result.values())
    job = job.with_policy(
        schema_must_fit=job.changes_layout, dequantizes=job.options.to_pytorch and is_plain
    )
    with blame(source.origin.name):
        return run_steps(SourceInputs(source), job, target, selection)


def _without_unselected(
    result: Checkpoint, source: Checkpoint, converted: Checkpoint, job: Job
) -> Checkpoint:
    """Drops from the result whatever was made of tensors that the globs leave out."""
    is_chosen = job.options.selection.matcher()
    unselected = (name for name in [*source, *source.scalars] if not is_chosen(name))
    left_out = set(rename_all(unselected, job.options.rename).values())
    with suppress(BurnstoreError):  # they may have been left out because they cannot be converted
        left_out.update(_convert(borrow(source), result, job, Selection()))
    left_out -= {*converted, *converted.scalars}
    return keep_only(result, {*result, *result.scalars} - left_out)


def _select_both(sides: list[Side], selection: Selection) -> list[Side]:
    """Selects from both sides by the same globs, which may leave one of them empty."""
    is_included = Selection(include=selection.include).matcher()
    is_not_excluded = Selection(exclude=selection.exclude).matcher()
    names = dict.fromkeys(
        name for each, labels, _ in sides for name in (*each, *each.scalars, *labels)
    )
    spellings = {name: (name, with_raw_prefixes(name)) for name in names}
    kept = {
        name
        for name, both in spellings.items()
        if any(map(is_included, both)) and all(map(is_not_excluded, both))
    }
    if names and not kept:
        raise ConversionError(
            Message("{include} and {exclude} leave nothing to compare"),
            hint=f"A glob must cover a whole name, such as {listing(names, 3)}",
        )
    notice_idle_selection(list(chain(*spellings.values())), selection, sides[0].checkpoint.notices)
    return [
        Side(keep_only(each, kept), {n: text for n, text in labels.items() if n in kept}, verbatim)
        for each, labels, verbatim in sides
    ]


def _converted_labels(source: Labels, result: Labels, options: Options) -> tuple[Labels, Labels]:
    """Renames the source's labels, and drops from both sides those that the globs leave out."""
    is_chosen, renamed = options.selection.matcher(), rename_all(source, options.rename)
    left_out = {new for old, new in renamed.items() if not is_chosen(old)}
    return (
        {new: source[old] for old, new in renamed.items() if new not in left_out},
        {name: text for name, text in result.items() if name not in left_out},
    )


def open_both(
    first: Location | Checkpoint, second: Location | Checkpoint, job: Job, stack: ExitStack
) -> list[Side]:
    """Opens both sides, under common names. Bincode without a schema takes the other side's."""
    is_converted, selection = _changes_names(job), job.options.selection
    places = [
        each if isinstance(each, Checkpoint) else stack.enter_context(each.held())
        for each in (first, second)
    ]
    inputs = [gather_source(place, job, stack) for place in places]
    sides = [each.checkpoint for each in inputs]
    notice_idle_key(sides, job)

    def take_names(own: int) -> None:
        if sides[own].origin.positional and not sides[1 - own].origin.positional:
            if isinstance(places[own], Checkpoint):
                raise SchemaError(
                    "this bincode record was opened without names",
                    path=sides[own].origin.name,
                    hint=Message("Open it with {schema}, or give its path"),
                )
            try:
                named = replace(job, schemas=(schema_of_checkpoint(sides[1 - own], job.limits),))
                sides[own] = gather_source(places[own], named, stack).checkpoint
            except SchemaError as error:
                error.hint = Message(
                    "Pass {schema} with the Rust source of this bincode record's model"
                )
                raise

    own = _source_side(sides, job.options)
    with blame(sides[own].origin.name):
        sides[own] = with_adapter(sides[own], inputs[own].adapter, job)
    if not is_converted:
        take_names(own)
    elif sides[own].origin.positional:
        raise SchemaError(
            "a bincode record holds no names to change",
            path=sides[own].origin.name,
            hint=Message("Pass {schema} with the Rust source of its model"),
        )
    source = sides[own]
    if is_converted:
        sides[own] = _convert(source, sides[1 - own], job, selection)
    take_names(1 - own)
    stored = [source, sides[1]] if own == 0 else [sides[0], source]
    labels = list(map(labels_of, stored))
    if is_converted:
        labels[own], labels[1 - own] = _converted_labels(labels[own], labels[1 - own], job.options)
    if is_converted and selection:
        sides[1 - own] = _without_unselected(sides[1 - own], source, sides[own], job)
    if len({side.origin.release is None for side in sides}) > 1:  # one is in no format of Burn's
        sides = list(map(without_rank_zero, sides))
    if len({side.is_from_record for side in sides}) > 1:
        # A record and the flat file made from it name a few tensors differently.
        current = [with_current_fields(side, job.limits) for side in sides]
        current = [apply_plan(plan_record_names(side), side) for side in current]
        sides = max(current, sides, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
    verbatim = [each.schema.verbatim if each.schema else None for each in stored]
    both = list(map(Side, sides, labels, verbatim))
    return _select_both(both, selection) if selection and not is_converted else both
