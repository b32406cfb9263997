"""Giving finished outputs their names, many at a time, since each wait for the disk is dear.

The order is that for a single file: the journal is synced, then the data, and then come the names.
So after a power cut, each name has a whole file that the journal knows.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..core.errors import BurnstoreError, ExistingFileError
from ..locations.base import Draft
from ..pipeline.outcome import Report
from ..streams.atomic import Replacement, commit_together
from .journal import Journal, JournalEntry
from .tasks import Output, Task


@dataclass(eq=False, slots=True)
class Finished:
    """An output that is written to its end, and has no name yet."""

    task: Task
    output: Output
    draft: Draft
    entry: JournalEntry
    report: Report


def require_as_before(output: Output) -> None:
    now = output.before and output.place.fresh().peek()
    if output.before and now and now.version != output.before.version:
        raise ExistingFileError(
            "something else wrote this file after the batch began",
            path=output.place.name,
            hint="Run the batch again",
        )


def commit(files: Sequence[Finished], sync: bool) -> list[Report | Exception]:
    """Returns each file's report, or else the error that has kept it from its name."""
    outcomes: dict[Finished, Report | Exception] = {}
    by_journal: dict[str, list[Finished]] = {}
    for file in files:
        try:
            require_as_before(file.output)
        except BurnstoreError as error:
            outcomes[file] = error
        else:
            file.draft.last_check = partial(require_as_before, file.output)
            by_journal.setdefault(file.output.journal.name, []).append(file)
    for group in by_journal.values():
        try:
            journal = Journal(group[0].output.journal.fresh(), sync)
            journal.append(*(file.entry for file in group))
            outcomes.update(zip(group, _name(group, journal), strict=True))
        except Exception as error:
            outcomes.update(dict.fromkeys(group, error))
    return [outcomes[file] for file in files]


def _name(files: list[Finished], journal: Journal) -> list[Report | Exception]:
    drafts = [file.draft for file in files if isinstance(file.draft, Replacement)]
    outcomes = commit_together(drafts) if drafts else [_upload(files, journal)]
    return [
        outcome if isinstance(outcome, Exception) else _with_notices(file.report, outcome)
        for file, outcome in zip(files, outcomes, strict=True)
    ]


def _upload(files: list[Finished], journal: Journal) -> list[str]:
    """Commits an output at a URL, which is never one of a group, and enters its stamp."""
    (file,) = files
    notices, entry = file.draft.commit(), file.entry
    status = None if entry.mtime_ns else file.output.place.fresh().peek()
    if status and status.size == entry.size:
        with suppress(BurnstoreError):  # without it, the next run reads the output to know it
            journal.amend(replace(entry, mtime_ns=status.stamp or 0))
    return notices


def _with_notices(report: Report, notices: list[str]) -> Report:
    return replace(report, notices=[*report.notices, *notices]) if notices else report
