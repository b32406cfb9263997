"""Schemas from Rust source, parsed with tree-sitter."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice

from tree_sitter import Node

from ...checkpoint.types import (
    Builtin,
    Collapsing,
    Const,
    EnumType,
    Items,
    Schema,
    Struct,
    Type,
    Unknown,
    Vec,
)
from ...core.errors import SchemaError, listing
from ...core.messages import Message
from .builders import read_config_calls, read_raw_fields
from .configs import read_settings
from .crates import Crates
from .items import Item, RustModule, children, descendants, parse, part, path_of, text
from .scopes import Names, Scope, TypeExpression, parameters_of, type_parameters
from .translation import Findings, Translator
from .usage import read_usage

__all__ = ["read_rust"]

_MOST_SETTINGS = 32
Build = Callable[[Translator], Type]


def read_rust(path: str, root: str | None = None, more: Sequence[str] = ()) -> Sequence[Schema]:
    """The types in a file or a folder that a record might be of, the likeliest first.

    `root` is one's name, or any Rust type, such as `model::Net<B, 3>`. `more` is further source.
    """
    paths = [_folder_for_manifest(each) for each in (path, *more)]
    path = paths[0]
    try:
        source = _Source(paths)
        schemas = source.named(root) if root else source.candidates()
        settings = read_settings(source.workspace.files.values())
        usage = read_usage(source.workspace.files.values())
        calls = read_config_calls(source.workspace.files.values())
        raw_fields = read_raw_fields(source.workspace.files.values())
    except RecursionError:
        raise SchemaError("the source is nested too deeply", path=path) from None
    if not schemas:
        broken = next(filter(None, map(_syntax_error, source.workspace.files.values())), "")
        raise SchemaError(
            f"no struct here derives Module or Record and holds anything{broken}",
            path=path,
            hint=Message(
                "Pass the source that declares the model as {schema}; for a model that a build"
                " script generates, that is a file under target/"
            ),
        )
    return [
        replace(schema, settings=settings, usage=usage, config_calls=calls, raw_fields=raw_fields)
        for schema in schemas
    ]


def _folder_for_manifest(path: str) -> str:
    is_manifest = os.path.basename(path).lower() == "cargo.toml" and os.path.isfile(path)
    return os.path.dirname(path) or "." if is_manifest else path


def _syntax_error(file: Item) -> str | None:
    node = next((child for child in file.node.children if child.has_error), None)
    return node and f"; {file.file}:{node.start_point[0] + 1} is not valid Rust"


def _is_by_value(item: Item) -> bool:
    return "Record" in item.derives and "Module" not in item.derives


def _takes_backend(item: Item) -> bool:
    return "B" in type_parameters(item.node)


class _Source:
    def __init__(self, paths: Sequence[str]) -> None:
        self.path, self.workspace = paths[0], Crates(paths)
        self.items = [item for item in self.workspace.own if item.node.type != "const_item"]
        self._translators: dict[frozenset[str], Translator] = {}
        modules = (item for item in self.workspace.declared if item.derives & {"Module", "Record"})
        self._has_backends = any(map(_takes_backend, modules))

    def _names_backend(self, item: Item) -> bool:
        burn = self.workspace.manifest_of(item.module).burn
        return _takes_backend(item) or (burn.has_records if burn else self._has_backends)

    def _names(self, flipped: frozenset[str] = frozenset()) -> Names:
        is_default = self.workspace.is_default
        return Names(self.workspace, lambda option: is_default(option) != (option in flipped))

    def _survey(self, build: Build, flipped: frozenset[str] = frozenset()) -> Findings:
        if flipped not in self._translators:
            self._translators[flipped] = Translator(self._names(flipped), self._names_backend)
        return self._translators[flipped].survey(build)

    def _schemas(self, build: Build, label: str, item: Item | None) -> list[Schema]:
        """One for the default features, and fallbacks for the others that the type depends on."""
        around = item.module.attributes + item.attributes if item else []
        module = item.module if item else RustModule("")
        # Whatever it takes for the type to exist at all is taken as given.
        probe = self._names()
        exists = probe.is_active(around, module)
        settings = _settings(list(probe.options))
        needed = (each for each in settings if self._names(each).is_active(around, module))
        given = frozenset[str]() if exists else next(needed, frozenset[str]())
        schemas: list[Schema] = []
        options: dict[str, None] = {}
        tried: set[frozenset[str]] = set()
        while (
            flipped := next((s for s in _settings(list(options)) if s not in tried), None)
        ) is not None:
            tried.add(flipped)
            found = self._survey(build, flipped | given)
            layout = found.layout
            asked = {o: on for o, on in found.options.items() if o not in given and o != "test"}
            options.update(dict.fromkeys(asked))
            state = ", ".join(option if on else f"not({option})" for option, on in asked.items())
            if all(layout != schema.root for schema in schemas):
                fallback = bool(flipped) or "test" in around or "cfg(test)" in around
                burn = self.workspace.manifest.burn
                schemas.append(
                    Schema(layout, label, written_for=burn, fallback=fallback, features=state)
                )
        return schemas if len(schemas) > 1 else [replace(schemas[0], features=None)]

    def _of_item(
        self, item: Item, arguments: list[TypeExpression], label: str | None = None
    ) -> list[Schema]:
        place = f"{item.file}:{item.node.start_point[0] + 1}"
        build = _declared(item, arguments, _is_by_value(item))
        return self._schemas(build, f"{label or item.name} ({place})", item)

    @cached_property
    def _generic_uses(self) -> dict[str, list[tuple[Node, Item]]]:
        """Each type that is written with arguments, and its file, by the type's name."""
        uses: dict[str, list[tuple[Node, Item]]] = {}
        for file in self.workspace.files.values():
            for node in descendants(file.node, ("generic_type", "generic_type_with_turbofish")):
                uses.setdefault(path_of(node)[-1], []).append((node, file))
        return uses

    def _instances(self, item: Item) -> list[Schema]:
        """A generic root as the source itself uses it: `Net<B, 3>`, wherever that is written."""
        found: dict[str, list[Schema]] = {}
        for node, file in self._generic_uses.get(item.name, ()):
            label = " ".join(text(node).replace("::<", "<").split())
            if label not in found:
                arguments = TypeExpression(node, _scope_at(node, file)).arguments
                if not self._survey(_declared(item, arguments, False)).lacks_arguments:
                    found[label] = self._of_item(item, arguments, label)
        return [schema for schemas in found.values() for schema in schemas]

    def _roots(self, items: list[Item]) -> list[Schema]:
        surveys = {item: self._survey(_declared(item, [], _is_by_value(item))) for item in items}
        schemas = []
        for item in sorted(items, key=lambda item: -surveys[item].used.bit_count()):
            is_open = surveys[item].lacks_arguments and parameters_of(item.node)
            schemas += (self._instances(item) if is_open else []) + self._of_item(item, [])
        return schemas

    def _is_module(self, item: Item) -> bool:
        impls = self.workspace.impls.get(item.name, ())
        by_hand = (path_of(part(impl.node, "trait"))[-1:] == ("Module",) for impl in impls)
        return bool(item.derives & {"Module", "Record"}) or any(by_hand)

    def _models(self, items: list[Item]) -> list[Schema]:
        schemas = self._roots(list(filter(self._is_module, items)))
        structs = [each for each in schemas if isinstance(each.root, Struct | EnumType | Unknown)]
        # `burnstore schema --rust` declares a Sequential, or a lone layer, by such an alias.
        aliases = self._roots([i for i in items if (i.node.type, i.name) == ("type_item", "Model")])
        return [each for each in aliases if isinstance(each.root, Items | Vec | Builtin)] + structs

    def _borrowed(self) -> list[Item]:
        return [
            item for item in self.workspace.read_dependencies() if item.node.type != "const_item"
        ]

    def candidates(self) -> list[Schema]:
        """A program that declares no model of its own loads that of a dependency."""
        return self._models(self.items) or self._models(self._borrowed())

    def named(self, root: str) -> list[Schema]:
        declaration = next(iter(children(parse(f"type Root = {root};"))), None)
        node = part(declaration, "type") if declaration and not declaration.has_error else None
        if node is None:
            raise SchemaError(Message("{root} is not a Rust type", root=root), hint="Name a struct")
        if schemas := self._among(self.items, node, root):
            return schemas
        term = TypeExpression(node, Scope(RustModule(""), "the root", {"B": None}))
        schemas = self._schemas(lambda translator: translator.translate(term, True), root, None)
        if not isinstance(schemas[0].root, Unknown | Const | Collapsing):
            return schemas
        borrowed = self._borrowed()
        if schemas := self._among(borrowed, node, root):
            return schemas
        from difflib import get_close_matches

        known = list(dict.fromkeys(i.name for i in self.items + borrowed if self._is_module(i)))
        nearest = get_close_matches(path_of(node)[-1], known)
        raise SchemaError(
            f"no type is called {root}",
            path=self.path,
            hint=Message("Give {root} one of {}", listing(nearest or known, 8))
            if known
            else Message("Pass the source that declares it as {schema}"),
        )

    def _among(self, items: list[Item], node: Node, root: str) -> list[Schema]:
        *modules, name = [each for each in path_of(node) if each != "crate"] or [""]
        items = [item for item in items if item.name == name and _lies_in(item, modules)]
        if node.type != "generic_type":
            return self._roots(items)
        terms = {
            item: TypeExpression(node, Scope(item.module, "the root", {"B": None}))
            for item in items
        }
        return [each for item in items for each in self._of_item(item, terms[item].arguments, root)]


def _declared(item: Item, arguments: list[TypeExpression], by_value: bool) -> Build:
    return lambda translator: translator.declared(item, arguments, by_value)


def _settings(options: list[str]) -> Iterator[frozenset[str]]:
    """Sets of `cfg` options to turn from their defaults, the smallest first."""
    subsets = (each for size in range(len(options) + 1) for each in combinations(options, size))
    return map(frozenset, islice(subsets, _MOST_SETTINGS))


def _lies_in(item: Item, modules: list[str]) -> bool:
    lineage = [module.name for module in item.module.lineage]
    return not modules or lineage[-len(modules) :] == modules


def _scope_at(node: Node, file: Item) -> Scope:
    """The generic parameters of the functions and impls around a node are all open."""
    scope, outer = Scope(file.module, file.file, {"B": None}), node.parent
    while outer:
        for parameter in parameters_of(outer):
            scope.bindings[text(part(parameter, "name"))] = None
        outer = outer.parent
    return scope
