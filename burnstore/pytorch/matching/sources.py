"""The checkpoint as the matcher sees it, with the layers that joining and splitting could make."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from ...checkpoint.recipes import split_steps
from ...core.dtypes import Shape, burn_shape
from ...core.errors import ConversionError
from ...core.names import is_index
from ...modules.clues import Clues, why_dropped
from ...modules.kinds import CONV1D
from ...modules.tree import Branch, Leaf
from ...modules.vocabulary import is_interleaved
from ..config import head_counts
from ..fused import burn_forms
from .nodes import BIAS, DIRECTION, GAIN, WEIGHT, Form, MatchNode, unit_fields
from .roles import assign_roles

_JOINS = ("q k v", "k v", "q k", "gate up", "up gate")
_TABLES = ("freqs", "inv_freq", "freqs_cis", "cos_cached", "sin_cached")


class Piece(NamedTuple):
    """A tensor that the checkpoint has, or that steps make of its tensors."""

    names: tuple[str, ...]
    shape: Shape
    steps: tuple[str, ...] = ()


@dataclass(eq=False)
class SourceNode(MatchNode):
    pieces: dict[str, Piece] = field(default_factory=dict)
    branch: Branch | None = field(default=None, repr=False)
    """The module that shows its kind, unless it is bare."""
    kind: str | None = None
    views: list["SourceNode"] = field(default_factory=list, repr=False)
    """Other ways to see some of its children: joined, split, tied, or as a list."""
    own_cells: frozenset[tuple[str, int]] = frozenset()
    is_view: bool = False

    @cached_property
    def cells(self) -> frozenset[tuple[str, int]]:
        """The smallest parts that it covers. No part can go to two places."""
        return self.own_cells.union(*(child.cells for child in self.children))

    @property
    def shape(self) -> Shape:
        return (self.pieces.get(WEIGHT) or self.pieces[DIRECTION]).shape

    @property
    def names(self) -> list[str]:
        return [name for piece in self.pieces.values() for name in piece.names]


def _piece(leaf: Leaf) -> Piece:
    steps = split_steps(leaf.tensor.shape, leaf.part, leaf.parts)
    return Piece((leaf.tensor.name,), burn_shape(leaf.shape), steps)


class SourceTree:
    def __init__(self, root: Branch, clues: Clues, config: Mapping[str, Any]) -> None:
        self._clues, self._config = clues, config
        self.buffers: dict[str, str] = {}
        """What no model learns, and why it can be left out."""
        self.root = self._node(root, "", "", None)
        assign_roles(self.root, _odd_one_out)
        for node in list(self.root.walk()):
            self._add_views(node)

    def _node(self, branch: Branch, name: str, path: str, parent: SourceNode | None) -> SourceNode:
        if any(own.startswith("weight_ih") for own in branch.leaves):
            with suppress(ConversionError):
                branch = next(burn_forms(branch), branch)
        leaves, children = dict(branch.leaves), dict(branch.children)
        for own, leaf in branch.leaves.items():
            reason = "it is a rotary table" if own in _TABLES else why_dropped(branch, own, leaf)
            if reason:
                self.buffers[leaf.tensor.name] = reason
            if reason and own not in _TABLES:
                del leaves[own]
        inner = children.get("parametrizations")
        if inner and list(inner.children) == [WEIGHT]:
            originals = inner.children[WEIGHT].leaves
            if originals.keys() == {"original0", "original1"}:
                leaves |= {GAIN: originals["original0"], DIRECTION: originals["original1"]}
                del children["parametrizations"]
        node, dot = SourceNode(name, path, parent), f"{path}." * bool(path)
        fields = {
            role: leaves.pop(own)
            for role, own in unit_fields([*leaves], bool(children) or not parent).items()
        }
        if fields and parent and not (leaves or children):
            return self._unit(name, path, parent, fields, branch)
        node.children += [self._unit("", path, node, fields, branch)] if fields else []
        for stem in [own[:-7] for own in leaves if own.endswith("proj_weight")]:
            pair = {f: leaves.pop(f"{stem}_{f}") for f in (WEIGHT, BIAS) if f"{stem}_{f}" in leaves}
            fused = Branch(branch.prefix, pair, kind="Linear", parent=branch, derived=True)
            node.children.append(
                self._unit(stem.replace("in_", "qkv_"), dot + stem, node, pair, fused)
            )
        for own, leaf in leaves.items():
            node.children.append(self._unit(own, dot + own, node, {WEIGHT: leaf}, None))
        nodes = (self._node(child, own, dot + own, node) for own, child in children.items())
        node.children += (each for each in nodes if each.children or each.pieces)
        if node.children and all(is_index(each.name) for each in node.children):
            node.form = Form.LIST
            node.children.sort(key=lambda each: int(each.name))
        return node

    def _unit(
        self,
        name: str,
        path: str,
        parent: SourceNode,
        leaves: dict[str, Leaf],
        branch: Branch | None,
    ) -> SourceNode:
        pieces = {role: _piece(leaf) for role, leaf in leaves.items()}
        unit = SourceNode(
            name, path, parent, Form.UNIT, pieces=pieces, own_cells=frozenset({(path, 0)})
        )
        unit.ranks = {role: len(piece.shape) for role, piece in pieces.items()}
        if branch and DIRECTION in leaves:
            shown = {WEIGHT: leaves[DIRECTION], **{f: leaves[f] for f in leaves if f == BIAS}}
            branch = replace(branch, leaves=shown, children={})
            unit.kind = "Linear" if unit.rank == 2 else None
        unit.is_bare = not branch or (len(leaves) == 1 and WEIGHT not in branch.leaves)
        if branch and not unit.is_bare:
            unit.branch = branch
            unit.kind = unit.kind or branch.kind or self._clues.of(branch).kind
        return unit

    def _add_views(self, node: SourceNode) -> None:
        layers = [each for each in node.children if each.branch and WEIGHT in each.pieces]
        layers = [each for each in layers if each.role and not each.is_norm]
        by_role = {each.role: each for each in layers}
        for role in _JOINS:
            if len(by_role) == len(layers) and all(part in by_role for part in role.split()):
                node.views += _joined(node, role, [by_role[part] for part in role.split()])
        for layer in layers:
            if layer.role in _JOINS:
                node.views += self._split(node, layer)
        numbered = [each for each in node.children if len(each.numbers) == 1 < len(each.family)]
        for words in dict.fromkeys(each.words for each in numbered):
            items = sorted((e for e in numbered if e.words == words), key=lambda e: e.numbers)
            name = items[0].name.rstrip("0123456789")
            node.views.append(SourceNode(name, items[0].path, node, Form.LIST, items, is_view=True))

    def _split(self, node: SourceNode, layer: SourceNode) -> list[SourceNode]:
        """The parts of a fused layer, where its rows are known to be whole runs of each."""
        roles, shape = (layer.role or "").split(), layer.shape
        is_turned = layer.kind == CONV1D
        rows, columns = shape[::-1] if is_turned else (*shape, 0)[:2]
        heads, shared = head_counts(self._config) or (1, 1)
        weights = [heads if role == "q" else shared for role in roles]
        is_plain = "q" not in roles or heads != shared or rows == len(roles) * columns
        if (
            not is_plain
            or rows % sum(weights)
            or is_interleaved(layer.name)
            or "rotary_dim" in self._config
        ):
            return []
        edges = [0, *accumulate(rows // sum(weights) * each for each in weights)]
        layer.own_cells = frozenset((layer.path, at) for at in range(len(roles)))
        parts = []
        for at, role in enumerate(roles):
            step, pieces = f"split {edges[at]} {edges[at + 1]}", {}
            for own, piece in layer.pieces.items():
                turn = ("transpose",) * (is_turned and own == WEIGHT)
                rest = piece.shape[::-1][1:] if turn else piece.shape[1:]
                pieces[own] = Piece(piece.names, (edges[at + 1] - edges[at], *rest), (*turn, step))
            parts.append(view_of(layer, node, role, pieces, frozenset({(layer.path, at)})))
        return parts


def view_of(
    like: SourceNode, parent: SourceNode, role: str, pieces: dict[str, Piece], cells: frozenset[Any]
) -> SourceNode:
    view = SourceNode(role.replace(" ", "_"), like.path, parent, Form.UNIT, role=role, is_view=True)
    view.ranks = {own: len(piece.shape) for own, piece in pieces.items()}
    view.pieces, view.own_cells, view.branch = pieces, cells, like.branch
    view.kind = "Linear" if view.rank == 2 else like.kind
    return view


def _joined(node: SourceNode, role: str, parts: list[SourceNode]) -> list[SourceNode]:
    first = parts[0]
    outlines = {(p.kind == CONV1D, frozenset(p.pieces), p.shape[1:]) for p in parts}
    if outlines != {(False, frozenset(first.pieces), first.shape[1:])}:
        return []
    pieces = {}
    for own, piece in first.pieces.items():
        each = [part.pieces[own] for part in parts]
        shape = (sum(one.shape[0] for one in each), *piece.shape[1:])
        pieces[own] = Piece(tuple(one.names[0] for one in each), shape)
    return [view_of(first, node, role, pieces, frozenset().union(*(p.own_cells for p in parts)))]


def _odd_one_out(layers: list[SourceNode]) -> tuple[SourceNode | None, SourceNode | None]:
    """Of a gated feed-forward's three matrices, the one that leads back; shapes show no gate."""
    shapes = [each.shape for each in layers]
    odd = [each for each in layers if shapes.count(each.shape) == 1]
    return (odd[0] if len(odd) == 1 else None), None
