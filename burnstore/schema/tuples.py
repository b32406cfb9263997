"""Putting back the index of a tuple, which the stores of Burn 0.19 leave out of names."""

from collections.abc import Collection, Iterator, Sequence

from ..checkpoint.types import Builtin, EnumType, Items, Option, Schema, Struct, Tensor, Type, Vec
from ..releases import LAST_KNOWN
from .builtins import builtin_type, child_type, without_options


def _is_tuple(layout: Type | None) -> bool:
    return isinstance(layout, Items) and layout.form in ("tuple", "uniform")


def _has_tuple(root: Type) -> bool:
    waiting, seen = [root], set[int]()
    while waiting and not _is_tuple(layout := without_options(waiting[-1])):
        waiting.pop()
        if id(layout) not in seen:
            seen.add(id(layout))
            match layout:
                case Struct(fields=parts) | EnumType(variants=parts):
                    waiting += (part for _, part in parts)
                case Items():
                    waiting += layout.items
                case Vec():
                    waiting.append(layout.item)
    return bool(waiting)


def _implied_names(layout: Type | None, path: list[str] | None) -> Iterator[tuple[str, ...]]:
    """Yields the stored names that any value has, or any that has a tensor at `path`."""
    if path is None and isinstance(layout, Option):
        return
    parts: dict[str, Type | None] = {}
    match layout := _entered(layout):
        case Tensor():
            yield ()
        case Struct():
            parts = dict(layout.fields)
        case Items():
            parts = {str(at): item for at, item in enumerate(layout.items)}
        case Vec() | EnumType() if path:
            parts = {path[0]: child_type(layout, path[0])}
    for step, part in parts.items():
        below = path[1:] if path and path[0].removeprefix("r#") == step else None
        for name in _implied_names(part, below):
            yield name if _is_tuple(layout) else (step, *name)


def _would_collide(layout: Items, path: list[str]) -> bool:
    """Whether a tensor here would bring a name that another item of the tuple always has."""
    own = {*_implied_names(layout.items[int(path[0])], path[1:])}
    others = (item for at, item in enumerate(layout.items) if at != int(path[0]))
    return any(not own.isdisjoint(_implied_names(item, None)) for item in others)


def _entered(layout: Type | None) -> Type | None:
    layout = without_options(layout)
    return builtin_type(layout.name, LAST_KNOWN) if isinstance(layout, Builtin) else layout


def _path(layout: Type | None, steps: list[str], counted: bool) -> list[str] | None:
    """The steps to the one tensor that these can name, if tuples are `counted` in them or not."""
    layout = _entered(layout)
    if isinstance(layout, Items) and _is_tuple(layout) and not counted:
        paths = {at: _path(item, steps, counted) for at, item in enumerate(layout.items)}
        found = {at: [str(at), *rest] for at, rest in paths.items() if rest is not None}
        possible = [*found.values()]
        if len(found) > 1:
            possible = [path for path in possible if not _would_collide(layout, path)]
        return possible[0] if len(possible) == 1 else None
    if not steps or layout is None:
        return [] if isinstance(layout, Tensor) else None
    rest = _path(child_type(layout, steps[0]), steps[1:], counted)
    return None if rest is None else [steps[0], *rest]


def full_names(names: Collection[str], schemas: Sequence[Schema], dropped: bool) -> dict[str, str]:
    """The names with their indices, under the first root that has a place for most of them.

    Unless the indices are known to have been `dropped`, a name that fits as it is stays so.
    """
    if not any(_has_tuple(schema.root) for schema in schemas):
        return {}

    def placed(schema: Schema) -> dict[str, str]:
        found = {}
        for name in names:
            steps = name.split(".")
            if path := _path(schema.root, steps, not dropped) or _path(schema.root, steps, dropped):
                found[name] = ".".join(path)
        return found

    return max(map(placed, schemas), key=len)
