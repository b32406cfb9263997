"""`burnstore fuzz`."""

import shlex
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click

from .flags import Command
from .wrapping import say

_SECONDS_BETWEEN_LINES = {True: 0.1, False: 5}
"""On a terminal, where a line replaces the last, and in a log."""
_FOR_A_READER = ("jobs", "refusal", "ordered", "timeout", "save_to", "replay")


class _Counter:
    """Shows how far the run is, on standard error."""

    def __init__(self) -> None:
        self.started = self._shown = time.monotonic()
        self._is_terminal, self._width = sys.stderr.isatty(), 0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self._shown < _SECONDS_BETWEEN_LINES[self._is_terminal]:
            return
        self._shown = now
        if stage == "shrinking":
            line = f"found a fault; shrinking its file, now {done:,} bytes"
        else:
            extent = f"{done:,} of {total:,}" if total else f"{done:,}"
            line = f"{stage}: {extent} files, {done / (now - self.started):,.0f} a second"
        if self._is_terminal:
            click.echo(f"\r{line:{self._width}}", nl=False, err=True)
            self._width = len(line)
        else:
            click.echo(line, err=True)

    def close(self) -> None:
        if self._width:
            click.echo(f"\r{'':{self._width}}\r", nl=False, err=True)


def _names(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> Any:
    """A list may be given with commas, or by repeating the flag."""
    names = [name for each in given for name in each.split(",")]
    return [] if names == ["none"] else "all" if names == ["all"] else names or None


def _listing(flag: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, metavar=metavar, multiple=True, callback=_names, help=help)


@click.command()
@click.argument("format")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--files", type=int, metavar="N", help="Keep going until N files have been tried.")
@click.option("--seconds", type=float, metavar="S", help="Keep going for this many seconds.")
@click.option(
    "--jobs",
    "-j",
    type=int,
    metavar="N",
    help="How many readers to run at once.  [default: one per core]",
)
@click.option(
    "--seed", type=int, metavar="N", help="Generate a different set of files.  [default: 0]"
)
@click.option("--replay", metavar="PATH", help="Try a saved file again, or a folder of them.")
@click.option(
    "--corpus",
    metavar="DIR",
    help="Write the files and their expected results to this folder, and run no reader.",
)
@click.option("--save-to", metavar="DIR", help="Where to save a failing file.  [default: .]")
@click.option(
    "--refusal",
    type=int,
    multiple=True,
    metavar="STATUS",
    help="The exit status by which the reader refuses a file.  [default: 1, unless it crashed]",
)
@click.option(
    "--timeout",
    type=float,
    metavar="S",
    help="How many seconds the reader may take on a file.  [default: 10]",
)
@click.option("--ordered", is_flag=True, default=None, help="Also check the order of tensors.")
@_listing(
    "--burn",
    "VERSIONS",
    "The Burn releases to write files for, or `all`.  [default: 0.21 for records, otherwise 0.22]",
)
@_listing("--dtypes", "TYPES", "Generate only these dtypes, such as f32,i64.")
@_listing(
    "--edges",
    "NAMES",
    "Generate only these rare cases, or `none`. Write no-NAME to leave one out, as in"
    " no-optimizer.",
)
@click.option(
    "--schema",
    metavar="PATH",
    help="Generate only files of this model. A reader of bincode needs this.",
)
@click.option("--root", metavar="NAME", help="The struct in the schema that is the whole model.")
def fuzz(format: str, command: tuple[str, ...], corpus: str | None, **flags: Any) -> None:
    """Run COMMAND on generated files of FORMAT, such as bpk, mpk or safetensors.

    COMMAND gets a file's path as its last argument. It must print the tensors as JSON, or refuse a
    damaged file with exit status 1:

    \b
        [{"name": "a", "dtype": "f32", "shape": [1], "hex": "0000803f"}]

    On a fault the file is shrunk and saved, and the exit status is 1.
    """
    from ..core.errors import BurnstoreError, counted

    given = {name: value for name, value in flags.items() if value not in (None, ())}
    _check_usage(command, corpus, given)
    try:
        from ..strategies._checker import ReaderError, check_reader, write_corpus
    except ModuleNotFoundError as error:
        raise BurnstoreError(str(error)) from None

    counter = _Counter()
    try:
        with closing(counter):
            if corpus is None:
                count = check_reader(command, format, progress=counter, **given)
            else:
                count = write_corpus(corpus, format, progress=counter, **given)
    except ReaderError as error:
        say(f"fault: {error}")
        if error.path and "replay" not in given:
            replay = _replay_line(format, command, str(error.path), given)
            say(f"To try it again: {replay}", is_command=True)
        raise SystemExit(1) from None
    if corpus is None:
        click.echo(
            f"passed: {counted(count, 'file')} in {time.monotonic() - counter.started:.1f} s"
        )
    else:
        say(f"wrote {counted(count, 'file')} to {corpus}, each with its expected result")


def _check_usage(command: tuple[str, ...], corpus: str | None, given: dict[str, Any]) -> None:
    if corpus is None and not command:
        raise click.UsageError("Give your reader's command after --, or pass --corpus DIR.")
    if corpus is not None and command:
        raise click.UsageError(
            "--corpus runs no reader. To run one on a corpus, pass --replay DIR."
        )
    if corpus is not None:
        mode, idle = "--corpus", [name for name in given if name in _FOR_A_READER]
    else:
        mode, idle = "--replay", [name for name in given if name not in _FOR_A_READER]
    if idle and (corpus is not None or "replay" in given):
        raise click.UsageError(f"--{idle[0].replace('_', '-')} does nothing with {mode}.")


def _replay_line(format: str, command: tuple[str, ...], path: str, given: dict[str, Any]) -> str:
    words = ["burnstore", "fuzz", format, "--replay", path]
    for status in given.get("refusal", ()):
        words += ["--refusal", str(status)]
    if "timeout" in given:
        words += ["--timeout", f"{given['timeout']:g}"]
    if "ordered" in given:
        words.append("--ordered")
    return shlex.join([*words, "--", *command])
