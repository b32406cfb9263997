"""Taking what a plan settles out of both trees, so that matching proposes only the rest."""

from collections.abc import Iterator
from typing import NamedTuple

from ...core.errors import ConversionError
from ...core.names import parent_of
from ..plan_file.reading import Settled
from .nodes import WEIGHT, Form
from .sources import SourceNode, SourceTree
from .targets import TargetNode, TargetTree


class Remainder(NamedTuple):
    blocks: list[tuple[TargetNode, SourceNode]]
    """The modules that the plan pairs, each to be matched on its own."""
    used: list[SourceNode]
    """The layers that the plan uses, of which another field may still need a copy or a part."""


def _refusal(cause: str) -> ConversionError:
    return ConversionError(cause, hint="Correct the plan")


def _with_views(units: list[SourceNode]) -> Iterator[SourceNode]:
    cells = frozenset().union(*(unit.cells for unit in units))
    yield from units
    for parent in dict.fromkeys(unit.parent for unit in units if unit.parent):
        yield from (v for v in parent.views if v.form is Form.UNIT and v.cells and v.cells <= cells)


def set_aside(settled: Settled, targets: TargetTree, sources: SourceTree) -> Remainder:
    """Changes both trees. Their roles stay as they were with everything in place."""
    by_path = {node.path: node for node in reversed(list(sources.root.walk()))}
    blocks = {}
    for ours, theirs in settled.blocks.items():
        if not (target := targets.find(ours)):
            raise _refusal(f"the plan fills {ours}, and the schema has no such module")
        if theirs not in by_path:
            raise _refusal(f"{theirs} has no weights to fill {ours} with")
        blocks[target] = by_path[theirs]
    used = {name for pair in settled.port.pairs for name in pair.sources}
    spent = used | settled.port.dropped.keys()
    units = list(sources.root.units())
    holder_of = {name: unit for unit in units for name in unit.names}
    filled = []
    for pair in settled.port.pairs:
        unit = _unit_weighted_by(pair.name, targets)
        source = holder_of.get(pair.sources[0])
        if unit and source and not (spent.issuperset(source.names) or pair.sources[1:]):
            blocks[unit] = source  # for the tensors that the plan does not name
        elif unit:
            filled.append(unit)
    for layer in units:
        if not spent.issuperset(layer.names):
            layer.leave_out(settled.port.dropped)
    gone = [unit for unit in units if spent.issuperset(unit.names)]
    copies = list(_with_views([each for each in gone if not used.isdisjoint(each.names)]))
    targets.detach([*filled, *blocks])
    sources.detach([*gone, *blocks.values()])
    return Remainder(list(blocks.items()), copies)


def _unit_weighted_by(name: str, targets: TargetTree) -> TargetNode | None:
    holder = targets.find(name) or targets.find(parent_of(name))
    units = holder.sample if holder else []
    return next((unit for unit in units if unit.fields.get(WEIGHT) == name), None)
