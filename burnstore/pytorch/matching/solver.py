"""Laying a PyTorch module into a Rust field, by its form: an enum, a Vec, a layer or a struct."""

from functools import partial

from ...core.errors import listing
from ...core.names import is_index
from .likeness import compare, has_same_name, squeezed
from .nodes import WEIGHT, Form
from .outcomes import Gap, Link, Outcome
from .pool import PairingPool, runs_backwards
from .sequences import alignments
from .sources import Piece, SourceNode
from .targets import TargetNode


class Solver:
    def __init__(self, keeps_order: bool) -> None:
        self._keeps_order = keeps_order
        """Whether the checkpoint lists its modules as they were declared."""
        self._solved: dict[tuple[TargetNode, SourceNode], Outcome] = {}

    def solve(self, target: TargetNode, source: SourceNode) -> Outcome:
        """Lays all of `source` into `target`, which are taken to be one another."""
        if (target, source) not in self._solved:
            if target.form is Form.CHOICE:
                outcome = self._choose(target, source)
            elif target.form is Form.LIST:
                outcome = self._repeat(target, source)
            elif target.form is source.form is Form.UNIT:
                outcome = _pair_units(target, source)
            else:
                outcome = self._mix(target, source)
            self._solved[target, source] = outcome
        return self._solved[target, source]

    def _mix(self, target: TargetNode, source: SourceNode) -> Outcome:
        new_pool = partial(PairingPool, target, source, self.solve, self._keeps_order)
        outcome = new_pool().settle()
        if outcome.gaps and any(each.form is Form.LIST for each in target.children):
            # A Vec may have taken a whole Sequential, of which its neighbours need the ends.
            shared = new_pool().settle(order_first=True)
            return shared if shared.is_clean else outcome
        return outcome

    def _choose(self, target: TargetNode, source: SourceNode) -> Outcome:
        names = {variant: variant.path.rpartition(".")[2] for variant in target.children}
        for variant, name in names.items():
            if [child.name for child in source.children] == [name]:
                return self.solve(variant, source.children[0])
        trials = {name: self.solve(variant, source) for variant, name in names.items()}
        merit = max(each.merit for each in trials.values())
        best = {name: each for name, each in trials.items() if each.merit == merit}
        first = next(iter(best.values()))
        if len(best) == 1 or first.gaps:
            return first
        choices = tuple(tuple(each.links) for each in best.values())
        gap = Gap(target, choices, f"it fits several variants of its enum: {listing(best)}")
        return Outcome(gaps=[gap], unused=list(source.units()))

    def _repeat(self, target: TargetNode, source: SourceNode) -> Outcome:
        while source.form is Form.GROUP and len(source.children) == 1:
            source = source.children[0]
        if source.form is not Form.LIST:
            return _unstack(target, source)
        if target.length not in (None, len(source.children)):
            found = alignments(target, source, self.solve)
            cause = f"it has {target.length} items, and {source.path} has {len(source.children)}"
            return found[0] if len(found) == 1 else _failure(target, source, cause)
        outcome = Outcome()
        for at, item in enumerate(source.children):
            keeps = not target.closes_gaps and is_index(item.name)
            outcome.add(
                self.solve(target.item_at(int(item.name)) if keeps else target.item(at), item)
            )
        may_flatten = not (outcome.is_clean or (source.is_view and _has_twin(target)))
        if may_flatten and len(found := alignments(target, source, self.solve)) == 1:
            return found[0]
        if runs_backwards(source) and not has_same_name(target, source):
            cause = (
                "each item's output size fits the item before it, not the one after, so the Vec"
                " may be reversed"
            )
            items = enumerate(reversed(source.children))
            backwards = [
                link for at, item in items for link in self.solve(target.item(at), item).links
            ]
            gap = Gap(target, (tuple(outcome.links), tuple(backwards)), cause)
            return Outcome(gaps=[gap], unused=list(source.units()))
        outcome.strays, outcome.unused = outcome.strays + outcome.unused, []
        return outcome


def _has_twin(items: TargetNode) -> bool:
    """Whether a sibling is a Vec of the same type, which could take some of several lists."""
    siblings = items.parent.children if items.parent else []
    others = (each for each in siblings if each.make_item and each is not items)
    return any(each.item(0).type_name == items.item(0).type_name for each in others)


def _failure(target: TargetNode, source: SourceNode, cause: str | None = None) -> Outcome:
    return Outcome(gaps=[Gap(target, cause=cause)], unused=list(source.units()))


def _pair_units(target: TargetNode, source: SourceNode) -> Outcome:
    likeness = compare(target, source, (len(target.lineage), len(source.lineage)))
    if likeness is None:
        return _failure(target, source)
    return Outcome([Link(target, source, likeness.reason, not likeness.is_named)])


def _unstack(target: TargetNode, source: SourceNode) -> Outcome:
    """A Vec of bare tensors, from one tensor of the same name that has them as its rows."""
    item = target.item(0)
    if not (item.is_bare and source.is_bare and has_same_name(target, source)):
        return _failure(target, source)
    [piece] = source.pieces.values()
    shape = piece.shape[1:] and squeezed(piece.shape[1:], item.rank)
    if not shape or piece.shape[0] > 4096 or target.length not in (None, piece.shape[0]):
        return _failure(target, source)
    outcome = Outcome()
    for at in range(piece.shape[0]):
        steps = f"split {at} {at + 1}", f"reshape {' '.join(map(str, shape))}"
        row = SourceNode(str(at), source.path, source.parent, Form.UNIT, is_bare=True)
        row.pieces, row.own_cells = {WEIGHT: Piece(piece.names, shape, steps)}, source.cells
        outcome.links.append(Link(target.item(at), row, "one row of a tensor of the same name"))
    return outcome
