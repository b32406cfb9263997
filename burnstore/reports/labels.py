"""The text that Burn loads beside tensors and numbers: strings, and the variants of enums."""

from collections.abc import Iterator

from ..checkpoint import Checkpoint
from ..checkpoint.record import Node, children_of, name_contents
from ..core.names import join_path, names_variant

Labels = dict[str, str | None]
"""Each string by its name, and None for a variant, whose own name ends the key, as in `act.Relu`.

They have names as tensors do, so that the same globs and renames reach them.
"""


def _variants_in(node: Node, path: str) -> Iterator[str]:
    for step, child in children_of(node):
        if type(node) is dict and len(node) == 1 and names_variant(step):
            yield join_path(path, step)
        if type(child) in (dict, list):
            yield from _variants_in(child, join_path(path, str(step)))


def labels_of(checkpoint: Checkpoint) -> Labels:
    """Returns a record's variants and strings, or the paths of a flat optimizer's state."""
    if not checkpoint.record:
        metadata = checkpoint.flat_metadata if checkpoint.kind == "optimizer" else {}
        return {key: text for key, text in metadata.items() if key.isdigit()}
    if checkpoint.kind == "optimizer":  # whose variants only repeat each tensor's rank
        return {}
    item = checkpoint.record.item
    strings = {name: value for name, value in name_contents(item).values if isinstance(value, str)}
    return {**dict.fromkeys(_variants_in(item, "")), **strings}


def strings_among(labels: Labels) -> dict[str, str]:
    return {name: text for name, text in labels.items() if text is not None}


def variants_among(labels: Labels) -> dict[str, str]:
    """Returns each variant by the path of its enum."""
    steps = (name.rpartition(".") for name, text in labels.items() if text is None)
    return {path: variant for path, _, variant in steps}
