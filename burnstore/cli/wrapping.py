"""The one rule by which errors, questions and notices fit a terminal.

A line breaks only between words, and what it offers can still be pasted. Quoted text is one word,
and so are `key = value` and a comment in a plan, whose braces may span lines. Options stay on one
line with their values, or else continue after a backslash. A word that is wider than the terminal
stays whole. A pipe gets each line as it is.
"""

import re
import sys
from collections.abc import Iterator

import click

_WORD = r"""(?:(?<= )# .*|"(?:\\.|[^"\\])*"|(?<!\w)\$?'[^']*'| = |\S)+"""
_OPTION = rf"--[a-z]{_WORD}(?: (?!--){_WORD}){{0,2}}"  # no flag takes more than two values
_PHRASE = rf"( *)({_OPTION}(?: {_OPTION})*|{_WORD})"
_INDENT = "  "
_CONTINUED = " \\"


def _pieces(line: str, room: int) -> Iterator[tuple[str, str, str]]:
    """Yields what stays together, after the spaces before it and the mark of a break there."""
    for spaces, phrase in re.findall(_PHRASE, line):
        if phrase.startswith("--") and len(phrase) > room:
            first, *rest = re.findall(_WORD, phrase)
            yield spaces, "", first
            yield from ((" ", _CONTINUED, word) for word in rest)
        else:
            yield spaces, "", phrase


def wrap_line(line: str, width: int, is_command: bool = False) -> str:
    """Breaks a line to a width, and indents what follows. A command continues after each break."""
    from ..reports.table import text_width

    if text_width(line) <= width:
        return line
    indent = " " * (len(line) - len(line.lstrip(" "))) + _INDENT
    room = width - len(_CONTINUED)
    lines = [""]
    for spaces, mark, piece in _pieces(line, room - len(indent)):
        if lines[-1] and text_width(lines[-1] + spaces + piece) > room:
            lines[-1] += _CONTINUED if is_command else mark
            lines.append(indent + piece)
        else:
            lines[-1] += spaces + piece
    return "\n".join(lines)


def fit_to_terminal(text: str, err: bool = True, is_command: bool = False) -> str:
    """Wraps text for standard error, or else standard output, if that is a terminal."""
    stream = sys.stderr if err else sys.stdout
    if stream is None or not stream.isatty():
        return text
    from shutil import get_terminal_size  # which brings three compressors with it

    width = get_terminal_size().columns
    return "\n".join(wrap_line(line, width, is_command) for line in text.split("\n"))


def say(text: str, err: bool = False, is_command: bool = False) -> None:
    """Prints sentences, as opposed to a table or to data."""
    click.echo(fit_to_terminal(text, err, is_command), err=err)
