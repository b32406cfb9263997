"""Schemas from Rust source, parsed with tree-sitter."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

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
from ..builtins import field_for
from .builders import read_config_calls, read_raw_fields
from .builds import Build, Builds, Flips, Translate
from .conditions import parse_options, spell_options
from .configs import read_settings
from .crates import Crates
from .items import Item, RustModule
from .scopes import Scope, TypeExpression, parameters_of, type_parameters
from .syntax import children, descendants, parse, part, path_of, text
from .usage import read_usage

__all__ = ["read_rust"]


def read_rust(path: str, root: str | None = None, more: Sequence[str] = ()) -> Sequence[Schema]:
    """The types in a file or a folder that a record might be of, the likeliest first.

    `root` is one's name, or any Rust type, such as `model::Net<B, 3>`. A `#[cfg(...)]` before it
    says how options are set. `more` is further source.
    """
    paths = [_folder_for_manifest(each) for each in (path, *more)]
    path = paths[0]
    stated, root = _split_root(root or "")
    try:
        source = _Source(paths, stated)
        schemas = source.named(root) if root else source.candidates()
        settings = read_settings(source.workspace.files.values())
        usage = read_usage(source.workspace.files.values())
        calls = read_config_calls(source.workspace.files.values())
        raw_fields = read_raw_fields(source.workspace.files.values())
    except RecursionError:
        raise SchemaError("the source is nested too deeply", path=path) from None
    if idle := [option for option in stated if option not in source.builds.consulted]:
        hint = Message("Correct it in {root}, or leave it out")
        raise SchemaError(
            f"no type in this source depends on the cfg option {listing(idle)}",
            path=path,
            hint=hint,
        )
    if not schemas:
        broken = next(filter(None, map(_syntax_error, source.workspace.files.values())), "")
        raise SchemaError(
            f"this source has no struct that derives Module or Record and has fields{broken}",
            path=path,
            hint=Message(
                "Pass the source that declares the model as {schema}. If a build script generates"
                " the model, that source is a file under target/"
            ),
        )
    return [
        replace(schema, settings=settings, usage=usage, config_calls=calls, raw_fields=raw_fields)
        for schema in schemas
    ]


def _split_root(root: str) -> tuple[dict[str, bool], str]:
    """Returns the options that a root's attribute sets, and its type."""
    if not (parts := re.fullmatch(r"\s*(#[^\]]*\])\s*(.*)", root, re.DOTALL)):
        return {}, root
    if (options := parse_options(parts[1])) is None:
        raise SchemaError(
            Message("{root} does not say whether each cfg option is on or off", root=root),
            hint='List them, as in #[cfg(all(unix, not(feature = "old")))] Model',
        )
    return options, parts[2]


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
    def __init__(self, paths: Sequence[str], stated: dict[str, bool]) -> None:
        self.path, self.workspace = paths[0], Crates(paths)
        self.items = [item for item in self.workspace.own if item.node.type != "const_item"]
        self._own = set(self.items)
        self._layouts: dict[Item, Type] = {}
        self.builds = Builds(self.workspace, stated, self._names_backend)
        modules = (item for item in self.workspace.declared if item.derives & {"Module", "Record"})
        self._has_backends = any(map(_takes_backend, modules))

    def _names_backend(self, item: Item) -> bool:
        burn = self.workspace.manifest_of(item.module).burn
        return _takes_backend(item) or (burn.has_records if burn else self._has_backends)

    def _schemas(
        self, builds: list[Build], label: str, around: dict[str, bool] | None = None
    ) -> list[Schema]:
        """Where the label alone would not pick a build, it gains the attribute that does."""
        has_one_default = sum(build.is_default for build in builds) == 1
        schemas = []
        for build in builds:
            options = self.builds.stated | (around or {})
            if not (build.is_default and has_one_default):
                options |= build.options
            schemas.append(
                Schema(
                    build.layout,
                    f"{spell_options(options)} {label}" if options else label,
                    written_for=self.workspace.manifest.burn,
                    fallback=not build.is_default,
                    features=spell_options(build.options) if len(builds) > 1 else None,
                )
            )
        return schemas

    def _of_item(
        self, item: Item, arguments: list[TypeExpression], label: str | None = None
    ) -> list[Schema]:
        """Whatever it takes for the item to exist at all is taken as given."""
        if (given := self.builds.needed_for(item)) is None:
            return []
        builds = self.builds.of(_declared(item, arguments, _is_by_value(item)), given)
        rivals, label = self._rivals(item), label or item.name
        excluded = [each for each in rivals if not self.builds.conditions_on(each, given)[0]]
        gives_way = not self.builds.is_default(given) and any(
            self.builds.conditions_on(each)[0] for each in excluded
        )
        if gives_way or {"test", "cfg(test)"} & {*item.module.attributes, *item.attributes}:
            builds = [replace(build, is_default=False) for build in builds]
        if label.startswith(item.name):
            label = "::".join([*self._telling_path(item, rivals), label])
        around = self.builds.conditions_on(item, given)[1] if rivals else None
        choosers = self.workspace.choosers
        macros = {
            choosers[each]: None
            for build in builds[1:]
            for each in build.options
            if each in choosers
        }
        place = ", by ".join([f"{item.file}:{item.node.start_point[0] + 1}", *macros])
        return self._schemas(builds, f"{label} ({place})", around)

    def _rivals(self, item: Item) -> list[Item]:
        """The other models of its name. Copies, as in several binaries, are no rivals."""
        others = [
            each
            for each in self.workspace.namesakes.get(item.name, ())
            if each is not item and each in self._own and self._is_module(each)
        ]
        layout = self._layout_of(item) if others else None
        return [each for each in others if self._layout_of(each) != layout]

    def _layout_of(self, item: Item) -> Type:
        if item not in self._layouts:
            given = self.builds.needed_for(item) or Flips()
            translate = _declared(item, [], _is_by_value(item))
            self._layouts[item] = self.builds.survey(translate, given).layout
        return self._layouts[item]

    def _telling_path(self, item: Item, rivals: list[Item]) -> list[str]:
        """The fewest modules that tell the item from those rivals that lie elsewhere."""
        own = self._modules_around(item)
        others = [each for each in rivals if self._modules_around(each) != own]
        for length in range(len(own)):
            if not any(self._lies_in(each, own[len(own) - length :]) for each in others):
                return own[len(own) - length :]
        return own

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
                if not self.builds.survey(_declared(item, arguments, False)).lacks_arguments:
                    found[label] = self._of_item(item, arguments, label)
        return [schema for schemas in found.values() for schema in schemas]

    def _roots(self, items: list[Item]) -> list[Schema]:
        surveys = {
            item: self.builds.survey(_declared(item, [], _is_by_value(item))) for item in items
        }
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
        kinds = Struct | EnumType | Items | Unknown
        structs = [each for each in schemas if isinstance(each.root, kinds)]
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
        builds = self.builds.of(lambda translator: translator.translate(term, True), Flips())
        schemas = self._schemas(builds, root)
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

    def _modules_around(self, item: Item) -> list[str]:
        """The package, the file at its root unless that is the library's, and the modules."""
        names = [module.name for module in item.module.lineage]
        if crate := self.workspace.manifest_of(item.module).crate:
            names = [crate, *names[names[0] == "lib" :]]
        return list(map(field_for, names))

    def _lies_in(self, item: Item, modules: list[str]) -> bool:
        spellings = self._modules_around(item), [module.name for module in item.module.lineage]
        return not modules or any(each[-len(modules) :] == modules for each in spellings)

    def _among(self, items: list[Item], node: Node, root: str) -> list[Schema]:
        *modules, name = [each for each in path_of(node) if each != "crate"] or [""]
        items = [item for item in items if item.name == name and self._lies_in(item, modules)]
        if node.type != "generic_type":
            return self._roots(items)
        terms = {
            item: TypeExpression(node, Scope(item.module, "the root", {"B": None}))
            for item in items
        }
        return [each for item in items for each in self._of_item(item, terms[item].arguments, root)]


def _declared(item: Item, arguments: list[TypeExpression], by_value: bool) -> Translate:
    return lambda translator: translator.declared(item, arguments, by_value)


def _scope_at(node: Node, file: Item) -> Scope:
    """The generic parameters of the functions and impls around a node are all open."""
    scope, outer = Scope(file.module, file.file, {"B": None}), node.parent
    while outer:
        for parameter in parameters_of(outer):
            scope.bindings[text(part(parameter, "name"))] = None
        outer = outer.parent
    return scope
