"""Frozen dataclasses that are quick to define."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Instance = TypeVar("_Instance")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_Instance]) -> type[_Instance]:
    """Makes a dataclass that is compared and hashed by its fields, and that mypy keeps unchanged.

    `dataclass(frozen=True)` compiles six methods for each class, which took a quarter of a small
    conversion's time. This compiles only `__init__`. Nothing refuses an assignment at run time, so
    it is not for classes that users hold.
    """
    return _define(cls, slots=False)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_with_slots(cls: type[_Instance]) -> type[_Instance]:
    """Does what `frozen` does, for a class of which each tensor has an instance."""
    return _define(cls, slots=True)


def _define(cls: type[_Instance], slots: bool) -> type[_Instance]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
    made: Any = dataclass(eq=False, repr=False, slots=slots)(cls)
    compared = [each for each in fields(made) if each.compare]
    identity_of = attrgetter("__class__", *(each.name for each in compared))
    hashed_of = attrgetter("__class__", *(each.name for each in compared if each.hash is not False))

    def equals(self: object, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented  # type: ignore[no-any-return]
        return bool(identity_of(self) == identity_of(other))

    def hash_fields(self: object) -> int:
        return hash(hashed_of(self))

    for name, method in (("__eq__", equals), ("__hash__", hash_fields), ("__repr__", _describe)):
        if not vars(made).get(name):
            setattr(made, name, method)
    return made  # type: ignore[no-any-return]


def _describe(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
