"""What a family of models does that its tensors do not show, by config.json's `model_type`.

`tools/generate_families.py` writes families.json from the transformers library. A family has an
entry for each convention, which maps answers to the endings of module paths that they hold for:

    "t5": {"matrix": {"Linear": "q k v", "Embedding": "relative_attention_bias"}}

The longest ending that a path has decides, and every path has the ending `*`. An index is `#`.
"""

import json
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


def family_named(model_type: object) -> Family | None:
    is_listed = isinstance(model_type, str) and model_type in _read_table()
    return _family(model_type) if is_listed else None


def _model_types(config: Mapping[str, Any], depth: int = 0) -> Iterator[str]:
    if isinstance(name := config.get("model_type"), str):
        yield name
    for inner in config.values():
        if isinstance(inner, dict) and depth < _DEEPEST_TOWER:
            yield from _model_types(inner, depth + 1)


class Families:
    """The listed families that a config.json names: the model's own, and then its towers'."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config

    @cached_property
    def listed(self) -> list[Family]:
        names = dict.fromkeys(_model_types(self._config))
        return list(filter(None, map(family_named, names)))

    def look_up(self, convention: str, path: str) -> tuple[str, Family] | None:
        """Returns the first family's answer for a module, and that family."""
        for family in self.listed:
            if answer := family.look_up(convention, path):
                return answer, family
        return None
