"""Imports point down the layers and form no cycle, wherever in a file they stand."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import burnstore

LAYERS = """
    _codec core releases streams locations quantization checkpoint modules schema formats
    transforms training pytorch pipeline reports burn_api nn strategies batch api cli __main__
""".split()  # noqa: SIM905
ROOT = Path(burnstore.__file__).parent
FILES = {
    ".".join(("burnstore", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imports_of(name):
    """The package's modules that one imports, at its top, in a function or only for types."""
    path = FILES[name]
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names if module.startswith("burnstore") else ():
                inner = f"{module}.{alias.name}"
                yield inner if inner in FILES or module == "burnstore" else module
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("burnstore."))


GRAPH = {name: set(imports_of(name)) for name in FILES}


def height(name):
    return LAYERS.index(name.split(".")[1])


def test_no_import_points_up():
    edges = [(name, other) for name, others in GRAPH.items() for other in others]
    assert len(edges) > 500
    assert [(name, other) for name, other in edges if height(other) > height(name)] == []


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) >= FILES.keys()


def test_the_codec_stands_alone():
    reached, waiting = set(), [name for name in FILES if name.startswith("burnstore.formats")]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += GRAPH.get(name, set()) - reached
    packages = {name.split(".")[1] for name in reached}
    assert {"formats", "checkpoint", "streams"} <= packages
    assert packages.isdisjoint({"pytorch", "training", "transforms", "pipeline"})


def test_no_subpackages_import_each_other():
    """Inside a package, a subpackage counts as one module."""
    parts = {}
    for name, others in GRAPH.items():
        for other in others:
            mine, theirs = (tuple(each.split(".")[1:3]) for each in (name, other))
            if mine[0] == theirs[0] and mine != theirs:
                parts.setdefault(mine, set()).add(theirs)
    assert ("pytorch", "matching") in set(TopologicalSorter(parts).static_order())


def test_nothing_below_the_fronts_probes_for_attributes():
    """Only the systems differ in what they have."""
    below = (name for name in FILES if height(name) <= LAYERS.index("reports"))
    probes = {
        (name, ast.unparse(node.args[0]))
        for name in below
        for node in ast.walk(ast.parse(FILES[name].read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "hasattr"
    }
    assert {probe for probe in probes if probe[1] not in ("os", "fcntl")} == set()
