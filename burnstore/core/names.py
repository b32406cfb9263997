"""Dotted names: their parts, globs over them, and their spelling in Rust."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat

from .frozen import frozen

# Not `gen`, which only the 2024 edition reserves.
_KEYWORDS = frozenset(
    """abstract as async await become box break const continue do dyn else enum extern false final
    fn for if impl in let loop macro match mod move mut override priv pub ref return static struct
    trait true try type typeof unsafe unsized use virtual where while yield""".split()  # noqa: SIM905
)


def parent_of(name: str) -> str:
    """The path of the module that holds `name`; the root's is empty."""
    return name.rpartition(".")[0]


def is_index(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 10


def names_variant(step: str) -> bool:
    """Whether a step looks like an enum's variant, which a file marks only by a capital letter."""
    return step[:1].isupper()


def glob_matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """A test for any of the globs. A glob covers the whole name, and its `*` crosses dots."""
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda name: pattern.match(name) is not None


def has_keywords(names: Iterable[str]) -> bool:
    return not _KEYWORDS.isdisjoint(chain.from_iterable(map(str.split, names, repeat("."))))


def with_raw_prefixes(name: str) -> str:
    """Spells a name for a flat file, where a field `type` is `r#type`. A record has no prefix."""
    steps = name.split(".")
    if _KEYWORDS.isdisjoint(steps):
        return name
    return ".".join(f"r#{step}" if step in _KEYWORDS else step for step in steps)


def without_raw_prefixes(name: str) -> str:
    return name.removeprefix("r#").replace(".r#", ".")


def join_path(path: str, step: str | int) -> str:
    """Returns the dotted path of a child. The root's own path is empty."""
    return f"{path}.{step}" if path else str(step)


@frozen
class Selection:
    """The globs that choose tensors by name. With no `include`, every name is included."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def matcher(self) -> Callable[[str], bool]:
        """Returns a test of whether a name is chosen."""
        included, excluded = glob_matcher(self.include or ["*"]), glob_matcher(self.exclude)
        return lambda name: included(name) and not excluded(name)
