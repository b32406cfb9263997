"""`burnstore inspect`."""

from typing import TYPE_CHECKING, Any

import click

from ..pipeline.declarations import Group
from . import flags
from .wrapping import say

if TYPE_CHECKING:
    from ..locations.base import Location
    from ..reports.description import Description


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--stats",
    is_flag=True,
    help="Read the values, to show each tensor's range and count its NaNs and infinities.",
)
@flags.every_row
@flags.as_json
@flags.taking(Group.READING)
def inspect(
    paths: tuple[str, ...], stats: bool, every_row: bool, as_json: bool, **given: Any
) -> None:
    """List the tensors, the scalars and the metadata of the checkpoint PATH.

    A terminal gets one screen, with repeated layers folded, and a pipe gets every tensor.

    Given a folder or several files, the command lists the checkpoints by project and training run.
    With --stats, it names the epoch and the layer where each run first has a NaN or an infinity.
    """
    from ..batch.places import is_collection
    from ..locations import locate

    first = locate(paths[0])
    if paths[1:] or is_collection(first):
        _inspect_many(paths, stats, every_row, as_json, given)
    else:
        _inspect_one(first, stats, every_row, as_json, given)


def _inspect_many(
    paths: tuple[str, ...], stats: bool, every_row: bool, as_json: bool, given: dict[str, Any]
) -> None:
    from dataclasses import asdict

    from ..batch.verdicts import take_inventory
    from ..core.errors import BurnstoreError
    from ..core.messages import for_shell
    from .display import show_json, working
    from .screen import show_result

    with working(given) as job:
        inventory = take_inventory(paths, job, stats)
    if not inventory:
        raise BurnstoreError("no checkpoint was found", hint="Check the paths")
    errors = [entry.error for entry in inventory if entry.error]
    for error in errors:
        say(f"error: {for_shell(error)}", err=True)
    if as_json:
        show_json(list(map(asdict, inventory)))
    else:
        show_result(inventory, every_row)
    if errors:
        raise SystemExit(1)


def _inspect_one(
    file: "Location", stats: bool, every_row: bool, as_json: bool, given: dict[str, Any]
) -> None:
    from ..core.errors import counted
    from ..reports import description
    from .display import show_json, show_notices, working
    from .screen import is_terminal, show_result

    notices: list[str] = []
    with working(given, notices.append) as job:
        found = description.describe_file(file, job, stats)
    show_notices(notices)
    if as_json:
        show_json(description.as_json(found))
    elif is_terminal():
        show_result(found, every_row)
    else:
        _show_plainly(found, stats)
    if not as_json and (adapted := {each.adapts for each in found.tensors if each.adapts}):
        click.echo(
            f"LoRA adapters on {counted(len(adapted), 'weight')}:"
            " convert --merge-lora ALPHA folds them in"
        )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _show_plainly(found: "Description", stats: bool) -> None:
    from ..core.messages import printable
    from ..reports.description_page import title_of, totals_of
    from ..reports.page import size_text
    from ..reports.table import columns_of
    from .screen import show_table

    click.echo(printable(title_of(found)))
    for key, text in found.metadata.items():
        click.echo(printable(f"  {key}: {text if len(text) <= 110 else text[:100] + '…'}"))
    click.echo()
    heads = ["name", "dtype", "shape", "size", *(["min", "max", "NaN", "inf"] if stats else ["id"])]
    rows = [
        [
            each.name,
            " ".join(filter(None, (str(each.dtype), each.scheme))),
            str(list(each.shape)),
            size_text(each.nbytes),
            *map(_number, (each.min, each.max, each.nan, each.inf) if stats else [each.param_id]),
        ]
        for each in found.tensors
    ]
    if rows:
        show_table(columns_of(heads, rows, numeric=heads[3:]))
        click.echo()
    if scalars := found.scalars:
        rows = [[name, str(value)] for name, value in scalars.items()]
        show_table(columns_of(["scalar", "value"], rows, numeric=["value"]))
        click.echo()
    click.echo(totals_of(found.tensors))
