"""Finding the Rust source that a checkpoint lies in, for a front that is given no schema."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ..checkpoint.types import Schema
from ..core.digests import digest
from ..core.errors import BurnstoreError, FileAccessError
from ..core.frozen import frozen
from ..locations.base import Location
from ..locations.local import LocalPath

MANIFEST = "Cargo.toml"
_CARGOS_FILES = (MANIFEST, "Cargo.lock")


@frozen
class CrateModels:
    """The models that some Rust source declares, or else why it shows none."""

    choices: tuple[tuple[Schema, ...], ...] = ()
    """Sets of candidate roots, to try in order."""
    error: BurnstoreError | None = None

    @cached_property
    def digest(self) -> str:
        return digest(self.choices)


class NearbyCrates:
    """Reads each crate once for a run, and only when a checkpoint turns out to need it."""

    def __init__(self, root: str | None = None) -> None:
        self._root = root
        self._models: dict[str, CrateModels] = {}
        self._lock = threading.Lock()  # an executor's threads share this

    def __reduce__(self) -> tuple[type["NearbyCrates"], tuple[str | None]]:
        return type(self), (self._root,)  # a worker reads the few that it needs

    def nearest(self, file: Location) -> CrateModels:
        """Returns the models of the crate that holds the file."""
        folders = _rust_folders(file)
        return self._read(folders[0], folders[-1]) if folders else CrateModels()

    def outermost(self, file: Location) -> CrateModels:
        """Returns the models of the workspace or repository around that crate."""
        folders = _rust_folders(file)
        return self._read(folders[-1], folders[-1]) if len(folders) > 1 else CrateModels()

    def _read(self, crate: Location, project: Location) -> CrateModels:
        with self._lock:
            if crate.key not in self._models:
                self._models[crate.key] = _read_crate(crate, project, self._root)
            return self._models[crate.key]


def _read_crate(crate: Location, project: Location, root: str | None) -> CrateModels:
    try:
        return (
            _read_models(crate.name, root) if crate.is_local else _read_copy(crate, project, root)
        )
    except BurnstoreError as error:
        return CrateModels(error=error)


def _names_in(folder: Location) -> list[str]:
    try:
        return folder.names()
    except FileAccessError:
        return []


def _rust_folders(file: Location) -> list[Location]:
    """Lists the folders above a file that hold Rust, nearest first, up to its repository's top."""
    own = folder = file.real.parent()
    found = []
    while True:
        is_top = folder.child(".git").peek() is not None
        if folder.child(MANIFEST).peek() or (is_top and _holds_crates(folder)):
            found.append(folder)
        if is_top or folder.key == (folder := folder.parent()).key:
            break
    # Source that has no manifest counts only if it is very near.
    near = (own, own.child("src"), own.parent().child("src"))
    return found or [each for each in near if any(n.endswith(".rs") for n in _names_in(each))][:1]


def _holds_crates(folder: Location) -> bool:
    return any(folder.child(f"{name}/{MANIFEST}").peek() for name in _names_in(folder))


def _read_models(folder: str, root: str | None) -> CrateModels:
    from ..schema.rust import read_rust

    choices = [tuple(read_rust(folder))]
    if root:
        with suppress(BurnstoreError):  # the root is that of another crate in the batch
            choices.insert(0, tuple(read_rust(folder, root)))
    return CrateModels(tuple(choices))


def _rust_files(folder: Location, path: str = "") -> Iterator[tuple[str, Location]]:
    for child in folder.children():
        name, status = child.basename, child.peek()
        if not status or name.startswith(".") or not LocalPath("").encloses(name):
            continue
        if status.is_folder and not (name == "target" and folder.child(MANIFEST).peek()):
            yield from _rust_files(child, f"{path}{name}/")
        elif status.is_file and (name.endswith(".rs") or name in _CARGOS_FILES):
            yield path + name, child


def _read_copy(crate: Location, project: Location, root: str | None) -> CrateModels:
    """Reads a crate at a URL from a copy of its project's source, since Cargo's links are paths."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as temporary:
        copy = LocalPath(os.path.realpath(temporary))
        for path, file in _rust_files(project.remembering()):
            copy.child(path).write_bytes(file.read_bytes(), sync=False)

        def at_url(text: str) -> str:
            return text.replace(copy.name, project.name)

        try:
            models = _read_models(copy.child(crate.below(project) or ".").name, root)
        except BurnstoreError as error:
            error.path = error.path and at_url(error.path)
            raise
    return CrateModels(
        tuple(
            tuple(replace(schema, origin=at_url(schema.origin)) for schema in schemas)
            for schemas in models.choices
        )
    )
