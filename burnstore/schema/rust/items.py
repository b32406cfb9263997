"""The declarations in Rust files, by module, and what a path means in each."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from ...core.errors import access_error
from ...streams.text import decode_text
from .conditions import compact, first_holding, options_in, with_conditions

Path = tuple[str, ...]
_KINDS = {"struct_item", "enum_item", "type_item", "const_item"}
_MOST_COPIES = 8
_PATH = re.compile(r'path=r?#*"([^"]+)"#*')


@cache
def _language() -> Language:
    return Language(tree_sitter_rust.language())


def parse(code: str) -> Node:
    return Parser(_language()).parse(code.encode(errors="replace")).root_node


def read_text(path: str) -> str:
    """The text of a file, as editors on any system write it."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise access_error(error, path, "read") from None
    return re.sub(r"\r\n?", "\n", decode_text(data)).replace("\xa0", " ")


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def name_of(node: Node | None) -> str:
    return text(node).removeprefix("r#")


def part(node: Node, name: str) -> Node | None:
    return node.child_by_field_name(name)


def children(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if "comment" not in child.type] if node else []


def with_attributes(parent: Node | None) -> Iterator[tuple[Node, list[str]]]:
    """Each child, with the attributes before it, less their comments and spaces."""
    attributes: list[str] = []
    for child in children(parent):
        if child.type == "attribute_item":
            attributes.append(compact(text(child))[2:-1])
        elif child.type != "visibility_modifier":  # which stands apart in a tuple struct
            yield child, attributes
            attributes = []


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


def path_of(node: Node | None) -> Path:
    if node is None:
        return ()
    if node.type in ("scoped_identifier", "scoped_type_identifier"):
        return (*path_of(part(node, "path")), name_of(part(node, "name")))
    if node.type in ("generic_type", "generic_type_with_turbofish"):
        return path_of(part(node, "type"))
    return (name_of(node),)


@dataclass(eq=False)
class Item:
    """A declaration, or a `use` of `target`, or the `mod` of `inner`."""

    node: Node
    module: RustModule
    file: str
    attributes: list[str]
    target: Path | None = None
    inner: RustModule | None = None
    visible_in: RustModule | None = None
    """None if it can be seen from anywhere."""

    def is_visible(self, viewer: RustModule | None) -> bool:
        """A `viewer` of None is another crate."""
        return self.visible_in is None or (viewer is not None and self.visible_in in viewer.lineage)

    @cached_property
    def name(self) -> str:
        return name_of(part(self.node, "name"))

    @property
    def derives(self) -> set[str]:
        lists = re.findall(r"derive\(([^)]*)\)", " ".join(self.attributes))
        names = {path.rpartition(":")[2] for each in lists for path in each.split(",")}
        imports = (use for name in names for use in self.module.names.get(name, ()))
        return names | {use.target[-1] for use in imports if use.target}


@dataclass(eq=False)
class RustModule:
    name: str
    parent: RustModule | None = None
    attributes: list[str] = field(default_factory=list)
    """Its own and those of the modules around it."""
    is_block: bool = False
    names: dict[str, list[Item]] = field(default_factory=dict)
    globs: list[Item] = field(default_factory=list)
    package: str = ""
    """Set on the root of a dependency, whose features are its own."""

    @property
    def lineage(self) -> list[RustModule]:
        """From the crate's root down to here."""
        return [*self.parent.lineage, self] if self.parent else [self]

    def globs_offering(self, name: str, viewer: RustModule | None) -> list[Item]:
        """Leaves out the globs that plainly lack the name, as a crate's root may have hundreds."""
        keys = (None, name, *(viewer.lineage if viewer else ()))
        places = {place for key in keys for place in self._glob_places.get(key, ())}
        return [self.globs[place] for place in sorted(places)]

    @cached_property
    def _glob_places(self) -> dict[str | RustModule | None, list[int]]:
        """By each name that a glob offers and by its module, or under None where that is unsure."""
        places: dict[str | RustModule | None, list[int]] = {}
        for place, glob in enumerate(self.globs):
            here = ("self", "crate") if self.parent is None else ("self",)
            path = glob.target or ()
            path = path[1:] if path[:1] and path[0] in here else path
            mods = self.names.get(path[0], []) if len(path) == 1 else []
            inner = mods[0].inner if len(mods) == 1 and not mods[0].attributes else None
            keys: list[str | RustModule | None] = [None]
            is_closed = inner and all(each.visible_in is inner for each in inner.globs)
            if inner and is_closed and not glob.attributes:
                keys = [inner, *inner.names]
            for key in keys:
                places.setdefault(key, []).append(place)
        return places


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


