"""What `inspect` and `diff` show on a terminal: a screenful, or with `--all` every row."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from ..core.errors import counted
from ..core.folding import fold_layers
from ..core.messages import printable
from ..reports.description import Description, TensorDescription
from ..reports.outline import outline
from ..reports.table import Column, Screen, clipped
from .display import size_text
from .screen import bar, screen_size, show_line, show_table, sparkline

if TYPE_CHECKING:
    from ..reports.diff import Comparison, Difference
    from ..reports.statistics import Spread

_BAR, _BINS, _WORST = 8, 9, 10
_FEWEST_ROWS = 6
Tensors = Sequence[TensorDescription]


def _first(lines: list[str], most: int, is_all: bool) -> list[str]:
    if is_all or len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"  and {len(lines) - most + 1:,} more"]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _alike(texts: list[str], noun: str, room: int) -> str:
    distinct = set(texts)
    return clipped(printable(texts[0]), room) if len(distinct) == 1 else f"{len(distinct)} {noun}"


def _size_columns(groups: list[Tensors], whole: Tensors, has_stats: bool) -> list[Column]:
    total = sum(tensor.nbytes for tensor in whole) or 1
    sizes = [sum(tensor.nbytes for tensor in group) for group in groups]
    columns = [Column("count", [f"{len(g):,}" if len(g) > 1 else "" for g in groups], spare=4)]
    if len({tensor.dtype for tensor in whole}) > 1 or any(tensor.scheme for tensor in whole):
        types = [_alike([t.scheme or t.dtype for t in group], "types", 16) for group in groups]
        columns.append(Column("dtype", types, False, spare=5 if has_stats else 3))
    shapes = [_alike([str(list(t.shape)) for t in group], "shapes", 20) for group in groups]
    return [
        *columns,
        Column("shape", shapes, False, spare=6 if has_stats else 1),
        Column("size", list(map(size_text, sizes)), spare=3 if has_stats else 0),
        Column("share", [bar(size / total, _BAR) for size in sizes], False, has_stats, "cyan"),
        Column("", [f"{size / total:.0%}" for size in sizes], spare=7 if has_stats else 2),
    ]


def _value_columns(groups: list[Tensors], spreads: "Mapping[str, Spread]") -> list[Column]:
    from ..reports.statistics import Spread

    rows = []
    for group in groups:
        spread = Spread()
        for tensor in group:
            spread.merge(spreads[tensor.name])
        if not spread.count:
            rows.append(["-", "-", "-", "", "-"])
            continue
        low = min(tensor.min for tensor in group if tensor.min is not None)
        high = max(tensor.max for tensor in group if tensor.max is not None)
        shape = sparkline(spread.histogram(low, high, _BINS))
        rows.append([*map(_figure, (spread.mean, spread.deviation, low)), shape, _figure(high)])
    means, deviations, lows, shapes, highs = zip(*rows, strict=True)
    return [
        Column("mean", means),
        Column("std", deviations),
        Column("min", lows, spare=2),
        Column("histogram", shapes, False, colour="green"),
        Column("max", highs, False, spare=2),
    ]


def _not_finite(tensor: TensorDescription) -> str:
    counts = (f"{n:,} {what}" for n, what in ((tensor.nan, "NaN"), (tensor.inf, "inf")) if n)
    return f"  {tensor.name}: {', '.join(counts)}"


def totals_of(tensors: Tensors) -> str:
    dtypes = Counter(tensor.dtype for tensor in tensors)
    mix = ", ".join(f"{count:,} {dtype}" for dtype, count in dtypes.most_common())
    return (
        f"{counted(len(tensors), 'tensor')}{f' ({mix})' if mix else ''},"
        f" {counted(sum(math.prod(tensor.shape) for tensor in tensors), 'element')},"
        f" {size_text(sum(tensor.nbytes for tensor in tensors))}"
    )


def show_description(
    title: str, found: Description, spreads: "Mapping[str, Spread] | None", is_all: bool
) -> None:
    tensors = found.tensors
    metadata = [f"  {key}: {text}" for key, text in found.metadata.items()]
    above = [title, *_first(metadata, max(screen_size().lines - len(tensors) - 7, 3), is_all)]
    scalars = [f"  {name} = {value}" for name, value in found.scalars.items()]
    scalars = ["scalars:", *_first(scalars, 3 if tensors else 15, is_all)] if scalars else []
    faults = [_not_finite(tensor) for tensor in tensors if tensor.nan or tensor.inf]
    faults = ["not finite:", *_first(faults, 3, is_all)] if faults else []
    # The table's head, two lines below it, and the shell's prompt before and after.
    room = screen_size().lines - len(above + scalars + faults) - 5
    rows = outline(tensors, len(tensors) if is_all else max(room, _FEWEST_ROWS))
    for line in above:
        show_line(line, is_all)
    if rows:
        groups: list[Tensors] = [group for _, group in rows]
        columns = _size_columns(groups, tensors, spreads is not None)
        if spreads is not None:
            columns += _value_columns(groups, spreads)
        elif len(rows) == len(tensors) and all(len(group) == 1 for group in groups):
            ids = ["" if each.param_id is None else str(each.param_id) for each in tensors]
            columns.append(Column("id", ids, spare=9))
        names = Column("name", [label for label, _ in rows])
        show_table([names, *columns], Screen(screen_size().columns, 32, is_all))
    for line in scalars:
        show_line(line, is_all)
    for line in faults:
        show_line(line, is_all, "red")
    show_line(totals_of(tensors), is_whole=True)
    if any(len(group) > 1 for _, group in rows):
        click.secho("--all lists every tensor", dim=True)


def _size_of_error(each: "Difference") -> float:
    error = each.max_abs_error or 0.0
    return math.inf if math.isnan(error) else error


def _badness(each: "Difference") -> tuple[bool, float]:
    return not each.same, math.inf if each.max_abs_error is None else _size_of_error(each)


def _remark(each: "Difference") -> str:
    pairs = (pair for pair in (each.shape, each.dtype) if pair[0] != pair[1])
    remark = next((" / ".join(map(str, pair)) for pair in pairs), "")
    return clipped(printable(remark), 26)


def _show_differences(rows: list["Difference"], is_all: bool) -> None:
    errors = list(map(_size_of_error, rows))
    largest = max(filter(math.isfinite, errors), default=0) or 1
    bars = [bar(min(error / largest, 1), _BAR) for error in errors]
    is_mixed = len({each.same for each in rows}) > 1
    is_told_by_remark = any(not (each.same or each.max_abs_error) for each in rows)
    columns = [
        Column("abs error", [_figure(each.max_abs_error) for each in rows]),
        Column("", bars, False, colour="yellow" if all(each.same for each in rows) else "red"),
        Column("rel error", [_figure(each.max_rel_error) for each in rows], spare=3),
        Column("mismatched", [f"{e.mismatched:,}" if e.mismatched else "" for e in rows], spare=4),
        Column("a / b", list(map(_remark, rows)), False, spare=0 if is_told_by_remark else 2),
        Column("", ["differs" * (is_mixed and not each.same) for each in rows], False, spare=1),
    ]
    names = Column("name", [each.name for each in rows])
    show_table([names, *columns], Screen(screen_size().columns, 56, is_all))


def show_comparison(
    a: str, b: str, result: "Comparison", notable: list["Difference"], is_all: bool
) -> None:
    """`notable` are the entries that are not the same bit for bit."""
    for path, names in ((a, result.only_in_a), (b, result.only_in_b)):
        if names:
            show_line(f"{len(names):,} only in {path}:", is_all)
            shown = names if is_all else fold_layers(names)
            lines = [f"  {name}" for name in shown]
            for line in _first(lines, 3, is_all):
                show_line(line, is_all)
    shared = [*result.tensors, *result.scalars]
    if rows := shared if is_all else sorted(notable, key=_badness, reverse=True)[:_WORST]:
        _show_differences(rows, is_all)
    if len(rows) < len(notable):
        click.secho(f"and {len(notable) - len(rows):,} more, which --all lists", dim=True)
    measured = (each for each in shared if each.max_abs_error is not None)
    worst = max(measured, key=_size_of_error, default=None)
    if worst is None:
        show_line("worst error: none, as no values could be compared")
    else:
        lead = f"worst error: {_figure(worst.max_abs_error)}"
        name = clipped(printable(worst.name), max(screen_size().columns - len(lead) - 4, 8))
        show_line(f"{lead} in {name}" if worst.max_abs_error else lead)
