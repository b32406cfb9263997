"""Whether two modules could be one another, and how much speaks for it."""

from typing import NamedTuple

from ...core.dtypes import Shape
from ...modules.kinds import CONV1D
from ...modules.vocabulary import GENERIC, MARKS, OPPOSITES, OWN_OPPOSITES
from .nodes import BIAS, DIRECTION, GAIN, WEIGHT, Form, MatchNode
from .roles import LOOSE_ROLES
from .sources import SourceNode
from .targets import TargetNode

_CONVOLUTIONS = ("Conv1d", "Conv2d", "Conv3d")
_TRANSPOSED = ("deconv", "transpose", "convt", "convtr")
_IDENTICAL = 100
_ROLES = {"o": "attention's output", "token": "token table", "pos": "position table"}


class Likeness(NamedTuple):
    score: int
    reason: str
    is_named: bool
    """Whether their own names or roles agree, and not only the paths above them."""


def squeezed(shape: Shape, rank: int | None) -> Shape | None:
    """The one shape of that rank that dropping axes of size 1 can give."""
    found = {shape}
    for _ in range(len(shape) - (rank or len(shape))):
        found = {s[:at] + s[at + 1 :] for s in found for at, size in enumerate(s) if size == 1}
    return found.pop() if len(found) == 1 and len(shape) >= (rank or 0) else None


def as_pointwise(target: TargetNode, source: SourceNode) -> Shape | None:
    """The shape in which a Linear's matrix suits a 1x1 convolution, or that one's a Linear."""
    if source.is_bare or WEIGHT not in source.pieces or not target.rank:
        return None
    if target.kind in _CONVOLUTIONS and source.rank == 2 and source.kind == "Linear":
        return source.shape + (1,) * (target.rank - 2)
    is_pointwise = source.shape[2:] and set(source.shape[2:]) == {1}
    return source.shape[:2] if target.kind == "Linear" and is_pointwise else None


def suits(target: TargetNode, source: SourceNode) -> bool:
    """Whether the tensors of one layer fit another as they are, whatever the two are called."""
    is_alike = _suits_tensors(target, source) and _suits_kind(target, source)
    return is_alike and not as_pointwise(target, source)


def _suits_tensors(target: TargetNode, source: SourceNode) -> bool:
    shapes = {own: piece.shape for own, piece in source.pieces.items()}
    if DIRECTION in shapes and DIRECTION not in target.fields:
        shapes[WEIGHT] = shapes.pop(DIRECTION)
        del shapes[GAIN]
    if pointwise := as_pointwise(target, source):
        shapes[WEIGHT] = pointwise
    if not target.required <= shapes.keys() <= target.fields.keys():
        return False
    for own, shape in shapes.items():
        rank, known = target.ranks[own], target.shapes.get(own)
        if target.is_bare and known:
            if [size for size in known if size != 1] != [size for size in shape if size != 1]:
                return False
        elif target.is_bare:
            if not squeezed(shape, rank):
                return False
        elif rank not in (None, len(shape)) or (known and shape not in (known, known[::-1])):
            return False
    if BIAS not in shapes or not (target.kind or "").startswith("Conv"):
        return True
    weight, [bias] = source.shape, shapes[BIAS]
    return bias % (weight[1] or 1) == 0 if "Transpose" in str(target.kind) else bias == weight[0]


def _suits_kind(target: TargetNode, source: SourceNode) -> bool:
    if target.kind in _CONVOLUTIONS and not source.words.isdisjoint(_TRANSPOSED):
        return target.name == source.name
    if target.name == source.name:
        return True
    if (source.rank or 0) > 2:
        return target.is_bare == source.is_bare
    if source.rank != 2:
        return not (target.is_norm and source.is_bare and BIAS in source.names[0].split("."))
    if target.kind == "Embedding":
        return source.kind not in ("Linear", CONV1D)
    return target.kind != "Linear" or not (source.kind == "Embedding" or source.is_bare)


