"""From a Rust type to what `#[derive(Module)]` or `#[derive(Record)]` stores for it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from ...checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    Const,
    EnumType,
    IdMap,
    Items,
    Option,
    Struct,
    Tensor,
    Type,
    Unit,
    Unknown,
    Unseen,
    Value,
    Vec,
)
from ...core.messages import Message
from ...releases.modules import ENUMS, LAST, MODULES, NAMES, NEWER_CONSTANTS
from ..builtins import optimizer_type
from .items import Item
from .scopes import (
    PATHS,
    PRIMITIVES,
    Names,
    Scope,
    TypeExpression,
    mentions,
    scope_of,
    type_parameters,
)
from .syntax import children, name_of, part, path_of, text, with_attributes

_CONSTANTS = {"PhantomData", "Ignored", "ConstantRecord", "EmptyRecord", "Flag"}
_CONSTANTS |= NEWER_CONSTANTS
_PLAIN = {"char", "str", "u128", "i128"}
_ELEMENTS = {"Float": "float", "Int": "int", "Bool": "bool"}
_WITH_FIELDS = {row[0] for row in MODULES + ENUMS if row[2] == LAST}
_LARGEST = 200_000
_DEEPEST = 100
# Journals hold a digest of these words.
_DECLARE = Message(
    "Pass a folder that contains its declaration as {schema}, or add the declaration to the source"
)
_INSTANTIATE = Message("Give the generic arguments, as in {root}", root="Model<B, 3>")


def _shown(term: TypeExpression) -> str:
    return f"`{' '.join(text(term.node).split())}`"


@dataclass
class Findings:
    """What came to light in translating one type, besides its layout."""

    layout: Type = CONST
    used: int = 0
    """A bit for each declaration that it is made of."""
    options: dict[str, bool] = field(default_factory=dict)
    """The `cfg` options that it depends on."""
    lacks_arguments: bool = False
    backendless: int = 0
    """Counts the layers and tensors that name no backend, as they do not from Burn 0.22 on."""
    height: int = 0
    is_cut: bool = False
    """Whether it was cut short for containing itself, at a place that depends on the root."""

    def include(self, inner: "Findings") -> None:
        self.used |= inner.used
        self.options.update(inner.options)
        self.lacks_arguments |= inner.lacks_arguments
        self.backendless += bool(inner.backendless)
        self.height = max(self.height, inner.height + 1)
        self.is_cut |= inner.is_cut


class Translator:
    """Translates each declaration once, whichever roots it is part of.

    `by_value` is true within a `Record`, which stores the numbers that a module does not.
    `names_backend` tells whether a declaration is from source in which layers take a `B`.
    """

    def __init__(self, names: Names, names_backend: Callable[[Item], bool]) -> None:
        self.names, self._names_backend = names, names_backend
        self._found = Findings()
        self._open: list[Item] = []
        self._bits: dict[Item, int] = {}
        self._done: dict[tuple[object, ...], Findings] = {}
        self._cut: dict[tuple[object, ...], Findings] = {}
        self._sizes: dict[int, tuple[int, Type]] = {}

    def survey(self, build: Callable[["Translator"], Type]) -> Findings:
        """The findings for one root."""
        self._cut.clear()
        return self._apart(lambda: build(self))

    def _apart(self, build: Callable[[], Type]) -> Findings:
        outer, found = self._found, Findings()
        self._found, self.names.options = found, found.options
        found.layout = build()
        self._found, self.names.options = outer, outer.options
        return found

    def translate(self, term: TypeExpression, by_value: bool) -> Type:
        """A few lines can declare a type that would take for ever to walk."""
        layout = self._translate(term.given, by_value)
        if self._size(layout) > _LARGEST:
            return Unknown(f"{_shown(term)} has too many parts", term.place, "Check the source")
        return layout

    def _size(self, layout: Type) -> int:
        if id(layout) not in self._sizes:
            match layout:
                case Struct(fields=parts) | EnumType(variants=parts):
                    size = sum(self._size(kind) for _, kind in parts)
                case Items(items, "array"):
                    size = len(items) * sum(map(self._size, items[:1]))
                case Items(items):
                    size = sum(map(self._size, items))
                case Option(inner) | Vec(inner) | IdMap(inner) | Collapsing(inner):
                    size = self._size(inner)
                case _:
                    size = 0
            self._sizes[id(layout)] = size + 1, layout  # kept alive, so that its id is not reused
        return self._sizes[id(layout)][0]

    def _translate(self, term: TypeExpression, by_value: bool) -> Type:
        node, inner = term.node, [term.at(child) for child in children(term.node)]
        if term.is_parameter:
            self._found.lacks_arguments = True
            return Unknown(
                f"the type parameter {_shown(term)} has no concrete type", term.place, _INSTANTIATE
            )
        if node.type == "unit_type":
            return Unit() if by_value else CONST
        if node.type == "tuple_type":
            if len(inner) == 1 and "," not in (child.type for child in node.children):
                return self.translate(inner[0], by_value)
            return Items(tuple(self.translate(each, by_value) for each in inner), "tuple")
        if node.type == "array_type" and len(inner) == 2:
            item, length = self.translate(inner[0], by_value), self.names.number(inner[1])
            if length is not None and length <= _LARGEST:
                return Items((item,) * length, "array")
            self._found.lacks_arguments = True
            cause = f"the length of {_shown(term)} is not known"
            return Vec(
                item,
                Unknown(
                    cause,
                    term.place,
                    Message("{}, or write the length as a number in the source", _INSTANTIATE),
                ),
            )
        if node.type not in PATHS:
            return self._foreign(term, by_value)
        if (associated := self._associated(term, by_value)) is not None:
            return associated
        found = self.names.meaning(term)
        if isinstance(found, Item):
            return self.declared(found, term.arguments, by_value)
        known = self._known(found, term, by_value) if found else None
        if known is None and by_value and path_of(node)[-1].endswith("Record"):
            module = self.names.meaning(term, "Record")
            if isinstance(module, Item):
                return self.declared(module, term.arguments, False)
            known = self._known(module, term, False) if module else None
        return known or self._foreign(term, by_value)

    def _foreign(self, term: TypeExpression, by_value: bool) -> Type:
        """Where layers take a backend, a module that takes none is a constant, as in Burn."""
        cause = f"the type {_shown(term)} is unknown"
        if obstacle := self.names.obstacle(term):
            cause = f"{cause}, as {obstacle}"
        if by_value or term.node.type == "macro_invocation" or self._is_generic(term):
            return Unknown(cause, term.place, _DECLARE)
        is_plain = term.node.type not in PATHS or text(term.node) in _PLAIN
        if is_plain or not self._open or self._names_backend(self._open[-1]):
            return CONST
        self._found.backendless += 1
        return Unseen(cause, term.place, _DECLARE)

    def _is_generic(self, term: TypeExpression) -> bool:
        """Whether the backend, or some other type that is left open, reaches this type."""
        if term.is_parameter:
            given = term.given
            is_open = given is term or given.is_parameter
            return (
                name_of(term.node) == "B"
                or (is_open and term.node.type != "identifier")
                or (not is_open and self._is_generic(given))
            )
        if term.node.type == "scoped_type_identifier":
            return False
        return any(self._is_generic(term.at(child)) for child in children(term.node))

    def _associated(self, term: TypeExpression, by_value: bool) -> Type | None:
        """`M::Record`, `<M as Module<B>>::Record` and the like."""
        owner = part(term.node, "path") if term.node.type == "scoped_type_identifier" else None
        if owner is None or not (owner.type == "bracketed_type" or term.at(owner).is_parameter):
            return None
        while owner.type in ("bracketed_type", "qualified_type"):
            owner = children(owner)[0]
        name, given = name_of(part(term.node, "name")), term.at(owner).given
        if found := self.names.member(path_of(given.node)[-1], name):
            return self._member(*found, given.arguments, by_value or name == "Record")
        if name == "Record":
            return self.translate(given, False)
        if name_of(owner) == "B" and not by_value:
            return CONST
        return Unknown(f"the type {_shown(term)} is unknown", term.place, _INSTANTIATE)

    def _member(
        self, impl: Item, node: Node, arguments: list[TypeExpression], by_value: bool
    ) -> Type:
        scope = scope_of(impl, [])
        patterns = children(part(part(impl.node, "type") or node, "type_arguments"))
        for pattern, argument in zip(patterns, arguments, strict=False):
            if name_of(pattern) in scope.bindings:
                scope.bindings[name_of(pattern)] = argument
        term = TypeExpression(part(node, "type") or node, scope)
        if impl in self._open:
            self._found.is_cut = True
            return Unknown(f"{_shown(term)} contains itself", term.place, _DECLARE)
        self._open.append(impl)
        result = self.translate(term, by_value)
        self._open.pop()
        return result

    def _known(self, name: str, term: TypeExpression, by_value: bool) -> Type | None:
        arguments = term.arguments
        if name in PRIMITIVES:
            return Value(name) if by_value else CONST
        if name in _CONSTANTS or (name == "Tensor" and not by_value):
            return CONST
        if name in NAMES:
            self._found.backendless += name in _WITH_FIELDS and not arguments
            return Builtin(name)
        if not arguments:
            return None
        if name == "Tensor":
            return self._tensor(arguments)
        if name in ("Param", "RunningState"):
            tensor = self.translate(arguments[0], True)
            return replace(tensor, is_param=True) if isinstance(tensor, Tensor) else tensor
        if name in ("Option", "Vec", "Box"):
            inner = self.translate(arguments[0], by_value)
            return inner if name == "Box" else Option(inner) if name == "Option" else Vec(inner)
        if name == "HashMap" and by_value and len(arguments) > 1:
            return IdMap(self.translate(arguments[1], True))
        if name == "AdaptorRecord":
            state = f"{self.names.final_name(arguments[0])}State"
            return optimizer_type(state).value if state in NAMES else None
        return None

    def _tensor(self, arguments: list[TypeExpression]) -> Tensor:
        """`Tensor<B, D, K>`, or `Tensor<D, K>` from 0.22 on."""
        kind = self.names.final_name(arguments[-1]) if len(arguments) > 1 else "Float"
        if len(arguments) == 1 or (len(arguments) == 2 and kind in _ELEMENTS):
            self._found.backendless += 1
        else:
            arguments = arguments[1:]
        element = _ELEMENTS.get(kind or "") if len(arguments) > 1 else "float"
        return Tensor(element, self.names.number(arguments[0]), is_param=False)

    def declared(self, item: Item, arguments: list[TypeExpression], by_value: bool) -> Type:
        scope = scope_of(item, arguments)
        place = TypeExpression(item.node, scope).place
        key = (item, by_value, *(None if each.is_parameter else each for each in arguments))
        self._found.used |= 1 << self._bits.setdefault(item, len(self._bits))
        found = self._done.get(key) or self._cut.get(key)
        if found is None and item.node.has_error:
            hint = "Correct the declaration"
            return Unknown(f"`{item.name}` is not valid Rust", _error_place(item), hint)
        depth = len(self._open) + (found.height if found else 0)
        is_growing = found is None and self._open.count(item) > 8
        if depth > _DEEPEST or is_growing:
            self._found.is_cut |= is_growing
            return Unknown(f"`{item.name}` is nested too deeply", place, "Check the source")
        if found is None:
            self._open.append(item)
            # Stands in while the type is open, in case it contains itself.
            itself = Unknown(f"`{item.name}` contains itself", place, _DECLARE)
            self._cut[key] = Findings(itself, is_cut=True)
            found = self._apart(lambda: self._body(item, scope, by_value))
            (self._cut if found.is_cut else self._done)[key] = found
            self._open.pop()
        self._found.include(found)
        return found.layout

    def _body(self, item: Item, scope: Scope, by_value: bool) -> Type:
        if item.node.type == "type_item" and (aliased := part(item.node, "type")):
            return self.translate(TypeExpression(aliased, scope), by_value)
        derives, place = item.derives, TypeExpression(item.node, scope).place
        if "Record" in derives and (by_value or "Module" not in derives):
            return self._fields(item, scope, True)
        if "Module" not in derives:
            if found := self.names.member(item.name, "Record", "Module"):
                return self._member(*found, [t for t in scope.bindings.values() if t], True)
            if by_value:
                cause = f"`{item.name}` does not derive Record, so its layout is unknown"
                return Unknown(cause, place, "Pass a copy of the source in which it derives Record")
        if "B" in type_parameters(item.node):
            return self._fields(item, scope, False)
        layout = self._fields(item, scope, False) if "Module" in derives else CONST
        return layout if self._found.backendless else CONST

    def _fields(self, item: Item, scope: Scope, by_value: bool) -> Type:
        fields: list[tuple[str, Type]] = []
        is_enum, body = item.node.type == "enum_item", part(item.node, "body")
        if body is not None and body.type == "ordered_field_declaration_list":
            return self._numbered_fields(item, TypeExpression(body, scope), by_value)
        for node, attributes in with_attributes(body):
            if not self.names.is_active(attributes, scope.module):
                continue
            name, kind = name_of(part(node, "name")), part(node, "type")
            if is_enum:
                fields.append((name, self._payload(TypeExpression(node, scope), by_value)))
            elif kind is not None and by_value:
                fields.append((name, self.translate(TypeExpression(kind, scope), True)))
            elif kind is not None:
                skipped = self.names.is_skipped(attributes, scope.module)
                fields.append(
                    (name, CONST if skipped else self._field(item, TypeExpression(kind, scope)))
                )
        return EnumType(item.name, tuple(fields)) if is_enum else Struct(item.name, tuple(fields))

    def _numbered_fields(self, item: Item, body: TypeExpression, by_value: bool) -> Type:
        """A tuple struct is a module from Burn 0.23 on, which has neither records nor a `B`."""
        if by_value or "B" in type_parameters(item.node):
            cause = "Burn derives no record for a tuple struct"
            return Unknown(cause, body.place, "Name its fields")
        items = []
        for node, attributes in with_attributes(body.node):
            if self.names.is_active(attributes, body.scope.module):
                skipped = self.names.is_skipped(attributes, body.scope.module)
                items.append(CONST if skipped else self.translate(body.at(node), False))
        return Items(tuple(items), "tuple")

    def _payload(self, variant: TypeExpression, by_value: bool) -> Type:
        body = part(variant.node, "body")
        kinds = body.children_by_field_name("type") if body else []
        if len(kinds) == 1:
            return self.translate(variant.at(kinds[0]), by_value)
        cause = f"the variant {_shown(variant)} does not have exactly one unnamed field"
        return Unknown(cause, variant.place, "Burn derives no record for it: check the source")

    def _field(self, item: Item, term: TypeExpression) -> Type:
        """Burn 0.21 goes by how the type is spelled, and not by what it is."""
        before = self._found.backendless
        layout = self.translate(term, False)
        is_kept = (
            self._found.backendless > before
            or mentions(term.node, type_parameters(item.node))
            or (term.node.type in PATHS and path_of(term.node)[-1] in ("Param", "Tensor"))
        )
        return layout if is_kept or isinstance(layout, Const) else Collapsing(layout)


def _error_place(item: Item) -> str:
    node = item.node
    while faulty := next((child for child in node.children if child.has_error), None):
        node = faulty
    return f"{item.file}:{node.start_point[0] + 1}"
