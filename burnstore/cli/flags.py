"""Flags that several commands share. Each is the library's keyword of the same name."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
FLOAT_TYPES = click.Choice(["f16", "bf16", "f32", "f64"], case_sensitive=False)


def group(*flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _limits(ctx: click.Context, flag: click.Parameter, settings: tuple[str, ...]) -> Any:
    from ..core.limits import Limits

    try:
        pairs = (setting.split("=") for setting in settings)
        return Limits(**{name.replace("-", "_"): int(amount) for name, amount in pairs})
    except (TypeError, ValueError):
        names = ", ".join(Limits.__dataclass_fields__)
        raise click.BadParameter(f"write NAME=N, where NAME is one of {names}") from None


reading = group(
    click.option(
        "--schema",
        metavar="PATH",
        multiple=True,
        help="A Rust file, a crate folder, or another checkpoint of the same model.",
    ),
    click.option("--root", metavar="NAME", help="The schema's top struct, if several fit."),
    click.option(
        "--source-burn",
        metavar="VERSION",
        help="The Burn release that wrote the source, where its bytes leave doubt.",
    ),
    click.option("--key", metavar="NAME", help="The entry of a .pt file to read."),
    click.option(
        "--limit",
        "limits",
        metavar="NAME=N",
        multiple=True,
        callback=_limits,
        help="Change a bound on untrusted files, such as depth=500.",
    ),
)
naming = group(
    click.option("--include", metavar="GLOB", multiple=True, help="Take only these tensors."),
    click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these tensors out."),
    click.option(
        "--rename",
        metavar="REGEX TEXT",
        nargs=2,
        multiple=True,
        help="Rename tensors. Several renames apply in order.",
    ),
    click.option(
        "--from-pytorch",
        is_flag=True,
        default=None,
        help="Change PyTorch's names and layout to Burn's.",
    ),
    click.option("--to-pytorch", is_flag=True, help="Change Burn's names and layout to PyTorch's."),
    click.option(
        "--kind",
        metavar="GLOB KIND",
        nargs=2,
        multiple=True,
        help="Declare a module's kind, such as Embedding.",
    ),
    click.option("--fuse", is_flag=True, help="Join gates and attention weights as PyTorch does."),
    click.option(
        "--norm-first/--no-norm-first",
        default=None,
        help="Whether the transformer layers normalise first, which reorders their norms.",
    ),
    click.option("--strict", is_flag=True, help="Stop where a name alone would decide a tensor."),
    click.option(
        "--match", is_flag=True, help="Pair tensors with the schema's fields of other names."
    ),
    click.option(
        "--rotary",
        type=click.Choice(["reorder", "keep"]),
        help="Whether q and k change from paired halves to paired neighbours.",
    ),
    click.option(
        "--allow-missing",
        metavar="GLOB",
        multiple=True,
        help="Fields of the schema that the output may lack.",
    ),
    click.option("--plan", metavar="FILE", help="Carry out a saved plan."),
    click.option(
        "--merge-lora",
        type=float,
        metavar="ALPHA",
        help="Fold Burn's LoRA adapters into their weights.",
    ),
)
every_row = click.option(
    "--all", "every_row", is_flag=True, help="On a terminal, show every row instead of a summary."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
