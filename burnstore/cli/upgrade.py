"""`burnstore upgrade`."""

from typing import Any

import click

from ..pipeline.declarations import Group
from . import flags

# An upgrade always copies and verifies, writes no gzip, and leaves PyTorch's files as they are.
_BESIDE_THE_POINT = (
    *("copy_others", "verify", "gzip_level", "check", "save_plan", "plan", "match", "adapter"),
    *("from_pytorch", "to_pytorch", "fuse", "rotary", "norm_first", "strict", "allow_missing"),
)


@click.command(cls=flags.WithHeadings)
@click.argument("source")
@click.argument("destination")
@flags.every_row
@flags.taking(Group.BATCH, unlisted=_BESIDE_THE_POINT)
def upgrade(source: str, destination: str, every_row: bool, **given: Any) -> None:
    """Copy the folder SOURCE to DESTINATION, converting each Burn checkpoint to a burnpack.

    The originals are never changed. Give the same folder twice to write the burnpacks beside them.

    Each output is compared with its source. Half-precision records are widened to f32. A .bin
    stores no names, so it takes them from the Rust source of its crate. Other files are copied,
    except build output and version control.

    If you run the command again, it does only what is left.
    """
    from .batch import upgrade_batch

    upgrade_batch(source, destination, given, every_row)
