"""The types of Burn's built-in modules and optimizer states, from the rows in `releases`."""

import re
from dataclasses import replace
from functools import cache

from ..checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    EnumType,
    IdMap,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Unknown,
    Unseen,
    Value,
    Vec,
)
from ..core.errors import ConversionError, SchemaError
from ..releases import EARLY_21, Release
from ..releases.modules import (
    CONSTANTS,
    EARLY_MODULES,
    ENUMS,
    FIRST,
    FIRST_WITH_RANK_ZERO,
    LAST,
    LATER,
    MODULES,
    NAMES,
    STATES,
    UNSKIPPED,
)

_RANK = "Rank"


def _parse_type(text: str, minor: int) -> Type:
    if text.startswith("~"):
        return Collapsing(_parse_type(text[1:], minor))
    if text.endswith("?"):
        return Option(_parse_type(text[:-1], minor))
    if text.startswith("["):
        return Vec(_parse_type(text[1:-1], minor))
    if match := re.fullmatch("([cPT])([0-9]?)", text or "c"):
        size = int(match[2]) if match[2] else None
        if match[1] == "c":
            return Items((CONST,) * size, "array") if size else CONST
        return Tensor("float", size, is_param=match[1] == "P")
    name, _, default = text.partition("=")
    if default and isinstance(enum := builtin_type(name, minor), EnumType):
        return replace(enum, default=default)
    return Builtin(name) if name in NAMES else Value(name)


def _parse_fields(text: str, minor: int) -> tuple[tuple[str, Type], ...]:
    parts = (field.partition(":") for field in text.split())
    return tuple((field, _parse_type(kind, minor)) for field, _, kind in parts)


@cache
def builtin_type(name: str, minor: int) -> Type | None:
    """A built-in's own fields, or None if that release does not have it."""
    nearest = max(FIRST, min(minor, LAST))
    rows = [row for row in EARLY_MODULES + LATER if row[1] <= minor <= row[2]]
    for row in rows + [row for row in MODULES + ENUMS + STATES if row[1] <= nearest <= row[2]]:
        if row[0] == name:
            fields = _parse_fields(row[3], max(minor, nearest))
            is_enum = any(name == each[0] for each in ENUMS)
            return EnumType(name, fields) if is_enum else Struct(name, fields, builtin=True)
    firsts = (first for first, names in CONSTANTS.items() if name in names.split())
    return CONST if any(min(first, LAST) <= nearest for first in firsts) else None


def unknown_type(node: Unknown) -> SchemaError:
    return SchemaError(node.cause, path=node.place, hint=node.hint)


def resolve(node: Type, release: Release, path: str = "") -> Type:
    """The outermost level of `node` as `release` lays it out: no Builtin or Collapsing."""
    if isinstance(node, Collapsing):
        return CONST if release.collapses_constants else resolve(node.inner, release, path)
    if isinstance(node, Unknown) and not isinstance(node, Unseen):
        raise unknown_type(node)
    if release.minor < FIRST_WITH_RANK_ZERO and isinstance(node, EnumType) and node.name == _RANK:
        return replace(node, variants=tuple(each for each in node.variants if each[0] != "Rank0"))
    if not isinstance(node, Builtin):
        return node
    layout = builtin_type(node.name, release.minor)
    if node.name in UNSKIPPED and release == EARLY_21:
        layout = Struct(node.name, _parse_fields(UNSKIPPED[node.name], LAST), builtin=True)
    if layout is None:
        raise ConversionError(
            f"Burn {release} has no {node.name}", tensor=path, hint="Choose a later release"
        )
    return layout


def without_options(layout: Type | None) -> Type | None:
    while isinstance(layout, Option | Collapsing):
        layout = layout.inner
    return layout


def child_type(layout: Type | None, step: str) -> Type | None:
    """The type of a field, a variant or an item. Built-in modules are not entered."""
    match layout := without_options(layout):
        case Struct(fields=parts) | EnumType(variants=parts):
            return next((part for name, part in parts if name == step.removeprefix("r#")), None)
        case Items() if step.isdecimal() and int(step) < len(layout.items):
            return layout.items[int(step)]
        case Vec():
            return layout.item
    return None


def field_for(step: str) -> str:
    """The nearest name that a field can have in Rust, such as `self_` for BERT's `self`."""
    name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", step.removeprefix("r#"))
    return f"{name}_" if name in ("self", "Self", "super", "crate", "_") else name


def optimizer_type(state: str) -> IdMap:
    ranks = EnumType(_RANK, tuple((f"Rank{rank}", Builtin(state)) for rank in range(9)))
    return IdMap(EnumType("AdaptorRecord", (("V1", ranks),)))


def structs_holding(schema: Schema, name: str) -> list[Struct | Builtin]:
    """Returns the structs and built-in modules on the way to a tensor, outermost first."""
    holders: list[Struct | Builtin] = []
    layout = without_options(schema.root)
    for step in name.split("."):
        if isinstance(layout, Struct | Builtin):
            holders.append(layout)
        layout = without_options(child_type(layout, step))
    return holders
