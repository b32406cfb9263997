"""Which features a plain `cargo build` turns on, and which it may."""

from collections.abc import Callable, Sequence

from .cargo import Dependency, Manifest

Find = Callable[[Dependency, Manifest], Manifest | None]
Enabled = dict[Manifest, set[str]]


def _resolve(top: Manifest, find: Find, is_generous: bool) -> Enabled:
    """The features of each package in a build of `top`.

    With `is_generous`, tests and every platform ask for theirs too, and so does what is optional.
    """
    enabled, pending = {top: top.features()}, [top]
    while pending:
        own = enabled[user := pending.pop()]
        for dependency in user.entries:
            is_off = dependency.is_optional and f"dep:{dependency.key}" not in own
            if not is_generous and (is_off or not dependency.is_plain):
                continue
            if (found := find(dependency, user)) is None or found is top:
                continue
            passed = (each.partition("/") for each in own)
            asked = [name for key, _, name in passed if name and key.rstrip("?") == dependency.key]
            features = found.features([*dependency.features, *asked])
            if found not in enabled or not features <= enabled[found]:
                enabled.setdefault(found, set()).update(features)
                pending.append(found)
    return enabled


class Features:
    """The features of the `given` packages and their dependencies, whichever one is built."""

    def __init__(self, given: Sequence[Manifest], find: Find) -> None:
        self._possible = [_resolve(each, find, True) for each in given]
        used = {
            each
            for top, build in zip(given, self._possible, strict=True)
            for each in build
            if each is not top
        }
        tops = [each for each in given if each is given[0] or each not in used]
        self._certain = [_resolve(each, find, False) for each in tops]

    def may_be_on(self, package: Manifest, feature: str) -> bool:
        return any(feature in build.get(package, ()) for build in self._possible)

    def must_be_on(self, package: Manifest, feature: str) -> bool:
        builds = [build[package] for build in self._certain if package in build]
        return bool(builds) and all(feature in each for each in builds)

    def is_traced(self, package: Manifest) -> bool:
        """Whether every manifest that could turn on a feature of it could be read."""
        builds = [build for build in self._possible if package in build]
        return bool(builds) and all(each.table for build in builds for each in build)
