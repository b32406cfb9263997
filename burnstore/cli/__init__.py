"""The command line. Commands import the library only when they run, so that --help is instant."""

import errno
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from ..core.messages import for_shell
from .wrapping import fit_to_terminal, say

_COMMANDS = {
    "convert": "Convert checkpoints to another format or precision.",
    "diff": "Compare two checkpoints of any formats, or two folders.",
    "fuzz": "Check a reader, in any language, on valid and damaged files.",
    "inspect": "List a checkpoint's tensors, or a folder's checkpoints.",
    "schema": "Show a model's tree, or write its Rust structs.",
    "upgrade": "Upgrade a folder of Burn projects to the newest Burn.",
    "verify": "Read checkpoints to the last byte, for damage, NaN and infinity.",
}
"""Each is defined in the module of its name."""
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_URLS = "burnstore.urls"
_USAGE_LABEL = "Error: "  # which click puts before the message


def _fail_to_print(error: OSError) -> NoReturn:
    from ..core.errors import access_error

    with suppress(OSError):
        say(f"error: {access_error(error, 'standard output', 'write')}", err=True)
    # Python would try what is still buffered again as it exits, and report that too.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(1)


def _hide_secrets(message: str, context: click.Context) -> str:
    """Takes the login and the query out of each argument that a message repeats."""
    from ..locations.secrets import without_secrets

    for argument in sorted(context.meta[_URLS], key=len, reverse=True):
        url = argument.partition("=")[2] if argument.startswith("--") else argument
        if "://" in url:
            for spelling in (url, repr(url)[1:-1]):
                message = message.replace(spelling, without_secrets(spelling))
    return message


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a wrong name all are loaded, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f".{name}", __name__), name))
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the commands without loading them and their options."""
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            # On Windows click would expand every argument as a glob, patterns of tensor names too.
            return super().main(*arguments, **{"windows_expand_args": False, **keywords})
        except OSError as error:  # the library's own were reported by `invoke`
            if error.errno not in _UNWRITABLE or error.filename:
                raise
            _fail_to_print(error)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_URLS] = [each for each in args if "://" in each]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from ..core.errors import BurnstoreError, OptionError

        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            line = _USAGE_LABEL + _hide_secrets(error.format_message(), ctx)
            cause = fit_to_terminal(line).removeprefix(_USAGE_LABEL.rstrip()).lstrip()
            if cause != error.format_message():
                raise click.UsageError(cause, error.ctx) from None
            raise
        except BurnstoreError as error:
            say(f"error: {_hide_secrets(for_shell(str(error)), ctx)}", err=True)
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except KeyboardInterrupt as interrupt:
            say("\n".join(["interrupted", *getattr(interrupt, "__notes__", ())]), err=True)
            ctx.exit(130)


def _show_version(context: click.Context, _option: click.Parameter, is_asked: bool) -> None:
    if is_asked and not context.resilient_parsing:
        from importlib.metadata import version

        from .._codec import VECTOR_PATH

        click.echo(f"burnstore, version {version('burnstore')}")
        click.echo(f"kernels: {VECTOR_PATH or 'scalar'}")
        context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the kernels in use, and exit.",
)
def main() -> None:
    """Read, write and convert the checkpoints of the Burn deep-learning framework.

    Exit status: 0 for success; 1 for a bad file, a failed conversion or a difference; 2 for wrong
    usage.
    """
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no error
            stream.reconfigure(errors="backslashreplace")
