"""The one layout of tables, for a pipe or for a screen of any width. No name is ever markup."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..core.messages import printable

_WIDEST_PADDING = 100
_GAP = "  "

_THROUGH_INDEX = re.compile(r".*[0-9}]\.")


@dataclass(eq=False, repr=False)
class Column:
    """A column of a table. Where room is short, those of the highest `spare` go first; 0 stays."""

    head: str
    cells: Sequence[str]
    is_numeric: bool = True
    spare: int = 0
    colour: str | None = None

    @property
    def width(self) -> int:
        return max(map(text_width, [self.head, *self.cells]))


def _start_of(text: str, room: int) -> str:
    return text[: sum(used <= room for used in accumulate(map(text_width, text[: 4 * room])))]


def clipped(text: str, room: int) -> str:
    """Cuts the middle out of a long text, keeping both ends of a name and its layer's number."""
    if text_width(text) <= room:
        return text
    layer = _THROUGH_INDEX.match(_start_of(text, 2 * room // 3))
    start = layer[0] if layer else _start_of(text, (room - 1) // 3)
    return f"{start}…{_start_of(text[::-1], room - 1 - text_width(start))[::-1]}"


def text_width(text: str) -> int:
    """Counts the cells of a terminal that the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # slow to import

    return cell_len(text)


class Screen(NamedTuple):
    """The room that a table has."""

    width: int
    name_room: int
    """Spare columns are left out until the first column has this width."""
    keeps_names: bool
    """Whether a name that is too long stands on a line of its own, rather than being clipped."""


def table_lines(
    columns: Sequence[Column],
    screen: Screen | None = None,
    style: Callable[[str, Column], str] = lambda cell, column: cell,
) -> list[str]:
    """Lays out the heads and then each row. Without a `screen`, nothing is cut or left out."""
    names, *others = (replace(each, cells=list(map(printable, each.cells))) for each in columns)
    first = min(names.width, _WIDEST_PADDING)
    kept = [(each, min(each.width, _WIDEST_PADDING)) for each in others]
    if screen:
        kept = _fitting_columns(kept, screen.width - min(names.width, screen.name_room))
        first = min(names.width, max(screen.width - _room_for(kept), 8))
    lines = []
    for row, name in enumerate([names.head, *names.cells]):
        if screen and screen.keeps_names and text_width(name) > first:
            lines.append(name)
            name = ""
        elif screen:
            name = clipped(name, first)
        cells = [name + " " * (first - text_width(name))]
        for column, width in kept:
            cell = column.cells[row - 1] if row else column.head
            padding = " " * (width - text_width(cell))
            cell = style(cell, column) if row else cell
            cells.append(padding + cell if column.is_numeric else cell + padding)
        if line := _GAP.join(cells).rstrip():  # a heading on a line of its own leaves none
            lines.append(line)
    return lines


def _room_for(columns: list[tuple[Column, int]]) -> int:
    return sum(width + len(_GAP) for _, width in columns)


def _fitting_columns(columns: list[tuple[Column, int]], room: int) -> list[tuple[Column, int]]:
    """Leaves out the empty columns, and then spare ones until the rest fit."""
    kept = [(each, width) for each, width in columns if any(map(str.strip, each.cells))]
    while _room_for(kept) > room and (most := max(each.spare for each, _ in kept)):
        kept = [(each, width) for each, width in kept if each.spare < most]
    return kept


def columns_of(
    heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str]
) -> list[Column]:
    """Turns rows into columns. `numeric` has the heads of those that align to the right."""
    cells = zip(*rows, strict=True)
    return [Column(head, each, head in numeric) for head, each in zip(heads, cells, strict=True)]
