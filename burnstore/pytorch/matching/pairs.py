"""From a pair of layers to the tensors that it makes."""

from dataclasses import replace

from ...checkpoint.types import Schema
from ...modules.clues import Clues
from ...modules.rules import CONV1D, NORM, Finding, Rules, for_columns
from ...schema.settings import COLUMNS, setting_at
from ...transforms.operations import TRANSPOSE, WEIGHT_NORM
from ..align import Site
from ..by_name import Judge
from ..config import EVERY_NORM
from ..port import Entry, Question
from .likeness import squeezed
from .nodes import DIRECTION, GAIN, WEIGHT
from .outcomes import Link
from .roles import TOKENS
from .sources import Piece

_LAYOUT = "nothing tells whether this matrix is wanted as PyTorch has it, or transposed"
_LESS_ONE = (
    "this model stores a norm's scale less 1, and nothing shows whether the Rust code adds the 1"
)


class EntryMaker:
    def __init__(self, schema: Schema, clues: Clues, rules: Rules, less_one: str | None) -> None:
        self._schema, self._rules, self._judge = schema, rules, Judge(clues, rules, schema)
        self._less_one = less_one

    def readings(self, link: Link) -> tuple[list[tuple[Entry, ...]], str]:
        """Each way to make the layer's tensors, and the question if there are several."""
        target, source = link.target, link.source
        pieces = dict(source.pieces)
        if DIRECTION in pieces and DIRECTION not in target.fields:
            gain, direction = pieces.pop(GAIN), pieces.pop(DIRECTION)
            pieces[WEIGHT] = Piece(gain.names + direction.names, direction.shape, (WEIGHT_NORM,))
        if target.is_bare and (piece := pieces.get(WEIGHT)):
            shape = target.shapes.get(WEIGHT) or squeezed(piece.shape, target.rank) or ()
            if shape != piece.shape:
                step = f"reshape {' '.join(map(str, shape))}"
                pieces[WEIGHT] = piece._replace(steps=(*piece.steps, step))
        kinds: list[str | None] = [target.kind]
        extras: list[tuple[str, ...]] = [()]
        question = _LAYOUT
        if source.rank == 2 and source.branch and WEIGHT in pieces:
            if target.kind or (target.shapes and not target.is_bare):
                finding = self._finding(link)
                kinds = [finding.kind] if finding.kind else list(finding.choices)
            elif self._is_linear(link):
                extras = [(), (TRANSPOSE,)]
        elif target.kind == "Linear":  # a bare matrix, which its model may use either way round
            kinds = ["Linear", CONV1D]
        elif source.is_norm or target.is_norm:
            if not target.kind and target.fields.get(WEIGHT, "").endswith(".gamma"):
                kinds = [NORM]
            if self._less_one and len(pieces) == 1:
                extras, question = self._additions(link), _LESS_ONE
        return [
            tuple(
                Entry(target.fields[own], piece.names, steps, kind, link.reason)
                for own, piece in pieces.items()
                for steps in [piece.steps + extra * (own == WEIGHT)]
            )
            for kind in kinds
            for extra in extras
        ], question

    def _is_linear(self, link: Link) -> bool:
        """Whether a matrix that goes to no built-in may be one that the author has turned."""
        source = link.source
        ruled = source.branch and self._rules.of(source.branch)
        is_table = source.kind == "Embedding" or source.role in (TOKENS, "pos", "type")
        owners = (each.type_name for each in link.target.lineage[-2:])
        field = link.target.fields[WEIGHT].rpartition(".")[2]
        is_shown = any((owner, field) in self._schema.usage.turned for owner in owners)
        return not (is_table or ruled or link.target.shapes or (is_shown and source.kind != CONV1D))

    def _finding(self, link: Link) -> Finding:
        target, source = link.target, link.source
        assert source.branch
        if source.is_view or source.branch.derived or DIRECTION in source.pieces:
            if target.kind == "Embedding":
                return Finding("Embedding", "")
            known, shape = target.shapes.get(WEIGHT), source.shape
            if known and shape[0] != shape[1]:
                return Finding(CONV1D if known == shape else "Linear", "")
            columns = setting_at(self._schema, COLUMNS, target.path, False)
            return for_columns(Finding("Linear", ""), columns)
        site = Site(source.branch, f"{target.path}.", False, target.kind, {WEIGHT: WEIGHT})
        finding = self._judge.of(site)
        return finding if finding.kind or finding.choices else replace(finding, kind=target.kind)

    def _additions(self, link: Link) -> list[tuple[str, ...]]:
        adding = self._schema.usage.adding_one
        if link.target.type_name in adding:
            return [()]
        is_plain = link.target.kind == link.target.type_name == "RmsNorm" and not adding
        return [("add 1",)] if is_plain and self._less_one == EVERY_NORM else [(), ("add 1",)]

    def entries(self, link: Link) -> list[Entry] | Question:
        readings, question = self.readings(link)
        if len(readings) == 1:
            return list(readings[0])
        return Question(question, link.target.path, tuple(readings))
