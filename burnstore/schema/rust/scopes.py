"""What a name in a type means: a generic parameter, a declaration, or one of Burn's types."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tree_sitter import Node

from ...releases.modules import NAMES, NEWER_CONSTANTS, SUBMODULES
from .cargo import is_burn
from .conditions import holds, with_conditions
from .crates import Crates
from .items import Item, RustModule
from .resolver import Meaning, Resolver
from .syntax import Path, children, name_of, part, path_of, text, with_attributes

PATHS = {"type_identifier", "scoped_type_identifier", "identifier", "scoped_identifier"} | {
    "generic_type",
    "generic_type_with_turbofish",
    "primitive_type",
}
PRIMITIVES = {"String", "bool", "f16", "bf16", "f32", "f64", "usize", "isize"} | {
    f"{sign}{bits}" for sign in "ui" for bits in (8, 16, 32, 64)
}
# Names that mean the same whichever crate passes them on.
_UNIVERSAL = {"Option", "Vec", "Box", "String", "PhantomData", "HashMap", "f16", "bf16"} | {
    *("Param", "RunningState", "Tensor", "Ignored", "Int", "Bool", "Float", "ParamId", "Flag")
}
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<<": lambda value, by: value << min(by, 64),
    ">>": operator.rshift,
}
_DEEPEST = 64


@dataclass(eq=False)
class Scope:
    module: RustModule
    file: str
    bindings: dict[str, TypeExpression | None] = field(default_factory=dict)
    """Generic parameters, in order. None stands for one that nothing has been given for."""


@dataclass(frozen=True)
class TypeExpression:
    """A type or a constant expression, and the scope that it was written in."""

    node: Node
    scope: Scope

    def at(self, node: Node) -> TypeExpression:
        return TypeExpression(node, self.scope)

    @property
    def place(self) -> str:
        return f"{self.scope.file}:{self.node.start_point[0] + 1}"

    @property
    def is_parameter(self) -> bool:
        return self.node.child_count == 0 and name_of(self.node) in self.scope.bindings

    @property
    def given(self) -> TypeExpression:
        """What a generic parameter stands for, as far as that is known."""
        bound = self.scope.bindings[name_of(self.node)] if self.is_parameter else None
        return bound or self

    @property
    def arguments(self) -> list[TypeExpression]:
        listed = children(part(self.node, "type_arguments"))
        return [self.at(node).given for node in listed if node.type != "lifetime"]


def parameters_of(node: Node) -> list[Node]:
    listed = children(part(node, "type_parameters"))
    return [each for each in listed if each.type in ("type_parameter", "const_parameter")]


def type_parameters(node: Node) -> set[str]:
    listed = parameters_of(node)
    return {name_of(part(each, "name")) for each in listed if each.type == "type_parameter"}


def scope_of(item: Item, arguments: list[TypeExpression]) -> Scope:
    scope = Scope(item.module, item.file)
    for index, parameter in enumerate(parameters_of(item.node)):
        default = part(parameter, "default_type") or part(parameter, "value")
        name = name_of(part(parameter, "name"))
        if index < len(arguments) and text(arguments[index].node) != "_":
            scope.bindings[name] = arguments[index]
        else:
            scope.bindings[name] = TypeExpression(default, scope).given if default else None
    return scope


def mentions(node: Node, names: set[str]) -> bool:
    """Whether one of `names` stands alone somewhere in a type. `B::Device` does not count."""
    if node.type == "type_identifier":
        return name_of(node) in names
    if node.type == "scoped_type_identifier":
        path = part(node, "path")
        return bool(path and mentions(path, names))
    return any(mentions(child, names) for child in node.named_children)


def _is_common(path: Path) -> bool:
    """Whether a path that leads out of the source leads to Burn or to the language itself."""
    if path[-1] in _UNIVERSAL:
        return True
    if len(path) == 1:
        return path[0] in PRIMITIVES
    return is_burn(path[0]) or path[0] in ("std", "core", "nn")


class Names:
    """Looks names up under one setting of the `cfg` options, and notes which it asked for."""

    def __init__(self, workspace: Crates, is_set: Callable[[str], bool]) -> None:
        self.workspace, self._is_set = workspace, is_set
        self.options: dict[str, bool] = {}
        self._resolver = Resolver(workspace, self.is_active, may_read=False)
        self._far_resolver = Resolver(workspace, self.is_active, may_read=True)

    def _holds(self, condition: str, module: RustModule) -> bool:
        def is_on(option: str) -> bool:
            if package := module.lineage[0].package:
                option = option.replace('feature="', f'feature="{package}/')
            return self.options.setdefault(option, self._is_set(option))

        return holds(condition, is_on)

    def is_active(self, attributes: list[str], module: RustModule) -> bool:
        return all(
            not self._holds(condition, module) or self._holds(each[4:-1], module)
            for condition, each in with_conditions(attributes)
            if each.startswith("cfg(")
        )

    def is_skipped(self, attributes: list[str], module: RustModule) -> bool:
        return any(
            self._holds(condition, module)
            for condition, each in with_conditions(attributes)
            if each in ("module(skip)", "module(skip,)")
        )

    def _resolve(self, path: Path, module: RustModule) -> Meaning:
        """Reads a dependency only for a name that is neither Burn's nor the language's."""
        found = self._resolver.resolve(path, module)
        if isinstance(found, tuple) and not _is_common(found):
            far = self._far_resolver.resolve(path, module)
            if not isinstance(far, tuple) or _is_common(far):
                return far
        return found

    def meaning(self, term: TypeExpression, suffix: str = "") -> Item | str | None:
        """A declaration, or the name of a type from Burn or the standard library, or neither.

        `suffix` is dropped from the name first: the derive makes `ModelRecord` of `Model`.
        """
        path = path_of(term.node)
        found = self._resolve(path, term.scope.module)
        if suffix and isinstance(found, tuple):  # imported under its long name
            path = (*path[:-1], found[-1].removesuffix(suffix))
            nearby = self._resolve(path, term.scope.module)
            found = (*found[:-1], path[-1])
            found = nearby if isinstance(nearby, Item) else self._in_dependency(found, term)
        if isinstance(found, Item):
            return found
        if isinstance(found, RustModule):  # modules such as `f32` share their names with types
            return path[-1]
        return found[-1] if _is_common(found) else self._namesake(found, term.scope.module)

    def _in_dependency(self, path: Path, term: TypeExpression) -> Meaning:
        crate = self.workspace.crate_named(path[0], term.scope.module, True) if path[1:] else None
        found = crate and self._resolve(("crate", *path[1:]), crate)
        return found if isinstance(found, Item) else path

    def _namesake(self, path: Path, module: RustModule) -> Item | str | None:
        """The source may be an excerpt, whose `mod` and `use` lines lead nowhere."""
        name, crate, workspace = path[-1], path[0] if len(path) > 1 else None, self.workspace
        is_whole = module.lineage[0].package and module.lineage[0] not in workspace.first_read
        namesakes = [] if is_whole else workspace.namesakes.get(name, [])
        # Before Burn had these, people wrote their own.
        is_builtin = name in NAMES and not (namesakes and name in NEWER_CONSTANTS)
        if crate is None and is_builtin and module.globs:
            return name
        hinted = [each for each in namesakes if each.module.name in path[:-1]]
        manifest = workspace.manifest_of(module)
        is_dependency = crate in manifest.dependencies or manifest.failure is not None
        if crate in SUBMODULES and is_builtin and module.globs and not (hinted or is_dependency):
            return name
        if crate not in (None, "crate") and "nn" not in path:
            if is_dependency:
                hinted = [each for each in hinted if each.module.name == crate]
            added = (each for each in namesakes if each in workspace.added)
            hinted = hinted or [each for each in added if each.module is not module]
            return hinted[0] if len(hinted) == 1 else None
        if len(hinted or namesakes) == 1 and (hinted or "nn" not in path):
            return (hinted or namesakes)[0]
        return None if namesakes and "nn" not in path else name

    def obstacle(self, term: TypeExpression) -> str | None:
        """Why the crate that a type comes from could not be read, where that is known."""
        if term.node.type not in PATHS:
            return None
        found = self._resolve(path_of(term.node), term.scope.module)
        if isinstance(found, tuple) and len(found) > 1 and found[0] != "crate":
            return self.workspace.obstacle(found[0], term.scope.module)
        return None

    def final_name(self, term: TypeExpression) -> str | None:
        """The name of a type, behind any aliases."""
        for _ in range(_DEEPEST):
            found = None if term.is_parameter else self.meaning(term)
            if not isinstance(found, Item):
                return found
            if not (aliased := part(found.node, "type")):
                return found.name
            term = TypeExpression(aliased, scope_of(found, term.arguments)).given
        return None

    def member(self, owner: str, name: str, trait: str | None = None) -> tuple[Item, Node] | None:
        """An associated constant or type, with the `impl` that has it."""
        for impl in self.workspace.impls.get(owner, ()):
            if trait in (None, *path_of(part(impl.node, "trait"))[-1:]):
                for node, own in with_attributes(part(impl.node, "body")):
                    is_it = name_of(part(node, "name")) == name
                    if is_it and self.is_active(impl.attributes + own, impl.module):
                        return impl, node
        return None

    def number(self, term: TypeExpression, depth: int = 0) -> int | None:
        """The value of a constant expression, where it is plain arithmetic."""
        term = term.given
        node = term.node

        def of(inner: Node | None, scope: Scope = term.scope) -> int | None:
            return self.number(TypeExpression(inner, scope), depth + 1) if inner else None

        if depth > _DEEPEST or term.is_parameter:
            return None
        if node.type == "integer_literal":
            digits = re.sub(r"_|[ui](size|\d+)$", "", text(node))
            # The grammar lets `1f32` pass for an integer.
            digits = digits if digits.startswith("0x") else re.sub(r"f\d+$", "", digits)
            try:
                return int(digits[:40], 10 if digits.isdigit() else 0)
            except ValueError:
                return None
        if node.type in ("block", "parenthesized_expression", "type_cast_expression"):
            inner = children(node)[:1] if part(node, "value") else children(node)
            return of(inner[0]) if len(inner) == 1 else None
        if node.type == "binary_expression":
            apply = _OPERATORS.get(text(part(node, "operator")))
            left = of(part(node, "left"))
            right = None if left is None else of(part(node, "right"))
            if apply is None or left is None or right is None:
                return None
            result = (
                apply(left, right)
                if right or apply not in (operator.floordiv, operator.mod)
                else -1
            )
            return result if 0 <= result < 1 << 64 else None
        if node.type not in PATHS:
            return None
        path = path_of(node)
        if len(path) > 1:
            owner = term.scope.bindings.get(path[-2])
            if found := self.member(path_of(owner.node)[-1] if owner else path[-2], path[-1]):
                return of(part(found[1], "value"), scope_of(found[0], []))
        if isinstance(item := self.meaning(term), Item):
            return of(part(item.node, "value"), scope_of(item, []))
        return None
