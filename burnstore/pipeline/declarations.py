"""What can be said about an option. `options.py` says it, once for each."""

from collections.abc import Callable, Mapping
from dataclasses import field
from enum import IntEnum, auto
from typing import Any

from ..core.frozen import frozen


class Group(IntEnum):
    """Which fronts take an option. One that takes a group also takes those before it."""

    READING = auto()
    """Every command and function."""
    NAMING = auto()
    """`load_into`."""
    PORTING = auto()
    """`diff`."""
    CHANGING = auto()
    """`load` and `open`."""
    WRITING = auto()
    """`convert` and `save`."""
    BATCH = auto()
    """`convert_many`."""
    OWN = auto()
    """Those that a function has as a named parameter of its own."""


@frozen
class Declaration:
    """An option with no parser and no choices is a switch."""

    group: Group
    help: str | None = None
    """The text of `--help`. None for a keyword that has no flag."""
    accepts: str = "bool"
    """The keyword's type, as type checkers see it. Choices give their own."""
    parse: Callable[[Any], Any] | None = None
    locate: Callable[[Any, Mapping[str, Any]], Any] | None = None
    """In place of `parse` for a value that names files. It also gets the `storage_options`."""
    choices: tuple[str, ...] = ()
    flag: str | None = None
    """Its spellings on the command line, where they do not follow from its name."""
    metavar: str | None = None
    """A word for each argument of the flag."""
    repeats: bool = False
    from_shell: Callable[[Any], Any] | None = None
    """Turns the flag's text into the keyword's value, where that is no text."""
    shapes_output: bool = True
    """Whether its value is part of a batch's fingerprint. For a file, the content is instead."""
    travels: bool = True
    """Whether a batch's workers get it. Files never travel, as they are gathered beforehand."""

    @property
    def is_switch(self) -> bool:
        return not (self.parse or self.locate or self.choices)


def option(default: Any, group: Group, help: str | None = None, **details: Any) -> Any:
    """Declares a field of `Options`. `details` are further fields of `Declaration`."""
    metadata = {"declaration": Declaration(group, help, **details)}
    if isinstance(default, dict):  # which may hold secrets
        return field(default_factory=dict, metadata=metadata, repr=False)
    return field(default=default, metadata=metadata)
