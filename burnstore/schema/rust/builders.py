"""What Rust source passes to the configs of modules, and which of its fields are raw."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from ...checkpoint.types import ConfigCall
from .conditions import compact
from .items import Item
from .syntax import children, descendants, name_of, part, path_of, text

_CONFIG = "Config"
_ASSIGNMENT = re.compile(r"\.(\w+)\s*=[^=]")


def read_config_calls(files: Iterable[Item]) -> tuple[ConfigCall, ...]:
    """Returns each place where a config is made, with the settings that it may be given."""
    chains: list[tuple[str, dict[str, str], str]] = []
    loose: dict[str, str] = {}
    for file in files:
        if _CONFIG not in (code := text(file.node)):
            continue
        loose |= dict.fromkeys(_ASSIGNMENT.findall(code), ConfigCall.COMPUTED)
        nodes = descendants(file.node, ("call_expression", "struct_expression"))
        for node in sorted(nodes, key=lambda node: node.start_byte):
            if _method_of(node):
                continue
            place = f"{file.file}:{node.start_point[0] + 1}"
            if module := _module_configured(node):
                chains.append((module, dict(_fields_of(node)) | dict(_calls_on(node)), place))
        # A builder that is called on a variable may reach any config that was put aside.
        for node in descendants(file.node, ("call_expression",)):
            if (method := _method_of(node)).startswith("with_") and not _starts_at_config(node):
                loose[method.removeprefix("with_")] = ConfigCall.COMPUTED
    return tuple(
        ConfigCall(module, settings if "init" in settings else settings | loose, place)
        for module, settings, place in chains
    )


def _module_configured(node: Node) -> str:
    """Returns `Conv2d` for `Conv2dConfig::new(..)` and for `Conv2dConfig { .. }`."""
    if node.type == "struct_expression":
        names = path_of(part(node, "name"))[-1:]
    else:
        names = path_of(part(node, "function"))[-2:-1]
    return names[0].removesuffix(_CONFIG) if names and names[0].endswith(_CONFIG) else ""


def _callee(call: Node) -> Node | None:
    function = part(call, "function")
    is_generic = function and function.type == "generic_function"
    return part(function, "function") if function and is_generic else function


def _method_of(node: Node) -> str:
    callee = _callee(node)
    return text(part(callee, "field")) if callee and callee.type == "field_expression" else ""


def _starts_at_config(node: Node | None) -> bool:
    while node and _method_of(node) and (callee := _callee(node)):
        node = part(callee, "value")
    return bool(node and _module_configured(node))


def _fields_of(node: Node) -> Iterator[tuple[str, str]]:
    for field in children(part(node, "body")):
        if field.type.endswith("field_initializer"):
            yield (
                name_of(part(field, "field") or field),
                compact(text(part(field, "value") or field)),
            )


def _calls_on(node: Node) -> Iterator[tuple[str, str]]:
    """Yields each method of the chain that starts at `node`, less `with_`, and its arguments."""
    while (outer := node.parent) and outer.type in ("field_expression", "generic_function"):
        node = outer
        if (call := outer.parent) and call.type == "call_expression":
            arguments = compact(text(part(call, "arguments")))[1:-1].removesuffix(",")
            yield _method_of(call).removeprefix("with_"), arguments
            node = call


def read_raw_fields(files: Iterable[Item]) -> frozenset[tuple[str, str]]:
    """Returns each field that is declared with `r#`, after the name of its struct."""
    return frozenset(
        (name_of(part(struct, "name")), name_of(part(field, "name")))
        for file in files
        if "r#" in text(file.node)
        for struct in descendants(file.node, ("struct_item",))
        for field in descendants(struct, ("field_declaration",))
        if text(part(field, "name")).startswith("r#")
    )
