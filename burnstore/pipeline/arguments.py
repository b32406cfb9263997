"""From a caller's keywords to `Options`, and showing those keywords to `help`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..core.errors import OptionError
from ..core.messages import Message, Use
from .options import DECLARATIONS, Options, mention
from .parsers import WrongValueError, parse_flag

_Function = TypeVar("_Function", bound=Callable[..., Any])


def listing_keywords(keywords: type) -> Callable[[_Function], _Function]:
    """Shows a function's `**options` to `help` and to editors as the keywords that they are."""

    def decorate(function: _Function) -> _Function:
        signature, defaults = inspect.signature(function), vars(Options)
        *own, rest = signature.parameters.values()
        for name, hint in keywords.__annotations__.items():
            default = defaults.get(name) if isinstance(defaults.get(name), int | str) else None
            text = getattr(hint, "__forward_arg__", hint)
            own.append(
                rest.replace(name=name, kind=rest.KEYWORD_ONLY, annotation=text, default=default)
            )
        vars(function)["__signature__"] = signature.replace(parameters=own)
        return function

    return decorate


def check_keywords(given: Mapping[str, Any], keywords: type) -> None:
    if unknown := sorted(given.keys() - keywords.__annotations__.keys()):
        expected = ", ".join(sorted(keywords.__annotations__))
        raise TypeError(f"unexpected keyword {unknown[0]!r}; expected {expected}")


def _parse(name: str, given: Any, storage_options: Mapping[str, Any]) -> Any:
    declaration = DECLARATIONS[name]
    try:
        if declaration.locate:
            return declaration.locate(given, storage_options)
        if declaration.parse:
            return declaration.parse(given)
        if not declaration.choices:
            return parse_flag(name, given)
        if given not in declaration.choices:
            raise WrongValueError(f"Use {' or '.join(declaration.choices)}")
        return given
    except WrongValueError as error:
        # The shell's user typed one value, although a flag that repeats arrives as a tuple.
        typed = given[0] if isinstance(given, tuple) and len(given) == 1 else given
        value = Message.of(repr(given), repr(typed))
        cause = Message("{} is not a valid value of {}", value, mention(name))
        raise OptionError(cause, hint=str(error)) from None


def parse_options(given: Mapping[str, Any], **parsed: Any) -> Options:
    """Checks each keyword's value. None stands for the default. `parsed` are taken as they are."""
    storage_options = given.get("storage_options") or {}
    values = {
        name: _parse(name, value, storage_options)
        for name, value in given.items()
        if value is not None
    }
    return Options(**values, **parsed)


def with_answer(options: Options, answer: Use) -> Options:
    """Returns the options that the user would have given by pasting the answer after these."""
    values = {name: getattr(options, name) for name in DECLARATIONS}
    for name, given in answer.keywords.items():
        value = _parse(name, given, options.storage_options)
        values[name] = (*values[name], *value) if DECLARATIONS[name].repeats else value
    return Options(**values)
