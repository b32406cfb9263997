"""`burnstore upgrade`."""

from typing import Any

import click

from ..pipeline.declarations import Group
from . import flags


@click.command(short_help="Upgrade a folder of Burn projects to the newest Burn.")
@click.argument("source")
@click.argument("destination")
@flags.every_row
@flags.taking(Group.BATCH)
def upgrade(source: str, destination: str, every_row: bool, **given: Any) -> None:
    """Mirror the folder SOURCE in DESTINATION, with each of Burn's checkpoints as a burnpack.

    Give the same folder twice to write beside the originals, which are never changed. Each output
    is verified. Half-precision records are widened, and a .bin takes its names from its crate.
    All else comes along, but for build output and version control.

    Run again, it does only what is left.
    """
    from .batch import upgrade_batch

    upgrade_batch(source, destination, given, every_row)
