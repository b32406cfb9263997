"""A model as a tree for a reader, in which layers that repeat appear once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import (
    Builtin,
    Collapsing,
    EnumType,
    IdMap,
    Items,
    Option,
    Struct,
    Tensor,
    Type,
    Unknown,
    Value,
    Vec,
)
from ..core.dtypes import Shape
from ..core.folding import group_by_layer
from ..core.limits import Limits
from ..core.names import is_index
from ..releases import Release
from .builtins import builtin_type


@dataclass(frozen=True)
class Part:
    """A module, or a tensor if it has a `rank`."""

    name: str
    """A field, a variant, or indices: `{0..23}`, or `{n}` where their number is not known."""
    type: str | None = None
    """A module's kind or Rust type, or a tensor's dtype or kind of element."""
    count: int | None = 1
    optional: bool = False
    """True for an `Option`, and for each variant of an enum."""
    rank: int | None = None
    shape: Shape | None = None
    unknown: str | None = None
    """Why the source does not tell what this is."""
    children: tuple[Part, ...] = ()


def _folded(parts: list[Part]) -> tuple[Part, ...]:
    """Joins the items that differ only in their index."""
    if all(is_index(part.name) for part in parts):
        parts = sorted(parts, key=lambda part: int(part.name))
    groups = group_by_layer(parts, lambda part: part.name, lambda part: replace(part, name=""))
    return tuple(replace(alike[0], name=name, count=len(alike)) for name, alike in groups)


def outline_of_tensors(
    name: str, tensors: Mapping[str, TensorSnapshot], kinds: Mapping[str, str], limits: Limits
) -> Part:
    def module(step: str, path: str, held: list[tuple[list[str], TensorSnapshot]]) -> Part:
        groups: dict[tuple[str, bool], list[tuple[list[str], TensorSnapshot]]] = {}
        for steps, tensor in held:
            groups.setdefault((steps[0], len(steps) == 1), []).append((steps[1:], tensor))
        parts = []
        for (child, is_tensor), inner in groups.items():
            if is_tensor:
                tensor = inner[0][1]
                parts.append(
                    Part(child, str(tensor.dtype), rank=len(tensor.shape), shape=tensor.shape)
                )
            else:
                parts.append(module(child, f"{path}.{child}" if path else child, inner))
        return Part(step, kinds.get(path), children=_folded(parts))

    for each in tensors:
        limits.check("depth", each.count(".") + 1, "levels of nesting", each)
    return module(name, "", [(each.split("."), tensor) for each, tensor in tensors.items()])


def outline_of_type(name: str, layout: Type | None, release: Release) -> Part | None:
    """None for what stores nothing, such as a setting or an activation."""

    def parts(pairs: Iterable[tuple[str, Type]], **changes: Any) -> list[Part]:
        found = (outline_of_type(step, kind, release) for step, kind in pairs)
        return [replace(each, **changes) for each in found if each]

    title = layout.name if isinstance(layout, Struct | EnumType) else None

    match layout:
        case Unknown():
            return Part(name, unknown=f"{layout.place}: {layout.cause}")
        case Tensor(element, rank):
            return Part(name, element, rank=rank or 0)
        case Value(rust):
            return Part(name, rust)
        case Builtin():
            return outline_of_type(name, builtin_type(layout.name, release.minor), release)
        case Collapsing(inner):
            return outline_of_type(name, inner, release)
        case Option(inner):
            return (part := outline_of_type(name, inner, release)) and replace(part, optional=True)
        case Struct():
            children = parts(layout.fields)
        case EnumType():
            children = parts(layout.variants, optional=True)
        case Vec(item) | IdMap(item):
            children = parts([("{n}", item)], count=None)
        case Items(items, "array") if len(items) > 1:
            children = parts([(f"{{0..{len(items) - 1}}}", items[0])], count=len(items))
        case Items(items):
            children = list(_folded(parts((str(at), each) for at, each in enumerate(items))))
        case _:
            return None
    return Part(name, title, children=tuple(children)) if children else None


def outline_lines(root: Part) -> Iterator[str]:
    """A module that holds only tensors takes one line, and a named type is spelled out once."""
    shown: set[tuple[str | None, tuple[Part, ...]]] = set()

    def label(part: Part) -> str:
        return part.name + "?" * part.optional

    def tensor(part: Part) -> str:
        size = f"rank {part.rank}" if part.shape is None else list(part.shape)
        return str(size) if part.type in ("float", None) else f"{part.type} {size}"

    def lines(part: Part, depth: int) -> Iterator[str]:
        head = label(part)
        while not part.type and len(part.children) == 1 and depth and not part.optional:
            if part.children[0].rank is not None:
                break
            part = part.children[0]
            head += f".{label(part)}"
        what = part.unknown or (part.type if part.rank is None else tensor(part))
        line = (
            "  " * depth + head + (f": {what}" if what and not head.startswith(f"{what} (") else "")
        )
        if depth and part.children and all(child.rank is not None for child in part.children):
            yield f"{line} ({', '.join(f'{label(each)} {tensor(each)}' for each in part.children)})"
        elif part.type and part.children and (part.type, part.children) in shown:
            yield f"{line}, as above"
        else:
            shown.add((part.type, part.children))
            yield line
            for child in part.children:
                yield from lines(child, depth + 1)

    return lines(root, 0)
