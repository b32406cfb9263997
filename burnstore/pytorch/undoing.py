"""Taking a port back, by the recipes that its output remembers."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Recipe
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape, burn_shape
from ..core.errors import ConversionError
from ..core.payloads import Payload
from ..transforms.operations import WEIGHT_NORM, Add, Reshape, Rows, inverse_of, join_rows, move_of
from ..transforms.plan import Move, Operation, Term, build_tensor
from .port import WEIGHT_NORMS

_FOLDED = "a weight norm stays folded, so these are plain weights: {tensors}"
_ROUNDED = "a constant was added and is now taken away, which may round: {tensors}"


class _Piece(NamedTuple):
    """Rows `start` to `stop` of a source that has `rows` in all, and how to get them back."""

    source: str
    start: int
    stop: int
    rows: int
    term: Term
    finish: tuple[Operation, ...]
    """What was done before the split, backwards."""


def _cannot(name: str, cause: str) -> ConversionError:
    return ConversionError(f"its plan cannot be undone: {cause}", tensor=name, hint="Drop --fuse")


def _rehearse(tensor: TensorSnapshot, recipe: Recipe) -> tuple[Move, list[Shape]]:
    """The recipe's move, and the shape before each operation and after the last.

    A recipe comes from a file, so it is run on tensors without data before any of it is inverted.
    """
    blanks = {}
    for name, shape in recipe.sources:
        blanks[name] = TensorSnapshot(name, tensor.dtype, shape, Payload())
        blanks[name].data.nbytes = prod(shape) * max(tensor.dtype.itemsize, 1)
    try:
        move = move_of(tensor.name, [name for name, _ in recipe.sources], recipe.steps)
        stages = [build_tensor(move._replace(operations=()), blanks)]
        for operation in move.operations:
            stages.append(operation.apply(stages[-1]))
    except ConversionError as error:
        raise _cannot(tensor.name, error.cause) from None
    return move, [stage.shape for stage in stages]


def _pieces(tensor: TensorSnapshot, recipe: Recipe, checkpoint: Checkpoint) -> Iterator[_Piece]:
    move, shapes = _rehearse(tensor, recipe)
    sources, taken, back = recipe.sources, None, list[Operation]()
    if WEIGHT_NORM in recipe.steps:
        gain = sources[0][0]
        ending = next((each for each, _ in WEIGHT_NORMS if gain.endswith(each)), "")
        sources = ((f"{gain.removesuffix(ending)}weight" if ending else gain, shapes[0]),)
        checkpoint.notices.tally(_FOLDED, sources[0][0])
    finish: tuple[Operation, ...] = ()
    for operation, before in zip(move.operations, shapes, strict=False):
        if inverse := inverse_of(operation, before):
            back.insert(0, inverse)
        elif isinstance(operation, Rows) and not (taken or sources[1:]):
            taken, finish, back = (operation.start, operation.stop, before[0]), (*back,), []
        else:
            raise _cannot(tensor.name, "it was split twice, or joined and then split")
        if isinstance(operation, Add):
            checkpoint.notices.tally(_ROUNDED, sources[0][0])
    planned = shapes[-1]
    if tensor.shape not in (planned, burn_shape(planned)):
        raise _cannot(tensor.name, f"the plan gave it the shape {list(planned)}")
    if tensor.shape != planned:  # Burn has no tensor of rank 0
        back.insert(0, Reshape(()))
    start = 0
    for name, shape in sources:
        rows = shape[0] if shape else 1
        own = [Rows(start, start + rows)] if sources[1:] else []
        yield _Piece(name, *(taken or (0, rows, rows)), Term(tensor.name, (*back, *own)), finish)
        start += rows


def undoing_moves(checkpoint: Checkpoint) -> tuple[list[Move], set[str]]:
    """The moves that give back the sources, and the names of the tensors that they stand for."""
    recipes = {
        name: entry.recipe
        for name, entry in (checkpoint.history or {}).items()
        if entry.recipe and name in checkpoint
    }
    groups: dict[str, list[_Piece]] = {}
    for name, recipe in recipes.items():
        for piece in _pieces(checkpoint[name], recipe, checkpoint):
            groups.setdefault(piece.source, []).append(piece)
    moves = []
    for source, pieces in groups.items():
        # Of several copies, a whole one, and then the one that went through least.
        pieces.sort(key=lambda p: (p.start, p.rows - p.stop, len(p.term.operations)))
        terms, done = [], 0
        for piece in pieces:
            if (piece.start, piece.finish) == (done, pieces[0].finish):
                terms.append(piece.term)
                done = piece.stop
        if done != pieces[0].rows:
            raise _cannot(source, f"no tensor here holds its row {done}")
        moves.append(Move(source, tuple(terms), join_rows if terms[1:] else None, pieces[0].finish))
    return moves, set(recipes)
