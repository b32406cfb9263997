"""Pairing the parts of two modules: the surest pairs first, and none while a rival is as good."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ...core.dtypes import Shape
from ...core.names import is_index
from .generated import link_in_order
from .likeness import Likeness, compare, has_same_name
from .nodes import Form
from .outcomes import Gap, Link, Outcome
from .sequences import Solve, alignments
from .sources import SourceNode
from .targets import TargetNode

_MOST_CHOICES = 4


def runs_backwards(items: SourceNode) -> bool:
    """Whether the widths of a list's items chain only from the last to the first."""
    shapes = [
        [u.shape for u in each.units() if len(u.shape) > 1 and not u.is_bare]
        for each in items.children
    ]

    def chains(order: list[list[Shape]]) -> bool:
        # A gated activation halves the width between two layers.
        return all(
            {s[0] for s in one} & {s[1] * by for s in other for by in (1, 2)}
            for one, other in pairwise(order)
        )

    return not chains(shapes) and chains(shapes[::-1])


def _namesakes(
    ours: list[TargetNode], theirs: list[SourceNode]
) -> Iterator[tuple[TargetNode, SourceNode]]:
    """Yields the modules that share a name with just one other: to the letter, and then loosely."""
    spelled: dict[str, list[SourceNode]] = {}
    for source in theirs:
        spelled.setdefault(source.name, []).append(source)
    names, paired = Counter(each.name for each in ours), set[object]()
    for target in ours:
        same = spelled.get(target.name, [])
        if len(same) == names[target.name] == 1 and has_same_name(target, same[0]):
            paired |= {target, same[0]}
            yield target, same[0]
    alike: dict[object, list[SourceNode]] = {}
    for source in theirs:
        if source not in paired:
            for key in _name_keys(source):
                alike.setdefault(key, []).append(source)
    pairs = {
        (target, source): None
        for target in ours
        if target not in paired
        for key in _name_keys(target)
        for source in alike.get(key, ())
        if has_same_name(target, source)
    }
    counts = Counter(node for pair in pairs for node in pair)
    yield from (pair for pair in pairs if counts[pair[0]] == counts[pair[1]] == 1)


def _name_keys(node: TargetNode | SourceNode) -> tuple[object, ...]:
    """Two modules that have the same name share one of these."""
    return (node.words, node.numbers), (node.words, node.family[node.numbers])


def _is_repeated(link: Link, top: TargetNode) -> bool:
    return any(each.form is not Form.GROUP for each in link.target.lineage[len(top.lineage) : -1])


class _Edge(NamedTuple):
    target: TargetNode
    source: SourceNode
    likeness: Likeness


