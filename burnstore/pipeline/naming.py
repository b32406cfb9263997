"""Reading a record that lacks its names or types, with a schema from what lies around it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.types import Schema
from ..core.errors import (
    BurnstoreError,
    FormatError,
    LimitError,
    NotACheckpointError,
    SchemaError,
)
from ..locations.base import Location
from ..training.optimizers import is_state
from .index import borrow, read_index
from .job import Job
from .neighbours import Neighbours
from .schemas import schema_of_checkpoint

Reader = Callable[[Job], Checkpoint]


def read_with_names(
    source: Location,
    job: Job,
    spool_folder: str | None,
    neighbours: Neighbours,
    needs_names: bool,
) -> Checkpoint:
    """Indexes a source. If the policy allows, what its bytes do not tell comes from its crate.

    Unless it `needs_names`, a bincode record that nothing fits is left with positions.
    """
    if not job.policy.crates:
        return read_index(source, job, spool_folder, neighbours)
    read = partial(read_index, source, spool_folder=spool_folder, neighbours=neighbours)
    try:
        plain = read(job)
    except (NotACheckpointError, LimitError):
        raise
    except (FormatError, SchemaError) as error:
        found = _read_by_neighbours(read, job, neighbours)
        if isinstance(found, Checkpoint):
            return found
        # A schema that the user gave is the one to report against.
        raise (error if job.schemas else found or error) from None
    if not _wants_schema(plain):
        return plain
    found = _read_by_neighbours(read, job, neighbours)
    if isinstance(found, Checkpoint):
        plain.close()
        return found
    if needs_names and plain.origin.positional and (misfit := found or neighbours.crate.error):
        plain.close()
        raise misfit
    return plain


def with_own_source(
    job: Job, checkpoint: Checkpoint, target: Target, neighbours: Neighbours | None
) -> tuple[Job, Job]:
    """Returns the job for the steps and that for the advice, with the crate's model if it fits.

    Advice names lines of the source, and skips what the source shows to be idle. The steps need it
    only for tuples, whose indices the stores of one release leave out of names.
    """
    origin, crates = checkpoint.origin, job.policy.crates
    if job.schemas or checkpoint.kind != "model" or not (crates and origin.release and neighbours):
        return job, job
    if origin.release.minor == target.release.minor or not origin.location:
        return job, job
    if checkpoint.schema:
        return job, replace(job, schemas=(checkpoint.schema,))
    has_indices = checkpoint.is_from_record or origin.release.counts_in_tuples
    needs_tuples = not (has_indices and target.release.counts_in_tuples)
    # Only what is asked of the neighbours enters the fingerprint.
    models = neighbours.crate if needs_tuples else crates.nearest(origin.location)
    from ..schema.fitting import Fitting

    for schemas in models.choices:
        with suppress(BurnstoreError):
            fit = Fitting(job.limits, None, ()).fit(borrow(checkpoint), schemas).require()
            fitted = replace(job, schemas=(fit.schema,))
            return fitted.with_policy(schema_must_fit=True) if needs_tuples else job, fitted
    return job, job


def _wants_schema(checkpoint: Checkpoint) -> bool:
    """Whether it lacks names, or is from before tensors had types."""
    origin = checkpoint.origin
    is_untyped = origin.release is not None and not origin.release.dtype_names
    return origin.positional or (is_untyped and not (checkpoint.schema or is_state(checkpoint)))


def _read_by_neighbours(
    read: Reader, job: Job, neighbours: Neighbours
) -> Checkpoint | BurnstoreError | None:
    """Returns the first reading that fits, or else why the nearest schema does not."""
    misfit = None
    for schemas in _schemas_around(neighbours):
        try:
            return read(replace(job, schemas=schemas))
        except (FormatError, SchemaError) as error:
            misfit = error if error.questions else misfit or error
            if error.questions:  # it fits in several ways, which a wider search would only hide
                break
    named = _read_by_twin(read, job, neighbours)
    return misfit if named is None else named


def _schemas_around(neighbours: Neighbours) -> Iterator[tuple[Schema, ...]]:
    yield from neighbours.crate.choices
    yield from neighbours.workspace.choices


def _read_by_twin(read: Reader, job: Job, neighbours: Neighbours) -> Checkpoint | None:
    """Takes the names of the same model in another format, if every parameter's id agrees."""
    for file in neighbours.twins:
        with suppress(BurnstoreError):
            with read_index(file, replace(job, schemas=())) as twin:
                schema = schema_of_checkpoint(twin, job.limits)
            named = read(replace(job, schemas=(schema,)))
            ids = {name: tensor.param_id for name, tensor in named.items()}
            if None not in ids.values() and ids == {n: t.param_id for n, t in twin.items()}:
                return named
            named.close()
    return None
