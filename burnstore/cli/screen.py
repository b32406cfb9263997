"""Lines and tables that fit the terminal, for a person to read."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import click

from ..core.errors import printable
from .display import text_width

_GAP = "  "
_THROUGH_INDEX = re.compile(r".*[0-9}]\.")
_EIGHTHS, _LEVELS = " ▏▎▍▌▋▊▉█", " ▁▂▃▄▅▆▇█"
_IN_ASCII = str.maketrans(_EIGHTHS + _LEVELS + "…", " |||#####" + " ..::++##" + "~")


@dataclass
class Column:
    """Where room is short, the columns of the highest `spare` go first. Those of 0 stay."""

    head: str
    cells: Sequence[str]
    is_numeric: bool = True
    spare: int = 0
    colour: str | None = None

    @property
    def width(self) -> int:
        return max(map(text_width, [self.head, *self.cells]))


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def screen_size() -> os.terminal_size:
    return shutil.get_terminal_size()


def _start_of(text: str, room: int) -> str:
    return text[: sum(used <= room for used in accumulate(map(text_width, text[: 4 * room])))]


def clipped(text: str, room: int) -> str:
    """The text without its middle, since both ends of a name matter, and its layer's number."""
    if text_width(text) <= room:
        return text
    layer = _THROUGH_INDEX.match(_start_of(text, 2 * room // 3))
    start = layer[0] if layer else _start_of(text, (room - 1) // 3)
    return f"{start}…{_start_of(text[::-1], room - 1 - text_width(start))[::-1]}"


def bar(share: float, width: int) -> str:
    """A bar that is empty only for nothing at all."""
    whole, part = divmod(max(round(share * width * 8), share > 0), 8)
    return (_EIGHTHS[-1] * whole + _EIGHTHS[part]).ljust(width)[:width]


def sparkline(counts: Sequence[float]) -> str:
    tallest = max(counts) or 1
    return "".join(_LEVELS[max(round(8 * count / tallest), int(count > 0))] for count in counts)


def _echo(text: str) -> None:
    try:
        (_EIGHTHS + _LEVELS).encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        text = text.translate(_IN_ASCII)
    click.echo(text.rstrip())


def show_line(text: str, is_whole: bool = False, colour: str | None = None) -> None:
    """One line of the screen, unless it must be whole."""
    text = printable(text)
    text = text if is_whole else clipped(text, screen_size().columns)
    _echo(click.style(text, fg=colour) if colour else text)


def show_columns(
    head: str, names: Sequence[str], columns: list[Column], is_whole: bool, name_room: int
) -> None:
    """A row for each name. One that is too long is clipped, or if `is_whole` stands above.

    Spare columns go until names have the width `name_room`.
    """
    names = [head, *map(printable, names)]
    longest, screen = max(map(text_width, names)), screen_size().columns
    kept = [(each, each.width) for each in columns if any(map(str.strip, each.cells))]

    def room() -> int:
        return screen - sum(width + len(_GAP) for _, width in kept)

    while room() < min(longest, name_room) and (most := max(each.spare for each, _ in kept)):
        kept = [(each, width) for each, width in kept if each.spare < most]
    first, lines = min(longest, max(room(), 8)), []
    for row, name in enumerate(names):
        if is_whole and text_width(name) > first:
            lines.append(name)
            name = ""
        name = clipped(name, first)
        cells = [name + " " * (first - text_width(name))]
        for column, width in kept:
            cell = column.cells[row - 1] if row else column.head
            gap = " " * (width - text_width(cell))
            cell = click.style(cell, fg=column.colour) if row and column.colour else cell
            cells.append(gap + cell if column.is_numeric else cell + gap)
        line = _GAP.join(cells).rstrip()
        lines.append(line if row else click.style(line, bold=True))
    _echo("\n".join(lines))
