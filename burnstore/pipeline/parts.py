"""A training loop's own record, which holds a model, its optimizer and counters together.

Burn 0.22 has no such record. It loads each part from a burnpack of its own.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.record import Node, Record, children_of, leaves_of, name_contents, optimizer_state
from ..checkpoint.types import Schema, Type
from ..core.errors import ConversionError, OptionError, listing
from ..core.messages import Message, Use
from ..core.questions import Question
from ..formats.envelope import record_checkpoint
from ..schema.builtins import child_type
from ..schema.schedules import STEP_COUNT
from ..training.recognition import kind_named

REST = ""
"""The key of all that is no model, optimizer or scheduler, such as the epoch."""
_IN_OPTIMIZER = ".V1.Rank"


class _Part(NamedTuple):
    kind: str
    node: Node


class SeveralPartsError(ConversionError):
    """A record needs an output for each of `keys`."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__(f"this record holds several parts: {listing(filter(None, keys))}")
        self.keys = keys


def _kind_of(node: Node, field: str) -> str | None:
    """Says which of the things that Burn loads a node is, if it is exactly one."""
    named = kind_named(field)
    if type(node) is dict:
        if all(map(optimizer_state, node.values())) and (node or named == "optimizer"):
            return "optimizer"
        if {"history_s", "history_y", "g_iter"} <= node.keys():
            return "optimizer"
    leaves = list(leaves_of(node))
    slots = [leaf for leaf in leaves if isinstance(leaf, Slot)]
    if not slots:
        return named if named == name_contents(node).kind == "scheduler" else None
    has_values = any(isinstance(leaf, int | float | str) for leaf in leaves)
    is_module = type(node) in (dict, list) and any(slot.is_param for slot in slots)
    return "model" if is_module and not (has_values or _holds_optimizer(node)) else None


def _holds_optimizer(node: Node) -> bool:
    return any(optimizer_state(child) or _holds_optimizer(child) for _, child in children_of(node))


def _find_parts(node: Node, path: str = "") -> Iterator[tuple[str, _Part]]:
    """Yields the parts within a node by their paths, and each other leaf as a "counter"."""
    for step, child in children_of(node):
        key = f"{path}{step}"
        if kind := _kind_of(child, str(step)):
            yield key, _Part(kind, child)
        elif type(child) in (dict, list):
            yield from _find_parts(child, f"{key}.")
        elif isinstance(child, Slot | int | float | str):
            yield key, _Part("counter", child)


def _shows_optimizer(checkpoint: Checkpoint) -> bool:
    names = (*checkpoint, *checkpoint.scalars)
    return checkpoint.is_from_record and any(_IN_OPTIMIZER in name for name in names)


def _parts_of(checkpoint: Checkpoint) -> dict[str, _Part]:
    """Returns nothing for a record that is one thing."""
    if not checkpoint.record or checkpoint.origin.positional:
        return {}
    if checkpoint.kind != "other" and not _shows_optimizer(checkpoint):
        return {}
    parts = dict(_find_parts(checkpoint.record.item))
    kinds = [part.kind for part in parts.values()]
    # Several modules or loose parameters beside a number are the fields of one model.
    is_loose = any(isinstance(part.node, Slot) and part.node.is_param for part in parts.values())
    return parts if "optimizer" in kinds or (kinds.count("model") == 1 and not is_loose) else {}


def keys_of(checkpoint: Checkpoint) -> list[str]:
    """Lists the keys of the outputs that would hold all of a combined record."""
    parts = _parts_of(checkpoint)
    keys = [key for key, part in parts.items() if part.kind != "counter"]
    return keys if len(keys) == len(parts) else [*keys, REST]


def ask_for_key(result: Checkpoint, source: Checkpoint) -> None:
    """Asks which part is meant, if the result has an optimizer's state among other things."""
    is_state = result.kind == "optimizer" or not _shows_optimizer(result)
    if not is_state and (keys := list(filter(None, keys_of(source)))):
        text = (
            "this record holds an optimizer's state among other things, and Burn loads each from a"
            " burnpack of its own. Which part do you want?"
        )
        result.notices.ask(Question("key", text, tuple(Use(key=key) for key in keys)))


def take_part(checkpoint: Checkpoint, key: str) -> tuple[Checkpoint, Checkpoint | None]:
    """Returns one part of a combined record, and for an optimizer also its model.

    Any other checkpoint is returned as it is. The whole record cannot be used afterwards.
    """
    parts = _parts_of(checkpoint)
    if not parts:
        return checkpoint, None
    counters = {name: part.node for name, part in parts.items() if part.kind == "counter"}
    if key == REST or key in counters:
        return _counters(checkpoint, {key: counters[key]} if key else counters), None
    if key not in parts:
        raise OptionError(
            f"this record has no part called {key!r}",
            path=checkpoint.origin.name,
            hint=Message("Give {key} one of {}", listing(parts, 12)),
        )
    chosen = _as_checkpoint(checkpoint, key, parts[key].node)
    if parts[key].kind != "optimizer":
        return chosen, None
    ids = {tensor.param_id for tensor in chosen.values()}
    models = [_as_checkpoint(checkpoint, k, p.node) for k, p in parts.items() if p.kind == "model"]
    models.sort(key=lambda model: -sum(tensor.param_id in ids for tensor in model.values()))
    return chosen, next(iter(models), None)


def _counters(whole: Checkpoint, nodes: dict[str, Node]) -> Checkpoint:
    """Strings become metadata, which is the only text that a flat file holds."""
    return Checkpoint(
        {name: whole[node.name] for name, node in nodes.items() if isinstance(node, Slot)},
        "other",
        flat_metadata={name: node for name, node in nodes.items() if isinstance(node, str)},
        scalars={name: whole.scalars[name] for name in nodes if name in whole.scalars},
        origin=replace(whole.origin, part=next(iter(nodes)) if len(nodes) == 1 else REST),
        orientation=whole.orientation,
        notices=whole.notices,
    )


def _type_at(schema: Schema | None, key: str) -> Type | None:
    layout = schema.root if schema and schema.has_types else None
    for step in key.split("."):
        layout = child_type(layout, step)
    return layout


def _as_checkpoint(whole: Checkpoint, key: str, node: Node) -> Checkpoint:
    origin, layout = whole.origin, _type_at(whole.schema, key)
    assert origin.envelope and origin.release
    old = {id(leaf): whole[leaf.name] for leaf in leaves_of(node) if isinstance(leaf, Slot)}
    contents = name_contents(node)
    tensors = [old[id(slot)].replace(name=slot.name) for slot in contents.slots]
    for tensor in tensors:
        tensor.stored_id = tensor.stored_id or contents.owners.get(tensor.name)
    part = record_checkpoint(origin.envelope, Record(node), contents, tensors, origin.release)
    if whole.schema and layout and (part.kind == "model" or layout == STEP_COUNT):
        part = replace(part, schema=replace(whole.schema, root=layout))
    return replace(part, origin=replace(origin, part=key), notices=whole.notices)
