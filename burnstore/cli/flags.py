"""Flags for the commands, made from the declarations of the options."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import click

from ..pipeline.declarations import Declaration, Group
from ..pipeline.options import DECLARATIONS
from ..pipeline.parsers import WrongValueError

Command = TypeVar("Command", bound=Callable[..., Any])

every_row = click.option(
    "--all", "every_row", is_flag=True, help="On a terminal, show every row instead of a summary."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

_HEADINGS = {
    Group.BATCH: "Converting many files",
    Group.WRITING: "Writing the output",
    Group.CHANGING: "Changing the tensors",
    Group.PORTING: "Porting to and from PyTorch",
    Group.NAMING: "Choosing tensors, names and layout",
    Group.READING: "Reading the source",
}


class WithHeadings(click.Command):
    """A command with so many flags that its help lists them under the headings of their groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for flag in self.get_params(ctx):
            declaration = DECLARATIONS.get(flag.name or "")
            heading = _HEADINGS.get(declaration.group if declaration else Group.OWN, "Options")
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=22)


def taking(
    last: Group, *others: str, unlisted: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Gives a command the flags of each group up to `last`, and of some other options by name.

    The command gets them as keywords, with None for those that were not given. Its help leaves out
    those that are `unlisted`.
    """
    names = [name for name, each in DECLARATIONS.items() if each.group <= last and each.help]
    names.sort(key=lambda name: -DECLARATIONS[name].group)  # what is particular comes first

    def decorate(command: Command) -> Command:
        for name in reversed([*others, *names]):
            command = _flag_for(name, DECLARATIONS[name], hidden=name in unlisted)(command)
        return command

    return decorate


def _flag_for(name: str, declaration: Declaration, hidden: bool) -> Callable[[Command], Command]:
    spellings = (declaration.flag or f"--{name.replace('_', '-')}").split()
    settings: dict[str, Any] = {"help": declaration.help, "hidden": hidden}
    if declaration.is_switch:
        settings |= {"is_flag": True, "default": None}
    elif declaration.choices:
        settings["type"] = click.Choice(declaration.choices)
    else:
        metavar = declaration.metavar or ""
        settings |= {"metavar": metavar, "nargs": len(metavar.split())}
        settings["multiple"] = declaration.repeats
    return click.option(*spellings, name, callback=partial(_keyword_value, declaration), **settings)


def _keyword_value(
    declaration: Declaration, _context: click.Context, flag: click.Parameter, given: Any
) -> Any:
    """Turns what click has read into the value that the keyword takes."""
    if given is None or given == ():
        return None
    if flag.opts[0].startswith("--no-"):
        return not given
    try:
        return declaration.from_shell(given) if declaration.from_shell else given
    except WrongValueError as error:
        raise click.BadParameter(str(error)) from None
    except ValueError:
        raise click.BadParameter(f"{given!r} is not a number") from None
