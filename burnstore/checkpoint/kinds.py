"""Module kinds, between a map of module paths and the snapshots that show them to users."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate, dropwhile
from operator import attrgetter, not_

from ..core.names import parent_of
from .snapshot import Kinds, TensorSnapshot

_DEEPEST = 256  # the ancestors of a name take room that grows with the square of its depth


class LazyKinds(Mapping[str, str]):
    """Kinds that are worked out on first use, since loading arrays never asks for them."""

    def __init__(self, find: Callable[[], dict[str, str]]) -> None:
        self._kinds: dict[str, str] | Callable[[], dict[str, str]] = find

    def _found(self) -> dict[str, str]:
        if callable(kinds := self._kinds):
            kinds = self._kinds = kinds()
        return kinds

    def __getitem__(self, path: str) -> str:
        return self._found()[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found())

    def __len__(self) -> int:
        return len(self._found())


def kinds_holding(names: Iterable[str], kinds: Mapping[str, str]) -> dict[str, str]:
    """Returns the kinds of the modules that hold the tensors, each tensor's innermost first."""
    kinds = dict(kinds)
    if not kinds:
        return {}
    seen: dict[str, str | None] = {}
    for path in names:
        if path.count(".") <= _DEEPEST:
            while (path := parent_of(path)) not in seen:
                seen[path] = kinds.get(path)
    return {path: kind for path, kind in seen.items() if kind}


def label_kinds(
    tensors: dict[str, TensorSnapshot], kinds: Mapping[str, str]
) -> dict[str, TensorSnapshot]:
    """The snapshots, each with the kinds of its ancestors from the outermost built-in down."""
    kinds = dict(kinds)

    @cache
    def chain(path: str) -> Kinds:
        steps = path.split(".") if path else []
        paths = ["", *accumulate(steps, "{}.{}".format)] if len(steps) < _DEEPEST else []
        return tuple(dropwhile(not_, map(kinds.get, paths)))

    return {
        name: tensor.replace(kinds=chain(parent_of(name))) if kinds or tensor.kinds else tensor
        for name, tensor in tensors.items()
    }


def kinds_shown(tensors: Iterable[TensorSnapshot]) -> dict[str, str]:
    """Module path to kind, from snapshots. A path on which they disagree is left out."""
    found: dict[str, str | None] = {}
    for tensor in filter(attrgetter("kinds"), tensors):
        path = tensor.name
        for kind in reversed(tensor.kinds):
            path = parent_of(path)
            if kind and found.setdefault(path, kind) != kind:
                found[path] = None
    return {path: kind for path, kind in found.items() if kind}
