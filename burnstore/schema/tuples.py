"""Putting back the index of a tuple, which the stores of Burn 0.19 leave out of names."""

from collections.abc import Collection, Sequence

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


def _path(layout: Type | None, steps: list[str], counted: bool) -> list[str] | None:
    """The steps to the one tensor that these can name, if tuples are `counted` in them or not."""
    if isinstance(layout := without_options(layout), Builtin):
        layout = builtin_type(layout.name, LAST_KNOWN)
    if isinstance(layout, Items) and _is_tuple(layout) and not counted:
        paths = {at: _path(item, steps, counted) for at, item in enumerate(layout.items)}
        found = {at: [str(at), *rest] for at, rest in paths.items() if rest is not None}
        # An item that may be absent must be, if another has its names.
        sure = [at for at in found if not isinstance(layout.items[at], Option | Vec)] or [*found]
        return found[sure[0]] if len(sure) == 1 else None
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
