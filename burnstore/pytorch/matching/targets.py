"""The schema as the matcher sees it. The items of a `Vec` are made as they are asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...checkpoint.types import EnumType, Items, Option, Schema, Struct, Tensor, Type, Unknown, Vec
from ...core.dtypes import Shape, burn_shape
from ...core.errors import LimitError
from ...core.messages import Message
from ...core.names import is_index
from ...modules.vocabulary import read_name
from ..align import has_tensors, resolved_type
from ..fused import LAYERS
from .nodes import WEIGHT, Form, MatchNode, unit_fields
from .roles import assign_roles

_SPARE_FIELDS = 5000
_GLU = {"linear_inner": "gate", "linear_outer": "up"}


@dataclass(eq=False)
class TargetNode(MatchNode):
    fields: dict[str, str] = field(default_factory=dict)
    """The whole name of each of a unit's tensors."""
    required: frozenset[str] = frozenset()
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Where the schema is a checkpoint."""
    kind: str | None = None
    """The built-in that it is."""
    type_name: str | None = None
    is_optional: bool = False
    used_at: int | None = None
    """Its turn in its parent's `forward`, if that uses every sibling."""
    is_activated: bool = False
    closes_gaps: bool = True
    length: int | None = None
    """Of a list whose length the schema tells."""
    make_item: Callable[[int], "TargetNode"] | None = field(default=None, repr=False)
    _items: dict[int, "TargetNode"] = field(default_factory=dict, repr=False)
    _settled: list[int] = field(default_factory=list, repr=False)
    """The indices of the items that a plan fills, in order."""

    def item(self, place: int) -> "TargetNode":
        """Returns an item by its place among those that are left to fill."""
        for index in self._settled:
            place += index <= place
        return self.item_at(place)

    def item_at(self, index: int) -> "TargetNode":
        assert self.make_item
        if index not in self._items:
            self._items[index] = self.make_item(index)
        return self._items[index]

    def settle(self, gone: set["TargetNode"]) -> bool:
        """Takes these nodes out from below it, and returns whether that leaves it empty."""
        inner: list[TargetNode] = [*self.children, *self._items.values()]
        emptied = {each for each in inner if each.settle(gone) or each in gone}
        self.__dict__.pop("sample", None)
        if not emptied:
            return False
        if self.make_item:
            self._settled = sorted(at for at, each in self._items.items() if each in emptied)
            self.length = self.length and self.length - len(emptied)
            return self.length == 0
        self.drop_children(emptied)
        return not self.children or self.form is Form.CHOICE

    @cached_property
    def sample(self) -> list["TargetNode"]:
        """Every unit that it could have, with one item of each Vec."""
        if self.form is Form.UNIT:
            return [self]
        children = [self.item(0)] if self.make_item else self.children
        return [unit for child in children for unit in child.sample]


class TooManyFields(LimitError):
    """A few structs that each hold the last one twice make millions of fields."""


