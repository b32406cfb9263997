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
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
