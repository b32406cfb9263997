"""A caller's metadata and scalars, and the facts that change with them."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import HISTORY_KEY, Format, Orientation, Target
from ..core.dtypes import DType
from ..core.errors import ConversionError, OptionError, listing
from ..core.messages import Message, Use
from ..core.questions import LOST_VALUES, Question
from ..formats.marks import marked_orientation, stamp_in
from ..releases import minor_of
from ..transforms.trees import metadata_beyond_records
from .job import Job
from .options import Options

_MARK = "format"
_MARKED = (Orientation.PYTORCH, Orientation.FOREIGN)


def with_declared_layout(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Gives the source the layout that the key `format` declares, before any change of layout."""
    if _MARK not in options.metadata or options.to_pytorch or checkpoint.kind != "model":
        return checkpoint
    was, text = checkpoint.orientation, options.metadata[_MARK]
    if text is None and was in _MARKED:
        checkpoint.notices.add(
            f"the output no longer records that these weights are in {was.value} layout"
        )
        return replace(checkpoint, orientation=Orientation.UNKNOWN)
    declared = marked_orientation({_MARK: text or ""})
    if declared in (None, was):
        return checkpoint
    assert declared
    if was is not Orientation.UNKNOWN:
        checkpoint.notices.add(
            f"these weights seemed to be in {was.value} layout, and the metadata `{_MARK}` now"
            f" says {declared.value}. Only the metadata was changed, and no tensor"
        )
    metadata = {key: text for key, text in checkpoint.flat_metadata.items() if key != HISTORY_KEY}
    return replace(checkpoint, orientation=declared, history=None, flat_metadata=metadata)


def _facts_contradicted(
    checkpoint: Checkpoint, edited: dict[str, str], options: Options, target: Target
) -> dict[str, str]:
    """Returns the edited keys that would be false of the output, each with the reason."""
    reasons, layout = {}, checkpoint.orientation
    marked = marked_orientation({_MARK: edited.get(_MARK, "")})
    is_changed = options.from_pytorch or options.to_pytorch
    if marked is not layout and (layout in _MARKED or (marked and is_changed)):
        reasons[_MARK] = (
            "it records which framework's layout the tensors have, and the output is in"
            f" {layout.value}"
        )
    elif marked and checkpoint.kind != "model":
        reasons[_MARK] = "only a model's weights have a layout"
    if target.format is Format.BURNPACK:
        # A reader goes by the stamp to find unpadded data, and to make sense of quantized data.
        is_needed = not target.release.pads_burnpack or any(
            tensor.dtype is DType.QFLOAT for tensor in checkpoint.values()
        )
        reason = Message(
            "it tells readers that this is for Burn {}, which {burn} chooses", target.release
        )
        if (is_needed or stamp_in(edited)) and (
            minor_of(edited.get("version")) != target.release.minor
        ):
            reasons["version"] = reason
        if is_needed and stamp_in(checkpoint.flat_metadata) and not stamp_in(edited):
            reasons["producer"] = reason
    return reasons


def _edit(metadata: dict[str, str], edits: dict[str, str | None]) -> dict[str, str]:
    return {key: text for key, text in (metadata | edits).items() if text is not None}


def tell_of_lost_metadata(checkpoint: Checkpoint, options: Options, is_in_place: bool) -> None:
    """Asks before a record drops metadata that was given for it, or that no other file has."""
    if not (lost := metadata_beyond_records(checkpoint)):
        return
    text = f"a record has no place for the metadata {listing(lost)}"
    if not options.metadata.keys().isdisjoint(lost):
        raise ConversionError(text, hint="Write .bpk or .safetensors")
    if is_in_place:
        answer = Use(metadata=[(key, "") for key in lost])
        text = f"The output replaces its source, and {text}. Remove it?"
        checkpoint.notices.ask(Question(LOST_VALUES, text, (answer,)))
    else:
        checkpoint.notices.reasons.append(text)


def with_extras(checkpoint: Checkpoint, job: Job, target: Target) -> Checkpoint:
    """Sets and removes keys of the metadata, and sets scalars."""
    options, notices = job.options, checkpoint.notices
    edits = dict(options.metadata)
    if not (edits or options.scalars):
        return checkpoint
    if checkpoint.is_from_record and target.format.is_record:
        raise OptionError(
            "a record has no place for further metadata or scalars",
            hint="Write .bpk or .safetensors",
        )
    reasons = _facts_contradicted(
        checkpoint, _edit(checkpoint.flat_metadata, edits), options, target
    )
    for key in reasons.keys() & edits.keys():
        del edits[key]
        if key == _MARK and options.from_pytorch:  # where it describes the source
            continue
        cause = Message("the metadata `{}` cannot be changed as asked: {}", key, reasons[key])
        if not job.policy.in_batch:
            raise ConversionError(cause, hint=Message("Leave that key out of {metadata}"))
        notices.add(cause)
    for key, text in edits.items():
        is_idle = text is None and key != _MARK and key not in checkpoint.flat_metadata
        if is_idle and not job.policy.in_batch:
            notices.idle[key] = f"there is no metadata `{key}` to remove"
    return replace(
        checkpoint,
        flat_metadata=_edit(checkpoint.flat_metadata, edits),
        scalars={**checkpoint.scalars, **options.scalars},
    )
