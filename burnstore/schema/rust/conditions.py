"""The conditions of `cfg` and `cfg_attr`, as text that has no spaces outside its strings."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

_STRING = r'"(?:\\.|[^"\\])*"'
_BLANK = re.compile(rf"({_STRING})|\s+|//[^\n]*|/\*.*?\*/", re.DOTALL)
_OPTION = rf"\w+(?:={_STRING})?"


def compact(code: str) -> str:
    """Removes the comments and the spaces."""
    return _BLANK.sub(r"\1", code)


def _arguments(listed: str) -> list[str]:
    """Splits at the commas that are within no brackets and no string."""
    arguments, depth = [""], 0
    for token in re.findall(rf'{_STRING}|[^(),"]+|.', listed):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return list(filter(None, arguments))


def with_conditions(attributes: Iterable[str], outer: str = "") -> Iterator[tuple[str, str]]:
    """Yields each attribute, or each within a `cfg_attr`, after the condition on it."""
    for attribute in attributes:
        if attribute.startswith("cfg_attr(") and (listed := _arguments(attribute[9:-1])):
            yield from with_conditions(listed[1:], f"all({outer},{listed[0]})")
        else:
            yield outer, attribute


def first_holding(conditions: list[str]) -> Iterator[str]:
    """Yields, for each condition, the attribute that says it holds and none before it does."""
    for index, condition in enumerate(conditions):
        yield f"cfg(all({condition},not(any({','.join(conditions[:index])}))))"


def holds(condition: str, is_set: Callable[[str], bool]) -> bool:
    """Evaluates what is within `cfg(...)`. An empty condition holds."""
    stack: list[tuple[str, list[bool]]] = [("all(", [])]
    for token in re.findall(rf"\w+\(|{_OPTION}|\)", condition):
        if token.endswith("("):
            stack.append((token, []))
        elif token != ")":
            stack[-1][1].append(token == "true" or (token != "false" and is_set(token)))
        elif len(stack) > 1:
            operator, values = stack.pop()
            result = any(values) if operator == "any(" else all(values)
            stack[-1][1].append(result != (operator == "not("))
    return all(stack[0][1])


def options_in(condition: str) -> list[str]:
    return [each for each in re.findall(rf"\w+\(|{_OPTION}", condition) if not each.endswith("(")]


def spell_options(options: Mapping[str, bool]) -> str:
    """The attribute that a root bears to say how these options are set."""
    terms = [option if is_set else f"not({option})" for option, is_set in options.items()]
    return f"#[cfg({terms[0]})]" if len(terms) == 1 else f"#[cfg(all({', '.join(terms)}))]"


def parse_options(attribute: str) -> dict[str, bool] | None:
    """The reverse of `spell_options`, or None if the attribute says anything else."""
    listed = re.fullmatch(r"#\[cfg\((?:all\((.*)\)|(.*))\)\]", compact(attribute))
    if not listed:
        return None
    options = {}
    for term in _arguments(listed[1] or listed[2] or ""):
        if not (match := re.fullmatch(rf"({_OPTION})|not\(({_OPTION})\)", term)):
            return None
        options[match[1] or match[2]] = bool(match[1])
    return options
