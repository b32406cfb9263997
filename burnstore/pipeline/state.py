"""The steps for training state: which options reach it, and the form that Burn resumes from."""

from dataclasses import replace
from itertools import chain

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.types import IdMap
from ..core.errors import BurnstoreError, ConversionError, SchemaError, counted
from ..core.names import with_raw_prefixes
from ..releases import DEFAULT_FOR_FLAT
from ..training import optimizers, schedulers
from ..training.recognition import kind_named, models_named_like, models_nearby
from ..transforms.trees import with_current_fields
from .index import read_index
from .lora import change_adapted_names
from .options import MODEL_OPTIONS, NAME_OPTIONS, TYPE_OPTIONS, Options


def is_state(checkpoint: Checkpoint) -> bool:
    return checkpoint.kind in ("optimizer", "scheduler") or optimizers.is_lbfgs(checkpoint)


def options_for_state(checkpoint: Checkpoint, options: Options) -> Options:
    """The options without those that describe the model. Burn chooses the names of state."""
    policy, options = options.policy, options.without(*MODEL_OPTIONS)
    is_its_own = any(isinstance(schema.root, IdMap) for schema in options.schemas)
    if not (is_its_own or policy.schema_reaches_state):
        options = options.without("root", "schema")
    if checkpoint.kind == "scheduler":
        return options.without(*NAME_OPTIONS, *TYPE_OPTIONS)
    if not policy.model_options_reach_state:
        options = options.without(*NAME_OPTIONS, "half", "dequantize")
    if options.optimizer_dtype:
        return replace(options, dtype=options.optimizer_dtype, half=False)
    if options.half:
        checkpoint.notices.add("--half leaves optimizer state as it is; see --optimizer-dtype")
    return options.without("half")


def with_constant_schedule(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Tells a constant schedule, whose burnpack is as empty as that of a fresh optimizer."""
    if checkpoint or checkpoint.scalars or checkpoint.record:
        return checkpoint
    named = options.lr_schedule == "constant" and options.policy.options_fit_each_file
    location = checkpoint.origin.location
    if named or (location and kind_named(location.basename) == "scheduler"):
        return replace(checkpoint, kind="scheduler")
    return checkpoint


def retarget_state(checkpoint: Checkpoint, target: Target, options: Options) -> Checkpoint:
    """The state as `target` holds it, but for an optimizer's tree, which follows selecting."""
    if checkpoint.record and target.format is Format.BURNPACK and not target.release.has_scalars:
        raise ConversionError(
            f"Burn {target.release} resumes from records, not from burnpacks",
            hint=f"Write it for {DEFAULT_FOR_FLAT}, or write a record",
        )
    policy = options.policy
    if checkpoint.kind == "scheduler":
        return schedulers.retarget(
            checkpoint, target, options.lr_schedule, policy.options_fit_each_file
        )
    follows_model = options.rename and not policy.model_options_reach_state
    if target.format.is_record or not (checkpoint.record or follows_model):
        return checkpoint
    paths = _parameter_paths(checkpoint, options)
    return optimizers.with_paths(optimizers.flatten(checkpoint), paths)


def _paths_in(model: Checkpoint, wanted: set[int], options: Options) -> dict[int, str]:
    """The names that the model's parameters will have, by id."""
    if is_state(model) or wanted.isdisjoint(tensor.param_id for tensor in model.values()):
        return {}
    if model.origin.positional:
        raise SchemaError("it is bincode, which has no names", hint="Pass --schema")
    if not options.policy.model_options_reach_state:
        model = change_adapted_names(model, options)[0]
    spelled = with_raw_prefixes if model.origin.envelope else str
    tensors = with_current_fields(model, options.limits).items()
    return {t.param_id: spelled(name) for name, t in tensors if t.param_id is not None}


def _parameter_paths(checkpoint: Checkpoint, options: Options) -> dict[int, str]:
    """Each parameter's path, from the model nearby. Burn 0.22 needs them for optimizer groups."""
    wanted, reason, location = optimizers.owners(checkpoint), None, checkpoint.origin.location
    alike = models_named_like(location) if location and wanted else []
    nearby = models_nearby(location) if location and wanted else ()
    known = (each.tensors or {} for each in options.schemas if options.policy.options_fit_each_file)
    in_schema = {t.param_id: n for each in known for n, t in each.items() if t.param_id in wanted}
    paths: dict[int, str] = {}
    for candidate in chain(alike, nearby):
        if in_schema and candidate not in alike:
            break
        try:
            with read_index(candidate, options) as model:
                paths = _paths_in(model, wanted, options)
        except BurnstoreError as error:
            if candidate in alike:
                reason = reason or f"{candidate.basename} was not usable ({error.cause})"
        if paths:
            break
    paths = paths or {
        id: with_raw_prefixes(name) for id, name in in_schema.items() if id is not None
    }
    if missing := wanted - paths.keys():
        reason = "the model lacks their ids" if paths else reason
        checkpoint.notices.add(
            f"the paths of {counted(len(missing), 'parameter')} are left out, because"
            f" {reason or 'no model with these ids lies beside this file'}; Burn needs them only"
            " for optimizer groups that are chosen by path"
        )
    return paths
