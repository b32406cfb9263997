"""`burnstore inspect`."""

from typing import Any

import click

from . import flags


@click.command(short_help="List a checkpoint's tensors.")
@click.argument("file")
@click.option("--stats", is_flag=True, help="Read the data: ranges, and NaN and infinity counts.")
@flags.as_json
@flags.reading
def inspect(file: str, stats: bool, as_json: bool, **given: Any) -> None:
    """List the tensors, the scalars and the metadata of the checkpoint FILE."""
    from dataclasses import replace

    from ..reports.description import describe_file
    from ..streams.locations import locate
    from .display import show_json, show_notices, working

    notices: list[str] = []
    with working(given) as options:
        description = describe_file(locate(file), replace(options, listener=notices.append), stats)
    show_notices(notices)
    if as_json:
        show_json(description)
    else:
        _show(locate(file).name, description, stats)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _show(file: str, description: dict[str, Any], stats: bool) -> None:
    from collections import Counter
    from math import prod

    from ..core.errors import counted, printable
    from .display import show_table, size_text

    version, tensors = description["burn_version"], description["tensors"]
    origin = f", Burn {version}" if version else ""
    click.echo(printable(f"{file}: {description['format']}, {description['kind']}{origin}"))
    for key, text in description["metadata"].items():
        click.echo(printable(f"  {key}: {text if len(text) <= 110 else text[:100] + '…'}"))
    click.echo()
    heads = ["name", "dtype", "shape", "size", "id"]
    rows = [
        [
            tensor["name"],
            " ".join(filter(None, (tensor["dtype"], tensor.get("scheme")))),
            str(tensor["shape"]),
            size_text(tensor["nbytes"]),
            *([] if stats else [tensor["param_id"] or "-"]),
            *(_number(tensor[key]) for key in ("min", "max", "nan", "inf") if stats),
        ]
        for tensor in tensors
    ]
    if stats:
        heads[4:] = ["min", "max", "NaN", "inf"]
    if rows:
        show_table(heads, rows, numeric=heads[3:])
        click.echo()
    if scalars := description["scalars"]:
        show_table(["scalar", "value"], ([name, str(v)] for name, v in scalars.items()), ["value"])
        click.echo()
    dtypes = Counter(tensor["dtype"] for tensor in tensors)
    mix = ", ".join(f"{count:,} {dtype}" for dtype, count in dtypes.most_common())
    click.echo(
        f"{counted(len(tensors), 'tensor')}{f' ({mix})' if mix else ''},"
        f" {counted(sum(prod(tensor['shape']) for tensor in tensors), 'element')},"
        f" {size_text(sum(tensor['nbytes'] for tensor in tensors))}"
    )
    if adapted := {tensor["adapts"] for tensor in tensors if tensor.get("adapts")}:
        click.echo(
            f"LoRA adapters on {counted(len(adapted), 'weight')}:"
            " convert --merge-lora ALPHA folds them in"
        )
