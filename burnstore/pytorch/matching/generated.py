"""A tree of modules into the flat `conv2d1`, `conv2d2`, ... that burn-onnx generates."""

from .likeness import suits
from .nodes import Form
from .outcomes import Link
from .sources import SourceNode
from .targets import TargetNode


def _widths_chain(layers: list[SourceNode]) -> bool:
    """Whether each layer's input can be an earlier output, or several joined, or grouped."""
    outputs: set[int] = set()
    for layer in layers:
        if layer.is_bare or len(layer.shape) < 2:
            continue
        rows, columns = layer.shape[:2]
        is_fed = any(
            columns % each == 0 or each % columns == 0 or columns - each in outputs
            for each in outputs
        )
        if outputs and not (columns and is_fed):
            return False
        outputs |= {rows} - {0}
    return True


def link_in_order(fields: list[TargetNode], layers: list[SourceNode]) -> list[Link]:
    """Pairs fields that only count their kind with layers in the order of their declaration.

    Returns nothing unless that fills every field and uses every layer.
    """
    queues: dict[frozenset[str], list[TargetNode]] = {}
    for field in sorted(fields, key=lambda each: each.numbers, reverse=True):
        if field.form is not Form.UNIT or not field.kind or field.own or len(field.numbers) != 1:
            return []
        queues.setdefault(field.words, []).append(field)
    if len(fields) != len(layers) or not _widths_chain(layers):
        return []
    links = []
    for layer in layers:
        fitting = [queue for queue in queues.values() if queue and suits(queue[-1], layer)]
        if len(fitting) != 1:
            return []
        links.append(Link(fitting[0].pop(), layer, "the same place in order", is_weak=True))
    # Two kinds that `forward` takes in another order show that the declarations are out of order.
    turns = [link.target.used_at for link in links if link.target.used_at is not None]
    return links if turns == sorted(turns) else []
