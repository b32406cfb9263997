"""The declarations in Rust files, and the modules that hold them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property

from tree_sitter import Node

from .syntax import Path, name_of, part


@dataclass(eq=False)
class Item:
    """A declaration, or a `use` of `target`, or the `mod` of `inner`."""

    node: Node
    module: RustModule
    file: str
    attributes: list[str]
    target: Path | None = None
    inner: RustModule | None = None
    visible_in: RustModule | None = None
    """None if it can be seen from anywhere."""

    def is_visible(self, viewer: RustModule | None) -> bool:
        """A `viewer` of None is another crate."""
        return self.visible_in is None or (viewer is not None and self.visible_in in viewer.lineage)

    @cached_property
    def name(self) -> str:
        return name_of(part(self.node, "name"))

    @property
    def derives(self) -> set[str]:
        lists = re.findall(r"derive\(([^)]*)\)", " ".join(self.attributes))
        names = {path.rpartition(":")[2] for each in lists for path in each.split(",")}
        imports = (use for name in names for use in self.module.names.get(name, ()))
        return names | {use.target[-1] for use in imports if use.target}


@dataclass(eq=False)
class RustModule:
    name: str
    parent: RustModule | None = None
    attributes: list[str] = field(default_factory=list)
    """Its own and those of the modules around it."""
    is_block: bool = False
    names: dict[str, list[Item]] = field(default_factory=dict)
    globs: list[Item] = field(default_factory=list)
    package: str = ""
    """Set on the root of a dependency, whose features are its own."""

    @property
    def lineage(self) -> list[RustModule]:
        """From the crate's root down to here."""
        return [*self.parent.lineage, self] if self.parent else [self]

    def globs_offering(self, name: str, viewer: RustModule | None) -> list[Item]:
        """Leaves out the globs that plainly lack the name, as a crate's root may have hundreds."""
        keys = (None, name, *(viewer.lineage if viewer else ()))
        places = {place for key in keys for place in self._glob_places.get(key, ())}
        return [self.globs[place] for place in sorted(places)]

    @cached_property
    def _glob_places(self) -> dict[str | RustModule | None, list[int]]:
        """By each name that a glob offers and by its module, or under None where that is unsure."""
        places: dict[str | RustModule | None, list[int]] = {}
        for place, glob in enumerate(self.globs):
            here = ("self", "crate") if self.parent is None else ("self",)
            path = glob.target or ()
            path = path[1:] if path[:1] and path[0] in here else path
            mods = self.names.get(path[0], []) if len(path) == 1 else []
            inner = mods[0].inner if len(mods) == 1 and not mods[0].attributes else None
            keys: list[str | RustModule | None] = [None]
            is_closed = inner and all(each.visible_in is inner for each in inner.globs)
            if inner and is_closed and not glob.attributes:
                keys = [inner, *inner.names]
            for key in keys:
                places.setdefault(key, []).append(place)
        return places
