"""The checkpoint as the matcher sees it, with the layers that joining and splitting could make."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...checkpoint.recipes import split_steps
from ...core.dtypes import Shape, burn_shape
from ...core.errors import ConversionError
from ...core.names import is_index
from ...modules.clues import Clues, why_dropped
from ...modules.kinds import CONV1D
from ...modules.tree import Branch, Leaf
from ..conventions import Conventions, FusedRows
from ..fused import burn_forms
from .nodes import BIAS, DIRECTION, GAIN, WEIGHT, Form, MatchNode, unit_fields
from .roles import HEAD, TOKENS, assign_roles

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
    layouts: tuple["SourceNode", ...] = ()
    """For a part of a fused layer whose layout is not known, what it would be in each."""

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

    def leave_out(self, names: Container[str]) -> None:
        """Forgets a bias, or the like, that a plan drops."""
        for own, piece in list(self.pieces.items()):
            if own not in (WEIGHT, GAIN, DIRECTION) and piece.names[0] in names:
                del self.pieces[own]

    def settle(self, gone: set["SourceNode"]) -> bool:
        """Takes these nodes out from below it, and returns whether that leaves it empty."""
        before = self.cells
        emptied = {each for each in self.children if each.settle(gone) or each in gone}
        self.drop_children(emptied)
        del self.cells
        lost = before - self.cells
        for view in self.views:
            if view.form is Form.LIST:
                view.children = [each for each in view.children if each not in emptied]
                view.__dict__.pop("cells", None)
        self.views = [
            e for e in self.views if (e.pieces or e.children) and lost.isdisjoint(e.cells)
        ]
        return bool(emptied) and not self.children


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
        self._all_units = list(self.root.units())
        """These stay, whatever a plan settles."""

    def tied_head(self) -> SourceNode | None:
        """Returns the table of tokens as the head that a tied model's file leaves out."""
        units = self._all_units
        tables = [each for each in units if each.role == TOKENS and each.rank == 2 and each.branch]
        if len(tables) > 1:
            tables = [each for each in tables if "dec" in each.all_words]
        if len(tables) != 1:
            return None
        [table] = tables
        if any(
            each.rank == 2 and each.shape == table.shape and each.role == HEAD for each in units
        ):
            return None
        head = view_of(table, self.root, HEAD, table.pieces, frozenset())
        head.name = "lm_head"
        return head

    def detach(self, nodes: Iterable[SourceNode]) -> None:
        self.root.settle(set(nodes))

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
        families: dict[frozenset[str], list[SourceNode]] = {}
        for each in sorted(numbered, key=lambda each: each.numbers):
            families.setdefault(each.words, []).append(each)
        for items in families.values():
            name = items[0].name.rstrip("0123456789")
            node.views.append(SourceNode(name, items[0].path, node, Form.LIST, items, is_view=True))

    def _split(self, node: SourceNode, layer: SourceNode) -> list[SourceNode]:
        """Returns the parts of a fused layer, as its family lays them out or as most do."""
        roles, shape = tuple((layer.role or "").split()), layer.shape
        rows, columns = shape[::-1] if layer.kind == CONV1D else (*shape, 0)[:2]
        conventions = Conventions(self._config, layer.path)
        known = conventions.fused_layout(roles, rows, columns)
        if layer.branch and layer.branch.derived and not rows % len(roles):
            known = FusedRows(roles, (rows // len(roles),) * len(roles))  # PyTorch's own attention
        layouts = [known] if known else conventions.usual_layouts(roles, rows, columns)
        if not layouts:
            return []
        layer.own_cells = frozenset((layer.path, at) for at in range(len(roles)))
        parts = []
        for at, role in enumerate(roles):
            cells = frozenset({(layer.path, at)})
            ways = [view_of(layer, node, role, _part(layer, role, e), cells) for e in layouts]
            if not known:
                ways[0].layouts = tuple(ways)
            parts.append(ways[0])
        return parts


def _part(layer: SourceNode, role: str, layout: FusedRows) -> dict[str, Piece]:
    pieces, rows = {}, layout.rows[layout.parts.index(role)]
    for own, piece in layer.pieces.items():
        turn = ("transpose",) * (layer.kind == CONV1D and own == WEIGHT)
        rest = piece.shape[::-1][1:] if turn else piece.shape[1:]
        pieces[own] = Piece(piece.names, (rows, *rest), (*turn, *layout.steps_for(role)))
    return pieces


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
