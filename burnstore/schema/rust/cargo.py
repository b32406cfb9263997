"""What Cargo's files say of a package, and where Cargo has put its dependencies.

Nothing is fetched and Cargo is not run: a dependency that is not on this machine is not found.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from glob import escape, glob
from itertools import chain, islice, product
from typing import Any

import tomli

from ...core.errors import SchemaError, listing
from ...releases import RELEASES, Release
from .syntax import read_text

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
    is_optional: bool
    source: str
    """The address of its repository, or the name of its registry."""


@dataclass(eq=False)
class Manifest:
    """What a Cargo.toml says."""

    folder: str | None = None
    table: Table = field(default_factory=dict)
    entries: list[Dependency] = field(default_factory=list)
    """A dependency may have several: for platforms and for tests, and then the plain one."""
    failure: SchemaError | None = None
    """Why it could not be read. That is an error only where it decides something."""

    @cached_property
    def dependencies(self) -> dict[str, Dependency]:
        """By the name that Rust code would use, but for a `[lib] name` of their own."""
        return {each.key.replace("-", "_"): each for each in self.entries}

    @property
    def package(self) -> str:
        return str(_table(self.table, "package").get("name", ""))

    @property
    def crate(self) -> str:
        return str(_table(self.table, "lib").get("name") or self.package).replace("-", "_")

    @property
    def library(self) -> str:
        path = _table(self.table, "lib").get("path", "src/lib.rs")
        return _resolved(self.folder or "", path)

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
        """Those asked for, and all that they imply.

        `a/b` is the feature b of the dependency a, and `dep:a` says that an optional one is built.
        """
        declared = {
            name: list(map(str, _list(implied)))
            for name, implied in _table(self.table, "features").items()
        }
        spelled = {each for implied in declared.values() for each in implied}
        optional = {each.key for each in self.entries if each.is_optional}
        declared |= {
            key: [f"dep:{key}"] for key in optional - declared.keys() if f"dep:{key}" not in spelled
        }
        found: set[str] = set()
        wanted = list(asked)
        while wanted:
            if (feature := wanted.pop()) not in found:
                found.add(feature)
                wanted += declared.get(feature, ())
                key, _, inner = feature.partition("/")
                if inner and key in optional:
                    wanted.append(f"dep:{key}")
                    wanted += [key] * (key in declared)
        return found


def _table(parent: Any, *keys: str) -> Table:
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _resolved(base: str, path: Any) -> str:
    """A path that a manifest gives. One with a null character names no file, like any wrong one."""
    return os.path.normpath(os.path.join(base, str(path).replace("\0", "\ufffd")))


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
        self._no_manifest = Manifest()
        self.obstacles: dict[Dependency, str] = {}
        self._folder = folder
        self._home = os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")

    def _read(self, folder: str, name: str = "Cargo.toml") -> Table | None:
        if (path := os.path.join(folder, name)) not in self._tables:
            try:
                table = tomli.loads(read_text(path)) if os.path.isfile(path) else None
            except (ValueError, RecursionError) as error:
                raise SchemaError(
                    f"this file is not valid TOML ({error}), and its features may decide which"
                    " fields the model has",
                    path=path,
                    hint="Correct it, so that Cargo reads it too",
                ) from None
            self._tables[path] = table
        return self._tables[path]

    def _peek(self, folder: str) -> Table:
        """The `[package]` in a folder that is only searched, where anything may lie."""
        try:
            return _table(self._read(folder), "package")
        except SchemaError:
            return {}

    def _above(self, folder: str, name: str = "Cargo.toml") -> Iterator[tuple[str, Table]]:
        found = ((each, self._read(each, name)) for each in _upwards(folder))
        return ((each, table) for each, table in found if table is not None)

    def manifest_for(self, folder: str) -> Manifest:
        """The nearest, in the folder or above it."""
        homes = (
            each for each in _upwards(folder) if os.path.isfile(os.path.join(each, "Cargo.toml"))
        )
        if (home := next(homes, None)) is None:
            return self._no_manifest
        if home not in self._manifests:
            try:
                own = self._read(home) or {}
                entries = list(_dependencies(home, own, partial(self._workspace_of, home)))
                self._manifests[home] = Manifest(home, own, entries)
            except SchemaError as error:
                self._manifests[home] = Manifest(home, failure=error)
        return self._manifests[home]

    def _workspace_of(self, home: str) -> tuple[str, Table]:
        """The folder and the manifest of a package's workspace, which may be its own."""
        own = self._read(home) or {}
        named = _table(own, "package").get("workspace")
        for folder, table in self._above(
            os.path.join(home, named) if isinstance(named, str) else home
        ):
            excluded = (
                os.path.join(folder, str(each))
                for each in _list(_table(table, "workspace").get("exclude"))
            )
            if "workspace" in table and {*map(os.path.normpath, excluded)}.isdisjoint(
                _upwards(home)
            ):
                return folder, table
        return home, own

    def find(self, dependency: Dependency, user: Manifest) -> Manifest | None:
        """The package that `user` is built with. Where there is none, `obstacles` says why."""
        try:
            folders = [dependency.folder] if dependency.folder else self._unpacked(dependency, user)
        except SchemaError as error:
            self.obstacles[dependency] = f"may depend on {error.path}, which is not valid TOML"
            return None
        found = [each for each in folders if os.path.isfile(os.path.join(each, "Cargo.toml"))]
        # Several versions, and no lock file to say which: their fields may differ.
        versions = sorted({os.path.basename(each) for each in found})
        if len(versions) == 1:
            return self.manifest_for(found[0])
        self.obstacles[dependency] = (
            f"may be any of {listing(versions)}" if versions else "is not on this machine"
        )
        return None

    def _unpacked(self, dependency: Dependency, user: Manifest) -> list[str]:
        assert user.folder
        name = dependency.package
        locks = chain(
            *(islice(self._above(each, "Cargo.lock"), 1) for each in (self._folder, user.folder))
        )
        pins = ((at, lock, pin) for at, lock in locks if (pin := _locked(lock, dependency, user)))
        root, lock, pinned = next(pins, (None, {}, {}))
        version, source = pinned.get("version"), str(pinned.get("source", ""))
        if "replace" in pinned:
            return []
        unused = {_table(each).get("name") for each in _list(_table(lock, "patch").get("unused"))}
        patched = None if name in unused else self._patched(dependency, root)
        if patched is not None and not source:
            return patched
        # A patch that the lock file lacks came after the last build, or went before it.
        found = list(patched or ())
        for vendored in (
            os.path.join(root or "", "vendor", n) for n in (f"{name}-{version}", name)
        ):
            if version and self._peek(vendored).get("version") == version:
                return [*found, vendored]
        if source.startswith("git+"):
            return found + self._checked_out(name, source.rpartition("#")[2])
        unpacked = self._in_home("registry", "src", "*", f"{escape(name)}-[0-9]*")
        versions = {each: os.path.basename(each)[len(name) + 1 :] for each in unpacked}
        if pinned:
            return found + [each for each, own in versions.items() if source and own == version]
        requirement = dependency.requirement
        return [
            each for each, own in versions.items() if requirement and _satisfies(own, requirement)
        ]

    def _in_home(self, *pattern: str) -> list[str]:
        return sorted(glob(os.path.join(escape(self._home), *pattern)))

    def _patches(self, root: str | None) -> Iterator[tuple[str, Table]]:
        """Each `[patch]` that holds here, the strongest first, after the base of its paths.

        `root` is the root of the workspace, if a lock file has shown it.
        """
        homes = [*(os.path.join(each, ".cargo") for each in _upwards(self._folder)), self._home]
        for home, name in product(homes, ("config", "config.toml")):
            yield os.path.dirname(home), _table(self._read(home, name), "patch")
        if root and (table := self._read(root)):
            yield root, _table(table, "patch")
        elif package := self.manifest_for(self._folder).folder:
            root, table = self._workspace_of(package)
            yield root, _table(table, "patch")

    def _patched(self, dependency: Dependency, root: str | None) -> list[str] | None:
        """The folder that a patch puts in its place, or none if that is a repository."""
        for base, patches in self._patches(root):
            sources = (each for each in patches if _plain(each) == _plain(dependency.source))
            for key, entry in chain(*(_table(patches, each).items() for each in sources)):
                if _table(entry).get("package", key) != dependency.package:
                    continue
                if "path" not in _table(entry):
                    return []
                folder = _resolved(base, entry["path"])
                version = self._peek(folder).get("version")
                if not isinstance(version, str) or _satisfies(version, dependency.requirement):
                    return [folder]
        return None

    def _checked_out(self, package: str, commit: str) -> list[str]:
        """A checkout is named by the start of its commit, and may hold many packages."""
        for checkout in self._in_home("git", "checkouts", "*", f"{escape(commit[:7])}*"):
            if len(commit) >= 7 and commit.startswith(os.path.basename(checkout)):
                for folder, _, _ in os.walk(checkout):
                    if self._peek(folder).get("name") == package:
                        return [folder]
        return []


