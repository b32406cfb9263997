"""What a conversion and a verification say of themselves."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import counted
from ..core.folding import group_by_number
from ..core.messages import printable
from ..pipeline.outcome import Report
from .page import Page, size_text
from .verdict import Verdict


def summary_of(report: Report) -> str:
    return (
        f"{printable(report.destination or report.source)}: {counted(report.tensors, 'tensor')},"
        f" {size_text(report.bytes_read)} to {size_text(report.bytes_written)}"
        f" in {report.seconds:.2f} s"
    )


def quantizing_lines(reports: Sequence[Report]) -> list[str]:
    """Returns what quantizing adds to the summary of one report, or of many."""
    done = [(report.source, each) for report in reports if (each := report.quantized)]
    if not done:
        return []
    summaries = [each for _, each in done]
    source, worst = max(done, key=lambda pair: pair[1]["worst_error"] or 0)
    place = f"{worst['worst_tensor']}{f' of {source}' if len(reports) > 1 else ''}"
    lines = [
        f"{worst['scheme']}: {counted(sum(each['tensors'] for each in summaries), 'tensor')},"
        f" {size_text(sum(each['bytes_before'] for each in summaries))} to"
        f" {size_text(sum(each['bytes_after'] for each in summaries))}",
        f"worst error: {worst['worst_error']:.2%} (root mean square), in {place}",
    ]
    for burn, backends in {each["burn"]: each["backends"] for each in summaries}.items():
        seen = f"on {' and '.join(backends)}; no other" if backends else "nowhere: no"
        lines.append(f"seen to run in Burn {burn} {seen} backend was tried")
    return [f"  {printable(line)}" for line in lines]


def verdict_lines(verdict: Verdict) -> list[str]:
    extent = "" if verdict.error else f", {counted(verdict.tensors, 'tensor')}"
    lines = [f"{verdict.path}: {verdict.status}{extent}"]
    for what, found in (("NaN", verdict.nan), ("infinity", verdict.inf)):
        for name, count in found.items():
            lines.append(f"  {verdict.label_of(name)}: {what} in {counted(count, 'value')}")
    return list(map(printable, lines))


def folded_verdict_lines(verdicts: Sequence[Verdict]) -> list[str]:
    """Gives numbered files that are ok one line together, and each other file its own lines."""
    groups = group_by_number(
        verdicts,
        lambda verdict: verdict.path,
        lambda verdict: verdict.tensors if verdict.status == "ok" else verdict.path,
    )
    return [line for path, group in groups for line in verdict_lines(replace(group[0], path=path))]


def _add_trouble(notices: Sequence[str], error: str | None, page: Page) -> None:
    for notice in notices:
        page.add_line(f"notice: {notice}", "yellow", is_whole=True)
    if error:
        for line in f"error: {error}".split("\n"):
            page.add_line(line, "red", is_whole=True)


def draw_report(report: Report, page: Page) -> None:
    is_converted = report.status == "converted"
    head = summary_of(report) if is_converted else f"{report.source}: {report.status}"
    for line in (head, *report.plan, *quantizing_lines([report] if is_converted else [])):
        page.add_line(line, is_whole=True)
    _add_trouble(report.notices, report.error, page)


def draw_verdict(verdict: Verdict, page: Page) -> None:
    for line in page.first_of(verdict_lines(verdict), page.height - 2):
        page.add_line(line, is_whole=True)
    _add_trouble(verdict.notices, verdict.error, page)
