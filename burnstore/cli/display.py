"""What the user sees. Results go to standard output; progress and notices to standard error."""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from ..core.messages import for_shell, printable, respell
from ..core.notices import Listener
from ..pipeline.arguments import parse_options
from ..pipeline.job import Job, Policy
from ..pipeline.shared_inputs import gather
from ..streams.sources import Progress
from .wrapping import say

_QUIET_SECONDS = 0.25


def show_notices(notices: Iterable[str], path: str | None = None) -> None:
    for notice in map(for_shell, notices):
        say(f"notice: {printable(path)}: {notice}" if path else f"notice: {notice}", err=True)


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict):
        return {key: _finite(child) for key, child in value.items()}
    return list(map(_finite, value)) if isinstance(value, list) else value


def show_json(result: Any) -> None:
    """Prints strict JSON, which has no NaN or infinity. Those become strings."""
    click.echo(json.dumps(_finite(respell(result, for_shell)), indent=2))


class _Bar:
    """Appears only once the work has lasted, so that quick work never pays for importing rich."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: Any = None
        self._stage: str | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._bar is None:
            if time.monotonic() - self._started < _QUIET_SECONDS:
                return
            self._show()
        if stage != self._stage:
            self._bar.reset(self._task, description=printable(stage), total=total, completed=done)
            self._stage = stage
        self._bar.update(self._task, completed=done, total=total)

    def _show(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("")
        self._bar.start()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Shows bytes, rate and time left, on a terminal only."""
    bar = _Bar()
    try:
        yield bar if sys.stderr.isatty() else None
    finally:
        bar.close()


@contextmanager
def working(given: dict[str, Any], listener: Listener | None = None) -> Iterator[Job]:
    """Makes a job of a command's flags, with a progress bar for as long as the work lasts."""
    with progress_bar() as progress:
        yield gather(parse_options(given, progress=progress), Policy(listener=listener))
