"""Flat names to a tree: dots nest, and digits make lists."""

import re
from collections.abc import Iterable

from .errors import ConversionError
from .limits import Limits
from .record import Node

_INDEX = re.compile("0|[1-9][0-9]{0,6}")
_LONGEST_GAP = 1000


def nest(leaves: Iterable[tuple[str, Node]], limits: Limits) -> Node:
    """A missing index becomes `None`, so that the others keep their places."""
    root: dict[str, Node] = {}
    for name, leaf in leaves:
        *parents, field = segments = name.split(".")
        # The envelope and a parameter's own fields take four levels.
        limits.check("depth", len(segments) + 4, "levels of nesting", name)
        if "" in segments:
            raise _misnamed(name, "a record cannot hold a name with an empty part")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
            if type(node) is not dict:
                break
        if type(node) is not dict or field in node:
            raise _misnamed(name, "in a record, one name cannot be the start of another")
        node[field] = leaf
    return _with_lists(root, limits)


def _misnamed(name: str, cause: str) -> ConversionError:
    return ConversionError(cause, tensor=name, hint="Use --rename, or write .bpk or .safetensors")


def _with_lists(root: Node, limits: Limits) -> Node:
    gaps = 0

    def rebuilt(node: Node) -> Node:
        nonlocal gaps
        if type(node) is not dict:
            return node
        for field, child in node.items():
            node[field] = rebuilt(child)
        if node and all(map(_INDEX.fullmatch, node)):
            length = max(map(int, node)) + 1
            if length <= _LONGEST_GAP + 10 * len(node):
                gaps += length - len(node)
                limits.check("values", gaps, "absent items of lists")
                items = [None] * length
                for index, child in node.items():
                    items[int(index)] = child
                return items
        return node

    return rebuilt(root)
