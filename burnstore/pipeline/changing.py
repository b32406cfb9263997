"""The transforms that the options ask for, in their one order."""

from collections.abc import Sequence

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.releases import DEFAULT_FOR_RECORDS
from ..schema.fitting import best_fit
from ..schema.inference import tree_of
from ..schema.kinds import with_kinds
from ..schema.types import Schema
from ..transforms import casting, naming
from .reading import Job, labelled


def checked(checkpoint: Checkpoint, schemas: Sequence[Schema], job: Job) -> Checkpoint:
    """Refuses tensors that do not fit the user's schema, and takes its kinds."""
    tree = tree_of(checkpoint, job.options.limits)
    release = checkpoint.release or DEFAULT_FOR_RECORDS
    result = best_fit(schemas, tree, checkpoint, release).require()
    return with_kinds(checkpoint, result.kinds)


def change_names(
    checkpoint: Checkpoint, job: Job, with_kinds_known: bool = True
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Selects, renames and changes layout. Also returns the schemas that describe the result.

    A schema describes the Burn side: the source where it named a bincode record or where the
    result is PyTorch's, and the result otherwise. Renames act on PyTorch's names.
    """
    options = job.options
    schemas = () if checkpoint.schema or options.to_pytorch else job.schemas
    if with_kinds_known or options.half or options.to_pytorch or options.from_pytorch:
        checkpoint = labelled(checkpoint)
    if options.to_pytorch and job.schemas and not checkpoint.schema:
        checkpoint = checked(checkpoint, job.schemas, job)
    if options.include or options.exclude:
        checkpoint = naming.select(checkpoint, options.include, options.exclude)
    if options.kind and not options.from_pytorch:
        from ..transforms.pytorch import with_declared_kinds

        checkpoint = with_declared_kinds(checkpoint, options.kind)
    if options.to_pytorch:
        from ..transforms.pytorch import to_pytorch

        checkpoint = to_pytorch(checkpoint, options.kind, options.fuse)
    if options.rename:
        checkpoint = naming.rename(checkpoint, options.rename)
    if options.from_pytorch:
        from ..transforms.pytorch import from_pytorch

        checkpoint, schemas = from_pytorch(checkpoint, options.kind, schemas)
    if schemas:
        checkpoint = checked(checkpoint, schemas, job)
    return checkpoint, schemas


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
        from ..transforms.half import narrowed_by_default

        covered = narrowed_by_default(checkpoint)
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
