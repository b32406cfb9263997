"""Reading Rust files into modules, by way of `mod`, `use` and the macros that can be followed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from tree_sitter import Node

from .conditions import compact, first_holding, options_in, with_conditions
from .items import Item, RustModule
from .syntax import Path, children, name_of, parse, part, path_of, read_text, text, with_attributes

_KINDS = {"struct_item", "enum_item", "type_item", "const_item"}
_MOST_COPIES = 8
_PATH = re.compile(r'path=r?#*"([^"]+)"#*')


def _inner_conditions(parent: Node | None) -> list[str]:
    """Each `#![cfg(...)]` at the top of a file or a body."""
    inner = (child for child in children(parent) if child.type == "inner_attribute_item")
    return [each for child in inner if "cfg(" in (each := compact(text(child))[3:-1])]


def _arms(macro: str, tokens: Node) -> list[tuple[str, Node]]:
    """The condition and the body of each arm of `cfg_if!` or `cfg_select!`."""
    arms, before = [], ""
    for token in tokens.children[1:-1]:
        if not text(token).startswith("{"):
            before += compact(text(token))
            continue
        if macro == "cfg_if":
            condition = before.partition("#[cfg(")[2][:-2]
        else:
            condition = before.removesuffix("=>").lstrip(",")
        arms.append(("" if condition == "_" else condition, token))
        before = ""
    return arms


def _parse_within(tokens: Node) -> Node:
    return parse("\n" * tokens.start_point[0] + text(tokens)[1:-1])


def _visible_in(node: Node, module: RustModule) -> RustModule | None:
    """The module outside which a declaration cannot be seen, or None for a plain `pub`."""
    modifier = next((text(c) for c in node.children[:1] if c.type == "visibility_modifier"), "")
    if modifier == "pub":
        return None
    path = re.findall(r"\w+", modifier.replace("r#", ""))[1:]
    depth = len(lineage := module.lineage)
    for step in path:
        if step == "crate":
            depth = 1
        elif step == "super":
            depth -= 1
        elif step not in ("in", "self"):
            depth += 1
    return lineage[max(1, min(depth, len(lineage))) - 1]


class Workspace:
    """Every module that has been read."""

    def __init__(self) -> None:
        self.crates: dict[str, RustModule] = {}
        self.declared: list[Item] = []
        self.impls: dict[str, list[Item]] = {}
        """By the name of the type that they are for."""
        self.files: dict[str, Item] = {}
        """Each file's whole tree, by its real path."""
        self.module_names: set[str] = set()
        self.choosers: dict[str, str] = {}
        """By option, the first macro that chooses among items by it, and its place."""
        self._open: list[str] = []

    def crate_named(self, name: str, asker: RustModule, may_read: bool) -> RustModule | None:
        """The root of the crate that `asker` knows by this name."""
        return self.crates.get(name)

    def add_file(
        self, path: str, module: RustModule, owns_folder: bool, around: Sequence[str] = ()
    ) -> None:
        """`owns_folder`: whether its `mod x;` lies beside it, as for `lib.rs` and `mod.rs`."""
        real = os.path.realpath(path)
        if real in self._open:
            return
        root = parse(read_text(path))
        self.files.setdefault(real, Item(root, module, path, []))
        self._open.append(real)
        folder = os.path.dirname(path) if owns_folder else os.path.splitext(path)[0]
        self._collect(root, module, path, folder, around)
        self._open.pop()

    def _collect(
        self,
        parent: Node | None,
        module: RustModule,
        file: str,
        folder: str,
        around: Sequence[str] = (),
    ) -> None:
        """`around` has the attributes of the macro or the statement that holds these items."""
        module.attributes = module.attributes + _inner_conditions(parent)
        for node, own in with_attributes(parent):
            attributes = [*around, *own]
            item = Item(node, module, file, attributes, visible_in=_visible_in(node, module))
            if node.type in _KINDS:
                self._declare(item)
            elif node.type == "use_declaration":
                self._use(part(node, "argument"), (), item)
            elif node.type == "extern_crate_declaration" and part(node, "alias"):
                item.target = ("crate" if item.name == "self" else item.name,)
                module.names.setdefault(name_of(part(node, "alias")), []).append(item)
            elif node.type == "mod_item":
                self._mod(item, folder)
            elif node.type == "impl_item":
                for owner in path_of(part(node, "type"))[-1:]:
                    self.impls.setdefault(owner, []).append(item)
            elif node.type == "function_item" and re.search(r"\b(struct|enum)\b", text(node)):
                block = RustModule(item.name, module, module.attributes + attributes, is_block=True)
                self._collect(part(node, "body"), block, file, folder)
            elif node.type == "macro_invocation":
                self._macro(item, folder)
            elif node.type in ("ERROR", "expression_statement", "block"):
                self._collect(node, module, file, folder, attributes)

    def _declare(self, item: Item) -> None:
        """Where a macro that we cannot expand keeps one of two copies, an option stands for it."""
        namesakes = item.module.names.setdefault(item.name, [])
        if item.node.type != "const_item" and "cfg(" not in "".join(item.attributes):
            for number, other in enumerate(namesakes[:_MOST_COPIES], 1):
                is_type = other.node.type in _KINDS - {"const_item"}
                if is_type and not re.search(r"cfg\((?!(not\()?copy=)", "".join(other.attributes)):
                    option = f'copy="{item.name}#{number}"'
                    other.attributes.append(f"cfg({option})")
                    item.attributes.append(f"cfg(not({option}))")
        namesakes.append(item)
        self.declared.append(item)

    def _macro(self, item: Item, folder: str) -> None:
        """Follows `include!` and the choices by `cfg`, and looks for declarations in any other."""
        tokens, name = children(item.node)[-1], path_of(part(item.node, "macro"))[-1]
        if literal := re.fullmatch(r'(?:\w+::)*include!\s*\(\s*"([^"]+)"\s*\)', text(item.node)):
            path = os.path.normpath(os.path.join(os.path.dirname(item.file), literal[1]))
            if os.path.isfile(path):
                self.add_file(path, item.module, True, item.attributes)
        elif name in ("cfg_if", "cfg_select"):
            arms = _arms(name, tokens)
            for option in options_in(",".join(condition for condition, _ in arms)):
                place = f"{item.file}:{item.node.start_point[0] + 1}"
                self.choosers.setdefault(option, f"{name}! at {place}")
            chosen = first_holding([condition for condition, _ in arms])
            for (_, body), attribute in zip(arms, chosen, strict=True):
                around = [*item.attributes, attribute]
                self._collect(_parse_within(body), item.module, item.file, folder, around)
        elif "derive" in text(tokens):
            self._collect(_parse_within(tokens), item.module, item.file, folder, item.attributes)

    def _use(self, node: Node | None, prefix: Path, use: Item) -> None:
        if node is None:
            return
        if node.type == "scoped_use_list":
            return self._use(part(node, "list"), prefix + path_of(part(node, "path")), use)
        if node.type == "use_list":
            for child in children(node):
                self._use(child, prefix, use)
            return
        item = Item(node, use.module, use.file, use.attributes, visible_in=use.visible_in)
        if node.type == "use_wildcard":
            item.target = prefix + path_of(next(iter(children(node)), None))
            return use.module.globs.append(item)
        is_alias = node.type == "use_as_clause"
        path = prefix + path_of(part(node, "path") if is_alias else node)
        item.target = path[:-1] if path[-1] == "self" and len(path) > 1 else path
        name = name_of(part(node, "alias")) if is_alias else item.target[-1]
        use.module.names.setdefault(name, []).append(item)

    def _mod(self, item: Item, folder: str) -> None:
        """A `path` that depends on a condition makes one module for each place."""
        self.module_names.add(item.name)
        attributes = with_conditions(item.attributes)
        given = [(when, match[1]) for when, each in attributes if (match := _PATH.fullmatch(each))]
        if not given or not given[0][0]:
            return self._mod_at(item, folder, given[0][1] if given else None)
        chosen = first_holding([*(when for when, _ in given), ""])
        for attribute, path in zip(chosen, [*(path for _, path in given), None], strict=True):
            self._mod_at(replace(item, attributes=[*item.attributes, attribute]), folder, path)

    def _mod_at(self, item: Item, folder: str, given: str | None) -> None:
        inner = RustModule(item.name, item.module, item.module.attributes + item.attributes)
        is_inline = item.node.parent is not None and item.node.parent.type == "declaration_list"
        base = folder if is_inline else os.path.dirname(item.file)
        below = (
            os.path.normpath(os.path.join(base, given))
            if given
            else os.path.join(folder, item.name)
        )
        if body := part(item.node, "body"):
            self._collect(body, inner, item.file, below)
        else:
            paths = [below] if given else [f"{below}.rs", os.path.join(below, "mod.rs")]
            path = next(filter(os.path.isfile, paths), None)
            if path is None:
                return
            self.add_file(path, inner, bool(given) or path != paths[0])
        item.inner, item.attributes = inner, inner.attributes[len(item.module.attributes) :]
        item.module.names.setdefault(item.name, []).append(item)
