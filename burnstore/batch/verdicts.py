"""Looking at every checkpoint among files, globs and folders: `verify` and `inventory`."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ..core.errors import BurnstoreError, NotACheckpointError
from ..locations.base import Location
from ..pipeline.crates import NearbyCrates
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..reports.verdict import Verdict
from ..training.recognition import (
    TRAINERS_MARKS,
    is_trainers_state,
    kind_named,
    suggests_checkpoint,
)
from .groups import map_on_cores
from .triage import NO_WEIGHTS, excuse, is_pytorchs, why_not_burns
from .walk import Found, Projects, Reach, find, with_shards

if TYPE_CHECKING:
    from ..reports.inventory import Inventory, InventoryEntry

_Result = TypeVar("_Result")
_Reader = Callable[[Location, Job], _Result]
_File = tuple[Found, Collection[str]]
"""With the names beside it that mark the folder of a Hugging Face `Trainer`."""


def _read(
    found: Found, beside: Collection[str], job: Job, reader: _Reader[_Result]
) -> _Result | str:
    """Returns what the reader makes of a checkpoint, or else why the file is passed over."""
    file = found.place
    if found.passed_over and (found.is_alias or not found.named):
        return found.passed_over
    # An optimizer holds no weights either, but a run is lost with it.
    is_wanted = found.named or kind_named(file.basename) == "optimizer"
    if not is_wanted and is_trainers_state(file.basename, beside) and is_pytorchs(file):
        return NO_WEIGHTS
    if found.named and job.schemas:  # while a folder may hold other models than the schema's
        job = job.with_policy(schema_must_fit=True, crates=None)
    try:
        return reader(file, job)
    except NotACheckpointError as error:
        if found.named:
            raise
        return excuse(file, error)


def _look(
    reader: _Reader[_Result], file: _File, job: Job
) -> tuple[_Result | str | None, str | None]:
    """Returns what `_read` gives, or else an error."""
    found, beside = file
    try:
        return None if found.error else _read(found, beside, job, reader), found.error
    except BurnstoreError as error:
        return None, str(error)


def _lost(file: _File, cause: str) -> tuple[None, str]:
    return None, str(BurnstoreError(cause, path=file[0].place.name, hint="Try this file alone"))


def _survey(
    found: list[Found], job: Job, reader: _Reader[_Result], reads_tensors: bool
) -> Iterator[tuple[Found, _Result | str | None, str | None]]:
    """Yields each file with what `_read` gives, or else with an error."""
    job = job.with_policy(schema_must_fit=False, crates=NearbyCrates(job.options.root))
    marks: dict[str, set[str]] = {}
    for each in found:
        if each.place.basename in TRAINERS_MARKS:
            marks.setdefault(each.place.parent().name, set()).add(each.place.basename)
    files: list[_File] = [(each, marks.get(each.place.parent().name, ())) for each in found]
    look = partial(_look, reader)
    if reads_tensors:
        results = map_on_cores(look, files, lambda file: file[:1], job, _lost)
    else:
        results = [look(file, job) for file in files]
    return ((each, *result) for each, result in zip(found, results, strict=True))


def verify_many(paths: Iterable[object], job: Job) -> list[Verdict]:
    """A verdict on each file. Only one that is named, or named like one, must be a checkpoint."""
    from ..reports.verify import verify_file

    found, verdicts = find(job.locate(path).remembering() for path in paths), []
    for each, result, error in _survey(found, job, verify_file, reads_tensors=True):
        if result is None:
            result = Verdict(each.place.name, "failed", error=error)
        elif isinstance(result, str):
            result = Verdict(each.place.name, "ignored", notices=[result])
        verdicts.append(result)
    return verdicts


def _read_entry(stats: bool, file: Location, job: Job) -> "InventoryEntry":
    from ..reports.inventory import InventoryEntry

    with read(file, job.with_policy(reads_in_order=True)) as checkpoint:
        entry = InventoryEntry(
            file.name,
            checkpoint.format,
            checkpoint.kind,
            checkpoint.burn_version,
            sorted({str(tensor.dtype) for tensor in checkpoint.values()}),
            len(checkpoint),
        )
        if stats:
            from ..reports.verify import verify_checkpoint

            verdict = verify_checkpoint(checkpoint, job)
            faulty = (n for n in (*checkpoint, *checkpoint.scalars) if verdict.is_faulty(n))
            entry.non_finite = list(map(verdict.label_of, faulty))
    return entry


def take_inventory(paths: Iterable[object], job: Job, stats: bool) -> "Inventory":
    """Lists the checkpoints from their headers. Only with `stats` does it read their tensors."""
    from ..reports.inventory import Inventory, InventoryEntry

    places = [job.locate(path).remembering() for path in paths]
    found = with_shards(find(places, reach=Reach.FILES))
    inventory, projects = Inventory(), Projects(found)
    for each, entry, error in _survey(found, job, partial(_read_entry, stats), stats):
        if entry is None and not _is_stray(each):
            entry = InventoryEntry(each.place.name, error=error)
        if isinstance(entry, InventoryEntry):
            entry.bytes, entry.project = each.size, projects.of(each.place)
            inventory.append(entry)
    return inventory


def _is_stray(unreadable: Found) -> bool:
    """Whether it is an archive, a pickle or the like, which only begins as a checkpoint does."""
    if unreadable.named or unreadable.error or suggests_checkpoint(unreadable.place.basename):
        return False
    return why_not_burns(unreadable.place) is not None
