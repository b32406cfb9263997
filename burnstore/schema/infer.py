"""What a checkpoint shows of its own structure: built-in modules are known by their fields."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain, repeat

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import KINDS_KEY, Orientation
from ..checkpoint.kinds import kinds_holding
from ..checkpoint.record import Node, SomeConstant, children_of, nest, optimizer_state
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    Const,
    EnumType,
    Items,
    KnownTensor,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Value,
    Vec,
)
from ..core.limits import Limits
from ..modules.vocabulary import names_linear
from ..releases import DEFAULT_FOR_RECORDS, RELEASES, Release
from ..releases.modules import FIRST, LAST, MODULES, OPTIMIZERS
from .builtins import builtin_type, optimizer_type
from .tuples import full_names

# Layers repeat, so their types are shared.
_tensor_type, _builtin_type = cache(Tensor), cache(Builtin)


@cache
def _modules_by_fields() -> dict[frozenset[str], dict[str, None]]:
    """The built-ins that have these fields in some release. No type is parsed, which is slow."""
    found: dict[frozenset[str], dict[str, None]] = {}
    for name, _, _, text in MODULES:
        fields = frozenset(field.partition(":")[0] for field in text.split())
        found.setdefault(fields, {})[name] = None
    return found


@lru_cache(1024)
def _candidates(fields: frozenset[str], minor: int) -> list[tuple[str, int]]:
    """The built-ins with these fields, each with a release that has them.

    A stamp may be off, so other releases follow the stamped one.
    """
    with_bytes = bool(RELEASES[minor].dtype_names)
    minors = range(FIRST + 1, LAST + 1) if with_bytes else [FIRST]
    found: dict[tuple[str, Type], int] = {}
    for other in sorted(minors, key=lambda other: abs(other - minor)):
        for name in _modules_by_fields().get(fields, ()):
            layout = builtin_type(name, other)
            if isinstance(layout, Struct) and dict(layout.fields).keys() == fields:
                found.setdefault((name, layout), other)
    return [(name, other) for (name, _), other in found.items()]


class Recogniser:
    """Tells built-ins in a record's tree, or confirms `declared` kinds in one made by nesting.

    It serves one tree, which must not change meanwhile.
    """

    def __init__(
        self,
        tensors: Mapping[str, TensorSnapshot],
        release: Release,
        declared: Mapping[str, str] | None = None,
        in_field_order: bool = False,
    ) -> None:
        self._in_field_order = in_field_order
        self._leaves: dict[Struct, Struct] = {}
        self._verdicts: dict[tuple[str, int, int], bool] = {}
        self._outlines: dict[tuple[object, ...], int] = {}
        self._outline_by_id: dict[int, tuple[int, Node]] = {}
        """Each node is kept with its outline, so that no other can get its id."""
        self._tensors, self._minor, self._declared = tensors, release.minor, declared

    def kind_of(self, node: dict[str, Node], path: str) -> str | None:
        if self._declared is None:
            candidates = _candidates(frozenset(node), self._minor)
        else:
            candidates = [(self._declared[path], LAST)] if path in self._declared else []
        for name, minor in candidates:
            if self._is_builtin(name, node, minor):
                return name
        return None

    def _is_builtin(self, name: str, node: Node, minor: int) -> bool:
        """Layers repeat, so the answer is kept for all nodes of one outline."""
        if type(node) is not dict:
            return self.matches(builtin_type(name, minor), node, minor)
        key = name, minor, self._outline(node)
        if key not in self._verdicts:
            self._verdicts[key] = self.matches(builtin_type(name, minor), node, minor)
        return self._verdicts[key]

    def _outline(self, node: Node) -> int:
        """Numbers a struct or a list by all that `matches` can see of it."""
        if id(node) in self._outline_by_id:
            return self._outline_by_id[id(node)][0]
        parts: list[object] = [dict, *node] if type(node) is dict else [list]
        for child in node.values() if type(node) is dict else node:
            if isinstance(child, Slot):
                tensor = self._tensors[child.name]
                parts.append((child.is_param, tensor.dtype.element, len(tensor.shape)))
            else:
                parts.append(self._outline(child) if type(child) in (dict, list) else type(child))
        number = self._outlines.setdefault(tuple(parts), len(self._outlines))
        self._outline_by_id[id(node)] = number, node
        return number

    def matches(self, layout: Type | None, node: Node, minor: int) -> bool:
        tensors_only = self._declared is not None
        match layout:
            case Tensor():
                return (
                    isinstance(node, Slot)
                    and node.is_param == layout.is_param
                    and self._tensors[node.name].dtype.element == layout.element
                    and layout.rank in (None, len(self._tensors[node.name].shape))
                )
            case Const():
                return node is None or isinstance(node, SomeConstant)
            case Option():
                return node is None or self.matches(layout.inner, node, minor)
            case Builtin():
                return self._is_builtin(layout.name, node, minor)
            case Struct() if type(node) is dict:
                fields = dict(layout.fields)
                return (
                    node.keys() <= fields.keys() if tensors_only else node.keys() == fields.keys()
                ) and all(self.matches(kind, node.get(name), minor) for name, kind in layout.fields)
            case Collapsing():
                return node is None or self.matches(layout.inner, node, minor)
            case Items() if type(node) is list and len(node) == len(layout.items):
                return all(map(self.matches, layout.items, node, [minor] * len(node)))
            case Vec() if type(node) is list and node:
                return all(self.matches(layout.item, item, minor) for item in node)
            case EnumType() if type(node) is dict and len(node) == 1:
                [(variant, payload)] = node.items()
                return self.matches(dict(layout.variants).get(variant), payload, minor)
            case EnumType():
                return node is None and tensors_only
            case Value():
                return isinstance(node, int | float | str)
        return False

    def _is_in_order(self, kind: str, node: dict[str, Node]) -> bool:
        """A user's struct may have a built-in's fields in another order."""
        names = list(node)
        if self._declared is not None or not self._in_field_order:
            return True
        found = _candidates(frozenset(node), self._minor)
        layouts = (builtin_type(kind, minor) for name, minor in found if name == kind)
        return any(
            isinstance(each, Struct) and names == list(dict(each.fields)) for each in layouts
        )

    def type_of(self, node: Node, path: str = "") -> Type:
        dot = f"{path}." if path else ""
        if isinstance(node, Slot):
            tensor = self._tensors[node.name]
            return _tensor_type(tensor.dtype.element, len(tensor.shape), node.is_param)
        if type(node) is dict:
            if (kind := self.kind_of(node, path)) and self._is_in_order(kind, node):
                return _builtin_type(kind)
            fields = ((name, self.type_of(child, dot + name)) for name, child in node.items())
            struct = Struct(None, tuple(fields))
            is_leaf = all(type(child) not in (dict, list) for child in node.values())
            return self._leaves.setdefault(struct, struct) if is_leaf else struct
        if type(node) is list:
            items = (self.type_of(child, f"{dot}{index}") for index, child in enumerate(node))
            return Items(tuple(items), None)
        if isinstance(node, SomeConstant):
            return Option(CONST)
        return CONST if node is None else Value({bool: "bool", str: "String"}.get(type(node)))

    def kinds_in(self, node: Node, path: str, found: dict[str, str]) -> dict[str, str]:
        if type(node) is dict and (kind := self.kind_of(node, path)):
            found[path] = kind
        for step, child in children_of(node):
            if type(child) is dict or type(child) is list:
                self.kinds_in(child, f"{path}.{step}" if path else str(step), found)
        return found

    def optimizer(self, item: dict[str, Node]) -> Type | None:
        states = [(optimizer_state(entry) or (0, None))[1] for entry in item.values()]
        for minor in (self._minor, LAST, FIRST):
            for name in OPTIMIZERS:
                if all(self.matches(Builtin(name), state, minor) for state in states):
                    return optimizer_type(name)
        return None


def kinds_in_record(
    item: Node, tensors: Mapping[str, TensorSnapshot], release: Release
) -> dict[str, str]:
    """Module path to kind, for each part of a record's tree that has a built-in's fields."""
    kinds = Recogniser(tensors, release).kinds_in(item, "", {})
    # Any struct that holds only a `weight` has the fields of an Embedding.
    return {
        path: kind
        for path, kind in kinds.items()
        if kind != "Embedding" or not names_linear(path.rpartition(".")[2])
    }


def tree_of(checkpoint: Checkpoint, limits: Limits, schemas: Sequence[Schema] = ()) -> Node:
    """The record's own tree, or one nested from the names, with the tuples that `schemas` show."""
    if checkpoint.record:
        return checkpoint.record.item
    release = checkpoint.origin.release
    paths = full_names(checkpoint, schemas, release is not None and not release.counts_in_tuples)
    places = (paths.get(name, name) for name in checkpoint) if paths else checkpoint
    slots = zip(places, map(Slot, checkpoint, repeat(True)), strict=True)
    return nest(chain(slots, checkpoint.scalars.items()), limits)


