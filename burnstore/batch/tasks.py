"""What a worker is told: the order that all files share, and one file's task."""

import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from ..core.errors import BurnstoreError
from ..core.frozen import frozen
from ..locations.base import Location, Status
from ..pipeline.job import Job
from ..pipeline.neighbours import Neighbours
from ..pipeline.options import Options
from ..pipeline.outcome import Report
from .journal import JournalEntry


@frozen
class Order:
    """What all the files of a batch share."""

    out: Location
    job: Job
    fingerprint: str
    nonce: bytes = field(default_factory=lambda: os.urandom(8))
    """So that an executor which caches, as Dask's does, takes no run for an earlier one."""

    @property
    def options(self) -> Options:
        return self.job.options

    @property
    def upgrades(self) -> bool:
        return self.job.policy.upgrades

    @property
    def ending(self) -> str:
        assert self.options.to
        return self.options.to.label

    def quote(self, error: Exception) -> str:
        """Describes an error that is not ours, without any secret that it may hold."""
        from ..locations.secrets import scrub

        return scrub(repr(error), "", self.options.storage_options)


@frozen
class Output:
    """A file that a task may write."""

    place: Location
    journal: Location
    """The folder whose journal is to record it."""
    entry: JournalEntry
    """What to record, but for what only the finished file shows."""
    before: Status | None = None
    """What was in its place when the batch began. Nothing else is ever replaced."""
    in_place: bool = False
    """Whether that is the source itself."""
    refusal: tuple[str, str] | None = None
    """The cause and the way out, if what is in its place must stay."""
    is_compared: bool = False
    """Whether what is in its place may have the very bytes that would be written."""
    is_original: bool = False
    """Whether what is in its place is the user's own file, unless it has those bytes."""

    def has_job_of(self, entry: JournalEntry) -> bool:
        """Whether an output whose source is gone was made as this one would be."""
        return entry.migrated or entry.fingerprint.get("job") == self.entry.fingerprint["job"]

    def is_made_by(self, entry: JournalEntry, neighbours: Neighbours) -> bool:
        """Whether an entry for the file that is there now leaves nothing to do."""
        wanted = self.entry
        if self.in_place:  # the source is gone, so nothing is left to compare it with
            return self.has_job_of(entry) and (entry.source == wanted.source or not entry.migrated)
        if (
            entry.migrated
            or entry.source != wanted.source
            or (wanted.verified and not entry.verified)
        ):
            return False
        if entry.fingerprint == wanted.fingerprint:
            return True
        present = {
            fact: wanted.fingerprint.get(fact) or neighbours.digest_of(fact)
            for fact in entry.fingerprint
        }
        return entry.fingerprint == present | wanted.fingerprint


@dataclass(eq=False, repr=False)
class Task:
    """One source, which is equal only to itself."""

    source: Location
    size: int
    output: Output | None
    """Where it goes if it is a checkpoint."""
    copy: Output | None = None
    """Where it goes if it is none."""
    instead: str = ""
    """Why a checkpoint has no output."""
    was_checkpoint: bool = False
    """Whether an earlier run converted it, so that it cannot be passed over now."""
    is_trainers: bool = False
    """Whether a PyTorch file of this name holds no weights."""
    is_metric: bool = False
    """Whether it is a `Learner`'s log, by its name and its place."""
    models: Sequence[str] = ()
    """The files beside it that may be its model, if it is an optimizer."""
    model_is_converted: bool = False
    """Whether that model already has the names that it is to have."""
    part: str | None = None
    """The part to take, if the source is a combined record."""

    @property
    def outputs(self) -> list[Output]:
        return [each for each in (self.output, self.copy) if each]

    def neighbours(self, job: Job) -> Neighbours:
        return Neighbours(self.source, self.models, self.model_is_converted, job.policy.crates)

    def failure(self, cause: str, hint: str) -> Report:
        return self.failed(BurnstoreError(cause, path=self.source.name, hint=hint))

    def failed(self, error: BurnstoreError, output: Output | None = None) -> Report:
        destination = (output or self.outputs[0]).place.name
        return Report(
            self.source.name, destination, "failed", error=str(error), questions=error.questions
        )

    def portable(self) -> "Task":
        """Returns the task with whole paths, since a worker may have another current folder."""
        output, copy = (
            each and replace(each, place=each.place.absolute(), journal=each.journal.absolute())
            for each in (self.output, self.copy)
        )
        return replace(self, source=self.source.absolute(), output=output, copy=copy)

    def as_given(self, report: Report) -> Report:
        """Gives a report on the portable task the paths that the user gave."""
        names = {each.place.absolute().name: each.place.name for each in self.outputs}
        return replace(
            report, source=self.source.name, destination=names.get(report.destination or "")
        )


class CopyReport(Report):
    """What became of a file that is no checkpoint, and is copied."""


@dataclass(frozen=True)
class Referral(Report):
    """A worker's word that a source needs other outputs than the one that it was given."""

    parts: tuple[str, ...] = ()
    """The keys of a combined record. With none, the output's name is that of an original."""


Event = tuple[Task, Report | float]
"""A task's report, or before that the share of it that is done."""
Events = Generator[Event, None, None]


def ignored(source: Location, reason: str) -> Report:
    return Report(source.name, None, "ignored", notices=[reason])


def done(task: Task, output: Output, entry: JournalEntry) -> Report:
    """Returns the report on an output that an earlier run made."""
    kind = CopyReport if output is task.copy else Report
    return kind(task.source.name, output.place.name, "done", **entry.recall())
