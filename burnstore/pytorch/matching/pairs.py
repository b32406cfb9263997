"""From a link between two layers to the pairs of their tensors."""

from dataclasses import replace

from ...checkpoint.types import Schema
from ...modules.kinds import CONV1D, NORM, Finding, for_columns
from ...schema.settings import COLUMNS, setting_at
from ...transforms.operations import WEIGHT_NORM
from ..align import Site
from ..evidence import ModelView
from ..judge import Judge
from ..port import NO_KIND, OWN_STRUCT, Pair
from .likeness import as_pointwise, squeezed
from .nodes import DIRECTION, GAIN, WEIGHT
from .outcomes import Link
from .roles import TOKENS
from .sources import Piece, SourceNode

_EITHER_WAY = Finding(
    None, "its model may use this bare matrix as it is, or transposed", ("Linear", CONV1D)
)


class PairMaker:
    def __init__(self, schema: Schema, view: ModelView) -> None:
        self._schema, self._view, self._judge = schema, view, Judge(view, schema)

    def pairs(self, link: Link) -> tuple[Pair, ...]:
        """Returns a pair for each tensor of the layer."""
        finding, is_guess = self._finding(link), link.is_weak or link.target.role_is_guessed
        pairs = []
        for own, piece in _pieces_for(link).items():
            name = link.target.fields[own]
            pair = Pair(name, piece.names, piece.steps, finding, link.reason, is_guess)
            if finding.stated and finding.kind and own == WEIGHT:
                pair = pair.with_kind(finding.kind)
            pairs.append(pair)
        return tuple(pairs)

    def _finding(self, link: Link) -> Finding:
        target, source = link.target, link.source
        if as_pointwise(target, source):
            return Finding(target.kind, "the schema says so")
        if ruled := self._rule_for(source):
            return ruled
        if source.rank == 2 and source.branch:
            if target.kind or (target.shapes and not target.is_bare):
                return self._matrix_finding(link)
            is_table = source.role in (TOKENS, "pos", "type")
            return NO_KIND if is_table else OWN_STRUCT
        if target.kind == "Linear":
            return _EITHER_WAY
        is_scale = target.fields.get(WEIGHT, "").endswith(".gamma")
        if not target.kind and is_scale and (source.is_norm or target.is_norm):
            return Finding(NORM, "the schema has a gamma")
        return Finding(target.kind, "the schema says so")

    def _rule_for(self, source: SourceNode) -> Finding | None:
        if source.branch and not (source.branch.derived or source.is_view):
            return self._view.rules.of(source.branch)
        if source.is_view and source.cells and source.branch:
            # Its parts have been turned to [out, in] already, whichever way they are stored.
            return None
        path, _, own_field = source.names[-1].rpartition(".")
        return self._view.rules.of_matrix(self._view.root.at(path), own_field)

    def _matrix_finding(self, link: Link) -> Finding:
        target, source = link.target, link.source
        assert source.branch
        if source.is_view or source.branch.derived or DIRECTION in source.pieces:
            if target.kind == "Embedding":
                return Finding("Embedding", "the schema says so")
            known, shape = target.shapes.get(WEIGHT), source.shape
            if known and shape[0] != shape[1]:
                return Finding(CONV1D if known == shape else "Linear", "the schema's shape says so")
            columns = setting_at(self._schema, COLUMNS, target.path, False)
            finding = for_columns(Finding("Linear", "the schema says so"), columns)
            return finding if finding.kind else self._view.rules.of(source.branch) or finding
        site = Site(source.branch, f"{target.path}.", False, target.kind, {WEIGHT: WEIGHT})
        finding = self._judge.of(site)
        if finding.kind is None and not finding.choices:
            return replace(finding, kind=target.kind)
        return replace(finding, guessed=False) if target.kind else finding


def _pieces_for(link: Link) -> dict[str, Piece]:
    """Returns the source's tensors, folded or reshaped as the target needs them."""
    target, pieces = link.target, dict(link.source.pieces)
    if DIRECTION in pieces and DIRECTION not in target.fields:
        gain, direction = pieces.pop(GAIN), pieces.pop(DIRECTION)
        pieces[WEIGHT] = Piece(gain.names + direction.names, direction.shape, (WEIGHT_NORM,))
    if pointwise := as_pointwise(target, link.source):
        steps = (*pieces[WEIGHT].steps, f"reshape {' '.join(map(str, pointwise))}")
        pieces[WEIGHT] = pieces[WEIGHT]._replace(steps=steps)
    if target.is_bare and (piece := pieces.get(WEIGHT)):
        shape = target.shapes.get(WEIGHT) or squeezed(piece.shape, target.rank) or ()
        if shape != piece.shape:
            step = f"reshape {' '.join(map(str, shape))}"
            pieces[WEIGHT] = piece._replace(steps=(*piece.steps, step))
    return pieces
