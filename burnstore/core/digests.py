"""Digests of facts, which are equal whenever the facts are."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType

from .._codec import Slot

_FOR_MESSAGES = ("origin", "place", "notices")
"""Fields that say where a fact was found, or hold what is told of it. They change no output."""
_PLAIN = (int, float, bytes, NoneType)


def digest(facts: object) -> str:
    from hashlib import blake2b  # slow to import, and most conversions need no digest

    return blake2b(ascii(_canonical(facts)).encode(), digest_size=12).hexdigest()


def _canonical(value: object) -> object:
    """Returns plain data, without paths and in no order that depends on the run."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, (list, tuple)):
        return list(map(_canonical, value))
    if isinstance(value, set | frozenset):
        return sorted(map(ascii, map(_canonical, value)))
    if isinstance(value, Mapping) and not is_dataclass(value):
        return [[_canonical(key), _canonical(each)] for key, each in value.items()]
    if isinstance(value, Slot):
        return [value.name, value.is_param]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in fields(value) if each.name not in _FOR_MESSAGES)
        return [type(value).__name__, *(_canonical(getattr(value, name)) for name in names)]
    return repr(value)