class TargetTree:
    """`may_lack` tells by its name whether the output may lack a field.

    `tensors` is how many there are to place, which bounds the fields that are worth looking at.
    """

    def __init__(self, schema: Schema, may_lack: Callable[[str], bool], tensors: int) -> None:
        self._schema, self._may_lack = schema, may_lack
        self._most_fields, self._fields = _SPARE_FIELDS + 4 * tensors, 0
        self.unknown: list[Unknown] = []
        self.root = self._with_roles(self._node(schema.root, "", "", None))

    def find(self, path: str) -> TargetNode | None:
        node = self.root
        while node.path != path:
            step = path.removeprefix(node.path).lstrip(".").partition(".")[0]
            if node.make_item and is_index(step) and (not node.length or int(step) < node.length):
                node = node.item_at(int(step))
                continue
            below = (each for each in node.children if each.path != node.path)
            inner = next((each for each in below if _leads_to(each.path, path)), None)
            if inner is None:
                return None
            if inner.path.startswith(f"{path}."):  # a wrapper, which stands for its layer
                return inner
            node = inner
        return node

    def detach(self, nodes: Iterable[TargetNode]) -> None:
        self.root.settle(set(nodes))

    def _with_roles(self, node: TargetNode) -> TargetNode:
        self._fields = 0
        assign_roles(node, _gated_by_code, _turns)
        return node

    def _node(self, layout: Type, name: str, path: str, parent: TargetNode | None) -> TargetNode:
        self._fields += 1
        if self._fields > self._most_fields:
            raise TooManyFields(
                f"this model has over {self._most_fields:,} fields, far more than the checkpoint",
                hint=Message("Name the right struct with {root}"),
            )
        node = TargetNode(name, path, parent, is_optional=bool(path) and self._may_lack(path))
        while isinstance(layout := resolved_type(layout), Option):
            node.is_optional, layout = True, layout.inner
        match layout:
            case Tensor():
                self._fill(node, {WEIGHT: (path, layout)})
                node.is_bare = True
            case Vec(item):
                node.closes_gaps = has_tensors(item, always=True)
                node.is_optional |= self._may_lack(f"{path}.0")
                self._repeat(node, lambda _: item)
            case Items(items, form) if form != "tuple" and items and all(map(self._holds, items)):
                node.length = len(items)
                self._repeat(node, items.__getitem__)
            case Items(items):
                self._adopt(node, {str(at): item for at, item in enumerate(items)}, {})
            case EnumType(variants=variants):
                node.form = Form.CHOICE
                node.is_optional |= not has_tensors(layout, always=True)
                self._adopt(node, dict(variants), dict.fromkeys(dict(variants), ""))
            case Struct():
                self._struct(node, layout)
                return _unwrapped(node)
        return node

    def _repeat(self, node: TargetNode, item: Callable[[int], Type]) -> None:
        node.form = Form.LIST
        node.make_item = lambda at: self._with_roles(
            self._node(item(at), str(at), f"{node.path}.{at}".lstrip("."), node)
        )

    def _struct(self, node: TargetNode, layout: Struct) -> None:
        node.type_name, dot = layout.name, f"{node.path}." * bool(node.path)
        node.kind = layout.name if layout.builtin else self._schema.kinds.get(node.path)
        words = frozenset(read_name(layout.name or "").words)
        node.hints = words & {"norm", "layerscale", "act"} | words & {"mlp"} - {"layer"}
        if node.kind == "PRelu":
            node.hints = frozenset({"act"})
        fields = {name: kind for name, kind in layout.fields if self._holds(kind)}
        tensors = [name for name, kind in fields.items() if isinstance(_inner(kind), Tensor)]
        roles = unit_fields(tensors, len(tensors) < len(fields) or not node.parent)
        own = {role: (dot + name, fields.pop(name)) for role, name in roles.items()}
        if own and not fields and node.parent:
            self._fill(node, own)
            node.is_bare = not node.kind and list(roles.values()) != [WEIGHT] and len(roles) == 1
            node.is_bare &= not node.is_norm
            node.is_optional |= node.kind == "InstanceNorm"
            return
        if own:
            node.children.append(TargetNode("", node.path, node, kind=node.kind))
            self._fill(node.children[0], own)
        known = self._schema.tensors or {}
        shapes = [each.shape for name in _GLU if (each := known.get(f"{dot}{name}.weight"))]
        is_glu = len(shapes) == 2 and shapes[0] == shapes[1] != shapes[1][::-1]
        names = _GLU if is_glu or "glu" in (node.kind or layout.name or "").lower() else {}
        if node.kind in LAYERS:
            # The norms are paired by number here. A check moves them if the layer normalises first.
            names = {burn: torch for torch, burn in LAYERS[node.kind].items()}
        self._adopt(node, fields, names)
        usage, owner = self._schema.usage, "" if layout.builtin else layout.name or ""
        order = usage.order.get(owner, ())
        for child in node.children:
            name = child.path[len(dot) :].partition(".")[0]
            child.used_at = order.index(name) if name in order else None
            child.is_activated = (owner, name) in usage.activated

    def _holds(self, layout: Type) -> bool:
        if isinstance(unknown := _inner(layout), Unknown):
            self.unknown.append(unknown)
        return has_tensors(layout, always=False)

    def _adopt(self, node: TargetNode, fields: dict[str, Type], names: dict[str, str]) -> None:
        node.children += (
            self._node(kind, names.get(name, name), f"{node.path}.{name}".lstrip("."), node)
            for name, kind in fields.items()
            if self._holds(kind)
        )

    def _fill(self, node: TargetNode, tensors: dict[str, tuple[str, Type]]) -> None:
        node.form, known = Form.UNIT, self._schema.tensors
        for role, (name, layout) in tensors.items():
            if known is not None and name not in known:
                continue
            tensor = _inner(layout)
            node.fields[role] = name
            node.ranks[role] = tensor.rank if isinstance(tensor, Tensor) else None
            if known:
                node.shapes[role] = burn_shape(known[name].shape)
            if (known or has_tensors(layout, always=True)) and not self._may_lack(name):
                node.required |= {role}
        node.is_optional |= WEIGHT in node.fields and self._may_lack(node.fields[WEIGHT])


def _leads_to(one: str, other: str) -> bool:
    return f"{other}.".startswith(f"{one}.") or one.startswith(f"{other}.")


def _unwrapped(node: TargetNode) -> TargetNode:
    """A struct that only wraps one layer stands for that layer, as in `norm1.inner.gamma`."""
    if len(node.children) != 1 or not node.parent or node.parent.form is Form.CHOICE:
        return node
    [inner] = node.children
    if inner.form is not Form.UNIT or not (inner.is_norm or inner.name in ("inner", WEIGHT)):
        return node
    is_optional = node.is_optional or inner.is_optional
    return replace(
        inner, name=node.name, parent=node.parent, type_name=node.type_name, is_optional=is_optional
    )


def _inner(layout: Type) -> Type:
    if not isinstance(layout, Unknown) and isinstance(layout := resolved_type(layout), Option):
        return _inner(layout.inner)
    return layout


def _turns(nodes: list[TargetNode]) -> list[TargetNode] | None:
    """Siblings in the order in which `forward` uses them, if it is known."""
    if len({each.parent for each in nodes}) > 1 or any(each.used_at is None for each in nodes):
        return None
    return sorted(nodes, key=lambda each: each.used_at or 0)


def _gated_by_code(layers: list[TargetNode]) -> tuple[TargetNode | None, TargetNode | None]:
    """Of a gated feed-forward's three matrices, the one that leads back, and the gate."""
    gates, turns = [each for each in layers if each.is_activated], _turns(layers)
    return (turns[-1] if turns else None), (gates[0] if len(gates) == 1 else None)
