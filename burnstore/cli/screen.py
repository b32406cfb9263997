"""Lines and tables that fit the terminal, for a person to read."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence

import click

from ..core.messages import printable
from ..reports.table import Column, Screen, clipped, table_lines

_EIGHTHS, _LEVELS = " ▏▎▍▌▋▊▉█", " ▁▂▃▄▅▆▇█"
_IN_ASCII = str.maketrans(_EIGHTHS + _LEVELS + "…", " |||#####" + " ..::++##" + "~")


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def screen_size() -> os.terminal_size:
    return shutil.get_terminal_size()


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


def show_table(columns: Sequence[Column], screen: Screen | None = None) -> None:
    """Prints a table, whose first column has the names."""
    heads, *rows = table_lines(columns, screen, _colour)
    text = "\n".join([click.style(heads, bold=True), *rows])
    if screen:
        _echo(text)
    else:
        click.echo(text)


def _colour(cell: str, column: Column) -> str:
    return click.style(cell, fg=column.colour) if column.colour else cell


def columns_of(
    heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str]
) -> list[Column]:
    """Turns rows into columns. `numeric` has the heads of those that align to the right."""
    cells = zip(*rows, strict=True)
    return [Column(head, each, head in numeric) for head, each in zip(heads, cells, strict=True)]
