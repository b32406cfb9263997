"""`burnstore verify`."""

from typing import Any

import click

from ..core.messages import for_shell
from ..pipeline.declarations import Group
from . import flags
from .wrapping import say


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@flags.every_row
@flags.as_json
@flags.taking(Group.READING)
def verify(paths: tuple[str, ...], every_row: bool, as_json: bool, **given: Any) -> None:
    """Read every checkpoint in the files, globs and folders PATH to its end.

    The exit status is 1 if one is damaged or holds a NaN or an infinity, or if there is none.
    """
    from collections import Counter
    from dataclasses import asdict

    from ..batch.verdicts import verify_many
    from ..core.errors import BurnstoreError
    from ..reports.report_page import folded_verdict_lines, verdict_lines
    from .display import show_json, show_notices, working

    with working(given) as job:
        verdicts = verify_many(paths, job)
    counts = Counter(verdict.status for verdict in verdicts)
    checked = [verdict for verdict in verdicts if verdict.status != "ignored"]
    for verdict in checked:
        show_notices(verdict.notices, verdict.path)
        if verdict.error:
            say(f"error: {for_shell(verdict.error)}", err=True)
    if checked and not as_json:
        each_file = (line for verdict in checked for line in verdict_lines(verdict))
        click.echo("\n".join(each_file if every_row else folded_verdict_lines(checked)))
    if as_json:
        show_json(list(map(asdict, verdicts)))
    elif len(verdicts) != 1 or counts["ignored"]:
        parts = (f"{count:,} {status}" for status, count in counts.items())
        click.echo(", ".join(parts).replace("ignored", "passed over") or "no files")
    if counts.keys() - {"ok", "ignored"}:
        raise SystemExit(1)
    if not counts["ok"]:
        raise BurnstoreError("no checkpoint was found", hint="Check the paths")
