"""Every change that the options and the target ask for, in its one order. No step opens a file."""

from dataclasses import replace
from functools import partial

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..checkpoint.record import name_contents
from ..core.errors import OptionError, SchemaError, listing
from ..core.folding import fold_layers, globs_covering
from ..core.messages import Message, Use
from ..core.names import Selection
from ..core.questions import LOST_VALUES, Question, ask_to_accept
from ..formats.unreadable import require_readable
from ..training import optimizers
from ..training.optimizers import is_state
from ..transforms.casts import cast_to_precision
from ..transforms.declared_types import with_declared_types
from ..transforms.renames import notice_idle_selection, rename_all
from ..transforms.trees import for_record, for_store
from .adapters import with_adapter
from .casting import change_types, type_changes_for
from .extras import with_declared_layout, with_extras
from .gather import SourceInputs, imports_by_default
from .job import Job
from .lora import rename_with_lora, settle_lora
from .names import NameChanges, change_names, name_changes_for
from .options import Options
from .pairing import ask_if_unpaired
from .parts import ask_for_key
from .quantizing import require_quantizable
from .state import changes_for_state, retarget_state, with_constant_schedule
from .widening import widen_as_loaded


def run_steps(
    inputs: SourceInputs,
    job: Job,
    target: Target | None = None,
    selection: Selection | None = None,
) -> Checkpoint:
    """Merges adapters, then changes names, the tree and types.

    Without a `target`, the result goes to no file. `selection` is by default that of the options.
    """
    options, like = job.options, inputs.like
    selection = options.selection if selection is None else selection
    checkpoint = with_declared_layout(inputs.checkpoint, options)
    if not is_state(checkpoint):
        checkpoint = with_adapter(checkpoint, inputs.adapter, job)
    source_names = [*checkpoint, *checkpoint.scalars] if selection else []
    if not is_state(checkpoint):
        checkpoint = settle_lora(checkpoint, job, selection, target)
    if job.policy.precision:
        checkpoint = cast_to_precision(checkpoint, job.policy.precision, options.on_overflow)
    if like is not None and _describes_source(like, checkpoint, options):
        from ..transforms.like import take_place_of

        checkpoint, like = take_place_of(like, checkpoint), None
    if target and target.format.is_record:
        checkpoint = with_constant_schedule(checkpoint, job)

    if holds_state := is_state(checkpoint):
        if target:
            ask_if_unpaired(checkpoint, inputs.model)
            checkpoint = retarget_state(checkpoint, inputs.model, target, job)
        name_changes, type_changes = changes_for_state(checkpoint, job)
    else:
        name_changes = _name_changes_for_model(checkpoint, like, job, selection, target)
        type_changes = type_changes_for(job)
    if target:
        if type_changes.quantize:
            require_quantizable(options, target)
        _check_source(checkpoint, target, name_changes)
    notice_idle_selection(source_names, name_changes.selection, checkpoint.notices)
    checkpoint, schemas = change_names(checkpoint, name_changes, job)
    if like is not None:
        from ..transforms.like import take_place_of

        checkpoint = take_place_of(like, checkpoint)
    if target is None:
        return change_types(checkpoint, type_changes, job, None)

    require_readable(checkpoint.values())
    checkpoint = with_extras(checkpoint, job, target)
    if target.format.is_record:
        if holds_state and not checkpoint.record:
            checkpoint = optimizers.rebuild(checkpoint, target.release, job.limits)
        checkpoint = for_record(checkpoint, target, schemas, job.limits)
        checkpoint = change_types(checkpoint, type_changes, job, target)
        return checkpoint if target.release.dtype_names else with_declared_types(checkpoint, target)
    if target.format is Format.BURNPACK:
        ask_for_key(checkpoint, inputs.checkpoint)
    checkpoint = change_types(widen_as_loaded(checkpoint, target, job), type_changes, job, target)
    if target.format is Format.BURNPACK or (target.named and not options.to_pytorch):
        step = partial(for_store, release=target.release, schemas=schemas, limits=job.limits)
        checkpoint = rename_with_lora(checkpoint, step)
    return replace(checkpoint, record=None)


def _name_changes_for_model(
    checkpoint: Checkpoint,
    like: Checkpoint | None,
    job: Job,
    selection: Selection,
    target: Target | None,
) -> NameChanges:
    options, changes = job.options, replace(name_changes_for(job, selection), guide=like)
    if like is not None and options.from_pytorch is None and not options.to_pytorch:
        sides = checkpoint.orientation, like.orientation
        if sides == (Orientation.PYTORCH, Orientation.BURN):
            changes = replace(changes, layout=Orientation.BURN)
    is_like_torch = like is not None and like.orientation is Orientation.PYTORCH
    if imports_by_default(checkpoint, job, target) and not is_like_torch:
        changes = replace(changes, layout=Orientation.BURN)
    if options.rotary and changes.layout is None and not job.policy.in_batch:
        hint = Message("Add {from_pytorch}", from_pytorch=True)
        raise OptionError(Message("{rotary} does nothing alone"), hint=hint)
    return changes


def _describes_source(like: Checkpoint, source: Checkpoint, options: Options) -> bool:
    """Whether `like` has the layout and the names of the source, rather than of the result."""
    if is_state(like):
        return True
    if options.from_pytorch or options.to_pytorch:
        return (like.orientation is Orientation.PYTORCH) != options.to_pytorch
    if source.orientation is Orientation.PYTORCH:
        return False
    result = rename_all(filter(options.selection.matcher(), source), options.rename)
    return len(like.keys() ^ source.keys()) < len(like.keys() ^ set(result.values()))


def _check_source(checkpoint: Checkpoint, target: Target, changes: NameChanges) -> None:
    """Refuses, or tells, what the target will make of the source as it stands."""
    if checkpoint.origin.positional and target.format.has_names:
        raise SchemaError(
            f"a bincode record holds no names, and Burn loads a .{target.label} by name",
            hint=Message(
                "Pass {schema} with the model's Rust source, or with another checkpoint of it"
            ),
        )
    if checkpoint.origin.unread and target.format.has_names:
        text: str = Message(
            "This schema shows the tensors, but not how to read {}. To keep all that the file has,"
            " pass the model's Rust source as {schema}. Or write only the tensors?",
            checkpoint.origin.unread,
        )
        checkpoint.notices.ask(ask_to_accept(LOST_VALUES, text))
    if checkpoint.record and checkpoint.kind == "other" and not target.format.is_record:
        values = name_contents(checkpoint.record.item).values
        if strings := [name for name, value in values if isinstance(value, str)]:
            text = f"Only a record can hold the strings {listing(strings)}. Leave them out?"
            checkpoint.notices.ask(ask_to_accept(LOST_VALUES, text))
    is_chosen = changes.selection.matcher()
    if unlisted := list(filter(is_chosen, checkpoint.origin.unlisted)):
        globs = globs_covering(unlisted, checkpoint.keys() - set(unlisted))
        text = (
            f"the shards hold tensors that their index omits: {listing(fold_layers(unlisted))}."
            " Add them to the index, or leave them out"
        )
        checkpoint.notices.ask(Question("unlisted", text, (Use(exclude=list(globs)),)))
