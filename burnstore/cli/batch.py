"""`burnstore convert --out-dir` and `burnstore upgrade`: what the user sees of a batch."""

import sys
import time
from collections import Counter
from typing import Any

from ..batch.run import BatchResult, run_batch
from ..batch.tasks import CopyReport
from ..core.errors import BurnstoreError, listing, unanswered
from ..core.folding import group_by_number
from ..core.messages import Message, for_shell, printable
from ..core.questions import Question
from ..pipeline.arguments import parse_options
from ..pipeline.job import Policy
from ..pipeline.outcome import Report
from ..reports.page import Page, size_text
from ..reports.report_page import quantizing_lines
from .display import progress_bar, show_notices
from .screen import is_terminal
from .wrapping import fit_to_terminal, say

_MOST_ALIKE = 3
_STATUSES = {
    "converted": "converted",
    "copied": "copied",
    "planned": "to convert",
    "planned copy": "to copy",
    "done": "already done",
    "ignored": "passed over",
    "failed": "failed",
}


def convert_batch(paths: tuple[str, ...], given: dict[str, Any]) -> None:
    started = time.perf_counter()
    outcome = _run(paths, given, Policy())
    _show_plans(outcome.reports)
    _show_shared_notices(outcome.surprises, "passed over: ")
    _summarise(outcome.reports, time.perf_counter() - started)
    _exit_by(outcome)


def upgrade_batch(source: str, destination: str, given: dict[str, Any], every_row: bool) -> None:
    from ..batch.closing_page import draw_upgrade
    from ..batch.upgrading import lines_to_edit, upgrade_settings

    started = time.perf_counter()
    outcome = _run((source,), *upgrade_settings(destination, given))
    if every_row:
        _show_plans(outcome.reports)
    page = Page(every_row or not is_terminal(), "--all")
    draw_upgrade(outcome, lines_to_edit(outcome), page, is_folded=not every_row)
    if text := page.styled_text():
        say(text)
    _summarise(outcome.reports, time.perf_counter() - started)
    _exit_by(outcome)


def _run(paths: tuple[str, ...], given: dict[str, Any], policy: Policy) -> BatchResult:
    """Runs a batch, and shows its errors as they come."""
    started = time.perf_counter()
    known: list[Report] = []

    def on_report(each: Report) -> None:
        known.append(each)
        if each.error and not each.questions:
            # While the bar shows, `sys.stderr` prints above it, and click's own stream would not.
            print(fit_to_terminal(f"error: {for_shell(each.error)}"), file=sys.stderr)

    try:
        with progress_bar() as progress:
            options = parse_options(given, progress=progress)
            outcome = run_batch(paths, options, None, on_report, for_shell, policy)
    except KeyboardInterrupt:
        _summarise(known, time.perf_counter() - started)
        say("Run the same command again to do what is left.", err=True)
        raise
    show_notices(map(printable, outcome.notices))
    return outcome


def _show_plans(reports: list[Report]) -> None:
    for each in reports:
        if each.plan:
            say(printable(f"{each.source} -> {each.destination}"))
            say("\n".join(f"  {for_shell(line)}" for line in each.plan))


def _exit_by(outcome: BatchResult) -> None:
    if any(each.status == "failed" for each in outcome.reports):
        sys.exit(1)
    if not outcome.found_checkpoint:
        raise BurnstoreError("no checkpoint was found", hint="Check the paths")


def _status_of(report: Report) -> str:
    is_planned_copy = report.status == "planned" and isinstance(report, CopyReport)
    return "planned copy" if is_planned_copy else report.status


def _show_shared_notices(reports: list[Report], prefix: str = "") -> None:
    """A notice that many files share is shown once."""
    sources: dict[str, list[str]] = {}
    for each in reports:
        for notice in each.notices:
            sources.setdefault(notice, []).append(each.source)
    for notice, paths in sources.items():
        show_notices([Message("{}{}", prefix, notice)], listing(paths, 5 if prefix else 1))


def _show_questions(reports: list[Report]) -> None:
    """Asks each distinct question once, with the files that it has stopped."""
    sources: dict[Question, list[str]] = {}
    for each in reports:
        for question in each.questions:
            sources.setdefault(question, []).append(each.source)
    questions: dict[str, list[Question]] = {}
    for question, paths in sources.items():
        questions.setdefault(listing(paths, 3), []).append(question)
    alike: dict[object, list[str]] = {}
    for files, asked in questions.items():
        others = alike.setdefault(tuple((each.name, each.answers) for each in asked), [])
        others.append(files)
        if len(others) <= _MOST_ALIKE:
            error = unanswered(asked)
            error.path = files
            say(f"error: {for_shell(str(error))}", err=True)
    for files in (listing(each[_MOST_ALIKE:], 3) for each in alike.values() if each[_MOST_ALIKE:]):
        say(f"error: {printable(files)}: more such questions, with the same answers", err=True)


def _summarise(reports: list[Report], seconds: float) -> None:
    _show_shared_notices([each for each in reports if each.status != "ignored"])
    _show_questions(reports)
    counts = Counter(map(_status_of, reports))
    parts = [f"{counts[status]:,} {text}" for status, text in _STATUSES.items() if counts[status]]
    summary = ", ".join(parts) or "no files"
    if converted := [each for each in reports if each.status == "converted"]:
        read = sum(each.bytes_read for each in converted)
        written = sum(each.bytes_written for each in converted)
        summary += f"; {size_text(read)} to {size_text(written)} in {seconds:.2f} s"
    say(summary)
    for line in quantizing_lines(converted):
        say(line)
    failed = dict.fromkeys(each.source for each in reports if each.status == "failed")
    for path, _ in group_by_number(failed, str):
        say(f"  failed: {printable(path)}")
