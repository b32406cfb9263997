"""What each layer does, from its name, its neighbours, its shape and the code that uses it."""

from collections.abc import Callable
from typing import TypeVar

from ...core.names import is_index
from ...modules.vocabulary import GENERIC, read_name
from .nodes import Form, MatchNode

HEAD, TOKENS = "head", "token"
LOOSE_ROLES = ("o", "up", "down", HEAD, TOKENS)
"""Roles that a layer may have although its name does not show it."""
_TABLES = ("cls", "mask", "register", "type", "pos", TOKENS)
_ATTENTION = ("q", "k", "v")

_Node = TypeVar("_Node", bound=MatchNode)
Gated = Callable[[list[_Node]], tuple[_Node | None, _Node | None]]
Turns = Callable[[list[_Node]], list[_Node] | None]


def assign_roles(top: _Node, gated: Gated[_Node], turns: Turns[_Node] = lambda _: None) -> None:
    units = list(top.units())
    for unit in units:
        unit.role = _role_by_name(unit)
    _forget_lone_parts(units)
    asking = {up for unit in units if "q" in (unit.role or "").split() for up in unit.lineage}
    attentions = {_holder(unit) for unit in units if unit.role and unit.role[0] == "q"}
    gating = {_holder(unit) for unit in units if unit.own == {"gate"}}
    gating &= {_holder(unit) for unit in units if unit.own == {"down"}}
    feeding: dict[MatchNode | None, list[_Node]] = {}
    for unit in units:
        if unit.role or unit.rank != 2 or unit.is_bare:
            continue
        around = _around(unit)
        in_attention = "attn" in around and "mlp" not in around
        is_beside = _holder(unit) in attentions and "mlp" not in around and not unit.numbers
        if (in_attention and unit.own <= {"out", "attn", "post"} and not unit.numbers) or (
            is_beside and unit.own == {"out"}
        ):
            unit.role = "o"
        elif (
            "mlp" in around
            or _holder(unit) in gating
            or (not in_attention and _is_in_block(unit, asking))
        ):
            feeding.setdefault(_holder(unit), []).append(unit)
        elif not (unit.is_in_list or in_attention) and _names_head(unit):
            unit.role = HEAD
    for layers in feeding.values():
        _assign_feeding(layers, gated, turns)
    blocks: dict[MatchNode, list[_Node]] = {}
    norms = [unit for unit in units if unit.is_norm and not unit.role]
    for norm in norms:
        for up in norm.lineage[:-1]:
            blocks.setdefault(up, []).append(norm)
    for block, inside in reversed(blocks.items()):
        if block in asking and len(inside) > 1 and not any(each.place for each in inside):
            _assign_places(block, inside, turns)


def _forget_lone_parts(units: list[_Node]) -> None:
    """A `value` with no query or key near it is no part of an attention, as a critic's is not."""
    parts: dict[MatchNode | None, set[str]] = {}
    for unit in units:
        parts.setdefault(_holder(unit), set()).update((unit.role or "").split())
    for unit in units:
        is_alone = len(parts[_holder(unit)] & set(_ATTENTION)) == 1
        if unit.role in _ATTENTION and is_alone and "attn" not in unit.all_words:
            unit.role = None


def _holder(unit: MatchNode) -> MatchNode | None:
    """The module in which a layer has siblings, past any wrappers."""
    parent = unit.parent
    while parent and parent.parent and len(parent.children) == 1 and not parent.is_in_list:
        parent = parent.parent
    return parent


def _around(unit: MatchNode) -> frozenset[str]:
    return unit.all_words.union(*(each.hints for each in unit.lineage[-2:-1]))


def _is_in_block(unit: MatchNode, asking: set[_Node]) -> bool:
    items = [each for each in unit.lineage if is_index(each.name)]
    return bool(items) and items[-1] in asking


