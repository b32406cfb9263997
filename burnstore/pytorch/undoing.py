"""Running recipes backwards, which is the only way from Burn's layout to PyTorch's."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from math import prod
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.recipes import PlainForm, Recipe
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape, burn_shape
from ..core.errors import ConversionError
from ..core.payloads import Payload, same_bytes
from ..transforms.operations import (
    WEIGHT_NORM,
    Add,
    Reshape,
    Rows,
    computes,
    inverse_of,
    join_rows,
    move_of,
)
from ..transforms.plan import Move, Operation, Term, Transpose, build_tensor
from .port import WEIGHT_NORMS

_FOLDED = "a weight norm stays folded, so these are plain weights: {tensors}"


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
    return ConversionError(
        f"its import cannot be undone: {cause}",
        tensor=name,
        hint="Leave the tensor out, or take it from the original checkpoint",
    )


def _rehearse(tensor: TensorSnapshot, recipe: Recipe) -> tuple[Move, list[Shape]]:
    """Returns the recipe's move, and the shape before each operation and after the last.

    A recipe comes from a file, so it is run on tensors without data before any of it is inverted.
    """
    blanks = {}
    for name, shape in recipe.sources:
        blanks[name] = TensorSnapshot(name, tensor.dtype, shape, Payload())
        blanks[name].data.nbytes = prod(shape) * max(tensor.dtype.itemsize, 1)
    try:
        move = move_of(tensor.name, [name for name, _ in recipe.sources], recipe.steps)
        stages = [build_tensor(move._replace(operations=(), computes=False), blanks)]
        for operation in move.operations:
            stages.append(operation.apply(stages[-1]))
    except ConversionError as error:
        raise _cannot(tensor.name, error.cause) from None
    return move, [stage.shape for stage in stages]


def _plain_piece(tensor: TensorSnapshot, plain: PlainForm) -> _Piece:
    shape = tensor.shape[::-1] if plain.transposed else tensor.shape
    rows = shape[0] if shape else 1
    term = Term(tensor.name, (Transpose(),) if plain.transposed else ())
    start = rows * plain.part
    return _Piece(plain.source, start, start + rows, rows * plain.parts, term, ())


def _pieces(tensor: TensorSnapshot, recipe: Recipe, checkpoint: Checkpoint) -> Iterator[_Piece]:
    if plain := recipe.plain_form():  # nearly every recipe, so it is spared the rehearsal
        yield _plain_piece(tensor, plain)
        return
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
            checkpoint.notices.reasons.append(
                f"{sources[0][0]}: subtracting the constant again may round the values"
            )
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


def keep_apart(recipe: Recipe, tensor: TensorSnapshot, name: str) -> Recipe:
    """Returns a recipe from the tensor `name`, which is already split or joined.

    Undoing it gives PyTorch's layout and order of rows, and leaves the tensor one of its own.
    """
    if plain := recipe.plain_form():
        return PlainForm(name, plain.transposed).recipe(tensor.shape)
    move, shapes = _rehearse(tensor, recipe)
    splits = [at for at, operation in enumerate(move.operations, 1) if isinstance(operation, Rows)]
    done = max(splits, default=0)
    return Recipe(
        ((name, shapes[done]),), recipe.steps[len(recipe.steps) - len(shapes) + 1 + done :]
    )


def _pieces_by_source(
    checkpoint: Checkpoint, recipes: Mapping[str, Recipe]
) -> dict[str, list[_Piece]]:
    pieces_of: dict[str, list[_Piece]] = {}
    for name, tensor in checkpoint.items():
        if name in recipes:
            for piece in _pieces(tensor, recipes[name], checkpoint):
                pieces_of.setdefault(piece.source, []).append(piece)
    for pieces in pieces_of.values():
        # Of several copies, a whole one comes first, and then the one that went through least.
        pieces.sort(key=lambda p: (p.start, p.rows - p.stop, len(p.term.operations)))
    return pieces_of


def find_diverged_copies(
    checkpoint: Checkpoint, recipes: Mapping[str, Recipe]
) -> Iterator[tuple[str, str, str]]:
    """Yields each source with two tensors that were made of the same rows of it, and now differ.

    It reads those tensors.
    """

    def rows_of(piece: _Piece, start: int, stop: int) -> Payload:
        is_whole = (start, stop) == (piece.start, piece.stop)
        taking = () if is_whole else (Rows(start - piece.start, stop - piece.start),)
        move = Move(piece.source, (piece.term,), None, taking, computes(piece.term.operations))
        return build_tensor(move, checkpoint).data

    uses = Counter(name for recipe in recipes.values() for name, _ in recipe.sources)
    sharing = {
        name: recipe
        for name, recipe in recipes.items()
        if len(recipe.sources) != 1 or uses[recipe.sources[0][0]] > 1
    }
    for source, pieces in _pieces_by_source(checkpoint, sharing).items():
        widest = pieces[0]
        for piece in pieces[1:]:
            rows = piece.start, min(piece.stop, widest.stop)
            overlaps = rows[0] < rows[1] and piece.finish == widest.finish
            if overlaps and not same_bytes(rows_of(widest, *rows), rows_of(piece, *rows)):
                yield source, widest.term.name, piece.term.name
            widest = max(widest, piece, key=lambda each: each.stop)


def undo_recipes(
    checkpoint: Checkpoint, recipes: Mapping[str, Recipe]
) -> tuple[list[Move], dict[str, list[str]]]:
    """Returns the moves that give back the sources, in the order of the checkpoint.

    Also returns the sources that lack some rows, each with the tensors that hold the others.
    """
    moves, incomplete = [], {}
    for source, pieces in _pieces_by_source(checkpoint, recipes).items():
        first, terms, done = pieces[0], [], 0
        for piece in pieces:
            if (piece.start, piece.rows, piece.finish) == (done, first.rows, first.finish):
                terms.append(piece.term)
                done = piece.stop
        if done != first.rows:
            incomplete[source] = [piece.term.name for piece in pieces]
            continue
        operations = chain(first.finish, *(term.operations for term in terms))
        merge = join_rows if len(terms) > 1 else None
        moves.append(Move(source, tuple(terms), merge, first.finish, computes(operations)))
    return moves, incomplete
