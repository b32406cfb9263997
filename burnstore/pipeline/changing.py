"""The transforms that the options ask for, in their one order."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.checkpoint import ORIGINS_KEY, Checkpoint
from ..core.dtypes import DType
from ..core.releases import DEFAULT_FOR_RECORDS
from ..schema.fitting import Fit, best_fit
from ..schema.inference import schema_of, tree_of
from ..schema.kinds import with_kinds
from ..schema.types import Schema
from ..transforms import casting, half, naming
from .options import Options
from .reading import Job, labelled

if TYPE_CHECKING:
    from ..transforms.pytorch import Evidence

_LARGEST_CONFIG = 16 << 20


def _fitted(checkpoint: Checkpoint, schemas: Sequence[Schema], job: Job) -> Fit:
    tree = tree_of(checkpoint, job.options.limits)
    release = checkpoint.release or DEFAULT_FOR_RECORDS
    return best_fit(schemas, tree, checkpoint, release).require()


def checked(checkpoint: Checkpoint, schemas: Sequence[Schema], job: Job) -> Checkpoint:
    """Refuses tensors that do not fit the user's schema, and takes its kinds."""
    return with_kinds(checkpoint, _fitted(checkpoint, schemas, job).kinds)


def config_beside(path: str) -> dict[str, Any]:
    """A Hugging Face model's config.json. It is only a clue, so a bad one is as good as none."""
    import json

    name = os.path.join(path if os.path.isdir(path) else os.path.dirname(path), "config.json")
    if not (os.path.exists(path) and os.path.isfile(name)):
        return {}
    try:
        with open(name, "rb") as file:
            config = json.loads(file.read(_LARGEST_CONFIG))
    except (OSError, ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def _selected(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    if not (options.include or options.exclude):
        return checkpoint
    if options.half:
        checkpoint = half.with_batch_norms_marked(checkpoint)
    return naming.select(checkpoint, options.include, options.exclude)


def _renamed(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    result = naming.rename(checkpoint, options.rename) if options.rename else checkpoint
    if result is checkpoint or ORIGINS_KEY not in result.metadata:
        return result
    from ..transforms.pytorch.moves import with_renamed_origins

    return with_renamed_origins(checkpoint, result)


def _evidence(whole: Checkpoint, selected: Checkpoint, options: Options) -> "Evidence":
    from ..transforms.pytorch import Evidence

    left_out = [tensor for name, tensor in whole.items() if name not in selected]
    config = {}
    if options.from_pytorch:
        config = config_beside(whole.path)
        for pattern, text in options.rename:
            left_out = [naming.renamed(each, pattern.sub(text, each.name)) for each in left_out]
    return Evidence(options.kind, left_out, config, options.limits, options.dry_run)


def _to_pytorch(whole: Checkpoint, job: Job) -> Checkpoint:
    from ..transforms.pytorch import TorchSchema, in_torch_layout, to_pytorch

    options, schema = job.options, whole.schema
    if job.schemas and isinstance(job.schemas[0], TorchSchema):
        schema = job.schemas[0]
    elif job.schemas and not (schema or in_torch_layout(whole)):
        result = _fitted(whole, job.schemas, job)
        whole, schema = with_kinds(whole, result.kinds), result.schema
    elif whole.record and not (schema or whole.positional):
        schema = schema_of(whole, options.limits)
    selected = _selected(whole, options)
    if options.dequantize:  # now, because a quantized matrix cannot be transposed
        selected = casting.dequantize(selected)
    evidence = _evidence(whole, selected, options)
    return _renamed(to_pytorch(selected, schema, evidence, options.fuse), options)


def change_names(
    checkpoint: Checkpoint, job: Job, with_kinds_known: bool = True
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Selects, renames and changes layout. Also returns the schemas that describe the result.

    A schema describes the Burn side: the source where it named a bincode record or where the
    result is PyTorch's, and the result otherwise. Renames act on PyTorch's names.
    """
    options = job.options
    if with_kinds_known or options.half or options.to_pytorch or options.from_pytorch:
        checkpoint = labelled(checkpoint)
    if options.to_pytorch:
        return _to_pytorch(checkpoint, job), ()
    schemas = () if checkpoint.schema else job.schemas
    selected = _selected(checkpoint, options)
    if options.from_pytorch:
        from ..transforms.pytorch import from_pytorch

        evidence = _evidence(checkpoint, selected, options)
        result, schemas = from_pytorch(_renamed(selected, options), schemas, evidence)
    elif options.kind:
        from ..transforms.pytorch import with_declared_kinds

        evidence = _evidence(checkpoint, selected, options)
        result = _renamed(with_declared_kinds(selected, evidence), options)
    else:
        result = _renamed(selected, options)
    return checked(result, schemas, job) if schemas else result, schemas


def change_types(checkpoint: Checkpoint, job: Job) -> Checkpoint:
    options = job.options
    if options.dequantize:
        checkpoint = casting.dequantize(checkpoint)
    is_state = checkpoint.kind == "optimizer"
    dtype = options.optimizer_dtype if is_state and options.optimizer_dtype else options.dtype
    if not (dtype or options.half):
        return checkpoint
    naming.notice_idle_globs(checkpoint, "--keep", options.keep)
    kept = naming.glob_matcher(options.keep)
    if dtype is None:
        # A schema says nothing of PyTorch's fused modules.
        complete = not options.to_pytorch and any(each.has_constants for each in job.schemas)
        covered = half.narrowed_by_default(checkpoint, kinds_complete=complete)
        covered |= {name for name, tensor in checkpoint.items() if tensor.kind == "Conv1D"}
        return casting.cast_floats(
            checkpoint,
            DType.F16,
            options.on_overflow,
            lambda tensor: tensor.name in covered and not kept(tensor.name),
        )
    only_widens = is_state and options.in_batch and not options.optimizer_dtype
    # f16 and bf16 each lose values of the other.
    width = dtype.itemsize if only_widens else 16
    return casting.cast_floats(
        checkpoint,
        dtype,
        options.on_overflow,
        lambda tensor: tensor.dtype.itemsize < width and not kept(tensor.name),
    )


def change(checkpoint: Checkpoint, job: Job, with_kinds_known: bool = True) -> Checkpoint:
    """Every transform, for a result that goes to no file."""
    return change_types(change_names(checkpoint, job, with_kinds_known)[0], job)
