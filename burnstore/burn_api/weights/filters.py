"""Choosing and renaming tensors by their paths."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from ...checkpoint.snapshot import TensorSnapshot, inheriting
from ...core.errors import OptionError
from ...pipeline.memory import from_arrays
from ...transforms.plan import apply_plan
from ...transforms.renames import compile_rename, plan_renames, rename_all

Regex = str | re.Pattern[str]
Predicate = Callable[[str], object] | Callable[[str, str], object]
Patterns = Mapping[Regex, str] | Iterable[tuple[Regex, str]]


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
    and, if it has a second parameter, what holds the tensor, in Burn's spelling:
    "Struct:Model.Vec.Struct:Linear".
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

    def is_empty(self) -> bool:
        return not (self._names or self._regexes or self._predicates)

    def match_all(self) -> "PathFilter":
        return self | PathFilter.all()

    def with_full_paths(self, names: Iterable[str]) -> "PathFilter":
        return self | PathFilter(names=names)

    def with_regexes(self, regexes: Iterable[Regex]) -> "PathFilter":
        return self | PathFilter(regexes=regexes)

    def with_predicates(self, predicates: Iterable[Predicate]) -> "PathFilter":
        return self | PathFilter(predicates=predicates)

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

    def matches(self, path: str, containers: str = "") -> bool:
        return (
            path in self._names
            or any(regex.search(path) for regex in self._regexes)
            or any(predicate(path, containers) for predicate in self._predicates)
        )

    def __repr__(self) -> str:
        regexes = [regex.pattern for regex in self._regexes]
        predicates = f", {len(self._predicates)} predicate(s)" if self._predicates else ""
        return f"PathFilter(names={sorted(self._names)}, regexes={regexes}{predicates})"


def containers_shown(tensor: TensorSnapshot) -> str:
    """Spells what holds a tensor as Burn does, as far as its kinds and its name show that."""
    levels = zip(reversed(tensor.kinds), reversed(tensor.name.split(".")), strict=False)
    spelled = ["Vec" if step.isdigit() else kind and f"Struct:{kind}" for kind, step in levels]
    return ".".join(filter(None, reversed(spelled)))


def passes(chosen: PathFilter | None, name: str, containers: str) -> bool:
    if chosen is None:
        return True
    if not isinstance(chosen, PathFilter):
        raise TypeError(f"a filter must be a PathFilter, not a {type(chosen).__name__}")
    return chosen.matches(name, containers)


class KeyRemapper:
    r"""Renames tensors by (regex, replacement) pairs, each applied to the result of the last.

    A replacement names a group as Python does (`\1`) or as Rust does (`$1`, `${name}`).
    """

    def __init__(self, patterns: Patterns = ()) -> None:
        pairs = patterns.items() if isinstance(patterns, Mapping) else patterns
        self._patterns = tuple(pairs)
        self.rules = [compile_rename(old, new) for old, new in self._patterns]

    @classmethod
    def from_patterns(cls, patterns: Patterns) -> Self:
        return cls(patterns)

    def add_pattern(self, regex: Regex, replacement: str) -> "KeyRemapper":
        """A new remapper with this rule last."""
        return KeyRemapper([*self._patterns, (regex, replacement)])

    def is_empty(self) -> bool:
        return not self._patterns

    def rename(self, name: str) -> str:
        return rename_all([name], self.rules)[name]

    def remap(
        self, snapshots: Iterable[TensorSnapshot]
    ) -> tuple[list[TensorSnapshot], list[tuple[str, str]]]:
        """The renamed snapshots, and (new name, old name) for each."""
        pairs: list[tuple[TensorSnapshot, str]] = []
        for old in snapshots:  # one by one, since names may clash
            alone = from_arrays({old.name: old})
            [new] = apply_plan(plan_renames(alone, self.rules), alone).label_snapshots().values()
            pairs.append((inheriting(old, new), old.name))
        return [new for new, _ in pairs], [(new.name, old) for new, old in pairs]

    def __repr__(self) -> str:
        return f"KeyRemapper({list(self._patterns)})"
