"""Schemas from Rust source, parsed with tree-sitter."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from tree_sitter import Node

from ...checkpoint.types import Collapsing, Const, Enum, Schema, Struct, Type, Unknown
from ...core.errors import SchemaError, listing
from .configs import read_settings
from .crates import Manifest, load, manifest_for, rust_files
from .items import Item, Module, Workspace, children, descendants, parse, part, path_of, text
from .scopes import Names, Scope, Term, parameters_of
from .translation import Translator

__all__ = ["read_rust"]

_MOST_SETTINGS = 32
Build = Callable[[Translator], Type]


def read_rust(path: str, root: str | None = None) -> Sequence[Schema]:
    """The types in a file or a folder that a record might be of, the likeliest first.

    `root` is one's name, or any Rust type, such as `model::Net<B, 3>`.
    """
    if os.path.basename(path).lower() == "cargo.toml" and os.path.isfile(path):
        path = os.path.dirname(path) or "."
    source = _Source(path)
    try:
        schemas = source.named(root) if root else source.candidates()
        settings = read_settings(source.workspace.files.values())
    except RecursionError:
        raise SchemaError("the source is nested too deeply", path=path) from None
    if not schemas:
        broken = next(filter(None, map(_syntax_error, source.workspace.files.values())), "")
        raise SchemaError(
            f"no struct here derives Module or Record and holds anything{broken}",
            path=path,
            hint="Pass the source that declares the model as --schema; for a model that a"
            " build script generates, that is a file under target/",
        )
    return [replace(schema, settings=settings) for schema in schemas]


def _syntax_error(file: Item) -> str | None:
    node = next((child for child in file.node.children if child.has_error), None)
    return node and f"; {file.file}:{node.start_point[0] + 1} is not valid Rust"


class _Source:
    def __init__(self, path: str) -> None:
        self.path, self.workspace = path, Workspace()
        is_folder = os.path.isdir(path)
        files = rust_files(path) if is_folder else [path]
        self.manifest = manifest_for(path if is_folder else os.path.dirname(path))
        # The rest of the crate, and the crates beside it, declare types but offer no roots.
        own = Workspace()
        load(own, files)
        around = self._files_around(self.manifest)
        if {os.path.realpath(each) for each in around} <= own.files.keys():
            self.workspace = own
        else:
            load(self.workspace, around + files)
        self.items = [
            item
            for item in self.workspace.declared
            if item.node.type != "const_item" and os.path.realpath(item.file) in own.files
        ]

    def _files_around(self, manifest: Manifest) -> list[str]:
        folders = [*manifest.siblings, *filter(None, [manifest.folder])]
        files = [file for each in folders for file in rust_files(os.path.join(each, "src"))]
        return files if os.path.isabs(self.path) else [_shorter(file) for file in files]

    def _is_default(self, option: str) -> bool:
        if option.startswith("feature="):
            return option[9:-1] in self.manifest.features
        return option in ("unix", 'target_os="linux"', 'target_family="unix"')

    def _names(self, flipped: frozenset[str] = frozenset()) -> Names:
        return Names(self.workspace, lambda option: self._is_default(option) != (option in flipped))

    def _schemas(self, build: Build, label: str, item: Item | None) -> list[Schema]:
        """One for the default features, and fallbacks for the others that the type depends on."""
        around = item.module.attributes + item.attributes if item else []
        # Whatever it takes for the type to exist at all is taken as given.
        probe = self._names()
        exists = probe.is_active(around)
        needed = (
            each for each in _settings(list(probe.options)) if self._names(each).is_active(around)
        )
        given = frozenset[str]() if exists else next(needed, frozenset[str]())
        schemas: list[Schema] = []
        options: dict[str, None] = {}
        tried: set[frozenset[str]] = set()
        while (
            flipped := next((s for s in _settings(list(options)) if s not in tried), None)
        ) is not None:
            tried.add(flipped)
            names = self._names(flipped | given)
            layout = build(Translator(names))
            asked = {o: on for o, on in names.options.items() if o not in given and o != "test"}
            options.update(dict.fromkeys(asked))
            state = ", ".join(option if on else f"not({option})" for option, on in asked.items())
            if all(layout != schema.root for schema in schemas):
                fallback = bool(flipped) or "test" in around or "cfg(test)" in around
                burn = self.manifest.burn
                schemas.append(
                    Schema(layout, label, written_for=burn, fallback=fallback, features=state)
                )
        return schemas if len(schemas) > 1 else [replace(schemas[0], features=None)]

    def _of_item(self, item: Item, arguments: list[Term], label: str | None = None) -> list[Schema]:
        place = f"{item.file}:{item.node.start_point[0] + 1}"
        by_value = "Record" in item.derives and "Module" not in item.derives
        return self._schemas(
            lambda translator: translator.declared(item, arguments, by_value),
            f"{label or item.name} ({place})",
            item,
        )

    def _instances(self, item: Item) -> list[Schema]:
        """A generic root as the source itself uses it: `Net<B, 3>`, wherever that is written."""
        found: dict[str, list[Schema]] = {}
        for file in self.workspace.files.values():
            if item.name not in text(file.node):
                continue
            for node in descendants(file.node, ("generic_type", "generic_type_with_turbofish")):
                label = " ".join(text(node).replace("::<", "<").split())
                if path_of(node)[-1] == item.name and label not in found:
                    arguments = Term(node, _scope_at(node, file)).arguments
                    trial = Translator(self._names())
                    trial.declared(item, arguments, False)
                    if not trial.lacks_arguments:
                        found[label] = self._of_item(item, arguments, label)
        return [schema for schemas in found.values() for schema in schemas]

    def _roots(self, items: list[Item]) -> list[Schema]:
        surveys = {item: Translator(self._names()) for item in items}
        for item, survey in surveys.items():
            survey.declared(item, [], "Record" in item.derives and "Module" not in item.derives)
        schemas = []
        for item in sorted(items, key=lambda item: -len(surveys[item].used)):
            is_open = surveys[item].lacks_arguments and parameters_of(item.node)
            schemas += (self._instances(item) if is_open else []) + self._of_item(item, [])
        return schemas

    def candidates(self) -> list[Schema]:
        by_hand = {
            path_of(part(impl.node, "type"))[-1:]
            for impl in self.workspace.impls
            if path_of(part(impl.node, "trait"))[-1:] == ("Module",)
        }
        roots = [i for i in self.items if i.derives & {"Module", "Record"} or (i.name,) in by_hand]
        schemas = self._roots(roots)
        return [each for each in schemas if isinstance(each.root, Struct | Enum | Unknown)]

    def named(self, root: str) -> list[Schema]:
        declaration = next(iter(children(parse(f"type Root = {root};"))), None)
        node = part(declaration, "type") if declaration and not declaration.has_error else None
        if node is None:
            raise SchemaError(f"--root {root!r} is not a Rust type", hint="Name a struct")
        *modules, name = (each for each in path_of(node) if each != "crate")
        items = [item for item in self.items if item.name == name and _lies_in(item, modules)]
        if items and node.type != "generic_type":
            return self._roots(items)
        if items:
            terms = (Term(node, Scope(item.module, "--root", {"B": None})) for item in items)
            pairs = zip(items, terms, strict=True)
            return [
                each for item, term in pairs for each in self._of_item(item, term.arguments, root)
            ]
        term = Term(node, Scope(Module(""), "--root", {"B": None}))
        schemas = self._schemas(lambda translator: translator.translate(term, True), root, None)
        if isinstance(schemas[0].root, Unknown | Const | Collapsing):
            from difflib import get_close_matches

            known = list(
                dict.fromkeys(
                    item.name for item in self.items if item.derives & {"Module", "Record"}
                )
            )
            raise SchemaError(
                f"no type is called {root}",
                path=self.path,
                hint=f"Give --root one of {listing(get_close_matches(name, known) or known, 8)}",
            )
        return schemas


def _settings(options: list[str]) -> Iterator[frozenset[str]]:
    """Sets of `cfg` options to turn from their defaults, the smallest first."""
    subsets = (each for size in range(len(options) + 1) for each in combinations(options, size))
    return map(frozenset, islice(subsets, _MOST_SETTINGS))


def _shorter(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)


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