def _are_opposite(
    one: frozenset[str], other: frozenset[str], groups: tuple[frozenset[str], ...]
) -> bool:
    return any(one & each and other & each and not one & other & each for each in groups)


def _same_number(one: MatchNode, other: MatchNode) -> bool:
    """Numbers count from wherever their family does, if both families are whole."""
    if len(one.family) == len(other.family):
        return one.family[one.numbers] == other.family[other.numbers]
    return one.numbers == other.numbers


def has_same_name(one: MatchNode, other: MatchNode) -> bool:
    if one.name == other.name and not one.numbers:
        return bool(one.name)
    if not one.words or one.words != other.words or bool(one.numbers) != bool(other.numbers):
        return False
    return not one.numbers or _same_number(one, other)


def _shared_role(target: TargetNode, source: SourceNode) -> str | bool:
    """Their one role; False if they have different ones, and True if that is not known."""
    roles, is_same = {target.role, source.role}, has_same_name(target, source)
    if target.place and source.place:
        if target.place[1] == source.place[1] and min(target.place[0], source.place[0]) >= 0:
            turn = f"norm {target.place[0] + 1} of the layer's {target.place[1]}"
            return target.place == source.place and turn
        return is_same
    if (target.role_is_guessed or source.role_is_guessed) and target.numbers and source.numbers:
        return is_same
    if len(roles) == 1 and target.role:
        return f"the {_ROLES.get(target.role, target.role.replace(' ', ', '))}"
    if None not in roles or source.is_view:
        return False
    return is_same or all(role in (None, *LOOSE_ROLES) for role in roles)


def compare(target: TargetNode, source: SourceNode, depths: tuple[int, int]) -> Likeness | None:
    """None if they cannot be paired. The first `depths` steps of the paths are paired already."""
    role: str | bool = True
    if target.form is Form.UNIT:
        if source.form is not Form.UNIT or not _suits_tensors(target, source):
            return None
        if not (_suits_kind(target, source) and (role := _shared_role(target, source))):
            return None
    is_placed = isinstance(role, str) and bool(target.place)
    ours, theirs = target.all_words, source.all_words
    if (ours ^ theirs) & (MARKS - {"cross"} if is_placed else MARKS):
        return None
    if _are_opposite(ours, theirs, OPPOSITES[: 2 if is_placed else None]):
        return None
    own = target.words | target.hints, source.words | source.hints
    if role is True and _are_opposite(*own, OWN_OPPOSITES):
        return None
    paths = target.lineage[depths[0] :], source.lineage[depths[1] :]
    numbered = [[n for n in path[: None if role is True else -1] if n.numbers] for path in paths]
    if len(numbered[0]) == len(numbered[1]):
        counted = list(zip(*numbered, strict=True))
    else:
        counted = [(a, b) for a in numbered[0] for b in numbered[1] if a.words == b.words]
    if not all(_same_number(a, b) for a, b in counted):
        return None
    counted = [
        (a, b) for a, b in counted if a.words == b.words or len(a.family) == len(b.family) > 1
    ]
    words = [frozenset().union(*(each.words for each in path)) for path in paths]
    shared = words[0] & words[1] - GENERIC
    is_same = has_same_name(target, source) or bool(target.own and target.own == source.own)
    score = len(shared) + len(counted) + is_same + 3 * isinstance(role, str)
    is_named = is_same or bool(target.own & source.own) or (target, source) in counted
    if not (is_named or isinstance(role, str)) and as_pointwise(target, source):
        return None
    score -= bool(as_pointwise(target, source))
    if target.path == source.path and not source.is_view:
        return Likeness(score + _IDENTICAL, "the same path", True)
    if target.name == source.name and not is_placed:
        return Likeness(score, "the same name", True)
    if isinstance(role, str):
        return Likeness(score, f"both are {role}", True)
    return Likeness(score, "similar names" if is_named else "alike in kind and place", is_named)
