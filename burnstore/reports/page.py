"""Lines and tables that fit a screen, for a terminal, a REPL or a notebook to show."""

import re
import sys
from collections.abc import Sequence

from ..core.messages import printable
from .table import Column, Screen, clipped, table_lines

_EIGHTHS, _LEVELS = " ▏▎▍▌▋▊▉█", " ▁▂▃▄▅▆▇█"
_IN_ASCII = str.maketrans(_EIGHTHS + _LEVELS + "…", " |||#####" + " ..::++##" + "~")
_STYLES = {
    "bold": ("1", "font-weight:bold"),
    "dim": ("2", "opacity:0.6"),
    "red": ("31", "color:#d9534f"),
    "green": ("32", "color:#3c9d4e"),
    "yellow": ("33", "color:#c79121"),
    "cyan": ("36", "color:#2b9bb3"),
}
"""Each style as a terminal's code, and as CSS."""
# All text is made printable before it is styled, so every escape on a page is one of these.
_STYLED = re.compile(r"\x1b\[(\d+)m(.*?)\x1b\[0m")


def size_text(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.95:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1000
    return f"{nbytes:.1f} TB"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def bar(share: float, width: int = 8) -> str:
    """A bar that is empty only for nothing at all."""
    whole, part = divmod(max(round(share * width * 8), share > 0), 8)
    return (_EIGHTHS[-1] * whole + _EIGHTHS[part]).ljust(width)[:width]


def sparkline(counts: Sequence[float]) -> str:
    tallest = max(counts) or 1
    return "".join(_LEVELS[max(round(8 * count / tallest), int(count > 0))] for count in counts)


def _styled(text: str, style: str | None) -> str:
    return f"\x1b[{_STYLES[style][0]}m{text}\x1b[0m" if style else text


def _styled_cell(cell: str, column: Column) -> str:
    return _styled(cell, column.colour)


class Page:
    """What a result looks like. It fills one screen, or with `is_all` has every row and name."""

    def __init__(
        self, is_all: bool = False, way_to_all: str = ".tensors", is_terminal: bool = False
    ) -> None:
        """`way_to_all` is what the reader can type to see the rows that were left out."""
        from shutil import get_terminal_size  # which brings three compressors with it

        self.is_all, self.way_to_all, self._is_terminal = is_all, way_to_all, is_terminal
        self.width, self.height = get_terminal_size()
        self._lines: list[str] = []

    def add_line(self, text: str, style: str | None = None, is_whole: bool = False) -> None:
        """Adds a line, which is clipped to the screen unless it must be whole."""
        text = printable(text)
        text = text if is_whole or self.is_all else clipped(text, self.width)
        self._lines.append(_styled(text.rstrip(), style))

    def add_table(self, columns: Sequence[Column], name_room: int | None = None) -> None:
        """Adds a table whose first column has the names.

        Spare columns are left out until the names have `name_room`. Without it, no name is cut,
        and only a terminal that is too narrow loses spare columns.
        """
        screen = None
        if name_room is not None:
            screen = Screen(self.width, name_room, self.is_all)
        elif self._is_terminal:
            screen = Screen(self.width, name_room=self.width, keeps_names=True)
        heads, *rows = table_lines(columns, screen, _styled_cell)
        self._lines += [_styled(heads, "bold"), *rows]

    def first_of(self, lines: list[str], most: int) -> list[str]:
        """Returns at most so many lines, of which the last counts those that were left out."""
        if self.is_all or len(lines) <= most:
            return lines
        return [*lines[: most - 1], f"  and {len(lines) - most + 1:,} more"]

    def styled_text(self) -> str:
        """Returns the page with a terminal's colours, in characters that standard output has."""
        text = "\n".join(self._lines)
        try:
            (_EIGHTHS + _LEVELS).encode(getattr(sys.stdout, "encoding", None) or "utf-8")
        except UnicodeEncodeError:
            return text.translate(_IN_ASCII)
        return text

    def text(self) -> str:
        return _STYLED.sub(r"\2", self.styled_text())

    def html(self) -> str:
        from html import escape

        css = dict(_STYLES.values())
        text = _STYLED.sub(
            lambda found: f'<span style="{css[found[1]]}">{found[2]}</span>',
            escape("\n".join(self._lines)),
        )
        # A notebook would take the dollars in a name for mathematics.
        return f'<pre class="tex2jax_ignore mathjax_ignore" style="line-height:1.3">{text}</pre>'
