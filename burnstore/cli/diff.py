"""`burnstore diff`."""

from typing import TYPE_CHECKING, Any

import click

from ..pipeline.declarations import Group
from . import flags

if TYPE_CHECKING:
    from ..reports.diff import Comparison, Difference


@click.command(short_help="Compare two checkpoints of any formats.")
@click.argument("a")
@click.argument("b")
@click.option("--atol", type=float, metavar="X", help="The absolute error to allow.")
@click.option("--rtol", type=float, metavar="X", help="The relative error to allow.")
@flags.every_row
@flags.as_json
@flags.taking(Group.PORTING)
def diff(
    a: str,
    b: str,
    atol: float | None,
    rtol: float | None,
    every_row: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare the checkpoints A and B by name. The exit status is 1 if they differ.

    Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). Without a tolerance the types must
    be the same too; with one, a checkpoint can equal its cast.

    Options that rename or change layout act on A, so those that converted A to B will check that
    conversion.
    """
    from dataclasses import asdict

    from ..reports.diff import Tolerance, compare_files
    from .display import show_json, show_notices, working

    with working(given) as job:
        first, second = job.locate(a), job.locate(b)
        result = compare_files(first, second, job, Tolerance(atol, rtol))
    show_notices(result.notices)
    if as_json:
        show_json(asdict(result))
    else:
        _show(first.name, second.name, result, every_row)
    if not result.same:
        raise SystemExit(1)


def _row(each: "Difference") -> list[str]:
    errors = (each.max_abs_error, each.max_rel_error)
    return [
        each.name,
        *(" / ".join(dict.fromkeys(map(str, pair))) for pair in (each.dtype, each.shape)),
        *("-" if error is None else f"{error:.3g}" for error in errors),
        "-" if None in errors else f"{each.mismatched:,}",
        "" if each.same else "differs",
    ]


def _show_plainly(a: str, b: str, result: "Comparison", shown: list["Difference"]) -> None:
    from ..core.messages import printable
    from .screen import columns_of, show_table

    for path, names in ((a, result.only_in_a), (b, result.only_in_b)):
        for name in names:
            click.echo(printable(f"only in {path}: {name}"))
    if shown:
        heads = ["name", "dtype", "shape", "max abs error", "max rel error", "mismatched", ""]
        show_table(columns_of(heads, map(_row, shown), numeric=heads[3:6]))


def _show(a: str, b: str, result: "Comparison", every_row: bool) -> None:
    from ..core.errors import counted
    from .screen import is_terminal
    from .summaries import show_comparison

    shared = [*result.tensors, *result.scalars]
    shown = [e for e in shared if not e.same or e.max_abs_error or len(set(e.dtype)) > 1]
    if is_terminal():
        show_comparison(a, b, result, shown, every_row)
    else:
        _show_plainly(a, b, result, shown)
    compared = counted(len(result.tensors), "tensor")
    if result.scalars:
        compared += f" and {counted(len(result.scalars), 'scalar')}"
    if result.same:
        click.echo(f"{'within the tolerance' if shown else 'the same'}: {compared}")
    else:
        unequal, alone = sum(not e.same for e in shared), len(result.only_in_a + result.only_in_b)
        click.echo(f"different: {unequal:,} of {compared} in both, and {alone:,} on one side only")