def _role_by_name(unit: MatchNode) -> str | None:
    named = unit
    while named.words <= GENERIC and named.own and named.parent:
        named = named.parent
    words = read_name(named.name).words
    if parts := [word for word in words if word in _ATTENTION]:
        return " ".join(parts)
    if parts := [word for word in words if word in ("gate", "up")][: 2 * ("gate" in words)]:
        return " ".join(parts) if len(parts) == 2 else None
    if unit.is_norm or "linear" in unit.words or len(unit.ranks) > 1 or unit.numbers:
        return None
    is_table = unit.is_bare or "embed" in words or len(words) == 1
    if is_table and (role := next((each for each in _TABLES if each in words), None)):
        return role
    return TOKENS if words == ("embed",) and unit.rank == 2 else None


def _names_head(unit: MatchNode) -> bool:
    # A head's `dense` is the layer before the one that gives the logits.
    if "pool" in unit.all_words or "dense" in unit.name:
        return False
    if unit.own == {"dec"}:
        return bool(unit.all_words & {"head", "lm"})
    return bool(unit.own) and unit.own <= {"lm", "head", "out", "classifier", "post", "vocab"}


def _feeding_role(unit: MatchNode, siblings: int) -> str | None:
    own = unit.own - {"mlp"}
    if not own and unit.parent and "out" in unit.parent.words:
        return "down"
    if own in ({"gate"}, {"up"}, {"down"}):
        return min(own)
    if own in ({"in"}, {"expand"}) or (not own and unit.own):
        return "up"
    if own == {"out"}:
        return "down"
    return "down" if not own and siblings > 1 and "proj" in unit.name else None


def _assign_feeding(layers: list[_Node], gated: Gated[_Node], turns: Turns[_Node]) -> None:
    counted = [each for each in layers if len(each.numbers) == 1 or is_index(each.name)]
    counted.sort(key=lambda each: read_name(each.name).numbers)
    is_family = len(counted) == len(layers) and len({each.words for each in layers}) == 1
    roles = {each: None if each in counted else _feeding_role(each, len(layers)) for each in layers}
    if len(layers) == 2 and is_family:
        roles = dict(zip(turns(layers) or counted, ("up", "down"), strict=True))
    if len(layers) == 3:
        down, gate = gated(layers)
        if down and gate and down is not gate:
            used = dict.fromkeys(layers, "up") | {down: "down", gate: "gate"}
            for each in layers:
                each.role_is_guessed = roles[each] not in (None, used[each])
            roles = dict(used)
        elif is_family and down in (None, counted[1]) and gate in (None, counted[0]):
            # Meta's w1, w2 and w3, which most code follows. Other stems count in other ways.
            if counted[0].name == "w1":
                roles = dict(zip(counted, ("gate", "down", "up"), strict=True))
                for each in layers:
                    each.role_is_guessed = each is not down
        elif down and not roles[down]:
            roles[down] = "down"
    found = list(roles.values())
    for layer, role in roles.items():
        layer.role = role if found.count(role) == 1 else None


def _turn_by_name(norm: MatchNode, block: MatchNode) -> tuple[int, ...] | None:
    """A key that sorts the norms of one transformer layer in the order of their use."""
    below = norm.lineage[len(block.lineage) :]
    words = frozenset().union(*(each.words for each in below))
    if is_index(below[0].name):
        return 0, int(below[0].name)
    if norm.numbers:
        return None if words & {"attn", "mlp"} else (1, *norm.numbers)
    side = 0 if words & {"pre", "in"} else 2 if "post" in words else 1
    if "attn" in words:
        return 2, int("cross" in words), side
    if words & {"mlp", "out"}:
        return 2, 2, side
    if words - {"pre", "in", "post"} - GENERIC:
        return None
    return 2, 2 * (side == 2), side


def _assign_places(block: MatchNode, norms: list[_Node], turns: Turns[_Node]) -> None:
    keys = {norm: key for norm in norms if (key := _turn_by_name(norm, block))}
    is_ordered = len(set(keys.values())) == len(norms) and len({k[0] for k in keys.values()}) == 1
    by_name, by_use = sorted(keys, key=keys.__getitem__) if is_ordered else None, turns(norms)
    if any(each.form is Form.LIST for each in block.children) and not is_index(block.name):
        return  # a whole model, whose own norms belong to no layer
    order = by_use or by_name
    for norm in norms:
        norm.place = (order.index(norm) if order else -1), len(norms)
        norm.role_is_guessed = by_name not in (None, order)
