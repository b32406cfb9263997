"""Which files to read, which crate a name means, and which `cfg` conditions hold."""

import os
from collections.abc import Sequence

from .cargo import Cargo, Dependency, Manifest, is_burn
from .features import Features
from .items import Item, RustModule
from .workspace import Workspace

_ROOTS = ("lib.rs", "main.rs", "mod.rs")
# Cargo marks its build folder with the first, and a vendored package with the second.
_NOT_SOURCE = ("CACHEDIR.TAG", ".cargo-checksum.json")
_TARGET_FOLDERS = ("src", "examples", "tests", "benches")
_NEVER_SET = ("test", "doc", "doctest", "docsrs", "miri", "clippy")
_USUALLY_SET = {"unix", 'target_os="linux"', 'target_family="unix"', 'target_endian="little"'}
_USUALLY_SET |= {'target_pointer_width="64"'}


def rust_files(folder: str) -> list[str]:
    """The roots of crates come first, so that the other files are reached as their modules."""
    found = []
    walked = [os.path.join(os.path.realpath(folder), "")]

    def is_worth_entering(path: str) -> bool:
        """A link is followed only to Rust that is not read anyway, and not to a data set."""
        if not os.path.islink(path):
            return not any(os.path.exists(os.path.join(path, each)) for each in _NOT_SOURCE)
        real = os.path.join(os.path.realpath(path), "")
        if any(real.startswith(each) or each.startswith(real) for each in walked):
            return False
        walked.append(real)
        return any(name.endswith((".rs", "Cargo.toml")) for name in next(os.walk(path), [[]])[-1])

    for parent, folders, files in os.walk(folder, followlinks=True):
        is_build = "Cargo.toml" in files or parent == folder
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".")
            and not (name == "target" and is_build and "lib.rs" not in files)
            and is_worth_entering(os.path.join(parent, name))
        ]
        paths = (os.path.join(parent, name) for name in files if name.lower().endswith(".rs"))
        found += [path for path in paths if os.path.isfile(path)]

    def rank(path: str) -> tuple[int, int, str]:
        name = os.path.basename(path)
        return path.count(os.sep), _ROOTS.index(name) if name in _ROOTS else len(_ROOTS), path

    return sorted((path for path in found if not os.path.basename(path).startswith(".")), key=rank)


def _files_and_folder(path: str) -> tuple[list[str], str]:
    if os.path.isdir(path):
        return rust_files(path), path
    return [path], os.path.dirname(path)


def _is_source_of(manifest: Manifest, folder: str) -> bool:
    """Whether Cargo looks for a package's code in this folder, which may only lie below it."""
    steps = os.path.relpath(folder or ".", manifest.folder).split(os.sep)
    return steps[0] in (".", *_TARGET_FOLDERS)


