"""The steps for training state: which options reach it, and the form that Burn resumes from."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.types import IdMap
from ..core.errors import BurnstoreError, ConversionError, counted
from ..core.messages import Message
from ..core.names import with_raw_prefixes
from ..releases import DEFAULT_FOR_FLAT
from ..training import optimizers
from ..training.recognition import kind_named
from ..transforms.raw_names import spell_as_declared
from ..transforms.trees import with_current_fields
from .casting import TypeChanges
from .gather import ModelBeside, needs_parameter_paths, paths_in_schema
from .job import Job
from .names import NameChanges, change_names, name_changes_for


def changes_for_state(checkpoint: Checkpoint, job: Job) -> tuple[NameChanges, TypeChanges]:
    """Decides which options reach this state. Those that describe the model do not."""
    options, in_batch = job.options, job.policy.in_batch
    if options.quantize and not in_batch:
        checkpoint.notices.idle["quantize"] = Message("{quantize} leaves training state as it is")
    is_its_own = any(isinstance(schema.root, IdMap) for schema in job.schemas)
    schemas = job.schemas if is_its_own or job.policy.schema_reaches_state else ()
    if checkpoint.kind == "scheduler":
        return NameChanges(schemas), TypeChanges()
    dtype = options.optimizer_dtype or options.dtype
    if in_batch:
        return NameChanges(schemas), TypeChanges(dtype, only_widens=not options.optimizer_dtype)
    if options.half and not options.optimizer_dtype:
        checkpoint.notices.idle["half"] = Message(
            "{half} leaves optimizer state as it is. To cast that, pass {optimizer_dtype}",
            half=True,
        )
    names = replace(name_changes_for(job, options.selection), schemas=schemas)
    if job.plan:
        names = replace(names, layout=None)
    return names, TypeChanges(dtype, dequantize=job.dequantizes)


def with_constant_schedule(checkpoint: Checkpoint, job: Job) -> Checkpoint:
    """Recognises a constant schedule, whose burnpack is as empty as that of a fresh optimizer."""
    if checkpoint or checkpoint.scalars or checkpoint.record:
        return checkpoint
    named = job.options.lr_schedule == "constant" and not job.policy.in_batch
    location = checkpoint.origin.location
    if named or (location and kind_named(location.basename) == "scheduler"):
        return replace(checkpoint, kind="scheduler")
    return checkpoint


def retarget_state(
    checkpoint: Checkpoint, model: ModelBeside, target: Target, job: Job
) -> Checkpoint:
    """Gives the state the form that `target` holds. An optimizer gets its tree after selecting."""
    if checkpoint.record and target.format is Format.BURNPACK and not target.release.has_scalars:
        raise ConversionError(
            f"Burn {target.release} resumes from records, not from burnpacks",
            hint=f"Write it for {DEFAULT_FOR_FLAT}, or write a record",
        )
    if checkpoint.kind == "scheduler":
        from ..training import schedulers

        insists = not job.policy.in_batch
        return schedulers.retarget(checkpoint, target, job.options.lr_schedule, insists)
    if checkpoint.kind == "optimizer" and target.format.is_burns and not job.policy.in_batch:
        optimizers.require_whole_states(checkpoint, job.options.selection)
    if not needs_parameter_paths(checkpoint, target, job):
        return checkpoint
    paths = _parameter_paths(checkpoint, model, job)
    return optimizers.with_paths(optimizers.flatten(checkpoint), paths)


def _paths_in(model: Checkpoint, is_converted: bool, job: Job) -> dict[int, str]:
    """Returns the names that the model's parameters will have, by id."""
    if job.policy.in_batch and not is_converted:
        model = change_names(model, name_changes_for(job, job.options.selection), job)[0]
    spelled = with_raw_prefixes if model.is_from_record else str
    model = with_current_fields(model, job.limits)
    paths = spell_as_declared(model, job.schemas)
    ids = ((each.param_id, name) for name, each in model.items())
    return {param_id: spelled(paths[name]) for param_id, name in ids if param_id is not None}


def _parameter_paths(checkpoint: Checkpoint, model: ModelBeside, job: Job) -> dict[int, str]:
    """Returns each parameter's path in its model. Burn 0.22 needs them for optimizer groups."""
    wanted, problem, paths = optimizers.owners(checkpoint), model.problem, {}
    if model.index is not None:
        try:
            paths = _paths_in(model.index, model.is_converted, job)
        except BurnstoreError as error:
            problem = Message("{} was not usable ({})", model.name, error.cause)
    paths = paths or paths_in_schema(job, wanted)
    if (missing := wanted - paths.keys()) and not model.stranger:
        problem = "the model lacks their ids" if paths else problem
        checkpoint.notices.add(
            Message(
                "the paths of {} are left out, because {}; Burn needs them only for optimizer"
                " groups that are chosen by path",
                counted(len(missing), "parameter"),
                problem or "no model beside this file has these ids",
            )
        )
    return paths
