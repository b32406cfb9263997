"""How Rust source configures its built-ins, followed from each config to its field."""

import re
from collections.abc import Iterable

from tree_sitter import Node

from ..settings import ANYWHERE, COLUMNS, HAS_BIAS, NORM_FIRST
from .items import Item
from .syntax import children, descendants, name_of, part, path_of, text

Values = frozenset[tuple[str, bool | None]]
"""The settings that an expression may have, each with a value, or None for a computed one."""

_CONFIGS = {"LinearConfig": COLUMNS}
_CONFIGS |= dict.fromkeys(("TransformerEncoderConfig", "TransformerDecoderConfig"), NORM_FIRST)
_BUILDERS = {"with_layout": COLUMNS, "with_norm_first": NORM_FIRST, "with_bias": HAS_BIAS}
_LITERALS = {"Col": True, "Row": False, "true": True, "false": False}
_MENTION = re.compile("LinearLayout|Transformer(En|De)coderConfig")
_NO_BIAS = re.compile(r"with_bias\(\s*false")
_BIAS_ASSIGNED = re.compile(r"\.bias\s*=[^=]")
# A setting that is given without its builder makes every default doubtful.
_ASSIGNED = {
    COLUMNS: re.compile(r"\.layout\s*=[^=]|LinearConfig\s*\{"),
    NORM_FIRST: re.compile(r"\.norm_first\s*=[^=]|Transformer(En|De)coderConfig\s*\{[^}]*:"),
}
_BIASED = (HAS_BIAS, True)


class _Tracer:
    def __init__(self, files: list[Item]) -> None:
        self.found: dict[tuple[str, str], set[bool | None]] = {}
        self._functions: dict[str, list[Node]] = {}
        self._results: dict[str, Values] = {}
        self._defaults = {
            setting: None if any(pattern.search(text(file.node)) for file in files) else False
            for setting, pattern in _ASSIGNED.items()
        }
        for node in (each for file in files for each in descendants(file.node, ("function_item",))):
            self._functions.setdefault(name_of(part(node, "name")), []).append(node)
        for name in self._functions:
            self._result_of(name)

    def _result_of(self, name: str) -> Values:
        if name not in self._results:
            self._results[name] = Values()  # a function may call itself
            nodes = [n for n in self._functions.get(name, ()) if re.search("[.:]", text(n))]
            results = [self._values(part(n, "body"), {}, _owner(n)) for n in nodes]
            self._results[name] = Values().union(*results)
        return self._results[name]

    def _note(self, place: str, values: Values) -> None:
        for setting, value in values:
            self.found.setdefault((setting, place), set()).add(value)

    def _values(self, node: Node | None, scope: dict[str, Values], owner: str) -> Values:
        if node is None or node.type == "function_item":
            return Values()
        if node.type == "identifier":
            return scope.get(text(node), Values())
        if node.type == "let_declaration":
            values = self._values(part(node, "value"), scope, owner)
            scope |= {
                text(each): values
                for each in descendants(part(node, "pattern") or node, ("identifier",))
            }
            return Values()
        if node.type == "struct_expression":
            name = path_of(part(node, "name"))[-1]
            for field in children(part(node, "body")):
                place = (
                    f"{owner if name == 'Self' else name}::{name_of(part(field, 'field') or field)}"
                )
                self._note(place, self._values(field, scope, owner))
            return Values()
        if node.type == "call_expression":
            values = self._call(node, scope, owner)
            if not (node.parent and node.parent.type == "field_expression"):  # the chain ends
                self._note(ANYWHERE, values)
            return values
        return Values().union(*(self._values(child, scope, owner) for child in children(node)))

    def _call(self, node: Node, scope: dict[str, Values], owner: str) -> Values:
        function, arguments = part(node, "function"), part(node, "arguments")
        values = self._values(arguments, scope, owner)
        if function and function.type == "field_expression":
            method, receiver = text(part(function, "field")), part(function, "value")
            before = self._values(receiver, scope, owner)
            if setting := _BUILDERS.get(method):
                literal = re.fullmatch(r"\(\s*(?:\w+::)*(\w+),?\s*\)", text(arguments))
                value = _LITERALS.get(literal[1]) if literal else None
                return Values({*(each for each in before if each[0] != setting), (setting, value)})
            if method in ("push", "extend", "insert"):
                scope[text(receiver)] = before | values
            return before | values
        *outer, name = path_of(function)
        if outer and (setting := _CONFIGS.get(outer[-1])):
            return Values({(setting, self._defaults[setting] if name == "new" else None), _BIASED})
        if outer and outer[-1].endswith("Config"):
            return values | {_BIASED}
        if name in scope or outer[-1:] not in ([], ["Self"]):
            return values | scope.get(name, Values())
        return values | self._result_of(name)


def _owner(function: Node) -> str:
    block = function.parent and function.parent.parent
    return path_of(part(block, "type"))[-1] if block and block.type == "impl_item" else ""


def read_settings(files: Iterable[Item]) -> dict[tuple[str, str], bool | None]:
    """`Schema.settings` for the source. A place that is given several values has None."""
    files = list(files)
    code = "\n".join(text(file.node) for file in files)
    wanted = {COLUMNS, NORM_FIRST} if _MENTION.search(code) else set()
    if _NO_BIAS.search(code) and not _BIAS_ASSIGNED.search(code):
        wanted.add(HAS_BIAS)
    found = _Tracer(files).found if wanted else {}
    return {
        key: values.pop() if len(values) == 1 else None
        for key, values in found.items()
        if key[0] in wanted
    }
