"""One file of a batch, as a worker does it, wherever that worker runs."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from ..core.errors import BurnstoreError, ExistingFileError, FileAccessError, NotACheckpointError
from ..locations.base import Location, Status
from ..pipeline.doors import Report, write
from ..pipeline.job import Job
from ..pipeline.neighbours import Neighbours
from ..pipeline.parts import SeveralPartsError
from ..streams.sources import Progress
from .comparing import ExistingOutput, OutputDiffersError
from .journal import Journal, JournalEntry, checksum_of, describing
from .pending import Pending
from .tasks import CopyReport, Order, Output, Referral, Task, done, ignored
from .triage import NO_WEIGHTS, excuse, is_pytorchs, why_not_a_checkpoint, why_not_burns

Writer = Callable[[Location, Job, Neighbours], Report]
_COPY_STEP = 1 << 20


def run_task(order: Order, task: Task, progress: Progress | None = None) -> Report:
    """Converts or copies one file. Whatever goes wrong fails this file alone."""
    started, job = time.perf_counter(), replace(order.job, progress=progress)
    job, output = job.with_policy(part=task.part), task.output
    try:
        result = _convert(task, job)
        if isinstance(result, str) and (output := task.copy):
            result = _make(task, output, job, partial(_copy, task.source))
        report = ignored(task.source, result) if isinstance(result, str) else result
    except SeveralPartsError as error:
        report = Referral(task.source.name, None, "referred", parts=tuple(error.keys))
    except BurnstoreError as error:
        report = task.failed(error, output)
    except Exception as error:
        report = task.failure(f"unexpected {order.quote(error)}", "Please report this as a bug")
    return replace(report, seconds=report.seconds or time.perf_counter() - started)


def why_not_converted(task: Task, job: Job) -> str | None:
    """Says why the task's source is no checkpoint, if it is none. Nothing is written."""
    if task.is_trainers and is_pytorchs(task.source):
        return NO_WEIGHTS
    return None if task.was_checkpoint else why_not_a_checkpoint(task.source, job)


def _convert(task: Task, job: Job) -> Report | str:
    """Returns the report on a checkpoint, or else the reason why the file is none."""
    source, output = task.source, task.output
    is_doubtful = not output or output.refusal or task.is_trainers
    if is_doubtful and (reason := why_not_converted(task, job)):
        return reason
    if not output:
        return ignored(task.source, task.instead)
    if job.policy.upgrades and not task.was_checkpoint and (reason := why_not_burns(source)):
        return reason
    try:
        return _make(task, output, job, partial(write, source))
    except NotACheckpointError as error:
        if task.was_checkpoint:
            raise
        return excuse(source, error)


def _make(task: Task, output: Output, job: Job, writer: Writer) -> Report:
    journal = Journal(output.journal.fresh(), job.options.sync)
    if output.is_compared and (entry := _adopt_if_equal(task, output, journal, job, writer)):
        return done(task, output, entry)
    if output.is_original and task.part is None:
        return Referral(task.source.name, None, "referred")
    if output.refusal:
        raise ExistingFileError(output.refusal[0], path=output.place.name, hint=output.refusal[1])
    try:
        return _write(task, output, journal, job, writer)
    except ExistingFileError:
        # Another batch, or a worker that was given up for lost, may have finished this very task.
        entries = journal.read().get(output.entry.output, [])
        for entry in describing(entries, output.place, output.place.fresh().peek()):
            if output.is_made_by(entry, task.neighbours(job)):
                return done(task, output, entry)
        raise


def _entry_for(
    output: Output, report: Report, neighbours: Neighbours, status: Status, checksum: str
) -> JournalEntry:
    return replace(
        output.entry.with_report(report),
        size=status.size,
        mtime_ns=status.stamp or 0,
        fingerprint=output.entry.fingerprint | neighbours.digests,
        written_ns=time.time_ns(),
        checksum=checksum,
    )


def _adopt_if_equal(
    task: Task, output: Output, journal: Journal, job: Job, writer: Writer
) -> JournalEntry | None:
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
    entry = _entry_for(output, report, neighbours, output.before, checksum)
    if not job.options.dry_run:
        _require_as_before(output)
        journal.append(entry)
    return entry


def _write(task: Task, output: Output, journal: Journal, job: Job, writer: Writer) -> Report:
    """Writes an output, and enters it in the journal just before it takes its name."""
    if output.in_place:
        _require_as_before(output)
    # The checksum tells an upload that has no stamp yet, and a replaced source after a `touch`.
    sums, neighbours = output.in_place or output.place.is_remote, task.neighbours(job)
    with Pending(output.place.fresh(), bool(output.before), sums) as pending:
        report = writer(pending, job, neighbours)
        if job.options.dry_run:
            return report
        promised = pending.final_status()
        entry = _entry_for(output, report, neighbours, promised, pending.checksum)
        _require_as_before(output)
        journal.append(entry)
        pending.draft.last_check = partial(_require_as_before, output)
        notices = pending.draft.commit()
    is_unstamped = promised.stamp is None
    if is_unstamped and (status := output.place.fresh().peek()) and status.size == promised.size:
        with suppress(BurnstoreError):  # without it, the next run reads the output to know it
            journal.amend(replace(entry, mtime_ns=status.stamp or 0))
    return replace(report, notices=[*report.notices, *notices])


def _require_as_before(output: Output) -> None:
    now = output.before and output.place.fresh().peek()
    if output.before and now and now.version != output.before.version:
        raise ExistingFileError(
            "something else wrote this file after the batch began",
            path=output.place.name,
            hint="Run the batch again",
        )


def _copy(file: Location, destination: Location, job: Job, _neighbours: Neighbours) -> Report:
    started, options = time.perf_counter(), job.options
    spool_folder = destination.check_writable(options.overwrite, options.verify)
    with closing(file.open(spool_folder)) as source:
        report = CopyReport(file.name, destination.name, "planned", bytes_read=source.size)
        if options.dry_run and not destination.only_compares:
            return replace(report, plan=["would copy it"])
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
    return replace(report, status="copied", bytes_written=source.size, seconds=seconds)
