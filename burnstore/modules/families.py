"""What a family of models does that its tensors do not show, by what its config.json names.

`tools/generate_families.py` writes families.json from the transformers library. A family has an
entry for each convention, which maps answers to the endings of module paths that they hold for:

    "t5": {"matrix": {"Linear": "q k v", "Embedding": "relative_attention_bias"}}

The longest ending that a path has decides, and every path has the ending `*`. An index is `#`.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from ..core.folding import LAYER_INDEX

MATRIX, VECTOR = "matrix", "vector"
"""The kind of a module whose weight has that rank, where a conventional name does not give it."""
SCALE_OFFSET, AFFINE_OFFSET = "scale_offset", "affine_offset"
"""What a norm adds to its stored scale, "0" or "1": one without a bias, and one with."""
ROTARY, ROTARY_SHARE = "rotary", "rotary_share"
"""Which rows of q and k pair up, "halves", "neighbours" or "none", and in how much of a head."""
FUSED = "fused"
"""The order of a fused layer's parts, as "up,gate". In "q,k,v/heads" they repeat for each head of
the keys, and in "q,v,k/4" four times."""
TIED = "tied"
"""A family that has this entry takes its token table for its head, unless its config says no."""
ANY_PATH, UNSURE = "*", "?"
_DEEPEST_TOWER = 4
_LONGEST_ENDING = 12
_SHORTEST_MENTION = 5  # a shorter name, such as `pi0`, occurs in other words
_HEAD_OF_CLASS = re.compile(r"(For[A-Z]\w*|(LMHead)?Model)$")


@cache
def _read_table() -> dict[str, dict[str, dict[str, str]]]:
    from importlib.resources import files

    table = json.loads(files(__package__).joinpath("families.json").read_bytes())
    return dict(table["families"])


def endings_of(path: str) -> list[str]:
    """Returns the endings of a module's path, the longest first. Each has a name in it."""
    steps = LAYER_INDEX.sub("#", path).split(".")[-_LONGEST_ENDING:]
    return [".".join(steps[at:]) for at in range(len(steps)) if set(steps[at:]) != {"#"}]


class Family:
    """The conventions of one `model_type`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._answers = {
            convention: {end: answer for answer, ends in entry.items() for end in ends.split()}
            for convention, entry in _read_table()[name].items()
        }

    def has(self, convention: str) -> bool:
        return convention in self._answers

    def look_up(self, convention: str, path: str) -> str | None:
        if not (answers := self._answers.get(convention)):
            return None
        return next((answers[end] for end in (*endings_of(path), ANY_PATH) if end in answers), None)


@cache
def _family(name: str) -> Family:
    return Family(name)


def _fold(text: str) -> str:
    """Drops case and punctuation, in which spellings of one family's name differ."""
    return re.sub("[^a-z0-9]", "", text.lower())


@cache
def _names_by_fold() -> dict[str, str]:
    return {_fold(name): name for name in _read_table()}


def name_in(config: Mapping[str, Any]) -> str | None:
    """Returns a config's `model_type`, or else the stem of the class in its `architectures`."""
    if model_type := config.get("model_type"):
        return model_type if isinstance(model_type, str) else "unnamed"
    classes = config.get("architectures")
    first = classes[0] if isinstance(classes, list) and classes else classes
    return (_HEAD_OF_CLASS.sub("", first) or first) if isinstance(first, str) else None


def family_of(config: Mapping[str, Any]) -> Family | None:
    """Returns the listed family that a config names, in any spelling."""
    name = name_in(config)
    listed = name and _names_by_fold().get(_fold(name))
    return _family(listed) if listed else None


def offsets_mentioned(text: str) -> set[str]:
    """Returns which sorts of norm are stored less 1 by the families whose names occur in a text."""
    folded = _fold(text)
    return {
        convention
        for fold, name in _names_by_fold().items()
        for convention in (SCALE_OFFSET, AFFINE_OFFSET)
        if convention in _read_table()[name] and len(fold) >= _SHORTEST_MENTION and fold in folded
    }


def with_towers(config: Mapping[str, Any], depth: int = 0) -> Iterator[Mapping[str, Any]]:
    """Yields a config, and then each that it holds."""
    yield config
    for inner in config.values():
        if isinstance(inner, dict) and depth < _DEEPEST_TOWER:
            yield from with_towers(inner, depth + 1)


class Families:
    """The listed families that a config.json names: the model's own, and then its towers'."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config

    @cached_property
    def listed(self) -> list[Family]:
        return list(dict.fromkeys(filter(None, map(family_of, with_towers(self._config)))))

    def look_up(self, convention: str, path: str) -> tuple[str, Family] | None:
        """Returns the first family's answer for a module, and that family."""
        for family in self.listed:
            if answer := family.look_up(convention, path):
                return answer, family
        return None
