"""Imports point down the layers."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import burnstore

LAYERS = [
    "_codec",
    "core",
    "streams",
    "schema",
    "formats",
    "transforms",
    "pipeline",
    "api batch module nn pytorch recorders stores strategies",
    "cli",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


def imported_layers(path, package):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_import_points_up():
    root, upward = Path(burnstore.__file__).parent, []
    sources = [path for path in root.rglob("*.py") if path.parent != root or path.stem == "api"]
    for path in sources:
        parts = path.relative_to(root).with_suffix("").parts
        for layer in imported_layers(path, ".".join(["burnstore", *parts[:-1]])):
            if HEIGHT[layer] > HEIGHT[parts[0]]:
                upward.append(f"{'/'.join(parts)} imports {layer}")
    assert len(sources) > 50
    assert upward == []
