"""The history of an import as JSON, which a flat file keeps in its metadata and a record in a mark.

    {"<tensor>": [source, transposed, part, parts, fused]}

A recipe that has no plain form adds `[[[source, shape], ...], [step, ...]]` to its row.
"""

import json
from collections.abc import Mapping
from typing import Any

from ..checkpoint.recipes import MOST_PARTS, TRANSPOSE, History, PlainForm, Recipe
from ..checkpoint.snapshot import TensorSnapshot
from ..core.names import with_raw_prefixes


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def json_object_in(text: str) -> dict[str, Any]:
    """Parses a JSON object. Text that is no such object gives an empty one."""
    try:
        table = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return table if type(table) is dict else {}


def spell_history(history: History) -> str:
    rows: dict[str, list[Any]] = {}
    for name, recipe in history.items():
        if plain := recipe.plain_form():
            rows[name] = [*plain, recipe.fused]
        else:
            nearest = PlainForm(recipe.sources[0][0], recipe.steps[-1:] == (TRANSPOSE,))
            rows[name] = [*nearest, recipe.fused, [recipe.sources, recipe.steps]]
    return compact_json(rows)


def parse_history(text: str, tensors: Mapping[str, TensorSnapshot]) -> History:
    """Leaves out the rows that are malformed, or that no longer suit their tensor."""
    history = {}
    for key, row in json_object_in(text).items():
        tensor = tensors.get(key) or tensors.get(with_raw_prefixes(key))
        if tensor and (recipe := _recipe_in(row, tensor)):
            history[tensor.name] = recipe
    return history


def _recipe_in(row: Any, tensor: TensorSnapshot) -> Recipe | None:
    match row:
        case [str(), bool(), int(), int(), bool(fused), [list(sources), list(steps)]]:
            if sources and all(map(_is_source, sources)) and all(type(s) is str for s in steps):
                shapes = tuple((name, tuple(shape)) for name, shape in sources)
                return Recipe(shapes, tuple(steps), fused)
        case [str(source), bool(transposed), int(part), int(parts), bool(fused)]:
            suits_shape = len(tensor.shape) == 2 if transposed else parts == 1 or tensor.shape
            if 0 <= part < parts <= MOST_PARTS and source.isprintable() and suits_shape:
                return PlainForm(source, transposed, part, parts).recipe(tensor.shape, fused)
    return None


def _is_source(entry: Any) -> bool:
    match entry:
        case [str(name), list(shape)]:
            return name.isprintable() and all(type(size) is int and size >= 0 for size in shape)
    return False
