"""What Cargo's files say of a package, and where Cargo has put its dependencies.

Nothing is fetched and Cargo is not run: a dependency that is not on this machine is not found.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from glob import escape, glob
from typing import Any

import tomli

from ...core.errors import SchemaError
from ...releases import RELEASES, Release
from .items import read_text

Table = dict[str, Any]
_BURN_ITSELF = re.compile(r"burn(_(core|nn|optim|tensor|backend|std)|_?v?[0-9_]+)?")


def is_burn(crate: str) -> bool:
    return bool(_BURN_ITSELF.fullmatch(crate.replace("-", "_")))


@dataclass(frozen=True)
class Dependency:
    key: str
    """Its name in the manifest, which differs from `package` where it is renamed."""
    package: str
    folder: str | None
    """Where it is given by path."""
    requirement: str
    features: tuple[str, ...]
    is_plain: bool
    """Whether it is under `[dependencies]`, rather than for tests or for one platform."""


@dataclass(eq=False)
class Manifest:
    """What a Cargo.toml says."""

    folder: str | None = None
    table: Table = field(default_factory=dict)
    dependencies: dict[str, Dependency] = field(default_factory=dict)
    """By the name that Rust code would use, but for a `[lib] name` of their own."""

    @property
    def package(self) -> str:
        return str(_table(self.table, "package").get("name", ""))

    @property
    def crate(self) -> str:
        return str(_table(self.table, "lib").get("name") or self.package).replace("-", "_")

    @property
    def library(self) -> str:
        path = _table(self.table, "lib").get("path", "src/lib.rs")
        return os.path.normpath(os.path.join(self.folder or "", str(path)))

    @property
    def is_from_burns_repository(self) -> bool:
        repository = str(_table(self.table, "package").get("repository"))
        return bool(re.search(r"/tracel-ai/burn(/|$)", repository))

    @property
    def burn(self) -> Release | None:
        asked = (each for each in self.dependencies.values() if each.is_plain)
        versions = [each.requirement for each in asked if each.key in ("burn", "burn-core")]
        minors = [
            match[1] for each in versions if (match := re.match(r"[=^~ ]*0\.(\d{1,3})", each))
        ]
        return RELEASES.get(int(minors[-1])) if minors else None

    def features(self, asked: Iterable[str] = ("default",)) -> set[str]:
        """Those asked for, and all that they imply. `a/b` is the feature b of the dependency a."""
        found: set[str] = set()
        wanted = list(asked)
        while wanted:
            if (feature := wanted.pop().replace("?/", "/")) not in found:
                found.add(feature)
                wanted += map(str, _list(_table(self.table, "features").get(feature)))
        return found


def _table(parent: Any, *keys: str) -> Table:
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _upwards(folder: str) -> Iterator[str]:
    yield (folder := os.path.abspath(folder))
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def _satisfies(version: str, requirement: str) -> bool:
    """For the usual requirements: `1.2`, `^1.2`, `~1.2` and `=1.2.3`. Others allow any version."""
    asked = re.fullmatch(r"\s*([=^~]?)\s*(\d{1,9}(?:\.\d{1,9})*)(-\S+)?\s*", requirement)
    if not asked:
        return True
    least = [int(each) for each in asked[2].split(".")]
    given = [int(each) for each in re.findall(r"\d{1,9}", version)[:3]]
    zeros = next((index for index, number in enumerate(least) if number), len(least) - 1)
    fixed = {"=": 3, "~": 2}.get(asked[1], zeros + 1)
    return given >= least and given[: min(fixed, len(least))] == least[:fixed]


class Cargo:
    """Finds packages as a build in `folder` would, reading each file once."""

    def __init__(self, folder: str) -> None:
        self._tables: dict[str, Table | None] = {}
        self._manifests: dict[str, Manifest] = {}
        self._folder = folder
        self._home = os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")

    def _read(self, folder: str, name: str = "Cargo.toml") -> Table | None:
        if (path := os.path.join(folder, name)) not in self._tables:
            try:
                table = tomli.loads(read_text(path)) if os.path.isfile(path) else None
            except (ValueError, RecursionError) as error:
                raise SchemaError(
                    f"this is not TOML ({error}), and its features may decide the model's fields",
                    path=path,
                    hint="Correct it, so that Cargo reads it too",
                ) from None
            self._tables[path] = table
        return self._tables[path]

    def _above(self, folder: str, name: str = "Cargo.toml") -> list[tuple[str, Table]]:
        found = ((each, self._read(each, name)) for each in _upwards(folder))
        return [(each, table) for each, table in found if table is not None]

    def manifest_for(self, folder: str) -> Manifest:
        """The nearest, in the folder or above it."""
        if not (tables := self._above(folder)):
            return Manifest()
        home, own = tables[0]
        if home not in self._manifests:
            if isinstance(workspace := _table(own, "package").get("workspace"), str):
                tables[1:] = self._above(os.path.join(home, workspace))
            self._manifests[home] = Manifest(home, own, dict(_dependencies(tables)))
        return self._manifests[home]

    def find(self, dependency: Dependency, user: Manifest) -> Manifest | None:
        """The package that `user` is built with."""
        assert user.folder
        folders = [dependency.folder] if dependency.folder else self._unpacked(dependency, user)
        found = [each for each in folders if self._read(os.path.abspath(each)) is not None]
        # Several versions, and no lock file to say which: their fields may differ.
        is_certain = len({os.path.basename(each) for each in found}) == 1
        return self.manifest_for(found[0]) if is_certain else None

    def _unpacked(self, dependency: Dependency, user: Manifest) -> list[str]:
        assert user.folder
        name = dependency.package
        locks = self._above(self._folder, "Cargo.lock") + self._above(user.folder, "Cargo.lock")
        pins = (pin for _, lock in locks if (pin := _locked(lock, dependency, user)))
        pinned = next(pins, {})
        version, source = pinned.get("version"), str(pinned.get("source", ""))
        if not source and (patched := self._patched(name)):
            return [patched]
        for folder, _ in locks[:1]:
            for vendored in (
                os.path.join(folder, "vendor", n) for n in (f"{name}-{version}", name)
            ):
                if version and _table(self._read(vendored), "package").get("version") == version:
                    return [vendored]
        if source.startswith("git+"):
            return self._checked_out(name, source.rpartition("#")[2])
        found = self._in_home("registry", "src", "*", f"{escape(name)}-[0-9]*")
        versions = {each: os.path.basename(each)[len(name) + 1 :] for each in found}
        if pinned:
            return [each for each, own in versions.items() if source and own == version]
        requirement = dependency.requirement
        return [
            each for each, own in versions.items() if requirement and _satisfies(own, requirement)
        ]

    def _in_home(self, *pattern: str) -> list[str]:
        return sorted(glob(os.path.join(escape(self._home), *pattern)))

    def _patched(self, package: str) -> str | None:
        for folder, table in reversed(self._above(self._folder)):
            for patches in _table(table, "patch").values():
                for key, entry in _table(patches).items():
                    if _table(entry).get("package", key) == package and "path" in _table(entry):
                        return os.path.join(folder, str(entry["path"]))
        return None

    def _checked_out(self, package: str, commit: str) -> list[str]:
        """A checkout is named by the start of its commit, and may hold many packages."""
        for checkout in self._in_home("git", "checkouts", "*", f"{escape(commit[:7])}*"):
            if len(commit) >= 7 and commit.startswith(os.path.basename(checkout)):
                for folder, _, _ in os.walk(checkout):
                    if _table(self._read(folder), "package").get("name") == package:
                        return [folder]
        return []


def _dependencies(tables: list[tuple[str, Table]]) -> Iterator[tuple[str, Dependency]]:
    """Those of the first manifest. It may inherit from the workspace among the others."""
    home, own = tables[0]
    sections = [
        _table(parent, section)
        for parent in (*_table(own, "target").values(), own)
        for section in ("dev-dependencies", "dependencies")
    ]
    for section in sections:
        for key, given in section.items():
            base, entry = home, given
            if _table(given).get("workspace"):
                shared = ((at, _table(each, "workspace", "dependencies")) for at, each in tables)
                base, entry = next(
                    ((at, each[key]) for at, each in shared if key in each), (home, {})
                )
            details = _table(entry) if isinstance(entry, dict) else {"version": entry}
            features = [*_list(details.get("features")), *_list(_table(given).get("features"))]
            if details.get("default-features", details.get("default_features", True)):
                features.append("default")
            path = details.get("path")
            dependency = Dependency(
                key,
                package=str(details.get("package", key)),
                folder=None if path is None else os.path.normpath(os.path.join(base, str(path))),
                requirement="" if "git" in details else str(details.get("version", "")),
                features=tuple(map(str, features)),
                is_plain=section is sections[-1],
            )
            yield key.replace("-", "_"), dependency


def _locked(lock: Table, dependency: Dependency, user: Manifest) -> Table | None:
    """A lock file may have several versions. Then it says which each package uses."""
    packages = [_table(each) for each in _list(lock.get("package"))]
    found = [each for each in packages if each.get("name") == dependency.package]
    if len(found) > 1:
        users = (each for each in packages if each.get("name") == user.package)
        used = {
            tuple(str(line).split()[:2])
            for each in users
            for line in _list(each.get("dependencies"))
        }
        found = [
            each for each in found if (dependency.package, str(each.get("version"))) in used
        ] or found
        found = [
            each for each in found if _satisfies(str(each.get("version")), dependency.requirement)
        ]
    return found[0] if len(found) == 1 else None
