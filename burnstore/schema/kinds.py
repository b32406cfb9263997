"""Module kinds, between a map of module paths and the snapshots that carry them."""

from collections.abc import Iterable, Mapping

from ..core.checkpoint import KINDS_KEY, Checkpoint
from ..core.snapshot import Kinds, TensorSnapshot


def parent_of(name: str) -> str:
    """The path of the module that holds `name`; the root's is empty."""
    return name.rpartition(".")[0]


def with_kinds(checkpoint: Checkpoint, kinds: Mapping[str, str]) -> Checkpoint:
    """Gives each snapshot the kinds of its ancestors. They prevail over those that it had."""
    if not kinds:
        return checkpoint
    if earlier := module_kinds(checkpoint.values()):
        kinds = {**earlier, **kinds}
    shared: dict[Kinds, Kinds] = {}
    deepest = max(path.count(".") for path in kinds) + 2

    def ancestors(name: str) -> Kinds:
        if name.count(".") > deepest + 8:
            return ()
        found = [kinds.get("")]
        end = name.find(".")
        while end >= 0:
            found.append(kinds.get(name[:end]))
            end = name.find(".", end + 1)
        outermost = next((level for level, kind in enumerate(found) if kind), len(found))
        chain = tuple(found[outermost:])
        return shared.setdefault(chain, chain)

    return checkpoint.with_values(
        tensor.replace(kinds=ancestors(name)) for name, tensor in checkpoint.items()
    )


def module_kinds(tensors: Iterable[TensorSnapshot]) -> dict[str, str]:
    """Module path to kind. A path on which its tensors disagree is left out."""
    found: dict[str, str | None] = {}
    for tensor in tensors:
        path = tensor.name
        for kind in reversed(tensor.kinds):
            path = parent_of(path)
            if kind and found.setdefault(path, kind) != kind:
                found[path] = None
    return {path: kind for path, kind in found.items() if kind}


def kinds_after_renaming(tensor: TensorSnapshot, name: str) -> Kinds:
    """A module is still what it was only if the path from it down to the tensor is unchanged."""
    kept = 0
    for old, new in zip(reversed(tensor.name.split(".")), reversed(name.split(".")), strict=False):
        if old != new:
            break
        kept += 1
    return tensor.kinds[-kept:] if kept else ()


def declared_kinds(metadata: Mapping[str, str]) -> dict[str, str]:
    """The kinds that a flat file's metadata holds. Text that is not such a map declares none."""
    if KINDS_KEY not in metadata:
        return {}
    import json

    try:
        kinds = json.loads(metadata[KINDS_KEY])
    except (ValueError, RecursionError):
        return {}
    if isinstance(kinds, dict) and all(isinstance(kind, str) for kind in kinds.values()):
        return kinds
    return {}
