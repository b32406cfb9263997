"""What a checkpoint looks like on a screen: its tensors, with repeated layers folded."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..core.errors import counted
from ..core.messages import printable
from .description import BINS, Description, TensorDescription
from .outline import outline
from .page import Page, bar, figure, size_text, sparkline
from .table import Column, clipped

if TYPE_CHECKING:
    from .statistics import Spread

_FEWEST_ROWS = 6
Tensors = Sequence[TensorDescription]


def _alike(texts: list[str], noun: str, room: int) -> str:
    distinct = set(texts)
    return clipped(printable(texts[0]), room) if len(distinct) == 1 else f"{len(distinct)} {noun}"


def _size_columns(groups: list[Tensors], whole: Tensors, has_stats: bool) -> list[Column]:
    total = sum(tensor.nbytes for tensor in whole) or 1
    sizes = [sum(tensor.nbytes for tensor in group) for group in groups]
    columns = [Column("count", [f"{len(g):,}" if len(g) > 1 else "" for g in groups], spare=4)]
    if len({tensor.dtype for tensor in whole}) > 1 or any(tensor.scheme for tensor in whole):
        types = [_alike([t.scheme or str(t.dtype) for t in group], "types", 16) for group in groups]
        columns.append(Column("dtype", types, False, spare=5 if has_stats else 3))
    shapes = [_alike([str(list(t.shape)) for t in group], "shapes", 20) for group in groups]
    return [
        *columns,
        Column("shape", shapes, False, spare=6 if has_stats else 1),
        Column("size", list(map(size_text, sizes)), spare=3 if has_stats else 0),
        Column("share", [bar(size / total) for size in sizes], False, has_stats, "cyan"),
        Column("", [f"{size / total:.0%}" for size in sizes], spare=7 if has_stats else 2),
    ]


def _value_columns(groups: list[Tensors], spreads: "Mapping[str, Spread]") -> list[Column]:
    from .statistics import Spread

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
        shape = sparkline(spread.histogram(low, high, BINS))
        rows.append([*map(figure, (spread.mean, spread.deviation, low)), shape, figure(high)])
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


def title_of(found: Description) -> str:
    release = f"Burn {found.burn_version}" if found.burn_version else None
    return f"{found.source}: {', '.join(filter(None, (found.format, found.kind, release)))}"


def draw_description(found: Description, page: Page) -> None:
    tensors, spreads = found.tensors, found.spreads
    metadata = [f"  {key}: {text}" for key, text in found.metadata.items()]
    above = [title_of(found), *page.first_of(metadata, max(page.height - len(tensors) - 7, 3))]
    scalars = [f"  {name} = {value}" for name, value in found.scalars.items()]
    scalars = ["scalars:", *page.first_of(scalars, 3 if tensors else 15)] if scalars else []
    faults = [_not_finite(tensor) for tensor in tensors if tensor.nan or tensor.inf]
    faults = ["not finite:", *page.first_of(faults, 3)] if faults else []
    # The table's head, two lines below it, and the prompt before and after.
    room = page.height - len(above + scalars + faults) - 5
    rows = outline(tensors, len(tensors) if page.is_all else max(room, _FEWEST_ROWS))
    for line in above:
        page.add_line(line)
    if rows:
        groups: list[Tensors] = [group for _, group in rows]
        columns = _size_columns(groups, tensors, spreads is not None)
        if spreads is not None:
            columns += _value_columns(groups, spreads)
        elif len(rows) == len(tensors) and all(len(group) == 1 for group in groups):
            ids = ["" if each.param_id is None else str(each.param_id) for each in tensors]
            columns.append(Column("id", ids, spare=9))
        page.add_table([Column("name", [label for label, _ in rows]), *columns], 32)
    for line in scalars:
        page.add_line(line)
    for line in faults:
        page.add_line(line, "red")
    page.add_line(totals_of(tensors), is_whole=True)
    if any(len(group) > 1 for _, group in rows):
        page.add_line(f"{page.way_to_all} lists every tensor", "dim")