def _plain(source: str) -> str:
    return source.rstrip("/").removesuffix(".git").lower()


def _wants_defaults(entry: Table) -> bool | None:
    given = entry.get("default-features", entry.get("default_features"))
    return None if given is None else bool(given)


def _dependencies(
    home: str, own: Table, find_workspace: Callable[[], tuple[str, Table]]
) -> Iterator[Dependency]:
    """Those of a manifest. Its workspace is read only if one is inherited."""
    sections = [
        _table(parent, section)
        for parent in (*_table(own, "target").values(), own)
        for section in ("dev-dependencies", "dependencies")
    ]
    for section in sections:
        for key, given in section.items():
            base, entry = home, given
            if _table(given).get("workspace"):
                base, root = find_workspace()
                entry = _table(root, "workspace", "dependencies").get(key, {})
            details = _table(entry) if isinstance(entry, dict) else {"version": entry}
            features = [*_list(details.get("features")), *_list(_table(given).get("features"))]
            # A member can turn on the defaults that its workspace left off, and not the reverse.
            if _wants_defaults(details) is not False or _wants_defaults(_table(given)):
                features.append("default")
            path = details.get("path")
            yield Dependency(
                key,
                package=str(details.get("package", key)),
                folder=None if path is None else _resolved(base, path),
                requirement="" if "git" in details else str(details.get("version", "")),
                features=tuple(map(str, features)),
                is_plain=section is sections[-1],
                is_optional=bool(_table(given).get("optional")),
                source=str(details.get("git", details.get("registry", "crates-io"))),
            )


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
