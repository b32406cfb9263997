"""Printing pages and tables, for a person or for a pipe."""

import sys
from collections.abc import Sequence

import click

from ..core.shown import Shown
from ..reports.page import Page
from ..reports.table import Column, table_lines


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def show_result(result: Shown, is_all: bool = False) -> None:
    """Prints one screen about a result, or with `is_all` every row."""
    from ..reports.pages import draw

    page = Page(is_all, "--all", is_terminal())
    draw(result, page)
    click.echo(page.styled_text())


def show_table(columns: Sequence[Column]) -> None:
    """Prints a table with nothing cut or left out. Its first column has the names."""
    heads, *rows = table_lines(columns)
    click.echo("\n".join([click.style(heads, bold=True), *rows]))
