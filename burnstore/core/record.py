"""The tree of a record, which MessagePack, JSON and bincode each spell in their own way.

A node is a dict (a struct, or an enum as its one variant), a list, `None` (a constant or an
absent option), a number, bool or string stored by value, or the `Slot` of a tensor.
"""

import re
from dataclasses import dataclass
from typing import Any

from .._codec import Slot, name_slots
from .errors import damaged
from .ids import id_value

Node = Any
BARE_TENSOR = "tensor"
_RANK = re.compile("Rank([0-9]{1,2})")


class SomeConstant:
    """An `Option` that holds a constant. Only bincode tells it from an absent one."""


SOME_CONSTANT = SomeConstant()


@dataclass(frozen=True)
class Record:
    """The tree, with the details of spelling that an unchanged rewrite repeats."""

    item: Node
    phantom: bool | None = None
    """Whether the file had the field `_b`, if that is to be kept."""
    pretty: bool | None = None
    plus_exponent: bool = False
    """Whether JSON spells 1e+20 rather than 1e20."""
    reordered: bool = False
    """Whether some tool sorted the keys, so that they no longer show the order of fields."""
    trailer: bytes = b""
    """The whitespace after a bincode record."""


@dataclass(frozen=True)
class Contents:
    """What a tree holds, under the names that a flat file would use."""

    kind: str
    slots: list[Any]
    values: list[tuple[str, Any]]
    owners: dict[str, str]
    """For optimizer state, the id of the parameter that each tensor belongs to."""


def optimizer_state(entry: Node) -> tuple[int, Node] | None:
    """The rank and the state inside `{"V1": {"Rank2": state}}`."""
    if type(entry) is dict and len(entry) == 1 and type(ranked := entry.get("V1")) is dict:
        for variant, state in ranked.items():
            if len(ranked) == 1 and (match := _RANK.fullmatch(variant)):
                return int(match[1]), state
    return None


def name_contents(item: Node) -> Contents:
    """Names the slots of a tree, in place. Optimizer state gets the names of Burn 0.22."""
    if type(item) is dict and all(map(optimizer_state, item.values())):
        return _name_optimizer(item)
    if isinstance(item, Slot):
        return Contents("other", *name_slots(item, BARE_TENSOR), {})
    slots, values = name_slots(item, "" if isinstance(item, dict | list) else "value")
    if slots:
        is_model = not values and any(slot.is_param for slot in slots)
        return Contents("model" if is_model else "other", slots, values, {})
    return Contents("scheduler" if _is_scheduler(item) else "other", slots, values, {})


def _name_optimizer(item: dict[str, Node]) -> Contents:
    contents = Contents("optimizer", [], [], {})
    seen = set()
    for owner, entry in item.items():
        prefix = str(id_value(owner))
        if prefix in seen:
            raise damaged("two entries have this parameter id", tensor=owner)
        seen.add(prefix)
        rank, state = optimizer_state(entry) or (0, None)
        slots, values = name_slots(state, prefix)
        contents.slots.extend(slots)
        contents.values.extend([*values, (f"{prefix}.__rank", rank)])
        contents.owners.update((slot.name, owner) for slot in slots)
    return contents


def _is_scheduler(item: Node) -> bool:
    if isinstance(item, dict):
        return list(item) == ["schedulers"]
    if isinstance(item, list):
        return len(item) in (2, 3, 5) and all(isinstance(part, int | float) for part in item)
    return item is None or (isinstance(item, int | float) and not isinstance(item, bool))
