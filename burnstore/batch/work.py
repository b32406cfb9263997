"""One file of a batch, as a worker does it, wherever that worker runs."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from ..core.errors import BurnstoreError, ExistingFileError, NotACheckpointError
from ..core.wording import speaking
from ..locations.nodes import Node
from ..pipeline.doors import Report, write
from ..pipeline.index import read_index
from ..pipeline.options import NAME_OPTIONS, Options
from ..pipeline.state import is_state
from ..streams.sources import Progress
from ..training.recognition import among_models
from ..transforms.renames import compile_rename
from .journal import Journal, checksum_of, describing
from .pending import Pending
from .tasks import CopyReport, Order, Output, Task, done, ignored
from .triage import NO_WEIGHTS, excuse, is_pytorchs, why_not_a_checkpoint

Writer = Callable[[Pending, Options], Report]
_COPY_STEP = 1 << 20


def run_task(order: Order, task: Task, progress: Progress | None = None) -> Report:
    """Converts or copies one file. Whatever goes wrong fails this file alone."""
    with speaking(order.speaks_flags):
        return _attempt(order, task, progress)


def _attempt(order: Order, task: Task, progress: Progress | None) -> Report:
    started, options = time.perf_counter(), replace(order.options, progress=progress)
    output = task.output
    try:
        result = _convert(task, options)
        if isinstance(result, str) and (output := task.copy):
            result = _make(task, output, options, partial(_copy, task.source))
        report = ignored(task.source, result) if isinstance(result, str) else result
    except BurnstoreError as error:
        report = task.failed(error, output)
    except Exception as error:
        report = task.failure(f"unexpected {order.quote(error)}", "Please report this as a bug")
    return replace(report, seconds=report.seconds or time.perf_counter() - started)


def why_not_converted(task: Task, options: Options) -> str | None:
    """Why the task's source is no checkpoint, found out without writing."""
    if task.is_trainers and is_pytorchs(task.source.location):
        return NO_WEIGHTS
    return None if task.was_checkpoint else why_not_a_checkpoint(task.source.location, options)


def _convert(task: Task, options: Options) -> Report | str:
    """The report on a checkpoint, or else why the file is none."""
    source, output = task.source.location, task.output
    is_doubtful = not output or output.refusal or task.is_trainers
    if is_doubtful and (reason := why_not_converted(task, options)):
        return reason
    if not output:
        return ignored(task.source, task.instead)
    try:
        with among_models(task.models):
            return _make(task, output, _options_for(task, options), partial(write, source))
    except NotACheckpointError as error:
        if task.was_checkpoint:
            raise
        return excuse(source, error)


def _options_for(task: Task, options: Options) -> Options:
    """An optimizer takes its paths from its model, and must not rename them a second time."""
    if task.model_is_converted and any(getattr(options, name) for name in NAME_OPTIONS):
        with read_index(task.source.location, options) as checkpoint:
            if is_state(checkpoint):
                # Paths are taken anew only under a rename, so one that changes nothing stays.
                unchanged = (compile_rename("^", ""),) * bool(options.rename)
                return replace(options.without(*NAME_OPTIONS), rename=unchanged)
    return options


def _make(task: Task, output: Output, options: Options, writer: Writer) -> Report:
    if output.refusal:
        raise ExistingFileError(output.refusal[0], path=output.node.name, hint=output.refusal[1])
    journal = Journal(output.journal.fresh(), options.sync)
    try:
        return _write(output, journal, replace(options, overwrite=bool(output.before)), writer)
    except ExistingFileError:
        # Another batch, or a worker that was given up for lost, may have finished this very task.
        entries = journal.read().get(output.entry.output, [])
        for entry in describing(entries, output.node, output.node.fresh().peek()):
            if output.is_made_by(entry):
                return done(task, output, entry)
        raise


def _write(output: Output, journal: Journal, options: Options, writer: Writer) -> Report:
    """Writes an output, and enters it in the journal just before it takes its name."""
    if output.in_place:
        _require_as_before(output)
    # The checksum tells an upload that has no stamp yet, and a replaced source after a `touch`.
    with Pending(output.node.location, sums=output.in_place or output.node.is_remote) as pending:
        report = writer(pending, options)
        if options.dry_run:
            return report
        size, stamp, _ = pending.final_status()
        entry = replace(
            output.entry.with_report(report),
            size=size,
            mtime_ns=stamp or 0,
            written_ns=time.time_ns(),
            checksum=pending.checksum,
        )
        _require_as_before(output)
        journal.append(entry)
        notices = pending.draft.commit()
    if stamp is None and (status := output.node.fresh().peek()) and status.size == size:
        with suppress(BurnstoreError):  # without it, the next run reads the output to know it
            journal.amend(replace(entry, mtime_ns=status.stamp or 0))
    return replace(report, notices=[*report.notices, *notices])


def _require_as_before(output: Output) -> None:
    now = output.before and output.node.fresh().peek()
    if output.before and now and now.version != output.before.version:
        raise ExistingFileError(
            "something else wrote this file after the batch began",
            path=output.node.name,
            hint="Run the batch again",
        )


def _copy(file: Node, destination: Pending, options: Options) -> Report:
    started = time.perf_counter()
    spool_folder = destination.check_writable(options.overwrite, options.verify)
    with closing(file.location.open(spool_folder)) as source:
        report = CopyReport(file.name, destination.name, "planned", bytes_read=source.size)
        if options.dry_run:
            return replace(report, plan=["would copy it"])
        with destination.create(options.overwrite, options.sync, options.verify) as draft:
            file.hand_on_permissions(destination.draft)
            for chunk in source.chunks(_COPY_STEP):
                draft.sink.write(chunk)
                if options.progress:
                    options.progress("copying", draft.sink.size, source.size)
            if options.verify:
                with closing(draft.read_back()) as written:
                    if checksum_of(written) != checksum_of(source):
                        cause = "the copy does not read back as it was written"
                        raise BurnstoreError(cause, path=destination.name, hint="Check the disk")
            source.require_unchanged()
    seconds = time.perf_counter() - started
    return replace(report, status="copied", bytes_written=source.size, seconds=seconds)
