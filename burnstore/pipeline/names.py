"""The steps that select, rename and change layout, in their one order."""

from collections.abc import Sequence
from dataclasses import field, fields, replace
from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.lora import without_factors
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Schema
from ..core.frozen import frozen
from ..core.messages import Use
from ..core.names import Selection
from ..formats.packed import require_unpacked
from ..formats.unreadable import require_readable
from ..pytorch.orientation import require_orientation
from ..schema.infer import schema_of
from ..training import optimizers
from ..training.optimizers import is_state
from ..transforms.casts import dequantize
from ..transforms.plan import apply_plan
from ..transforms.renames import Rename, plan_renames, plan_selection, rename_all, select_names
from .adapters import require_no_factors
from .job import Job
from .lora import rename_with_lora
from .options import Options

if TYPE_CHECKING:
    from ..pytorch.evidence import Evidence
    from ..schema.fitting import Fitting


@frozen
class NameChanges:
    """Which of the options for names reach one checkpoint.

    A schema describes the Burn side: the source where it named a bincode record or where the
    result is PyTorch's, and the result otherwise. Renames act on PyTorch's names.
    """

    schemas: Sequence[Schema] = ()
    selection: Selection = field(default_factory=Selection)
    renames: Sequence[Rename] = ()
    layout: Orientation | None = None
    """The layout to change to, if any."""
    guide: Checkpoint | None = None
    """A Burn checkpoint whose structure an import should follow, where there is no schema."""


def name_changes_for(job: Job, selection: Selection) -> NameChanges:
    """Returns the changes that the options ask for, all of which reach a model."""
    layout = None
    if job.changes_layout:
        layout = Orientation.PYTORCH if job.options.to_pytorch else Orientation.BURN
    return NameChanges(job.schemas, selection, job.options.rename, layout)


def change_names(
    checkpoint: Checkpoint, changes: NameChanges, job: Job
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Applies the changes. Also returns the schemas that describe the result."""
    schemas: Sequence[Schema] = ()

    def change_weights(weights: Checkpoint) -> Checkpoint:
        nonlocal schemas
        if changes.layout is Orientation.PYTORCH:
            return _export(weights, changes, job)
        step = _import if changes.layout else _keep_layout
        result, schemas = step(weights, changes, job)
        return result

    return rename_with_lora(checkpoint, change_weights, changes.selection.matcher()), schemas


def _keep_layout(
    whole: Checkpoint, changes: NameChanges, job: Job
) -> tuple[Checkpoint, Sequence[Schema]]:
    result = _select(whole, changes, job)
    if job.options.kind and not is_state(whole):
        from ..pytorch.evidence import declared_kinds

        result = result.with_kinds(declared_kinds(result, evidence_in(job.options)))
    result = _rename(result, changes)
    if whole.schema or not (changes.schemas and job.policy.schema_must_fit):
        return result, ()
    if result.keys() == job.policy.checked_names:
        return result, ()
    fit = _fitting(job).fit(result, changes.schemas).require()
    if job.policy.schema_reaches_state:
        result = replace(result, schema=fit.schema)
    return result.with_kinds(fit.kinds), changes.schemas


def _import(
    whole: Checkpoint, changes: NameChanges, job: Job
) -> tuple[Checkpoint, Sequence[Schema]]:
    from ..pytorch.importing import ImportRequest, import_checkpoint

    selected = _rename(_select(whole, changes, job), changes)
    if not (job.plan or changes.schemas or job.policy.shows_no_values):
        require_no_factors(selected)
    renamed = rename_all(whole, changes.renames)
    left_out = [whole[old].replace(name=new) for old, new in renamed.items() if new not in selected]
    request = ImportRequest(
        changes.schemas,
        changes.guide and without_factors(changes.guide),
        job.plan,
        job.options.match,
        saves_plan=job.options.save_plan is not None,
        keeps_conventions=job.policy.shows_no_values,
        irrelevant_questions=job.policy.irrelevant_questions,
        answered_lines=job.policy.answered_lines,
        fitting=_fitting(job) if job.policy.schema_must_fit else None,
    )
    return import_checkpoint(selected, request, evidence_in(job.options, left_out))


def _export(whole: Checkpoint, changes: NameChanges, job: Job) -> Checkpoint:
    from ..pytorch.exporting import export_checkpoint, require_fit_for_model
    from ..pytorch.live import torch_model_among

    require_orientation(whole, Orientation.BURN, Use(to_pytorch=True))
    model = torch_model_among(changes.schemas)
    schema = model or whole.schema
    if changes.schemas and not schema:
        fit = _fitting(job).fit(whole, changes.schemas).require()
        whole, schema = whole.with_kinds(fit.kinds), fit.schema
    elif whole.record and not (schema or whole.origin.positional):
        schema = schema_of(whole, job.limits)
    selected = _select(whole, changes, job)
    if job.dequantizes:  # now, because a quantized matrix cannot be transposed
        selected = dequantize(selected)
    left_out = [tensor for name, tensor in whole.items() if name not in selected]
    result = export_checkpoint(
        selected, schema, evidence_in(job.options, left_out), job.options.fuse, job.plan
    )
    if model and not job.plan:
        require_fit_for_model(result, model, is_partial=bool(left_out))
    return _rename(result, changes)


def _select(whole: Checkpoint, changes: NameChanges, job: Job) -> Checkpoint:
    result = whole
    if changes.selection:
        if job.options.half and not is_state(whole):
            from ..transforms.half import mark_batch_norms

            result = mark_batch_norms(whole, job.limits)
        result = keep_only(result, select_names(whole, changes.selection))
    # Listing and copying need nothing of a tensor. Changing its layout or its scheme does.
    if changes.layout or job.dequantizes or job.options.quantize:
        require_unpacked(whole, result)
        require_readable(result.values())
    return result


def keep_only(checkpoint: Checkpoint, names: set[str]) -> Checkpoint:
    """Leaves out every other tensor and scalar."""
    if checkpoint.kind == "optimizer":
        return optimizers.select(checkpoint, names)
    return apply_plan(plan_selection(checkpoint, names), checkpoint)


def _rename(checkpoint: Checkpoint, changes: NameChanges) -> Checkpoint:
    return apply_plan(plan_renames(checkpoint, changes.renames, checkpoint.notices), checkpoint)


def _fitting(job: Job) -> "Fitting":
    from ..schema.fitting import Fitting

    return Fitting(job.limits, job.options.burn, job.options.allow_missing)


def evidence_in(options: Options, left_out: Sequence[TensorSnapshot] = ()) -> "Evidence":
    """Returns the options that bear on a change of layout. Its fields have their names."""
    from ..pytorch.evidence import Evidence

    names = (each.name for each in fields(Evidence) if each.name != "left_out")
    return Evidence(**{name: getattr(options, name) for name in names}, left_out=left_out)
