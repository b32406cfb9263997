"""One file of a batch, as a worker does it, wherever that worker runs."""

import os
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from ..core.errors import BurnstoreError, ExistingFileError, NotACheckpointError
from ..pipeline.doors import Report, write
from ..pipeline.index import read_index
from ..pipeline.options import Options
from ..streams.locations import LocalPath, locate
from ..streams.sources import Progress
from .finding import promises_checkpoint
from .journal import Entry, Journal


@dataclass(frozen=True)
class Order:
    """What all the files of a batch share."""

    out_dir: str
    options: Options
    options_digest: str
    nonce: bytes = field(default_factory=lambda: os.urandom(8))
    """So that an executor which caches, as Dask's does, takes no run for an earlier one."""

    @property
    def ending(self) -> str:
        assert self.options.to
        return self.options.to.label


@dataclass(frozen=True)
class Task:
    source: str
    output: str
    """The journal's name for the destination."""
    size: int
    origin: str
    """The journal's name for the source, which does not depend on the current folder."""
    inputs_digest: str
    copies: bool = False
    replaces: bool = False
    """Whether a file in the destination's place is the batch's own, and out of date."""
    blocked: str | None = None
    """Why a file that was already there is not the batch's to replace."""

    def destination(self, order: Order) -> str:
        return os.path.join(order.out_dir, *self.output.split("/"))

    def is_done(self, order: Order, entry: Entry) -> bool:
        made_from = entry.source, entry.inputs, entry.options
        return made_from == (self.origin, self.inputs_digest, order.options_digest) and (
            entry.verified or not order.options.verify
        )

    def failure(self, order: Order, cause: str, hint: str) -> Report:
        error = BurnstoreError(cause, path=self.source, hint=hint)
        return Report(self.source, self.destination(order), "failed", error=str(error))


Event = tuple[Task, Report | float]
"""A task's report, or before that the share of it that is done."""
Events = Generator[Event, None, None]


def why_not_a_checkpoint(path: str, options: Options) -> str | None:
    """Why a batch may pass over a file: None for a checkpoint, even a damaged one."""
    if not promises_checkpoint(path):
        try:
            read_index(locate(path), options).close()
        except NotACheckpointError as error:
            return error.cause
        except BurnstoreError:
            pass
    return None


def ignored(source: str, reason: str) -> Report:
    return Report(source, None, "ignored", notices=[reason])


def run_task(order: Order, task: Task, progress: Progress | None = None) -> Report:
    """Converts one file. Whatever goes wrong fails this file alone."""
    started = time.perf_counter()
    try:
        report = _convert(order, task, progress)
    except BurnstoreError as error:
        if isinstance(error, NotACheckpointError) and not promises_checkpoint(task.source):
            report = ignored(task.source, error.cause)
        else:
            report = Report(task.source, task.destination(order), "failed", error=str(error))
    except Exception as error:
        report = task.failure(order, f"unexpected {error!r}", "Please report this as a bug")
    return replace(report, seconds=time.perf_counter() - started)


def _copy(
    path: str, destination: str, options: Options, enter: Callable[[os.stat_result], None]
) -> Report:
    if options.dry_run:
        return Report(path, destination, "planned", plan=["would copy it"])
    with (
        closing(locate(path).open()) as source,
        LocalPath(destination).create(options.overwrite, options.sync) as draft,
    ):
        for offset in range(0, source.size, 1 << 20):
            draft.sink.write(source.read(offset, min(1 << 20, source.size - offset)))
        enter(draft.status())
        return Report(path, destination, "copied", 0, source.size, source.size, 0, draft.commit())


def _convert(order: Order, task: Task, progress: Progress | None) -> Report:
    options, destination = order.options, task.destination(order)
    journal = Journal(order.out_dir, options.sync)

    def enter(status: os.stat_result) -> None:
        made_from = task.origin, task.inputs_digest, order.options_digest
        entry = Entry(task.output, status.st_size, status.st_mtime_ns, *made_from, options.verify)
        journal.append(entry)

    if task.replaces:
        options = replace(options, overwrite=True)
    try:
        if task.copies:
            return _copy(task.source, destination, options, enter)
        return write(
            locate(task.source), locate(destination), replace(options, progress=progress), enter
        )
    except ExistingFileError as error:
        if reason := why_not_a_checkpoint(task.source, options):
            return ignored(task.source, reason)
        # A worker that was given up for lost may have finished this very task.
        entries = [] if task.blocked else journal.read().get(task.output, [])
        with suppress(OSError):
            status = os.stat(destination)
            if any(entry.describes(status) and task.is_done(order, entry) for entry in entries):
                return Report(task.source, destination, "done")
        error.cause = task.blocked or error.cause
        raise
