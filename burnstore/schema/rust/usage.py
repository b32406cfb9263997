"""What the `forward` functions of Rust source show of how a model uses its fields."""

import re
from collections.abc import Iterable

from tree_sitter import Node

from ...checkpoint.facts import Usage
from ..settings import BURNS_ROTARY, SOME_ROTARY
from .items import Item
from .syntax import children, descendants, name_of, part, path_of, text

_ACTIVATION = re.compile(r"(?i)(silu|gelu|swish|relu|sigmoid|\bact)\w*(\s*\.forward)?$")
_ONE = r"1(?:\.0*)?(?:_?f(?:32|64))?(?![\w.])"
_PLUS_ONE = re.compile(rf"\.val\(\)[^;*/]*?(\+\s*|add_scalar\(){_ONE}|\b{_ONE}\s*\+\s*self\.")
_NORM_HELPER = re.compile(r"\bfn \w{0,40}norm(?:(?!\bfn ).){0,2000}", re.DOTALL)
_TURNED = re.compile(r"matmul\(\s*self\s*\.(\w+)\s*\.val\(\)\s*\.(?:transpose|t)\(\)")
_COMMENT = re.compile(r"//[^\n]*")
_ROTARY = re.compile(r"(?i:rotary)|(?<![A-Za-z])(?:rope|ROPE)(?![a-z])|Ro(?:pe|PE)")


class _ForwardTrace:
    """Follows one function in the order in which it runs."""

    def __init__(self, body: Node | None, methods: dict[str, Node | None]) -> None:
        self._methods = dict(methods)
        """The bodies of the struct's other methods. Each is followed once."""
        self.order: dict[str, None] = {}
        self.activated: set[str] = set()
        self._variables: dict[str, str | None] = {}
        self._origin(body)

    def _origin(self, node: Node | None) -> str | None:
        """The field that an expression's value last went through."""
        if node is None:
            return None
        if node.type == "identifier":
            return self._variables.get(text(node))
        if node.type == "field_expression" and text(part(node, "value")) == "self":
            self.order.setdefault(field := name_of(part(node, "field")))
            return field
        if node.type == "let_declaration":
            self._variables[text(part(node, "pattern"))] = self._origin(part(node, "value"))
            return None
        if node.type == "call_expression":
            return self._call(part(node, "function"), part(node, "arguments"))
        origins = [origin for child in children(node) if (origin := self._origin(child))]
        return origins[0] if len(origins) == 1 else None

    def _call(self, function: Node | None, arguments: Node | None) -> str | None:
        callee = text(function)
        if callee.startswith("self.") and callee[5:] in self._methods:
            self._origin(arguments)
            outer, self._variables = self._variables, {}
            self._origin(self._methods.pop(callee[5:]))
            self._variables = outer
            return None
        if "(" in callee:  # a chain, whose start runs first
            receiver, given = self._origin(function), self._origin(arguments)
        else:
            given, receiver = self._origin(arguments), self._origin(function)
        if _ACTIVATION.search(callee[-60:]):
            self.activated.update(filter(None, [given or receiver]))
            return None
        return receiver


def _rotary_in(code: str) -> frozenset[str]:
    if not _ROTARY.search(code) and "rotate_half" not in code:
        return frozenset()
    is_burns = "RotaryEncoding" in code and not re.search(r"struct\s+RotaryEncoding\b", code)
    return frozenset([SOME_ROTARY, BURNS_ROTARY] if is_burns else [SOME_ROTARY])


def read_usage(files: Iterable[Item]) -> Usage:
    """Structs that share a name and differ in their order are left without one."""
    orders: dict[str, set[tuple[str, ...]]] = {}
    activated: set[tuple[str, str]] = set()
    turned: set[tuple[str, str]] = set()
    adding: dict[str, set[bool]] = {}
    code = []
    for file in files:
        code.append(_COMMENT.sub("", text(file.node)))
        if any(_PLUS_ONE.search(each) for each in _NORM_HELPER.findall(code[-1])):
            adding[""] = {True}  # somewhere, for norms that cannot be told
        if "fn forward" not in code[-1]:
            continue
        for block in descendants(file.node, ("impl_item",)):
            owner = "".join(path_of(part(block, "type"))[-1:])
            functions = children(part(block, "body"))
            methods = {name_of(part(each, "name")): part(each, "body") for each in functions}
            methods.pop("forward", None)
            for function in functions:
                if name_of(part(function, "name")) == "forward":
                    try:
                        walk = _ForwardTrace(part(function, "body"), methods)
                    except RecursionError:
                        continue
                    orders.setdefault(owner, set()).add(tuple(walk.order))
                    activated |= {(owner, field) for field in walk.activated}
                    body = _COMMENT.sub("", text(function))
                    turned |= {(owner, field) for field in _TURNED.findall(body)}
                    adding.setdefault(owner, set()).add(bool(_PLUS_ONE.search(body)))
    return Usage(
        {owner: each.pop() for owner, each in orders.items() if len(each) == 1},
        frozenset(activated),
        frozenset(turned),
        frozenset(owner for owner, answers in adding.items() if all(answers)),
        _rotary_in("\n".join(code)),
    )
