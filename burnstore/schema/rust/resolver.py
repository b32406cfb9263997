"""What a path means in a module of Rust source."""

from __future__ import annotations

from collections.abc import Callable

from .items import Item, RustModule
from .syntax import Path
from .workspace import Workspace

Meaning = Item | RustModule | Path
"""A declaration, a module, or a path that leads out of the source."""


class Resolver:
    """Follows paths as the compiler does, among the items that `is_active` lets exist.

    With `may_read`, a path is followed into a dependency that has not been read yet.
    """

    def __init__(
        self,
        workspace: Workspace,
        is_active: Callable[[list[str], RustModule], bool],
        may_read: bool,
    ) -> None:
        self._workspace, self._is_active, self._may_read = workspace, is_active, may_read
        self._asking: set[tuple[RustModule, str]] = set()
        self._is_in_glob = False

    def resolve(self, path: Path, module: RustModule) -> Meaning:
        here: Meaning = module
        for index, name in enumerate(path):
            if not isinstance(here, RustModule):
                return (here if isinstance(here, tuple) else ("crate", here.name)) + path[index:]
            found: Meaning | None
            if name in ("crate", "$crate"):
                found = here.lineage[0]
            elif name in ("self", "super"):
                named = [each for each in here.lineage if not each.is_block]
                found = named[-1] if name == "self" else named[-1].parent
            else:
                found = self._find(name, here, module, set(), is_named=True)
                if found is None and index == 0 and len(path) > 1:
                    found = self._workspace.crate_named(name, module, self._may_read)
            if found is None:
                return ("crate", *path[index:]) if index or name == "super" else path
            here = found
        return here

    def _find(
        self,
        name: str,
        module: RustModule,
        viewer: RustModule | None,
        seen: set[tuple[RustModule, RustModule | None]],
        is_named: bool = False,
    ) -> Meaning | None:
        """`viewer` holds the asker and every module whose glob has led here: all must see the name.

        A path may name what is private in the module that `is_named`: the source is trusted.
        """
        if (module, viewer) in seen or (module, name) in self._asking:
            return None
        seen.add((module, viewer))
        self._asking.add((module, name))
        try:
            for item in module.names.get(name, ()):
                if self._is_active(item.attributes, module):
                    if is_named or item.is_visible(viewer):
                        return self._target(item) if item.target else item.inner or item
                    return None  # it hides what the module's own globs bring
            importers = _holding_both(viewer, module)
            for glob in module.globs_offering(name, viewer):
                if glob.is_visible(viewer) and self._is_active(glob.attributes, module):
                    source = self._target(glob)
                    if isinstance(source, RustModule) and (
                        found := self._find(name, source, importers, seen)
                    ):
                        return found
            if module.is_block and module.parent:
                return self._find(name, module.parent, viewer, seen)
            return None
        finally:
            self._asking.remove((module, name))

    def _target(self, use: Item) -> Meaning:
        target = use.target or ("crate",)
        first = target[0]
        is_local = first in ("crate", "self", "super") or any(
            item is not use for item in use.module.names.get(first, ())
        )
        crate = None if is_local else self._workspace.crate_named(first, use.module, self._may_read)
        if crate:
            return self.resolve(("crate", *target[1:]), crate)
        if is_local or use.node.type != "use_wildcard":
            return self.resolve(target, use.module)
        # Globs that are looked up through one another at any depth would take factorial time.
        if self._is_in_glob or first not in self._workspace.module_names:
            return target
        self._is_in_glob = True
        try:
            return self.resolve(target, use.module)
        finally:
            self._is_in_glob = False


def _holding_both(one: RustModule | None, other: RustModule) -> RustModule | None:
    """The innermost module that has both within it, or None if they are in two crates."""
    around = one.lineage if one else []
    return next((each for each in reversed(other.lineage) if each in around), None)
