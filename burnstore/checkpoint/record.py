"""The tree of a record, which MessagePack, JSON and bincode each spell in their own way.

A node is a dict (a struct, or an enum as its one variant), a list, `None` (a constant or an
absent option), a number, bool or string stored by value, or the `Slot` of a tensor.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._codec import Float32, Slot, name_slots, nest_names
from ..core.errors import ConversionError, damaged
from ..core.frozen import frozen
from ..core.ids import id_value
from ..core.limits import Limits
from ..core.messages import Message

Node = Any
BARE_TENSOR = "tensor"
RANK = "__rank"
"""The scalar in which Burn 0.22 keeps the rank of each parameter that has optimizer state."""
_RANK_VARIANT = re.compile("Rank([0-9]{1,2})")


class SomeConstant:
    """An `Option` that holds a constant. Only bincode tells it from an absent one."""

    def __repr__(self) -> str:
        return "SOME_CONSTANT"


SOME_CONSTANT = SomeConstant()


@frozen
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
    complete: bool = True
    """False for a tree that was rebuilt from names, and so lacks constants and absent options."""
    tells_options: bool = False
    """Whether an `Option` that holds a constant differs here from an absent one."""


@frozen
class Contents:
    """What a tree holds, under the names that a flat file would use."""

    kind: str
    slots: list[Any]
    values: list[tuple[str, Any]]
    owners: dict[str, str]
    """For optimizer state, the id of the parameter that each tensor belongs to."""


def children_of(node: Node) -> Iterable[tuple[Any, Node]]:
    """A struct's fields or a list's items, each with its key. Any other node has none."""
    return node.items() if type(node) is dict else enumerate(node) if type(node) is list else ()


def leaves_of(node: Node) -> Iterator[Node]:
    if type(node) not in (dict, list):
        yield node
    for _, child in children_of(node):
        yield from leaves_of(child)


def optimizer_state(entry: Node) -> tuple[int, Node] | None:
    """The rank and the state inside `{"V1": {"Rank2": state}}`."""
    if type(entry) is dict and len(entry) == 1 and type(ranked := entry.get("V1")) is dict:
        for variant, state in ranked.items():
            if len(ranked) == 1 and (match := _RANK_VARIANT.fullmatch(variant)):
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
        contents.values.extend([*values, (f"{prefix}.{RANK}", rank)])
        contents.owners.update((slot.name, owner) for slot in slots)
    return contents


def with_scalars(item: Node, scalars: Mapping[str, Any]) -> Node:
    """The tree with these values in place of those that have the same names."""
    named = (pair for pair in name_contents(item).values if not pair[0].endswith(f".{RANK}"))

    def rebuild(node: Node) -> Node:
        if type(node) is dict:
            return {key: rebuild(child) for key, child in node.items()}
        if type(node) is list:
            return list(map(rebuild, node))
        if not isinstance(node, int | float | str):
            return node
        new = scalars.get(next(named)[0], node)
        return node if new == node else Float32(new) if isinstance(node, Float32) else new

    return rebuild(item) if scalars else item


def _is_scheduler(item: Node) -> bool:
    if isinstance(item, dict):
        return list(item) == ["schedulers"]
    if isinstance(item, list):
        return len(item) in (2, 3, 5) and all(isinstance(part, int | float) for part in item)
    return item is None or (isinstance(item, int | float) and not isinstance(item, bool))


def nest(leaves: Iterable[tuple[str, Node]], limits: Limits) -> Node:
    """Flat names as a tree. Dots nest, and digits make lists.

    A missing index becomes `None`, so that the others keep their places.
    """
    return nest_names(leaves, limits, _misnamed)


def _misnamed(name: str, cause: str) -> ConversionError:
    return ConversionError(
        cause, tensor=name, hint=Message("Use {rename}, or write .bpk or .safetensors")
    )
