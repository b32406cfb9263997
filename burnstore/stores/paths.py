"""Choosing and renaming tensors by their paths."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from ..core.checkpoint import Checkpoint
from ..core.errors import ConversionError, OptionError
from ..core.snapshot import TensorSnapshot
from ..transforms.naming import compile_rename, renamed

Regex = str | re.Pattern[str]
Predicate = Callable[[str], object] | Callable[[str, str], object]
Patterns = Mapping[Regex, str] | Iterable[tuple[Regex, str]]
_RUST_GROUP = re.compile(r"\$(?:\{(\w+)\}|([0-9]+|[A-Za-z_]\w*)|\$)")


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | re.Pattern) or callable(given) else tuple(given)


def _compiled(regex: Regex) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except re.error as error:
        raise OptionError(
            f"{regex!r} is not a regular expression: {error}", hint="Use Python's syntax"
        ) from None


def _of_path_and_kinds(predicate: Callable[..., object]) -> Callable[[str, str], object]:
    try:
        parameters = inspect.signature(predicate).parameters.values()
    except ValueError:  # some built-in functions have none
        return lambda path, kinds: predicate(path)
    if sum(each.default is each.empty for each in parameters) > 1:
        return predicate
    return lambda path, kinds: predicate(path)


class PathFilter:
    """Passes a tensor that meets any of its criteria, so an empty filter passes none.

    A name is a whole path. A regex may match anywhere in the path. A predicate takes the path
    and, if it has a second parameter, the kinds of the modules on it, such as "Model.Linear".
    """

    def __init__(
        self,
        names: str | Iterable[str] = (),
        regexes: Regex | Iterable[Regex] = (),
        predicates: Predicate | Iterable[Predicate] = (),
    ) -> None:
        self._names = frozenset(_several(names))
        self._regexes = tuple(map(_compiled, _several(regexes)))
        self._predicates = tuple(map(_of_path_and_kinds, _several(predicates)))

    @classmethod
    def all(cls) -> Self:
        return cls(regexes="")

    @classmethod
    def none(cls) -> Self:
        return cls()

    def with_full_path(self, *names: str) -> "PathFilter":
        return self | PathFilter(names=names)

    def with_regex(self, *regexes: Regex) -> "PathFilter":
        return self | PathFilter(regexes=regexes)

    def with_predicate(self, *predicates: Predicate) -> "PathFilter":
        return self | PathFilter(predicates=predicates)

    def __or__(self, other: "PathFilter") -> "PathFilter":
        return PathFilter(
            self._names | other._names,
            self._regexes + other._regexes,
            self._predicates + other._predicates,
        )

    def matches(self, path: str, kinds: str = "") -> bool:
        return (
            path in self._names
            or any(regex.search(path) for regex in self._regexes)
            or any(predicate(path, kinds) for predicate in self._predicates)
        )

    def __repr__(self) -> str:
        regexes = [regex.pattern for regex in self._regexes]
        predicates = f", {len(self._predicates)} predicate(s)" if self._predicates else ""
        return f"PathFilter(names={sorted(self._names)}, regexes={regexes}{predicates})"


def passes(chosen: PathFilter | None, tensor: TensorSnapshot) -> bool:
    if chosen is None:
        return True
    if not isinstance(chosen, PathFilter):
        raise TypeError(f"a filter must be a PathFilter, not a {type(chosen).__name__}")
    return chosen.matches(tensor.name, ".".join(filter(None, tensor.kinds)))


def _python_groups(text: str) -> str:
    return _RUST_GROUP.sub(lambda m: rf"\g<{m[1] or m[2]}>" if m[1] or m[2] else "$", text)


class KeyRemapper:
    r"""Renames tensors by (regex, replacement) pairs, each applied to the result of the last.

    A replacement names a group as Python does (`\1`) or as Rust does (`$1`, `${name}`).
    """

    def __init__(self, patterns: Patterns = ()) -> None:
        pairs = patterns.items() if isinstance(patterns, Mapping) else patterns
        self._patterns = tuple(pairs)
        self._rules = [compile_rename(old, _python_groups(new)) for old, new in self._patterns]

    @classmethod
    def from_patterns(cls, patterns: Patterns) -> Self:
        return cls(patterns)

    def add_pattern(self, regex: Regex, replacement: str) -> "KeyRemapper":
        """A new remapper with this rule last."""
        return KeyRemapper([*self._patterns, (regex, replacement)])

    def rename(self, name: str) -> str:
        for regex, replacement in self._rules:
            name = regex.sub(replacement, name)
        return name

    def remap(
        self, snapshots: Iterable[TensorSnapshot]
    ) -> tuple[list[TensorSnapshot], list[tuple[str, str]]]:
        """The renamed snapshots, and (new name, old name) for each."""
        pairs = [(renamed(each, self.rename(each.name)), each.name) for each in snapshots]
        return [new for new, _ in pairs], [(new.name, old) for new, old in pairs]

    def __repr__(self) -> str:
        return f"KeyRemapper({list(self._patterns)})"


def by_unique_name(tensors: Iterable[TensorSnapshot]) -> dict[str, TensorSnapshot]:
    listed = list(tensors)
    try:
        return Checkpoint({}).with_names(listed).tensors
    except ConversionError as error:
        error.hint = "Check the remapper and the adapter; Burn 0.19 also drops a tuple's indices"
        raise


def remapped(checkpoint: Checkpoint, remapper: KeyRemapper | None) -> Checkpoint:
    if remapper is None:
        return checkpoint
    return checkpoint.with_names(by_unique_name(remapper.remap(checkpoint.values())[0]).values())


def with_contiguous_indices(checkpoint: Checkpoint) -> Checkpoint:
    """Numbers the items of each list from 0, closing the gaps that tensorless layers leave."""
    paths = [tuple(name.split(".")) for name in checkpoint]
    seen: dict[tuple[str, ...], set[str]] = {}
    for path in paths:
        for depth, step in enumerate(path):
            if step.isascii() and step.isdigit():
                seen.setdefault(path[:depth], set()).add(step)
    closed = {
        (*parent, step): str(index)
        for parent, steps in seen.items()
        for index, step in enumerate(sorted(steps, key=lambda step: (len(step), step)))
    }
    return checkpoint.with_names(
        renamed(tensor, ".".join(closed.get(path[: n + 1], step) for n, step in enumerate(path)))
        for path, tensor in zip(paths, checkpoint.values(), strict=True)
    )
