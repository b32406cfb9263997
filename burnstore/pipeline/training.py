"""Optimizer and scheduler state, in the form that the target's Burn resumes from."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile

from ..core.checkpoint import Checkpoint
from ..core.errors import BurnstoreError, ConversionError, SchemaError, counted
from ..core.identifiers import with_raw_prefixes
from ..core.record import Record, name_contents
from ..core.releases import DEFAULT_FOR_RECORDS
from ..formats.catalogue import FORMATS, Target
from ..streams.sources import is_path, name_of
from ..transforms import optimizers, retargeting, schedulers
from .changing import change_names
from .options import CHANGING, Options
from .reading import Job, labelled, read

_ENDINGS = tuple(f".{name}" for name in FORMATS)
_OPTIMIZER = re.compile("optim(i[sz]er)?", re.IGNORECASE)
_SCHEDULER = re.compile("sched", re.IGNORECASE)
_MOST_GUESSES = 8
# What describes the model must not reach its state, whose names are Burn's to choose.
_NEVER_FOR_STATE = frozenset({"schema", "root"})
_NOT_FOR_STATE_IN_A_BATCH = CHANGING - {"dtype", "optimizer_dtype", "on_overflow", "keep"}


def for_training(checkpoint: Checkpoint, target: Target, job: Job) -> tuple[Checkpoint, Job]:
    """The state as `target` holds it, and the job without the options that are the model's."""
    to_record = target.format.family == "record"
    if to_record and _is_constant_schedule(checkpoint, job.options):
        checkpoint = replace(checkpoint, kind="scheduler")
    is_lbfgs = optimizers.is_lbfgs(checkpoint)
    if checkpoint.kind not in ("optimizer", "scheduler") and not is_lbfgs:
        return checkpoint, job
    if checkpoint.record and target.format.family == "burnpack" and not target.release.has_scalars:
        raise ConversionError(
            f"Burn {target.release} resumes from records, not from burnpacks",
            hint="Write it for 0.22, or write a record",
        )
    options = job.options
    dropped = _NEVER_FOR_STATE | (_NOT_FOR_STATE_IN_A_BATCH if options.in_batch else set())
    own_schema = "AdaptorRecord" in (options.root or "")  # the optimizer's, not the model's
    if own_schema:
        dropped -= _NEVER_FOR_STATE
    if checkpoint.kind == "scheduler":
        checkpoint, dropped = _scheduler(checkpoint, target, options), dropped | CHANGING
    elif to_record and not checkpoint.record:
        checkpoint = optimizers.rebuilt(checkpoint, target.release, options.limits)
        checkpoint = replace(checkpoint, schema=None) if own_schema else checkpoint
    elif not to_record and (checkpoint.record or (options.in_batch and options.rename)):
        paths = _parameter_paths(checkpoint, job)
        checkpoint = optimizers.with_paths(optimizers.flattened(checkpoint), paths)
    if is_lbfgs:  # which is keyed by no id, so that the cast would not know it for optimizer state
        dtype = options.optimizer_dtype or (None if options.in_batch else options.dtype)
        options = replace(options, dtype=dtype, half=False)
    defaults = Options()
    options = replace(options, **{name: getattr(defaults, name) for name in dropped})
    return checkpoint, Job(options, job.progress, job.spool_folder)


def _is_constant_schedule(checkpoint: Checkpoint, options: Options) -> bool:
    """Its burnpack is empty, like that of an optimizer before its first step."""
    if checkpoint or checkpoint.scalars or checkpoint.record:
        return False
    named = options.lr_schedule == "constant" and not options.in_batch
    return named or bool(_SCHEDULER.search(os.path.basename(checkpoint.path)))


def schedule_of(checkpoint: Checkpoint) -> schedulers.State:
    if not checkpoint.record:
        return schedulers.in_scalars(checkpoint.scalars)
    release = checkpoint.release or DEFAULT_FOR_RECORDS
    is_bincode = (checkpoint.format or "").startswith("bin")
    return schedulers.in_record(checkpoint.record.item, release, is_bincode)


