"""Parsing Rust with tree-sitter, and reading the nodes of its trees."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from ...core.errors import access_error
from ...streams.text import decode_text
from .conditions import compact

Path = tuple[str, ...]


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


def path_of(node: Node | None) -> Path:
    if node is None:
        return ()
    if node.type in ("scoped_identifier", "scoped_type_identifier"):
        return (*path_of(part(node, "path")), name_of(part(node, "name")))
    if node.type in ("generic_type", "generic_type_with_turbofish"):
        return path_of(part(node, "type"))
    return (name_of(node),)


def descendants(root: Node, types: tuple[str, ...]) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        stack += node.named_children
        if node.type in types:
            yield node
