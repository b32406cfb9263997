"""Dotted names: their parts, their spelling in Rust, and their folding for a reader's eyes."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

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


def fold_layers(names: Iterable[str]) -> list[str]:
    """Joins names that differ only in their first index, as `layers.{0..23}.fc`."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for name in names:
        head, *rest = re.split(r"(?<![^.])(0|[1-9][0-9]{0,8})(?![^.])", name, maxsplit=1)
        groups.setdefault((head, *rest[1:]), []).extend(map(int, rest[:1]))
    return [_ranges(indices).join(around) for around, indices in groups.items()]


def _ranges(indices: list[int]) -> str:
    present = set(indices)
    firsts, lasts = (sorted(n for n in present if n + side not in present) for side in (-1, 1))
    text = ",".join(f"{a}..{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
    return f"{{{text}}}" if len(present) > 1 else text


def has_keywords(names: Iterable[str]) -> bool:
    return not _KEYWORDS.isdisjoint(".".join(names).split("."))


def with_raw_prefixes(name: str) -> str:
    """Spells a name for a flat file, where a field `type` is `r#type`. A record has no prefix."""
    steps = name.split(".")
    if _KEYWORDS.isdisjoint(steps):
        return name
    return ".".join(f"r#{step}" if step in _KEYWORDS else step for step in steps)


def without_raw_prefixes(name: str) -> str:
    return name.removeprefix("r#").replace(".r#", ".")
