"""Aligning the items of a `Sequential` with fields, in order, where only one alignment does."""

from collections.abc import Callable, Sequence

from .nodes import Form
from .outcomes import Outcome
from .sources import SourceNode
from .targets import TargetNode

Solve = Callable[[TargetNode, SourceNode], Outcome]
_Ends = dict[int, list[Outcome]]
"""The alignments that end at each position. Two are enough to show that there are several."""
_USED, _DECLARED, _NUMBERED = "used", "declared", "numbered"
_IN_ORDER = "the same place in a Sequential"


def _note(ends: _Ends, end: int, outcome: Outcome) -> None:
    known = ends.setdefault(end, [])
    if not known or (len(known) < 2 and known[0].meaning != outcome.meaning):
        known.append(outcome)


class _Parser:
    def __init__(self, sequence: SourceNode, solve: Solve, order: str) -> None:
        self._solve, self._order = solve, order
        self._spans: dict[int, list[tuple[SourceNode, int]]] = {}
        self._found: dict[tuple[TargetNode, int], _Ends] = {}
        self.length = 0
        for item in sequence.children:
            self._index(item)

    def _index(self, node: SourceNode) -> None:
        start = self.length
        if node.form is Form.LIST or len(node.children) == 1:
            for child in node.children:
                self._index(child)
        else:
            self.length += 1
        self._spans.setdefault(start, []).append((node, self.length))

    def _ordered(self, nodes: Sequence[TargetNode]) -> list[TargetNode]:
        """As `forward` uses them, as they are declared, or as in `conv1, conv2, bn1, bn2`."""

        def turn(node: TargetNode) -> list[int]:
            levels = ((each, each.parent.children) for each in node.lineage if each.parent)
            return [
                each.used_at or 0
                if self._order == _USED and all(one.used_at is not None for one in siblings)
                else siblings.index(each)
                if each in siblings
                else 0
                for each, siblings in levels
            ]

        stems = {node.words: node.kind for node in nodes}
        is_sorted_by_kind = None not in stems.values() and len(set(stems.values())) == len(stems)
        if self._order == _NUMBERED and is_sorted_by_kind and all(node.numbers for node in nodes):
            return sorted(nodes, key=lambda node: (node.numbers, turn(node)))
        return sorted(nodes, key=turn)

    def run(self, nodes: Sequence[TargetNode], start: int) -> _Ends:
        ends: _Ends = {start: [Outcome()]}
        last: dict[object, tuple[int, ...]] = {}
        for node in self._ordered(nodes):
            if node.numbers < last.get((node.parent, node.words), ()):
                return {}  # its numbers say that this is not the order
            last[node.parent, node.words] = node.numbers
            ends = self._extend(ends, node)
        return ends

    def _extend(self, ends: _Ends, node: TargetNode, must_advance: bool = False) -> _Ends:
        longer: _Ends = {}
        for middle, heads in ends.items():
            for end, tails in self._parse(node, middle).items():
                if must_advance and end == middle:
                    continue
                for head in heads:
                    for tail in tails:
                        _note(longer, end, Outcome().add(head).add(tail))
        return longer

    def _parse(self, node: TargetNode, start: int) -> _Ends:
        if (node, start) in self._found:
            return self._found[node, start]
        ends: _Ends = {}
        for source, end in self._spans.get(start, ()):
            if (outcome := self._solve(node, source)).is_clean:
                links = [e._replace(reason=_IN_ORDER) if e.is_weak else e for e in outcome.links]
                _note(ends, end, Outcome(links, empty=outcome.empty))
        # Modules that the source has as wholes too are not cut otherwise.
        if not ends or node.form is Form.LIST:
            ends = {
                end: each for end, each in self.inside(node, start).items() if end > start
            } | ends
        if node.is_optional:
            ends[start] = [Outcome(empty=[node])]
        self._found[node, start] = ends
        return ends

    def inside(self, node: TargetNode, start: int) -> _Ends:
        if node.form is Form.GROUP:
            return self.run(node.children, start)
        found = [self._parse(variant, start) for variant in node.children]
        ends: _Ends = {start: [Outcome()]}
        while node.form is Form.LIST and ends and len(found) != node.length:
            found.append(ends := self._extend(ends, node.item(len(found)), must_advance=True))
        merged: _Ends = {}
        if node.length:
            found = found[node.length - 1 :]
        for each in found:
            for end, outcomes in each.items():
                for outcome in outcomes:
                    _note(merged, end, outcome)
        return merged


def alignments(
    targets: Sequence[TargetNode] | TargetNode, sequence: SourceNode, solve: Solve
) -> list[Outcome]:
    """The ways to use all of both, for several fields or for the items of a Vec; two at most."""
    found: _Ends = {}
    for order in (_USED, _DECLARED, _NUMBERED):
        if order == _NUMBERED and found:
            break
        parser = _Parser(sequence, solve, order)
        ends = (
            parser.inside(targets, 0) if isinstance(targets, TargetNode) else parser.run(targets, 0)
        )
        for outcome in ends.get(parser.length, ()):
            _note(found, 0, outcome)
    return found.get(0, [])
