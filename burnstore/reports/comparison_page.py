"""What a comparison looks like on a screen: the tensors that differ most, and the verdict."""

import math

from ..core.errors import counted
from ..core.folding import fold_layers
from ..core.messages import printable
from .comparison import Comparison, Difference, magnitude
from .page import Page, bar, figure
from .table import Column, clipped

_WORST = 10


def cosine_text(cosine: float | None) -> str:
    """Six places, since the cosines of a model and its next epoch differ only in the last few."""
    return "-" if cosine is None else f"{cosine:.6f}"


def _remark(each: Difference) -> str:
    pairs = (pair for pair in (each.shape, each.dtype) if pair[0] != pair[1])
    remark = next((" / ".join(map(str, pair)) for pair in pairs), "")
    return clipped(printable(remark), 26)


def _add_differences(rows: list[Difference], page: Page) -> None:
    errors = [magnitude(each.rms_error) for each in rows]
    largest = max(filter(math.isfinite, errors), default=0) or 1
    bars = [bar(min(error / largest, 1)) for error in errors]
    is_mixed = len({each.same for each in rows}) > 1
    is_told_by_remark = any(not (each.same or each.max_abs_error) for each in rows)
    columns = [
        Column("name", [each.name for each in rows]),
        Column("rms error", [figure(each.rms_error) for each in rows]),
        Column("", bars, False, colour="yellow" if all(each.same for each in rows) else "red"),
        Column("cosine", [cosine_text(each.cosine) for each in rows], spare=3),
        Column("max error", [figure(each.max_abs_error) for each in rows], spare=4),
        Column("max rel", [figure(each.max_rel_error) for each in rows], spare=6),
        Column("mismatched", [f"{e.mismatched:,}" if e.mismatched else "" for e in rows], spare=5),
        Column("a / b", list(map(_remark, rows)), False, spare=0 if is_told_by_remark else 2),
        Column("", ["differs" * (is_mixed and not each.same) for each in rows], False, spare=1),
    ]
    page.add_table(columns, 48)


def _add_worst_error(shared: list[Difference], page: Page) -> None:
    measured = (each for each in shared if each.max_abs_error is not None)
    worst = max(measured, key=lambda each: magnitude(each.max_abs_error), default=None)
    if worst is None:
        page.add_line("worst error: none, as no values could be compared")
        return
    lead = f"worst error: {figure(worst.max_abs_error)}"
    name = clipped(printable(worst.name), max(page.width - len(lead) - 4, 8))
    page.add_line(f"{lead} in {name}" if worst.max_abs_error else lead)


def verdict_of(result: Comparison) -> str:
    compared = counted(len(result.tensors), "tensor")
    if result.scalars:
        compared += f" and {counted(len(result.scalars), 'scalar')}"
    if result.same:
        return f"{'within the tolerance' if result.ranked else 'the same'}: {compared}"
    unequal = sum(not each.same for each in (*result.tensors, *result.scalars))
    alone = len(result.only_in_a + result.only_in_b)
    return verdict_if_different(unequal, compared, alone)


def verdict_if_different(unequal: int, compared: str, alone: int) -> str:
    """Says how many of those that were `compared` differ, and how many only one side has."""
    if not alone:
        return f"different: {unequal:,} of {compared}"
    if not unequal:
        return f"different: {alone:,} on one side only"
    return f"different: {unequal:,} of {compared}, and {alone:,} more on one side only"


def draw_comparison(result: Comparison, page: Page) -> None:
    for source, names in zip(result.sources, (result.only_in_a, result.only_in_b), strict=True):
        if names:
            page.add_line(f"{len(names):,} only in {source}:")
            lines = [f"  {name}" for name in (names if page.is_all else fold_layers(names))]
            for line in page.first_of(lines, 3):
                page.add_line(line)
    shared, ranked = [*result.tensors, *result.scalars], result.ranked
    if rows := shared if page.is_all else ranked[:_WORST]:
        _add_differences(rows, page)
    if (left_out := len(ranked) - len(rows)) > 0:
        page.add_line(f"and {left_out:,} more, which {page.way_to_all} lists", "dim")
    _add_worst_error(shared, page)
    page.add_line(verdict_of(result), is_whole=True)
