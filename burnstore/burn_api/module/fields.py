"""What a class declares: from annotations to the types of a schema, by the rules of Burn's derive.

A field's `Spec` is one of the schema's types, except that a module stays its Python class and
that `Open` stands where only a value can tell.
"""

import sys
import types
import typing
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from ...checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    DeclaresSchema,
    EnumType,
    Items,
    Option,
    Struct,
    Tensor,
    Type,
    Vec,
)
from ...core.errors import SchemaError
from .param import Param

Spec = Any


@dataclass(frozen=True)
class Open:
    """A field that may hold any module, as a generic parameter does in Rust."""


OPEN: Spec = Open()


@dataclass(frozen=True)
class Unsaved:
    """A bare array: a constant whose Rust type mentions the backend."""


class Declared(DeclaresSchema):
    """What this layer knows of a module's class."""

    _builtin: ClassVar[str | None] = None
    _is_enum: ClassVar[bool] = False
    _is_abstract: ClassVar[bool]
    _scope: ClassVar[Mapping[str, Any]] = {}
    _specs: ClassVar[dict[str, Spec]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name == "__init_subclass__":
            frame = frame.f_back
        # Annotations that are text may name classes of the function that declares this one.
        found = frame.f_locals.items() if frame.f_locals is not frame.f_globals else ()
        cls._scope = {name: each for name, each in found if _is_typelike(each)}


def _is_typelike(value: object) -> bool:
    return isinstance(value, type | types.ModuleType | TypeVar) or bool(typing.get_origin(value))


def is_abstract(cls: type) -> bool:
    return bool(vars(cls).get("_is_abstract"))


def specs_of(cls: type[Declared]) -> dict[str, Spec]:
    """Fields, or an enum's variants, in order. Late, since annotations may look ahead."""
    if "_specs" not in vars(cls):
        if cls._builtin:
            return specs_of(cls.__base__)  # type: ignore[arg-type]
        try:
            hints = typing.get_type_hints(cls, localns={**cls._scope, cls.__name__: cls})
        except NameError as error:
            raise TypeError(f"cannot read the annotations of {cls.__name__}: {error}") from None
        cls._specs = {
            name: _spec(hint, f"{cls.__name__}.{name}")
            for name, hint in hints.items()
            if hint is not ClassVar and typing.get_origin(hint) is not ClassVar
        }
    return cls._specs


def _spec(hint: Any, place: str) -> Spec:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object, list, tuple) or isinstance(hint, TypeVar):
        return OPEN
    if origin in (typing.Union, types.UnionType):
        choices = [_spec(each, place) for each in arguments if each is not type(None)]
        inner = choices[0] if all(each == choices[0] for each in choices) else OPEN
        return Option(inner) if type(None) in arguments else inner
    if origin in (list, Sequence, MutableSequence) or (origin is tuple and ... in arguments):
        return Vec(_spec(arguments[0], place) if arguments else OPEN)
    if origin is tuple:
        items = tuple(_spec(each, place) for each in arguments)
        return Items(items, "uniform" if all(each == items[0] for each in items) else "tuple")
    if isinstance(origin, type) and issubclass(origin, Param):
        if arguments and arguments[0] not in (float, int, bool):
            raise TypeError(f"{place}: a Param holds float, int or bool, not {arguments[0]!r}")
        return Tensor(arguments[0].__name__ if arguments else None, None)
    if isinstance(origin, type) and issubclass(origin, Declared):
        return OPEN if is_abstract(origin) else origin
    if origin is np.ndarray:
        return Unsaved()
    if any(map(_names_weights, arguments)):
        raise TypeError(f"{place}: Burn cannot hold modules in a {origin.__name__}; use a list")
    return CONST


def _names_weights(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    named = isinstance(origin, type) and issubclass(origin, Param | Declared)
    return named or any(map(_names_weights, typing.get_args(hint)))


def parts_of(spec: Spec) -> Iterator[Spec]:
    match spec:
        case Option(inner) | Vec(inner) | Collapsing(inner):
            yield inner
        case Items(items):
            yield from items
        case type():
            yield from specs_of(spec).values()


def has_backend(spec: Spec, seen: tuple[type, ...] = ()) -> bool:
    """Whether the same type in Rust would mention the backend `B`."""
    if isinstance(spec, Tensor | Open | Unsaved):
        return True
    if isinstance(spec, type):
        if issubclass(spec, Declared) and spec._builtin:
            return bool(specs_of(spec))
        if spec in seen:
            return False
        seen = (*seen, spec)
    return any(has_backend(part, seen) for part in parts_of(spec))


def as_field(spec: Spec, layout: Type) -> Type:
    """From 0.21, a struct's field is one constant unless its type mentions the backend."""
    return layout if layout == CONST or has_backend(spec) else Collapsing(layout)


def declared_type(spec: Spec, strict: bool, within: tuple[type, ...] = ()) -> Type:
    """The type that a declaration gives by itself.

    Where that is not enough, a `strict` caller gets an error. Others ask only about what is absent
    from an instance, which nothing will be stored for.
    """
    match spec:
        case Option(inner) | Collapsing(inner):
            return replace(spec, inner=declared_type(inner, strict, within))
        case Vec(item):
            return Vec(declared_type(item, strict, within))
        case Items(items, form):
            return Items(tuple(declared_type(item, strict, within) for item in items), form)
        case Tensor():
            return spec
        case type() if issubclass(spec, Declared) and spec._builtin:
            return Builtin(spec._builtin)
        case type() if spec not in within and has_backend(spec):
            assert issubclass(spec, Declared)
            specs = specs_of(spec)
            parts = {
                name: declared_type(part, strict, (*within, spec)) for name, part in specs.items()
            }
            if spec._is_enum:
                return EnumType(spec.__name__, tuple(parts.items()))
            fields = ((name, as_field(specs[name], part)) for name, part in parts.items())
            return Struct(spec.__name__, tuple(fields))
    if strict and (spec == OPEN or spec in within):
        fault = "holds itself" if spec in within else "has a field that may hold any module"
        raise SchemaError(
            f"{within[-1].__name__} {fault}, so the class does not tell its structure",
            hint="Pass an instance of the module",
        )
    return CONST
