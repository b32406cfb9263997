"""The files of a batch, as a worker does them, wherever that worker runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from ..core.errors import BurnstoreError, ExistingFileError, FileAccessError, NotACheckpointError
from ..locations.base import Location
from ..locations.preloaded import Preloaded, preload
from ..pipeline.doors import write
from ..pipeline.job import Job
from ..pipeline.layouts import Layouts
from ..pipeline.neighbours import Neighbours
from ..pipeline.outcome import Report
from ..pipeline.parts import SeveralPartsError
from ..streams.atomic import Replacement
from ..streams.sources import Progress
from .commits import Finished, commit, require_as_before
from .comparing import ExistingOutput, OutputDiffersError
from .journal import Journal, JournalEntry, checksum_of, describing
from .pending import Pending
from .tasks import CopyReport, Order, Output, Referral, Task, done, ignored
from .triage import (
    METRIC,
    NO_WEIGHTS,
    excuse,
    is_pytorchs,
    why_not_a_checkpoint,
    why_not_burns,
    why_unreadable,
)

Writer = Callable[[Location, Job, Neighbours], Report]
_COPY_STEP = 1 << 20
_LONGEST_HELD_SECONDS = 0.5
"""About as much work as a kill can undo, beyond the file at hand."""


class BatchWorker:
    """Does one group of tasks after another, and remembers the layouts that it has met."""

    def __init__(self, order: Order) -> None:
        self._order, self._layouts = order, Layouts()

    def __call__(self, tasks: Sequence[Task], progress: Progress | None) -> Iterator[list[Report]]:
        """Yields the tasks' reports in order, as many at a time as were committed together."""
        job, left = replace(self._order.job, progress=progress), list(reversed(tasks))
        while left:
            deadline = time.monotonic() + _LONGEST_HELD_SECONDS
            with ExitStack() as drafts:
                results = [self._attempt(left.pop(), job, drafts)]
                while left and time.monotonic() < deadline:
                    results.append(self._attempt(left.pop(), job, drafts))
                reports = self._settle(results, job)
            yield reports

    def _attempt(self, task: Task, job: Job, drafts: ExitStack) -> Report | Finished:
        """Converts or copies one file. Whatever goes wrong fails this file alone."""
        started, output = time.perf_counter(), task.output
        if task.part is not None:
            job = job.with_policy(part=task.part)
        try:
            source = preload(task.source, task.size)
            result = _convert(task, source, job, drafts, self._layouts)
            if isinstance(result, str) and (output := task.copy):
                result = _make(task, output, job, partial(_copy, source), drafts)
            if isinstance(result, Finished):
                return result
            report = ignored(task.source, result) if isinstance(result, str) else result
        except SeveralPartsError as error:
            report = Referral(task.source.name, None, "referred", parts=tuple(error.keys))
        except Exception as error:
            report = self._report_on(error, task, output, job)
        return replace(report, seconds=report.seconds or time.perf_counter() - started)

    def _settle(self, results: list[Report | Finished], job: Job) -> list[Report]:
        """Commits the files among the results, and returns a report for each result."""
        files = [each for each in results if isinstance(each, Finished)]
        outcomes = dict(zip(files, commit(files, job.options.sync), strict=True))

        def report_on(file: Finished) -> Report:
            if isinstance(outcome := outcomes[file], Exception):
                return self._report_on(outcome, file.task, file.output, job)
            return outcome

        return [report_on(each) if isinstance(each, Finished) else each for each in results]

    def _report_on(self, error: Exception, task: Task, output: Output | None, job: Job) -> Report:
        if not isinstance(error, BurnstoreError):
            return task.failure(
                f"unexpected {self._order.quote(error)}", "Please report this as a bug"
            )
        if isinstance(error, ExistingFileError) and output and not output.refusal:
            with suppress(BurnstoreError):
                if entry := _made_meanwhile(task, output, job):
                    return done(task, output, entry)
        return task.failed(error, output)


def run_task(order: Order, task: Task) -> Report:
    """Does a single task, for workers that are not ours."""
    ((report,),) = BatchWorker(order)([task], None)
    return report


def why_not_converted(task: Task, job: Job) -> str | None:
    """Says why the task's source is no checkpoint, if it is none. Nothing is written."""
    if task.is_metric:
        return METRIC
    if task.is_trainers and is_pytorchs(task.source):
        return NO_WEIGHTS
    return None if task.was_checkpoint else why_not_a_checkpoint(task.source, job)


