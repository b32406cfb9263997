"""`burnstore schema`."""

from dataclasses import asdict
from typing import Any

import click

from ..core.errors import OptionError
from ..core.messages import printable
from ..core.questions import NORM_ORDER
from ..pipeline.declarations import Group
from . import flags

# An import that stops asks for one of these.
_NAMING = ("include", "exclude", "rename", "from_pytorch", "kind", "norm_first")


@click.command()
@click.argument("source")
@click.option(
    "--rust",
    is_flag=True,
    help="Print Rust structs that load the checkpoint, and their init function.",
)
@flags.as_json
@flags.taking(Group.READING, "burn", *_NAMING)
def schema(source: str, rust: bool, as_json: bool, **given: Any) -> None:
    """Show SOURCE as a tree, with repeated layers folded.

    SOURCE is a Rust file or crate, a checkpoint, or a Hugging Face folder. With --rust, --root
    names the top struct.
    """
    from ..locations import locate
    from ..pipeline.schemas import is_rust
    from ..reports.schema import outline_of_checkpoint, outline_of_rust, rust_for
    from ..schema.outline import outline_lines
    from .display import show_json, show_notices, working

    if rust and as_json:
        raise OptionError("--rust and --json contradict each other", hint="Pass one")
    place, struct_name, notices = locate(source), "Model", list[str]()
    outline = outline_of_checkpoint
    if is_rust(place):
        if rust:
            hint = "Drop --rust, or name a checkpoint"
            raise OptionError("this is Rust source already", path=place.name, hint=hint)
        outline, given["schema"] = outline_of_rust, (source, *(given["schema"] or ()))
    elif not given["schema"]:
        struct_name = given.pop("root") or struct_name
    with working(given, notices.append) as job:
        # Printed Rust says whether a layer normalises first, and a tree does not.
        irrelevant = () if rust else (NORM_ORDER,)
        job = job.with_policy(shows_no_values=True, irrelevant_questions=irrelevant)
        result = rust_for(place, job, struct_name) if rust else outline(place, job)
    show_notices(notices)
    if isinstance(result, str):
        click.echo(result, nl=False)
    elif as_json:
        show_json({"source": place.name, "roots": list(map(asdict, result))})
    else:
        click.echo("\n\n".join("\n".join(map(printable, outline_lines(each))) for each in result))
