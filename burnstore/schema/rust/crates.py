"""Which files to read, what Cargo.toml says of them, and which `cfg` conditions hold."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...releases import RELEASES, Release
from .items import Module, Workspace, read_text

_ROOTS = ("lib.rs", "main.rs", "mod.rs")
_BURN_ITSELF = re.compile(r"burn(_(core|nn|optim|tensor|backend|std)|_?v?[0-9_]+)?")


def is_burn(crate: str) -> bool:
    return bool(_BURN_ITSELF.fullmatch(crate))


@dataclass
class Manifest:
    """What the nearest Cargo.toml says. One that cannot be read says nothing."""

    folder: str | None = None
    crate: str | None = None
    burn: Release | None = None
    features: set[str] = field(default_factory=set)
    """The default ones."""
    siblings: list[str] = field(default_factory=list)
    """The folders of its dependencies by path."""


def _table(parent: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def _manifests(folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Those of `folder` and of the folders above it."""
    folder = os.path.abspath(folder)
    while True:
        if os.path.isfile(path := os.path.join(folder, "Cargo.toml")):
            try:
                yield folder, tomllib.loads(read_text(path))
            except (tomllib.TOMLDecodeError, OSError):
                yield folder, {}
        if folder == (folder := os.path.dirname(folder)):
            return


def manifest_for(folder: str) -> Manifest:
    manifests = list(_manifests(folder))
    if not manifests:
        return Manifest()
    home, own = manifests[0]
    name = _table(own, "lib").get("name") or _table(own, "package").get("name")
    manifest = Manifest(home, str(name).replace("-", "_") if name else None)
    for name, entry in _table(own, "dependencies").items():
        base = home
        if _table(entry).get("workspace"):
            shared = ((at, _table(each, "workspace", "dependencies")) for at, each in manifests)
            base, entry = next(
                ((at, each[name]) for at, each in shared if name in each), (base, {})
            )
        version = _table(entry).get("version", entry)
        if name in ("burn", "burn-core") and (match := re.match(r"[=^~ ]*0\.(\d+)", str(version))):
            manifest.burn = RELEASES.get(int(match[1]))
        if "path" in _table(entry) and not is_burn(name.replace("-", "_")):
            manifest.siblings.append(os.path.normpath(os.path.join(base, str(entry["path"]))))
    wanted = ["default"]
    while wanted:
        if (feature := str(wanted.pop())) not in manifest.features:
            manifest.features.add(feature)
            implied = _table(own, "features").get(feature)
            wanted += implied if isinstance(implied, list) else []
    return manifest


def rust_files(folder: str) -> list[str]:
    """The roots of crates come first, so that the other files are reached as their modules."""
    found = []
    for parent, folders, files in os.walk(folder):
        is_build = "Cargo.toml" in files or parent == folder
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and not (name == "target" and is_build and "lib.rs" not in files)
            and not os.path.exists(os.path.join(parent, name, "CACHEDIR.TAG"))
        ]
        paths = (os.path.join(parent, name) for name in files if name.lower().endswith(".rs"))
        found += [path for path in paths if os.path.isfile(path)]

    def rank(path: str) -> tuple[int, int, str]:
        name = os.path.basename(path)
        return path.count(os.sep), _ROOTS.index(name) if name in _ROOTS else len(_ROOTS), path

    return sorted((path for path in found if not os.path.basename(path).startswith(".")), key=rank)


def load(workspace: Workspace, files: list[str]) -> None:
    """A file that no `mod` reaches is taken for the root of a crate."""
    for path in files:
        if os.path.realpath(path) not in workspace.files:
            module = Module(os.path.splitext(os.path.basename(path))[0])
            below = os.path.splitext(path)[0]
            workspace.add_file(path, module, not os.path.isdir(below))
            crate = manifest_for(os.path.dirname(path)).crate if module.name == "lib" else None
            if crate and not is_burn(crate):
                workspace.crates.setdefault(crate, module)


def holds(condition: str, is_set: Callable[[str], bool]) -> bool:
    """Evaluates what is within `cfg(...)`, written without spaces."""
    stack: list[tuple[str, list[bool]]] = [("all(", [])]
    for token in re.findall(r'\w+\(|\w+(?:="[^"]*")?|\)', condition):
        if token.endswith("("):
            stack.append((token, []))
        elif token != ")":
            stack[-1][1].append(is_set(token))
        elif len(stack) > 1:
            operator, values = stack.pop()
            result = any(values) if operator == "any(" else all(values)
            stack[-1][1].append(result != (operator == "not("))
    return all(stack[0][1])