Meaning = Item | RustModule | Path
"""A declaration, a module, or a path that leads out of the source."""


class Resolver:
    """Follows paths as the compiler does, among the items that `is_active` lets exist.

    With `may_read`, a path is followed into a dependency that has not been read yet.
    """

    def __init__(
        self,
        workspace: Workspace,
        is_active: Callable[[list[str], RustModule], bool],
        may_read: bool,
    ) -> None:
        self._workspace, self._is_active, self._may_read = workspace, is_active, may_read
        self._asking: set[tuple[RustModule, str]] = set()
        self._is_in_glob = False

    def resolve(self, path: Path, module: RustModule) -> Meaning:
        here: Meaning = module
        for index, name in enumerate(path):
            if not isinstance(here, RustModule):
                return (here if isinstance(here, tuple) else ("crate", here.name)) + path[index:]
            found: Meaning | None
            if name in ("crate", "$crate"):
                found = here.lineage[0]
            elif name in ("self", "super"):
                named = [each for each in here.lineage if not each.is_block]
                found = named[-1] if name == "self" else named[-1].parent
            else:
                found = self._find(name, here, module, set(), is_named=True)
                if found is None and index == 0 and len(path) > 1:
                    found = self._workspace.crate_named(name, module, self._may_read)
            if found is None:
                return ("crate", *path[index:]) if index or name == "super" else path
            here = found
        return here

    def _find(
        self,
        name: str,
        module: RustModule,
        viewer: RustModule | None,
        seen: set[tuple[RustModule, RustModule | None]],
        is_named: bool = False,
    ) -> Meaning | None:
        """`viewer` holds the asker and every module whose glob has led here: all must see the name.

        A path may name what is private in the module that `is_named`: the source is trusted.
        """
        if (module, viewer) in seen or (module, name) in self._asking:
            return None
        seen.add((module, viewer))
        self._asking.add((module, name))
        try:
            for item in module.names.get(name, ()):
                if self._is_active(item.attributes, module):
                    if is_named or item.is_visible(viewer):
                        return self._target(item) if item.target else item.inner or item
                    return None  # it hides what the module's own globs bring
            importers = _holding_both(viewer, module)
            for glob in module.globs_offering(name, viewer):
                if glob.is_visible(viewer) and self._is_active(glob.attributes, module):
                    source = self._target(glob)
                    if isinstance(source, RustModule) and (
                        found := self._find(name, source, importers, seen)
                    ):
                        return found
            if module.is_block and module.parent:
                return self._find(name, module.parent, viewer, seen)
            return None
        finally:
            self._asking.remove((module, name))

    def _target(self, use: Item) -> Meaning:
        target = use.target or ("crate",)
        first = target[0]
        is_local = first in ("crate", "self", "super") or any(
            item is not use for item in use.module.names.get(first, ())
        )
        crate = None if is_local else self._workspace.crate_named(first, use.module, self._may_read)
        if crate:
            return self.resolve(("crate", *target[1:]), crate)
        if is_local or use.node.type != "use_wildcard":
            return self.resolve(target, use.module)
        # Globs that are looked up through one another at any depth would take factorial time.
        if self._is_in_glob or first not in self._workspace.module_names:
            return target
        self._is_in_glob = True
        try:
            return self.resolve(target, use.module)
        finally:
            self._is_in_glob = False


def _holding_both(one: RustModule | None, other: RustModule) -> RustModule | None:
    """The innermost module that has both within it, or None if they are in two crates."""
    around = one.lineage if one else []
    return next((each for each in reversed(other.lineage) if each in around), None)


def descendants(root: Node, types: tuple[str, ...]) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        stack += node.named_children
        if node.type in types:
            yield node
