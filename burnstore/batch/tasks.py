"""What a worker is told: the order that all files share, and one file's task."""

import os
from collections.abc import Generator
from dataclasses import dataclass, field, replace

from ..core.errors import BurnstoreError
from ..core.wording import speaks_flags
from ..locations.nodes import Node, NodeStatus
from ..pipeline.doors import Report
from ..pipeline.options import Options
from .journal import Entry


@dataclass(frozen=True)
class Order:
    """What all the files of a batch share."""

    out: Node
    options: Options
    options_digest: str
    speaks_flags: bool = field(default_factory=speaks_flags)
    nonce: bytes = field(default_factory=lambda: os.urandom(8))
    """So that an executor which caches, as Dask's does, takes no run for an earlier one."""

    @property
    def ending(self) -> str:
        assert self.options.to
        return self.options.to.label

    def quote(self, error: Exception) -> str:
        """An error that is not ours, without any secret that it may hold."""
        from ..locations.secrets import scrub

        return scrub(repr(error), "", self.options.storage_options)


@dataclass(frozen=True)
class Output:
    """A file that a task may write."""

    node: Node
    journal: Node
    """The folder whose journal is to record it."""
    entry: Entry
    """What to record, but for what only the finished file shows."""
    before: NodeStatus | None = None
    """What was in its place when the batch began. Nothing else is ever replaced."""
    in_place: bool = False
    """Whether that is the source itself."""
    refusal: tuple[str, str] | None = None
    """The cause and the way out, if what is in its place must stay."""

    def is_made_by(self, entry: Entry) -> bool:
        """Whether an entry for the file that is there now leaves nothing to do."""
        wanted = self.entry
        if self.in_place:  # the source is gone, so nothing is left to compare it with
            return entry.options == wanted.options
        return (entry.source, entry.inputs, entry.options) == (
            (wanted.source, wanted.inputs, wanted.options)
        ) and (entry.verified or not wanted.verified)


@dataclass(frozen=True, eq=False)
class Task:
    source: Node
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
    models: tuple[str, ...] = ()
    """The files beside it that may be its model, if it is an optimizer."""
    model_is_converted: bool = False
    """Whether that model already has the names that it is to have."""

    @property
    def outputs(self) -> list[Output]:
        return [each for each in (self.output, self.copy) if each]

    def failure(self, cause: str, hint: str) -> Report:
        return self.failed(BurnstoreError(cause, path=self.source.name, hint=hint))

    def failed(self, error: BurnstoreError, output: Output | None = None) -> Report:
        destination = (output or self.outputs[0]).node.name
        return Report(self.source.name, destination, "failed", error=str(error))

    def portable(self) -> "Task":
        """With whole paths, since another's worker has a current folder of its own."""
        output, copy = (
            each and replace(each, node=each.node.absolute(), journal=each.journal.absolute())
            for each in (self.output, self.copy)
        )
        return replace(self, source=self.source.absolute(), output=output, copy=copy)

    def as_given(self, report: Report) -> Report:
        """A report on the portable task, with the paths that the user gave."""
        names = {each.node.absolute().name: each.node.name for each in self.outputs}
        return replace(
            report, source=self.source.name, destination=names.get(report.destination or "")
        )


@dataclass(frozen=True)
class CopyReport(Report):
    """What became of a file that is no checkpoint, and is copied."""


Event = tuple[Task, Report | float]
"""A task's report, or before that the share of it that is done."""
Events = Generator[Event, None, None]


def ignored(source: Node, reason: str) -> Report:
    return Report(source.name, None, "ignored", notices=[reason])


def done(task: Task, output: Output, entry: Entry) -> Report:
    """The report on an output that an earlier run made."""
    kind = CopyReport if output is task.copy else Report
    return entry.recall(kind(task.source.name, output.node.name, "done"))
