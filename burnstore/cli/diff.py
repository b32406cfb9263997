"""`burnstore diff`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from ..pipeline.declarations import Group
from . import flags
from .wrapping import say

if TYPE_CHECKING:
    from ..reports.comparison import Comparison, Difference


@click.command(cls=flags.WithHeadings)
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

    Two values agree if |a - b| <= atol + rtol * max(|a|, |b|). Without a tolerance, the types must
    also be the same. With one, a checkpoint can equal its cast.

    Options that rename tensors or change their layout act on A. To check a conversion from A to B,
    pass the options that you converted with.

    If A or B is a trace from burnstore.trace, the command compares the layers that both hold, and
    names the first one that differs by more than f32 rounding.

    If A and B are folders, their files are paired by name, whatever their formats. Equal values in
    another type then count as the same. A missing file or a changed parameter id is a difference.
    """
    from dataclasses import asdict

    from ..batch.places import compare_places
    from ..core.messages import for_shell
    from ..reports.diff import Tolerance
    from ..reports.traces import TraceComparison
    from .display import show_json, show_notices, working
    from .screen import is_terminal, show_result

    with working(given) as job:
        result = compare_places(job.locate(a), job.locate(b), job, Tolerance(atol, rtol))
    show_notices(result.notices)
    pairs = getattr(result, "files", None)  # importing the class for folders would slow two files
    for error in filter(None, (pair.error for pair in pairs or ())):
        say(f"error: {for_shell(error)}", err=True)
    if as_json:
        show_json(asdict(result))
    elif pairs is not None:
        show_result(result, every_row or not is_terminal())
    elif is_terminal() or isinstance(result, TraceComparison):
        show_result(result, every_row)
    else:
        _show_plainly(result)
    if not result.same:
        if _differs_only_in_types(result):
            show_notices(["only the types differ; pass --atol 0 to accept an exact cast"])
        raise SystemExit(1)


def _differs_only_in_types(result: "Comparison") -> bool:
    unequal = [each for each in (*result.tensors, *result.scalars) if not each.same]
    is_cast = (each.max_abs_error == 0 and each.shape[0] == each.shape[1] for each in unequal)
    return bool(unequal) and all(is_cast) and not (result.only_in_a or result.only_in_b)


def _rows(differences: Iterable["Difference"]) -> Iterator[list[str]]:
    from ..reports.comparison_page import cosine_text
    from ..reports.page import figure

    for each in differences:
        yield [
            each.name,
            _once_if_equal(*each.dtype),
            _once_if_equal(*each.shape),
            figure(each.max_abs_error),
            figure(each.max_rel_error),
            "-" if each.max_abs_error is None else f"{each.mismatched:,}",
            figure(each.rms_error),
            cosine_text(each.cosine),
            "" if each.same else "differs",
        ]


def _once_if_equal(first: object, second: object) -> str:
    return str(first) if first == second else f"{first} / {second}"


def _show_plainly(result: "Comparison") -> None:
    from ..core.messages import printable
    from ..reports.comparison_page import verdict_of
    from ..reports.table import columns_of
    from .screen import show_table

    for source, names in zip(result.sources, (result.only_in_a, result.only_in_b), strict=True):
        for name in names:
            click.echo(printable(f"only in {source}: {name}"))
    if ranked := result.ranked:
        measures = ["max abs error", "max rel error", "mismatched", "rms error", "cosine"]
        heads = ["name", "dtype", "shape", *measures, ""]
        show_table(columns_of(heads, _rows(ranked), numeric=measures))
    say(verdict_of(result))
