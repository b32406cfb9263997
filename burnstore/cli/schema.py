"""`burnstore schema`."""

from typing import Any

import click

from . import flags
from .convert import convert

# An import that stops asks for one of these.
_NAMING = {"include", "exclude", "rename", "from_pytorch", "kind", "norm_first"}


@click.command(
    short_help="Show a model's tree, or write its Rust structs.",
    params=[each for each in convert.params if each.name in _NAMING],
)
@click.argument("source")
@click.option("--rust", is_flag=True, help="Print structs and an init for the checkpoint.")
@flags.as_json
@click.option("--burn", metavar="VERSION", help="The Burn release that the Rust is for.")
@flags.reading
def schema(source: str, rust: bool, as_json: bool, root: str | None, **given: Any) -> None:
    """Show SOURCE as a tree, with repeated layers folded.

    SOURCE is a Rust file or crate, a checkpoint, or a Hugging Face folder. With --rust, --root
    names the top struct.
    """
    from dataclasses import asdict, replace

    from ..core.errors import OptionError, printable
    from ..reports.schema import outline, rust_for
    from ..schema.outline import outline_lines
    from .display import show_json, show_notices, working

    if rust and as_json:
        raise OptionError("--rust and --json contradict each other", hint="Pass one")
    notices: list[str] = []
    with working(given) as options:
        options = replace(options, listener=notices.append)
        result = (rust_for if rust else outline)(options.locate(source), options, root)
    show_notices(notices)
    if isinstance(result, str):
        click.echo(result, nl=False)
    elif as_json:
        show_json({"source": source, "roots": list(map(asdict, result))})
    else:
        click.echo("\n\n".join("\n".join(map(printable, outline_lines(each))) for each in result))