def _scheduler(checkpoint: Checkpoint, target: Target, options: Options) -> Checkpoint:
    record, to_record = checkpoint.record, target.format.family == "record"
    if not (record or to_record):
        return checkpoint
    if record and to_record and not isinstance(record.item, int):
        is_tuple = isinstance(record.item, list)
        if target.keeps_layout or (is_tuple and target.release.minor < schedulers.BARE_SINCE):
            return checkpoint
    state = schedule_of(checkpoint)
    # One batch can hold runs with several schedulers, of which some tell their own kind.
    if len(state.kinds) > 1 or not options.in_batch or options.lr_schedule in state.kinds:
        state = schedulers.narrowed(state, options.lr_schedule)
    elif options.lr_schedule:
        checkpoint.notices.add(
            f"--lr-schedule was not used: this record tells that it is {state.kinds[0]}"
        )
    if not to_record:
        schedulers.notice_changes(state, checkpoint)
        scalars = schedulers.as_scalars(state)
        return replace(
            checkpoint, scalars=scalars, metadata={}, record=None, envelope=None, schema=None
        )
    schedulers.notice_lost_settings(checkpoint)
    item = schedulers.as_item(state, target.release, target.format.module == "bincode")
    return replace(
        checkpoint,
        record=replace(record, item=item) if record else Record(item),
        scalars=dict(name_contents(item).values),
        schema=None,
    )


def models_named_like(path: str) -> list[str]:
    """The files that are to `path` as a trainer's `model-3` is to its `optim-3`."""
    folder, name = os.path.split(path)
    if not _OPTIMIZER.search(name):
        return []
    name = _OPTIMIZER.sub("model", name)
    stem = next((name[: -len(end)] for end in _ENDINGS if name.lower().endswith(end)), name)
    names = dict.fromkeys([name, *(stem + ending for ending in _ENDINGS)])
    return list(filter(os.path.isfile, (os.path.join(folder, each) for each in names)))


def _shared_start(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second))))


def _candidates(path: str, options: Options) -> Iterator[str]:
    """Ids are random, so a wrong guess costs time and nothing else."""
    yield from (alike := models_named_like(path))
    if is_path(options.schema) and name_of(options.schema).lower().endswith(_ENDINGS):
        yield name_of(options.schema)
    if not os.path.isfile(path):
        return
    folder, own = os.path.split(path)
    try:
        names = [name for name in os.listdir(folder or ".") if name.lower().endswith(_ENDINGS)]
    except OSError:
        return
    names = [n for n in names if n != own and not (_OPTIMIZER.search(n) or _SCHEDULER.search(n))]
    names.sort(key=lambda name: (-_shared_start(name, own), "model" not in name, name))
    others = (os.path.join(folder, name) for name in names)
    yield from islice((o for o in others if o not in alike and os.path.isfile(o)), _MOST_GUESSES)


def _paths_in(path: str, wanted: set[int], job: Job) -> dict[int, str]:
    """The names that the job's options give to the model's parameters."""
    with read(path, job) as model:
        if model.kind in ("optimizer", "scheduler") or wanted.isdisjoint(
            tensor.param_id for tensor in model.values()
        ):
            return {}
        if model.positional:
            raise SchemaError("it is bincode, which has no names", hint="Pass --schema")
        converted = change_names(model, job)[0] if job.options.in_batch else labelled(model)
        converted = retargeting.with_current_fields(converted, job.options.limits)
    spelled = with_raw_prefixes if model.envelope else str
    return {t.param_id: spelled(name) for name, t in converted.items() if t.param_id is not None}


def _parameter_paths(checkpoint: Checkpoint, job: Job) -> dict[int, str]:
    """Burn 0.22 needs them to match a parameter's state to a group that is chosen by path."""
    wanted, reason = optimizers.owners(checkpoint), None
    paths: dict[int, str] = {}
    for candidate in _candidates(checkpoint.path, job.options) if wanted else ():
        try:
            paths = _paths_in(candidate, wanted, job)
        except BurnstoreError as error:
            if candidate in models_named_like(checkpoint.path):
                reason = reason or f"{os.path.basename(candidate)} was not usable ({error.cause})"
        if paths.keys() & wanted:
            break
    if missing := wanted - paths.keys():
        reason = "the model lacks their ids" if paths else reason
        checkpoint.notices.add(
            f"the paths of {counted(len(missing), 'parameter')} are left out, because"
            f" {reason or 'no model with these ids lies beside this file'}; Burn needs them only"
            " for optimizer groups that are chosen by path"
        )
    return paths