def known_tensors(tensors: Mapping[str, TensorSnapshot]) -> dict[str, KnownTensor]:
    return {name: KnownTensor(t.shape, t.dtype, t.stored_id) for name, t in tensors.items()}


def _has_burns_order(checkpoint: Checkpoint) -> bool:
    """Whether Burn chose the order of the tensors. One that came from PyTorch is alphabetical."""
    is_foreign = checkpoint.orientation in (Orientation.PYTORCH, Orientation.FOREIGN)
    if is_foreign or checkpoint.history is not None:
        return False
    if checkpoint.is_from_record or checkpoint.origin.format is None:
        return True
    metadata, first = checkpoint.flat_metadata, next(iter(checkpoint.values()), None)
    if metadata.get("producer") == "burnstore" or KINDS_KEY in metadata:
        return False
    return metadata.get("producer") == "burn" or (first is not None and first.param_id is not None)


def schema_of(
    checkpoint: Checkpoint,
    limits: Limits,
    with_sizes: bool = True,
    release: Release = DEFAULT_FOR_RECORDS,
) -> Schema:
    """The schema that a checkpoint shows. A flat one shows built-ins only by its module kinds.

    Sizes serve only to check other tensors than the checkpoint's own. `release` stands where the
    checkpoint came from no file of Burn's.
    """
    tree, origin = tree_of(checkpoint, limits), checkpoint.origin
    known = known_tensors(checkpoint) if with_sizes else None
    if checkpoint.record and checkpoint.schema and checkpoint.schema.has_types:
        return replace(checkpoint.schema, tensors=known, example=tree, fallback=False)
    release = origin.release or release
    declared = None if checkpoint.record else kinds_holding(checkpoint, checkpoint.module_kinds)
    reordered = checkpoint.record and checkpoint.record.reordered
    in_field_order = not reordered and (origin.format is None or origin.format.keeps_order)
    recogniser = Recogniser(checkpoint, release, declared, in_field_order)
    root = None
    if checkpoint.record and checkpoint.kind == "optimizer":
        root = recogniser.optimizer(tree)
    return Schema(
        root or recogniser.type_of(tree),
        origin.name,
        known,
        in_field_order=in_field_order and _has_burns_order(checkpoint),
        example=tree,
        has_constants=checkpoint.record is not None,
        kinds=declared or {},
        release=release if checkpoint.record else None,
    )
