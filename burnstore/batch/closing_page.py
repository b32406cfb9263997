"""The screen that ends an upgrade: what was converted, what was left out, and what to edit."""

import os
from itertools import groupby

from ..core.errors import listing
from ..core.folding import group_by_number
from ..pipeline.outcome import Report
from ..reports.page import Page
from ..training.recognition import strip_ending
from .run import BatchResult
from .tasks import CopyReport
from .upgrading import Edit

_MOST_REASONS = 4
_MOST_NAMES = 4


def draw_upgrade(outcome: BatchResult, edits: list[Edit], page: Page, is_folded: bool) -> None:
    """Leaves room below for the questions and the totals."""
    room = max((page.height - 10) // 2, 5)
    is_planned = outcome.order.options.dry_run
    head = f"{'To convert' if is_planned else 'Converted'} for Burn {outcome.order.options.burn}:"
    _add_section(head, _converted_lines(outcome.reports, is_folded), room, page)
    _add_section("Left out:", _left_out_lines(outcome.surprises, page), _MOST_REASONS, page)
    _add_section("Rust to edit:", _edit_lines(edits), room, page)


def _add_section(title: str, lines: list[str], room: int, page: Page) -> None:
    if lines:
        page.add_line(title, "bold")
    shown = page.first_of(lines, room)
    if len(shown) < len(lines):
        shown[-1] += f", which {page.way_to_all} lists"
    for line in shown:
        page.add_line(line, is_whole=True)


def _new_ending(report: Report) -> str:
    """Returns what follows the source's stem in the output's name, such as `.optimizer.bpk`."""
    stem = strip_ending(os.path.basename(report.source))
    return os.path.basename(report.destination or "").removeprefix(stem)


def _converted_lines(reports: list[Report], is_folded: bool) -> list[str]:
    endings: dict[str, list[str]] = {}
    for each in reports:
        is_made = (
            each.status in ("converted", "planned", "done") and each.destination != each.source
        )
        if is_made and not isinstance(each, CopyReport):
            endings.setdefault(each.source, []).append(_new_ending(each))
    groups = group_by_number(endings, str, lambda path: tuple(endings[path]) if is_folded else path)
    return [f"  {path} -> {', '.join(endings[paths[0]])}" for path, paths in groups]


def _left_out_lines(reports: list[Report], page: Page) -> list[str]:
    paths: dict[str, list[str]] = {}
    for each in reports:
        paths.setdefault(each.notices[0], []).append(each.source)
    return [
        f"  {listing(names, len(names) if page.is_all else _MOST_NAMES)}: {reason}"
        for reason, names in paths.items()
    ]


def _edit_lines(edits: list[Edit]) -> list[str]:
    """Says each piece of advice once, above the lines that it is for."""
    lines = []
    for advice, same in groupby(sorted(edits, key=lambda e: e.advice), lambda e: e.advice):
        lines.append(f"  {advice}")
        lines += (f"    {edit.path}:{edit.line}: {edit.code[:100]}" for edit in same)
    return lines