class Crates(Workspace):
    """The source at `paths`, the crates that it lies in, and their dependencies.

    Those that the first crate names by path are read at once, and others when a type needs them.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        given = [_files_and_folder(path) for path in paths]
        self._cargo = Cargo(given[0][1])
        self._is_relative = not os.path.isabs(paths[0])
        self._manifests: dict[RustModule, Manifest] = {}
        self._found: dict[tuple[Manifest, Dependency], Manifest | None] = {}
        self._features: Features | None = None
        self.manifest = self._cargo.manifest_for(given[0][1])

        files = [file for each, _ in given for file in each]
        manifests = [self._cargo.manifest_for(folder) for _, folder in given]
        for manifest, (_, folder) in zip(manifests, given, strict=True):
            if manifest.failure and _is_source_of(manifest, folder):
                raise manifest.failure
        plain = [each for each in self.manifest.dependencies.values() if each.is_plain]
        by_path = [each for each in plain if each.folder and not is_burn(each.package)]
        folders = filter(None, [d.folder for d in by_path] + [m.folder for m in manifests])
        around = [self._shown(f) for each in folders for f in rust_files(os.path.join(each, "src"))]
        own = Workspace()
        if not {*map(os.path.realpath, around)} <= {*map(os.path.realpath, files)}:
            _load(own, files)  # to learn which files the given ones reach
        is_whole = not own.files or {*map(os.path.realpath, around)} <= own.files.keys()
        for module, path in _load(self, files if is_whole else around + files):
            self._adopt(module, path)

        real = {file: os.path.realpath(file) for file in {item.file for item in self.declared}}
        reached = own.files or self.files
        self.own = [item for item in self.declared if real[item.file] in reached]
        """What may be a root. The rest of the crate, and the crates beside it, only lend types."""
        added = {os.path.realpath(file) for each, _ in given[1:] for file in each}
        self.added = {item for item in self.own if real[item.file] in added}
        """What a second `--schema` brought."""
        self.namesakes: dict[str, list[Item]] = {}
        for item in self.declared:
            self.namesakes.setdefault(item.name, []).append(item)
        self.first_read = dict(self._manifests)

        crates = dict.fromkeys(item.module.lineage[0] for item in self.own)
        self._given = list(dict.fromkeys([*manifests, *(self._manifests[each] for each in crates)]))
        self._packages = {"": self.manifest}
        for crate, manifest in self._manifests.items():
            crate.package = self._register(manifest)

    def _register(self, manifest: Manifest) -> str:
        """Returns the name that stands before the package's features: none for the first."""
        if manifest is self.manifest:
            return ""
        name = manifest.package or os.path.basename(manifest.folder or "loose")
        while self._packages.setdefault(name, manifest) is not manifest:
            name += "+"
        return name

    def _shown(self, path: str) -> str:
        """A path as messages show it."""
        try:
            return min(path, os.path.relpath(path), key=len) if self._is_relative else path
        except ValueError:  # it is on another drive
            return path

    def _adopt(self, module: RustModule, path: str) -> None:
        manifest = self._manifests[module] = self._cargo.manifest_for(os.path.dirname(path))
        is_library = module.name == "lib" or os.path.abspath(path) == manifest.library
        if is_library and manifest.crate and not is_burn(manifest.crate):
            self.crates.setdefault(manifest.crate, module)

    def manifest_of(self, module: RustModule) -> Manifest:
        return self._manifests.get(module.lineage[0], self.manifest)

    def _feature(self, option: str) -> tuple[Features, Manifest, str]:
        if self._features is None:
            self._features = Features(self._given, self._find_near)
        package, _, feature = option.removeprefix("feature=").strip('"').rpartition("/")
        return self._features, self._packages.get(package, Manifest()), feature

    def is_default(self, option: str) -> bool:
        if option.startswith("feature="):
            features, package, feature = self._feature(option)
            return features.may_be_on(package, feature)
        return option in _USUALLY_SET or option.startswith("copy=")

    def is_certain(self, option: str) -> bool:
        """Whether a plain `cargo build` sets the option to its default on every machine."""
        if not option.startswith("feature="):
            return option in _NEVER_SET
        features, package, feature = self._feature(option)
        if features.may_be_on(package, feature):
            return features.must_be_on(package, feature)
        # Any package from a registry may use another, and we read only those that have types.
        is_fetched = any(found is package and not d.folder for (_, d), found in self._found.items())
        return features.is_traced(package) and not is_fetched

    def _uses(self, user: Manifest) -> list[tuple[Dependency, Manifest]]:
        return [(each, user) for each in user.dependencies.values() if not is_burn(each.package)]

    def _find(self, dependency: Dependency, user: Manifest) -> Manifest | None:
        if (user, dependency) not in self._found:
            self._found[user, dependency] = self._cargo.find(dependency, user)
            self._features = None
        return self._found[user, dependency]

    def _find_near(self, entry: Dependency, user: Manifest) -> Manifest | None:
        """A dependency that is given by path, or that some type has needed."""
        if entry.folder and not is_burn(entry.package):
            return self._find(entry, user)
        return self._found.get((user, user.dependencies[entry.key.replace("-", "_")]))

    def obstacle(self, name: str, asker: RustModule) -> str | None:
        """Why the crate that `asker` knows by this name has not been read."""
        user = self.manifest_of(asker)
        if user.failure:
            return f"{user.failure.path} is not valid TOML"
        dependency = user.dependencies.get(name)
        obstacle = dependency and self._cargo.obstacles.get(dependency)
        return f"the dependency `{name}` {obstacle}" if obstacle else None

    def _library(self, manifest: Manifest, may_read: bool) -> RustModule | None:
        real = os.path.realpath(manifest.library)
        if real not in self.files and may_read and os.path.isfile(real):
            module = RustModule("lib", package=self._register(manifest))
            self._manifests[module] = manifest
            self.add_file(self._shown(manifest.library), module, True)
        return self.files[real].module if real in self.files else None

    def crate_named(self, name: str, asker: RustModule, may_read: bool) -> RustModule | None:
        user = self.manifest_of(asker)
        if is_burn(name) or name in ("std", "core", "alloc"):
            return None
        if dependency := user.dependencies.get(name):
            is_wanted = (may_read or dependency.folder) and not is_burn(dependency.package)
            found = self._find(dependency, user) if is_wanted else None
        elif may_read and name not in self.crates:  # a library may be called unlike its package
            others = (self._find(*each) for each in self._uses(user))
            found = next((each for each in others if each and each.crate == name), None)
        else:
            found = None
        return (found and self._library(found, may_read)) or self.crates.get(name)

    def read_dependencies(self) -> list[Item]:
        """The items of the dependencies that may hold a model: any by path, and users of Burn."""
        pending = list(dict.fromkeys([self.manifest, *self.first_read.values()]))
        seen = set(pending)
        while pending:
            for dependency, user in self._uses(pending.pop()):
                found = self._find(dependency, user)
                if found is None or found in seen or found.is_from_burns_repository:
                    continue
                if dependency.folder or any(map(is_burn, found.dependencies)):
                    seen.add(found)
                    pending.append(found)
                    self._library(found, True)
        own = set(self.own)
        return [i for i in self.declared if i not in own and self.manifest_of(i.module) in seen]


def _load(workspace: Workspace, files: list[str]) -> list[tuple[RustModule, str]]:
    """A file that no `mod` reaches is taken for the root of a crate. Returns those."""
    roots = []
    for path in files:
        if os.path.realpath(path) not in workspace.files:
            module = RustModule(os.path.splitext(os.path.basename(path))[0])
            workspace.add_file(path, module, not os.path.isdir(os.path.splitext(path)[0]))
            roots.append((module, path))
    return roots