class PairingPool:
    """The contents of two modules, however differently each nests them."""

    def __init__(
        self, target: TargetNode, source: SourceNode, solve: Solve, keeps_order: bool
    ) -> None:
        self._target, self._source = target, source
        self._solve, self._keeps_order = solve, keeps_order
        self._depths = len(target.lineage), len(source.lineage)
        self._outcome = Outcome()
        self._filled: set[TargetNode] = set()
        self._begun: set[TargetNode] = set()
        self._taken: set[tuple[str, int]] = set()
        self._rivals: dict[TargetNode, list[SourceNode]] = {}
        self._wishes: dict[TargetNode, SourceNode | bool | None] = {}
        self._orders: dict[TargetNode, list[Outcome]] = {}

    def settle(self, order_first: bool = False) -> Outcome:
        if order_first:
            self._pair_in_order()
        self._pair_namesakes()
        self._pair_best(Form.LIST, Form.CHOICE)
        self._pair_in_order()
        self._pair_best(Form.UNIT)
        if self._pair_in_order():
            self._pair_best(Form.UNIT)
        if self._pair_around_gaps():
            self._pair_best(Form.UNIT)
            self._pair_in_order()
        self._pair_generated()
        self._pair_nearest()
        self._note_gaps(self._target)
        free = (unit for unit in self._source.units() if not unit.cells <= self._taken)
        self._outcome.unused += free
        return self._outcome

    def _take(self, target: TargetNode, source: SourceNode, outcome: Outcome) -> None:
        self._outcome.add(outcome)
        self._filled.add(target)
        self._begun.update(target.lineage)
        self._taken |= source.cells

    def _targets(self, node: TargetNode | None = None) -> Iterator[TargetNode]:
        """What is still open, outermost first. Vecs and enums are not entered."""
        node = node or self._target
        if node in self._filled:
            return
        if node not in self._begun and (node is not self._target or node.form is Form.UNIT):
            yield node
        if node.form is Form.GROUP:
            for child in node.children:
                yield from self._targets(child)

    def _sources(self, into_lists: bool, node: SourceNode | None = None) -> Iterator[SourceNode]:
        """What is still free, outermost first, with the other views of it."""
        node = node or self._source
        is_top = node is self._source
        if node.cells.isdisjoint(self._taken) and (not is_top or node.form is not Form.GROUP):
            yield node
        if node.form is not Form.LIST or into_lists or len(node.children) == 1:
            for child in node.children:
                if not child.cells <= self._taken:
                    yield from self._sources(into_lists, child)
            yield from (view for view in node.views if view.cells.isdisjoint(self._taken))

    def _is_free(self, target: TargetNode, source: SourceNode) -> bool:
        is_open = target not in self._begun and self._filled.isdisjoint(target.lineage)
        return is_open and source.cells.isdisjoint(self._taken)

    def _pair_namesakes(self) -> None:
        """Modules of one name that fit each other wholly: siblings first, and then any."""
        ours, theirs = self._target.children, self._source.children
        if [each.name for each in ours] != [each.name for each in theirs]:
            ours = [each for each in ours if not is_index(each.name)]
        for is_deep in (False, True):
            if is_deep:
                self._pair_alike_blocks()
                ours = [t for t in self._targets() if t.children and not is_index(t.name)]
                theirs = [s for s in self._sources(False) if s.children and not s.is_view]
            for target, source in _namesakes(ours, theirs):
                if not self._is_free(target, source):
                    continue
                if is_deep and not compare(target, source, self._depths):
                    continue
                if (outcome := self._solve(target, source)).is_clean:
                    self._take(target, source, outcome)

    def _pair_alike_blocks(self) -> None:
        """Siblings that fit each other wholly, and whose names differ as `mid` and `mid_block`."""
        sides: dict[object, tuple[list[TargetNode], list[SourceNode]]] = {}
        for target in self._target.children:
            sides.setdefault((target.own, target.numbers), ([], []))[0].append(target)
        for source in self._source.children:
            sides.setdefault((source.own, source.numbers), ([], []))[1].append(source)
        for ours, theirs in sides.values():
            if len(ours) == len(theirs) == 1 and ours[0].own and ours[0].form is Form.GROUP:
                target, source = ours[0], theirs[0]
                if self._is_free(target, source) and self._solve(target, source).is_clean:
                    self._take(target, source, self._solve(target, source))

    def _pair_around_gaps(self) -> bool:
        """Two modules of one name keep the pairs within them, although something there is amiss."""
        count = len(self._outcome.links)
        ours = [each for each in self._target.children if each.form is Form.GROUP]
        theirs = [each for each in self._source.children if each.form is not Form.UNIT]
        for target, source in _namesakes(ours, theirs):
            if target in self._filled or is_index(target.name):
                continue
            for link in self._solve(target, source).links:
                if self._is_free(link.target, link.source) and not _is_repeated(link, target):
                    self._take(link.target, link.source, Outcome([link]))
        return len(self._outcome.links) > count

    def _pair_generated(self) -> None:
        if self._keeps_order and not self._target.parent:
            fields = [each for each in self._target.children if each not in self._begun]
            layers = [each for each in self._source.units() if each.cells.isdisjoint(self._taken)]
            for link in link_in_order(fields, layers):
                self._take(link.target, link.source, Outcome([link]))

    def _edges(self, forms: tuple[Form, ...]) -> list[_Edge]:
        targets = [each for each in self._targets() if each.form in forms]
        sources = list(self._sources(Form.UNIT in forms)) if targets else []
        edges: list[_Edge] = []
        for target in targets:
            seen = set()
            for source in sources:
                if not (likeness := compare(target, source, self._depths)):
                    continue
                if target.form is not Form.UNIT:
                    outcome = self._solve(target, source)
                    if not outcome.is_clean or outcome.meaning in seen:
                        continue
                    seen.add(outcome.meaning)
                edges.append(_Edge(target, source, likeness))
        return edges

    def _is_optional(self, target: TargetNode) -> bool:
        """Whether it may stay empty, as far as this pool has seen."""
        below = target.lineage[self._depths[0] :]
        return any(each.is_optional and each not in self._begun for each in below)

    def _is_believable(self, edge: _Edge, is_alone: bool) -> bool:
        """Whether a pair that has no rival may stand."""
        target, source, likeness = edge
        if not source.cells:  # a tied copy, which only a field that must be filled takes
            return not self._is_optional(target)
        if likeness.is_named:
            return True
        if self._is_optional(target):
            optional = (each for each in target.lineage[self._depths[0] :] if each.is_optional)
            return any(each.own & source.all_words for each in optional)
        if target.form is not Form.UNIT or self._target.form is Form.UNIT:
            return is_alone or likeness.score > 0
        if target.is_bare or source.is_bare:
            return is_alone and self._target.parent is not None and len(self._source.cells) == 1
        if any(each.numbers and len(each.family) > 1 for each in (target, source)):
            return False
        if target.own and source.own:  # strangers: an unused layer may stand where one is absent
            return is_alone and (source.rank != 2 or source.is_in_list)
        return is_alone or likeness.score > 0

    def _pair_best(self, *forms: Form) -> None:
        edges = self._edges(forms)
        while edges:
            near: dict[object, list[_Edge]] = {}
            for edge in edges:
                for key in (edge.target, *(edge.source.cells or [edge.source])):
                    near.setdefault(key, []).append(edge)
            sure = [edge for edge in edges if self._is_sure(edge, near)]
            for target, source, likeness in sure:
                if self._is_free(target, source) and target.form is Form.UNIT:
                    link = Link(target, source, likeness.reason, not likeness.is_named)
                    self._take(target, source, Outcome([link]))
                elif self._is_free(target, source):
                    self._take(target, source, self._solve(target, source))
            taken = {edge.source for edge in sure}
            edges = [
                e for e in edges if self._is_free(e.target, e.source) and e.source not in taken
            ]
            if not sure:
                break
        self._rivals |= {edge.target: [] for edge in edges}
        for edge in sorted(edges, key=lambda edge: -edge.likeness.score):
            self._rivals[edge.target].append(edge.source)

    def _is_sure(self, edge: _Edge, near: dict[object, list[_Edge]]) -> bool:
        score, is_alone = edge.likeness.score, True
        for key in (edge.target, *(edge.source.cells or [edge.source])):
            for other in near[key]:
                if other is edge:
                    continue
                if other.likeness.score > score:
                    return False
                # A field that must be filled comes before one that may stay empty.
                if self._is_optional(other.target) and not self._is_optional(edge.target):
                    continue
                if other.likeness.score == score:
                    return False
                is_alone = False
        return self._is_believable(edge, is_alone)

    def _pair_in_order(self) -> bool:
        """Gives each Sequential the fields that have nowhere better to look."""
        free = [each for each in self._sources(False) if each.form is not Form.GROUP]
        homes = [each for each in free if not each.is_view]
        homes = [e for e in homes if not any(up in homes for up in e.lineage[:-1])]
        progress = False
        self._wishes.clear()
        for sequence in (each for each in homes if each.form is Form.LIST):
            fields = list(self._fields_for(sequence, homes, self._target))
            is_apt = fields and not runs_backwards(sequence)
            found = alignments(fields, sequence, self._solve) if is_apt else []
            if len(found) == 1 and sequence.cells.isdisjoint(self._taken):
                for field in fields:
                    self._take(field, sequence, Outcome())
                self._outcome.add(found[0])
                progress = True
            elif found:
                self._orders[fields[0]] = found
        return progress

    def _fields_for(
        self, sequence: SourceNode, homes: list[SourceNode], node: TargetNode
    ) -> Iterator[TargetNode]:
        if node in self._filled:
            return
        is_inner = node is not self._target or node.form is Form.UNIT
        if is_inner and node not in self._begun:
            for unit in node.sample:
                if unit not in self._wishes:
                    self._wishes[unit] = self._home_of(unit, homes)
            wishes = {self._wishes[unit] for unit in node.sample}
            if wishes - {None} == {sequence} or homes == [sequence] == [self._source]:
                yield node
                return
        if node.form is Form.GROUP:
            for child in node.children:
                yield from self._fields_for(sequence, homes, child)

    def _home_of(self, unit: TargetNode, homes: list[SourceNode]) -> SourceNode | bool | None:
        """The one home that suits a unit best; False if several do, and None if none does."""
        scores = {}
        for home in homes:
            likenesses = (compare(unit, each, self._depths) for each in home.units())
            if found := [each.score for each in likenesses if each]:
                scores[home] = max(found)
        best = [home for home, score in scores.items() if score == max(scores.values())]
        return None if not best else len(best) == 1 and best[0]

    def _pair_nearest(self) -> None:
        """A Vec or an enum that nothing fits wholly takes what fits best, to say what is amiss."""
        for target in [each for each in self._targets() if each.form in (Form.LIST, Form.CHOICE)]:
            sources = [
                s for s in self._sources(False) if s.cells and compare(target, s, self._depths)
            ]
            named = [each for each in sources if has_same_name(target, each)]
            if self._rivals.get(target) or (self._is_optional(target) and not named):
                continue
            trials = [(source, self._solve(target, source)) for source in named or sources]
            trials = [
                (s, each) for s, each in trials if each.links or any(g.cause for g in each.gaps)
            ]
            if trials:
                source, outcome = max(trials, key=lambda pair: pair[1].merit[1:])
                doubted = outcome.gaps or outcome.strays or outcome.unused
                if doubted and (outcome.gaps or outcome.strays or named):
                    self._take(target, source, outcome)

    def _note_gaps(self, node: TargetNode) -> None:
        if node in self._filled:
            return
        is_top, rivals = node is self._target, self._rivals.get(node, [])
        may_be_empty = node.is_optional and not is_top and node not in self._begun
        may_be_empty |= (
            not rivals
            and node.form is not Form.GROUP
            and not is_top
            and (
                (node.form is Form.LIST and not node.length)
                or (node.form is Form.UNIT and not node.required)
            )
        )
        if may_be_empty:
            self._outcome.empty.append(node)
        elif node in self._orders:
            choices = tuple(tuple(each.links) for each in self._orders[node])
            self._outcome.gaps.append(Gap(node, choices, "a Sequential fits here in several ways"))
        elif node.form is Form.GROUP:
            for child in node.children:
                self._note_gaps(child)
        else:
            free = [each for each in rivals if each.cells.isdisjoint(self._taken)]
            links = (self._solve(node, each).links for each in free[:_MOST_CHOICES])
            self._outcome.gaps.append(Gap(node, tuple(map(tuple, links))))