def _convert(
    task: Task, source: Location, job: Job, drafts: ExitStack, layouts: Layouts
) -> Report | Finished | str:
    """Returns what became of a checkpoint, or else the reason why the file is none."""
    output = task.output
    is_doubtful = not output or output.refusal or task.is_trainers
    if is_doubtful and (reason := why_not_converted(task, job)):
        return reason
    if not output:
        return ignored(task.source, task.instead)
    if job.policy.upgrades and not task.was_checkpoint and (reason := why_not_burns(source)):
        return reason
    is_cheap_to_ask = isinstance(source, Preloaded) and not task.was_checkpoint
    if is_cheap_to_ask and (reason := why_unreadable(source)):
        return reason
    try:
        return _make(task, output, job, partial(write, source, layouts=layouts), drafts)
    except NotACheckpointError as error:
        if task.was_checkpoint:
            raise
        return excuse(source, error)


def _make(
    task: Task, output: Output, job: Job, writer: Writer, drafts: ExitStack
) -> Report | Finished:
    if output.is_compared and (entry := _adopt_if_equal(task, output, job, writer)):
        return done(task, output, entry)
    if output.is_original and task.part is None:
        return Referral(task.source.name, None, "referred")
    if output.refusal:
        raise ExistingFileError(output.refusal[0], path=output.place.name, hint=output.refusal[1])
    return _write(task, output, job, writer, drafts)


def _made_meanwhile(task: Task, output: Output, job: Job) -> JournalEntry | None:
    """Another batch, or a worker that was given up for lost, may have finished this very task."""
    entries = Journal(output.journal.fresh()).read().get(output.entry.output, [])
    current = describing(entries, output.place, output.place.fresh().peek())
    return next((each for each in current if output.is_made_by(each, task.neighbours(job))), None)


def _adopt_if_equal(task: Task, output: Output, job: Job, writer: Writer) -> JournalEntry | None:
    """Enters the file in the output's place as done, if it has the bytes that would be written."""
    assert output.before
    neighbours = task.neighbours(job)
    try:
        existing = output.place.open()
    except FileAccessError:  # then it is replaced or refused, as one that differs is
        return None
    with closing(existing):
        destination = ExistingOutput(output.place, existing)
        try:
            report = writer(destination, job, neighbours)
        except OutputDiffersError:
            return None
    checksum = f"{destination.sink.sum:08x}" if output.place.is_remote else ""
    entry = output.entry.completed(report, output.before, neighbours.digests, checksum)
    if not job.options.dry_run:
        require_as_before(output)
        Journal(output.journal.fresh(), job.options.sync).append(entry)
    return entry


def _write(
    task: Task, output: Output, job: Job, writer: Writer, drafts: ExitStack
) -> Report | Finished:
    """Writes an output, and leaves it without a name among the `drafts`."""
    if output.in_place:
        require_as_before(output)
    # The checksum tells an upload that has no stamp yet, and a replaced source after a `touch`.
    sums, neighbours = output.in_place or output.place.is_remote, task.neighbours(job)
    with ExitStack() as stack:
        pending = stack.enter_context(Pending(output.place.fresh(), bool(output.before), sums))
        report = writer(pending, job, neighbours)
        if job.options.dry_run:
            return report
        status = pending.final_status()
        entry = output.entry.completed(report, status, neighbours.digests, pending.checksum)
        if isinstance(pending.draft, Replacement):
            pending.draft.start_syncing_if_large()
        drafts.push(stack.pop_all())
    return Finished(task, output, pending.draft, entry, report)


def _copy(file: Location, destination: Location, job: Job, _neighbours: Neighbours) -> Report:
    started, options = time.perf_counter(), job.options
    spool_folder = destination.check_writable(options.overwrite, options.verify)
    with closing(file.open(spool_folder)) as source:
        size = source.size
        if options.dry_run and not destination.only_compares:
            plan = ["would copy it"]
            return CopyReport(file.name, destination.name, "planned", bytes_read=size, plan=plan)
        with destination.create(options.overwrite, options.sync, options.verify) as draft:
            if isinstance(destination, Pending):
                file.hand_on_permissions(destination.draft)
            for chunk in source.chunks(_COPY_STEP):
                draft.sink.write(chunk)
                if job.progress:
                    job.progress("copying", draft.sink.size, source.size)
            if options.verify:
                with closing(draft.read_back()) as written:
                    if checksum_of(written) != checksum_of(source):
                        cause = "the copy does not read back as it was written"
                        raise BurnstoreError(cause, path=destination.name, hint="Check the disk")
            source.require_unchanged()
            draft.commit()
    seconds = time.perf_counter() - started
    return CopyReport(file.name, destination.name, "copied", 0, size, size, seconds)
