"""Checking the value that a user gives an option, and turning it into the form that steps use.

The command line imports this to show its help, so whatever is slow is imported inside a parser.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ..core.errors import ConversionError, OptionError
from ..core.limits import Limits
from ..core.questions import ACCEPTABLE
from ..releases import OLDEST_WRITTEN, Release, parse_release

if TYPE_CHECKING:
    from pathlib import Path

    from ..checkpoint import Checkpoint, Scalar
    from ..checkpoint.facts import Target
    from ..checkpoint.types import Schema
    from ..locations.base import Location
    from ..transforms.renames import Rename

Globs: TypeAlias = str | Iterable[str]

CheckFunction: TypeAlias = Callable[["Path"], bool]

Check: TypeAlias = str | Sequence[str | os.PathLike[str]] | CheckFunction

Regex: TypeAlias = str | re.Pattern[str]

Renames: TypeAlias = Mapping[Any, str] | Iterable[tuple[Regex, str]] | tuple[Regex, str]

FormatName = Literal["bpk", "mpk", "mpk.gz", "bin", "bin.gz", "json", "json.gz", "safetensors"]


class WrongValueError(ValueError):
    """A parser's refusal, which says what to give instead. The caller knows the option's name."""


KindRules: TypeAlias = (
    Mapping[str, str | type] | Iterable[tuple[str, str | type]] | tuple[str, str | type]
)


def parse_flag(name: str, given: object) -> bool:
    if given not in (True, False, None):
        raise OptionError(f"{given!r} is not a valid value of {name}", hint="Use True or False")
    return bool(given)


def parse_pairs(given: Any) -> tuple[tuple[Any, Any], ...]:
    """Takes a mapping, a list of pairs, or one pair."""
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    if pairs and not isinstance(pairs[0], tuple | list):
        pairs = [pairs]
    if isinstance(given, str) or any(len(pair) != 2 for pair in pairs):
        raise OptionError(
            f"{given!r} is not a list of pairs", hint="Pass a dict or a list of pairs"
        )
    return tuple((first, second) for first, second in pairs)


def parse_texts(given: Any) -> tuple[str, ...]:
    """Takes one string, or several."""
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise WrongValueError("Give strings")
    return texts


def parse_scalars(given: Mapping[str, Any]) -> dict[str, Scalar]:
    scalars = {}
    for name, value in given.items():
        number = getattr(value, "item", lambda value=value: value)()  # NumPy's and torch's numbers
        fits = isinstance(number, int) and -(1 << 63) <= number < 1 << 64
        if not (isinstance(name, str) and (fits or isinstance(number, float))):
            raise OptionError(
                f"{number!r} is not a valid value of the scalar {name!r}",
                hint="Give a float, bool or 64-bit int",
            )
        scalars[name] = number
    return scalars


def _is_text(given: object) -> bool:
    """Bytes of a command line that are not UTF-8 arrive as lone surrogates, which no file holds."""
    return isinstance(given, str) and given.encode(errors="ignore").decode() == given


def parse_metadata(given: Any, verbatim: bool = False) -> dict[str, str | None]:
    """Returns each key with its text, or with None to remove it.

    Empty text removes a key too, and burnstore's own keys are refused. With `verbatim`, for fronts
    that may be handed all of another file's metadata, both are stored.
    """
    from ..checkpoint.facts import OWN_PREFIX

    edits = {}
    for key, text in parse_pairs(given):
        if not (_is_text(key) and (text is None or _is_text(text))):
            raise ConversionError(
                f"the metadata {key!r} is not text",
                hint="Give strings that can be encoded as UTF-8",
            )
        if key.startswith(OWN_PREFIX) and (text is None or not verbatim):
            raise OptionError(
                f"the metadata `{key}` is reserved for burnstore",
                hint=f"Choose a key that does not start with `{OWN_PREFIX}`",
            )
        edits[key] = text if verbatim else text or None
    return edits


def parse_text(given: object) -> str:
    if not isinstance(given, str):
        raise WrongValueError("Give a string")
    return given


def parse_count(given: object, least: int = 0) -> int:
    if type(given) is not int or given < least:
        raise WrongValueError(f"Use a whole number, {least} or more")
    return given


def parse_gzip_level(given: Any) -> int:
    if given not in range(10):
        raise WrongValueError("Use 0 to 9")
    return int(given)


def parse_alpha(given: object) -> float:
    if isinstance(given, bool) or not (isinstance(given, Real) and isfinite(given)):
        raise WrongValueError("Give the adapters' alpha")
    return float(given)


def parse_function(given: Any) -> Any:
    if not callable(given):
        raise WrongValueError("Give a function")
    return given


def parse_check(given: Any) -> tuple[str, ...] | CheckFunction:
    """Takes a function, a command, or the words of a command."""
    import shlex

    if callable(given):
        return given  # type: ignore[no-any-return]
    if isinstance(given, str):
        given = shlex.shlex(given, posix=True)
        given.whitespace_split, given.commenters = True, ""
        if os.sep == "\\":  # which then stands in paths
            given.escape = ""
    try:
        words = tuple(map(os.fsdecode, given))
    except (TypeError, ValueError):
        words = ()
    if not words or "\0" in "".join(words):
        raise WrongValueError("Give a command, with every quote closed, or a function")
    return words


def parse_limits(given: object) -> Limits:
    if not isinstance(given, Limits):
        raise WrongValueError("Pass Limits(...)")
    return given


def parse_accepted(given: object) -> tuple[str, ...]:
    names = parse_texts(given)
    if not set(names) <= set(ACCEPTABLE):
        raise WrongValueError(f"Name a question that can be accepted: {', '.join(ACCEPTABLE)}")
    return tuple(sorted(set(names)))


def parse_address(given: object) -> str:
    if not (isinstance(given, str) and given):  # given none, Dask would start a cluster
        raise WrongValueError("Write it as tcp://HOST:PORT")
    return given


def parse_reader(given: Any) -> Release:
    return parse_release(given, OLDEST_WRITTEN.minor)


def parse_renames(given: object) -> tuple[Rename, ...]:
    from ..transforms.renames import compile_rename

    return tuple(compile_rename(*pair) for pair in parse_pairs(given))


def parse_target(given: object) -> Target:
    from ..checkpoint.facts import Target
    from ..formats.registry import target_called

    return given if isinstance(given, Target) else target_called(given)


def parse_lr_schedule(given: Any) -> str | None:
    from ..training.schedulers import parse_schedule

    return parse_schedule(given)


def parse_place(given: object, storage_options: Mapping[str, Any]) -> Location | Checkpoint:
    """Takes anything that `locate` does, or a checkpoint that is open already."""
    from ..checkpoint import Checkpoint
    from ..locations import locate

    return given if isinstance(given, Checkpoint) else locate(given, storage_options)


def parse_schemas(
    given: Any, storage_options: Mapping[str, Any]
) -> tuple[Location | Checkpoint | Schema, ...]:
    """Takes one model in any form, or several paths of Rust source."""
    from ..checkpoint.types import Schema
    from ..locations import is_path

    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    if all(isinstance(each, Schema) for each in items):
        return items
    if all(map(is_path, items)):
        return tuple(parse_place(each, storage_options) for each in items)
    if len(items) > 1:
        raise WrongValueError("Give one model, or paths")
    return (_schema_of_model(items[0]) or parse_place(items[0], storage_options),)


def _schema_of_model(given: Any) -> Schema | None:
    from ..checkpoint.types import DeclaresSchema
    from ..pytorch.live import is_torch_module, schema_of_torch

    if is_torch_module(given):
        return schema_of_torch(given)
    cls = given if isinstance(given, type) else type(given)
    return cls._schema_of(given) if issubclass(cls, DeclaresSchema) else None


def limits_from_settings(settings: Iterable[str]) -> Limits:
    """Reads the command line's `NAME=N`."""
    try:
        pairs = (setting.split("=") for setting in settings)
        return Limits(**{name.replace("-", "_"): int(amount) for name, amount in pairs})
    except (TypeError, ValueError):
        names = ", ".join(Limits.__dataclass_fields__)
        raise WrongValueError(f"write NAME=N, where NAME is one of {names}") from None
