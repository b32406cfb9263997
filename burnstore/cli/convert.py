"""`burnstore convert`."""

from typing import Any

import click

from ..core.messages import for_shell
from ..pipeline.declarations import Group
from ..pipeline.options import DECLARATIONS, mention
from . import flags
from .wrapping import say


@click.command(cls=flags.WithHeadings)
@click.argument(
    "paths", metavar="SRC DST | SRC... --out-dir DIR --to FORMAT", nargs=-1, required=True
)
@flags.taking(Group.BATCH, "to", "out_dir")
def convert(paths: tuple[str, ...], **given: Any) -> None:
    """Convert the checkpoint SRC to DST, or files, globs and folders into a folder.

    A source's format comes from its content, and a destination's from its name: .bpk, .mpk,
    .mpk.gz, .bin, .bin.gz, .json, .json.gz or .safetensors.

    With --out-dir, the output has the same tree of folders as the sources. Files that are not
    checkpoints are skipped. If you run the command again, it does only what is left.

    \b
    Examples:
      burnstore convert model.mpk model.bpk --dtype f16
      burnstore convert runs/ --out-dir new/ --to safetensors
    """
    for_batch = (name for name in given if DECLARATIONS[name].group is Group.BATCH)
    if given["out_dir"] is not None:
        if given["to"] is None:
            raise click.UsageError("--out-dir needs --to FORMAT, such as --to bpk")
        from .batch import convert_batch

        convert_batch(paths, given)
    elif idle := [name for name in for_batch if given[name] is not None]:
        flag = for_shell(mention(idle[0]))
        raise click.UsageError(f"{flag} is for a batch: add --out-dir DIR and --to FORMAT")
    elif len(paths) != 2:
        raise click.UsageError("give one source and one destination, or --out-dir DIR --to FORMAT")
    else:
        _convert_one(paths[0], paths[1], given)


def _convert_one(source: str, destination: str, given: dict[str, Any]) -> None:
    from ..locations import locate
    from ..pipeline.doors import write
    from ..reports.report_page import quantizing_lines, summary_of
    from .display import show_notices, working

    with working(given) as job:
        place = locate(destination)
        report = write(locate(source), place, job)
    show_notices(report.notices)
    if report.status == "planned":
        say("\n".join(map(for_shell, report.plan)))
        return
    for line in report.plan:
        say(for_shell(line), err=True)
    say(summary_of(report), err=place.is_standard_output)
    for line in quantizing_lines([report]):
        say(line, err=place.is_standard_output)
