"""Rotary order: PyTorch models mostly pair the halves of a head, and Burn pairs neighbours."""

import re
from dataclasses import replace
from functools import lru_cache

from ...checkpoint.facts import Usage
from ...checkpoint.types import Schema
from ...core.dtypes import Shape
from ...core.errors import OptionError
from ...core.messages import Message, Use
from ...core.names import parent_of
from ...modules.kinds import CONV1D
from ...modules.vocabulary import read_name
from ...schema.settings import BURNS_ROTARY
from ...transforms.operations import move_of
from ...transforms.plan import build_tensor
from ..config import head_counts, head_size, mentions_rotary
from ..conventions import HALVES, NEIGHBOURS, UNROTATED, Conventions, FusedRows
from ..evidence import ModelView
from ..port import Doubt, Pair, Port, Proposer

_QUESTION = (
    "the order of the rows of q and k depends on the rotary encoding. Hugging Face's Llama"
    " pairs the halves of a head, and Burn's RotaryEncoding pairs neighbours. Reorder them if"
    " the checkpoint pairs halves and your Rust code pairs neighbours. Keep them if both pair alike"
)
_FROM_NEIGHBOURS = (
    "this checkpoint's q and k pair neighbours, as Burn's RotaryEncoding does: keep them if the"
    " Rust code does too, and if it pairs the halves of a head, give them `unrotary` in a plan"
)
_STEPS = ("rotary ", "unrotary ")
_POSITIONS = re.compile(r"(?i)pos\w*_emb|embed_pos|\bwpe\b")
_TABLES = re.compile(r"inv_freq|rope\.freqs|freqs_cis")


@lru_cache(4096)
def _parts_named(step: str) -> tuple[str, ...]:
    return tuple(word for word in read_name(step).words if word in ("q", "k", "v"))


def _parts(pair: Pair) -> tuple[str, ...]:
    """Tells which of q, k and v a tensor holds, by the Burn module's name or else by PyTorch's."""
    for name in (pair.name, *pair.sources[:1]):
        module = name if name.endswith("_bias") else parent_of(name)
        outer, _, own = module.rpartition(".")
        if parts := _parts_named(own) or _parts_named(outer.rpartition(".")[2]):
            return parts
    return ()


def _is_rotated(pair: Pair) -> bool:
    parts = _parts(pair)
    return "q" in parts or "k" in parts


def _conventions(pair: Pair, view: ModelView) -> Conventions:
    return Conventions(view.config, parent_of(pair.sources[0]))


def check_rotary(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Reorders q and k if the user says so, and asks where their order is in question."""
    answer, usage = view.evidence.rotary, schema.usage if schema else Usage()
    done = {pair for pair in port.pairs for step in pair.steps if step.startswith(_STEPS)}
    if done and answer == "keep":
        cause = Message("the plan reorders q and k, which contradicts {rotary}", rotary="keep")
        raise OptionError(cause, hint="Drop the option, or edit the plan")
    if answer == "keep" or (done and port.proposer is Proposer.PLAN_FILE):
        return
    named = (pair for pair in port.pairs if _is_rotated(pair) and pair not in done)
    orders = _orders_of(list(named), view)
    rotated = [pair for pair, order in orders.items() if order != UNROTATED]
    if done and not rotated:
        return
    if answer == "reorder":
        if NEIGHBOURS in orders.values():
            cause = Message(
                "q and k pair neighbours already, so {rotary} would scramble them", rotary="reorder"
            )
            raise OptionError(cause, hint=Message("Pass {rotary}", rotary="keep"))
        _reorder(port, view, {pair: orders[pair] for pair in rotated})
    elif _is_in_question(port, view, usage, {pair: orders[pair] for pair in rotated}):
        port.doubts.append(_doubt_order(rotated, NEIGHBOURS in orders.values(), view))


def _orders_of(pairs: list[Pair], view: ModelView) -> dict[Pair, str | None]:
    """The norm of a q or a k, which the table does not list, goes with its attention."""
    own = {pair: _conventions(pair, view).rotary_order for pair in pairs}
    shared = {_attention_of(pair): order for pair, order in own.items() if order}
    return {pair: order or shared.get(_attention_of(pair)) for pair, order in own.items()}


def _attention_of(pair: Pair) -> str:
    return parent_of(parent_of(pair.sources[0]))


def _doubt_order(rotated: list[Pair], pairs_neighbours: bool, view: ModelView) -> Doubt:
    if not pairs_neighbours:
        return Doubt("rotary", _QUESTION, options=(Use(rotary="reorder"), Use(rotary="keep")))
    moved = _moved(rotated, view, "unrotary")
    lines = tuple(moved[pair] or pair.with_step("unrotary HEAD_SIZE") for pair in rotated)
    return Doubt("rotary", _FROM_NEIGHBOURS, options=(Use(rotary="keep"),), choices=(lines,))


def _is_in_question(
    port: Port, view: ModelView, usage: Usage, orders: dict[Pair, str | None]
) -> bool:
    is_known = mentions_rotary(view.config) or any(orders.values())
    if port.proposer is Proposer.PLAN_FILE:
        # A plan without the step says to keep the order, unless both models speak against that.
        is_shown = is_known and BURNS_ROTARY in usage.rotary and NEIGHBOURS not in orders.values()
    elif is_known:
        is_shown = True
    else:
        names = "\n".join(view.checkpoint)
        is_shown = bool(_TABLES.search(names) or (usage.rotary and not _POSITIONS.search(names)))
    if not is_shown:
        return False
    # PyTorch's own MultiheadAttention rotates nothing.
    plain = {} if is_known else port.fused_kinds()
    return any(parent_of(parent_of(pair.name)) not in plain for pair in orders)


def _obstacle(orders: dict[Pair, str | None], view: ModelView) -> str | None:
    stacks = {
        re.split(r"\.[0-9]+\.", each.sources[0])[0]
        for each in orders
        if re.search(r"\.[0-9]+\.", each.sources[0])
    }
    is_crossed = any("cross" in read_name(each.name.replace(".", "_")).words for each in orders)
    if not orders:
        return "no module was recognised as a q or k projection with a rotary encoding"
    if (len(stacks) > 1 or is_crossed) and set(orders.values()) != {HALVES}:
        return "this model has several kinds of attention"
    if not all(head_counts(_conventions(each, view).config) for each in orders):
        return "no config.json beside the checkpoint gives num_attention_heads"
    return None


def _moved(rotated: list[Pair], view: ModelView, verb: str) -> dict[Pair, Pair | None]:
    """Returns each pair with the steps that change its order, or None if those are not known."""
    shapes = {
        pair: build_tensor(move_of(pair.name, pair.sources, pair.steps), view.checkpoint).shape
        for pair in rotated
    }
    matrices = {_attention_of(pair): pair for pair in rotated if len(shapes[pair]) > 1}
    moved = {}
    for pair in rotated:
        is_norm = view.module_holding(pair.sources[0]).rank("weight") == 1
        like = matrices.get(_attention_of(pair), pair) if is_norm else pair
        steps = _steps_for(pair, shapes[pair], _conventions(like, view), verb)
        moved[pair] = replace(pair, steps=(*pair.steps, *steps)) if steps else None
    return moved


def _steps_for(pair: Pair, shape: Shape, conventions: Conventions, verb: str) -> tuple[str, ...]:
    size, counts = head_size(conventions.config), head_counts(conventions.config)
    if not (size and counts and shape) or pair.kind == CONV1D:
        return ()
    turned = conventions.rotated_rows(size)
    if not turned or turned % 2 or turned > size:
        return ()
    step = f"{verb} {size}" if turned == size else f"{verb} {turned}/{size}"
    if shape == (size,):  # a norm of q or k
        return (step,)
    parts = _parts(pair)
    layout = FusedRows(parts, tuple(size * counts[part != "q"] for part in parts))
    if shape[0] != sum(layout.rows):
        return ()
    if len(parts) > 1 and len(pair.sources) == 1 and not pair.steps:  # fused, and kept so
        if not (listed := conventions.fused_layout(parts, shape[0], size * counts[0])):
            return ()
        layout = listed
    if "v" in layout.parts[:-1]:
        return ()
    if "v" in parts:
        step += f" {sum(layout.rows[:-1])}"
    return (*layout.sorting, step, f"interleave {layout.runs}") if layout.sorting else (step,)


def _reorder(port: Port, view: ModelView, orders: dict[Pair, str | None]) -> None:
    """Gives each q and k, with its bias and its norm, the step that pairs neighbours."""
    rotated = list(orders)
    if not (obstacle := _obstacle(orders, view)):
        moved = _moved(rotated, view, "rotary")
        if all(moved.values()):
            port.pairs = [moved.get(each) or each for each in port.pairs]
            for at, doubt in enumerate(port.doubts):  # whose answers must be reordered as well
                choices = (tuple(_reordered(pairs, view)) for pairs in doubt.choices)
                port.doubts[at] = replace(doubt, choices=tuple(choices))
            return
        obstacle = "config.json does not show which rows of q and k are rotated"
    text = f"cannot reorder for rotary: {obstacle}, so a plan must give the size of each head"
    by_hand = tuple(pair.with_step("rotary HEAD_SIZE") for pair in rotated)
    port.doubts.append(Doubt("rotary-heads", text, choices=(by_hand,) if rotated else ()))


def _reordered(pairs: tuple[Pair, ...], view: ModelView) -> list[Pair]:
    moved = _moved(list(filter(_is_rotated, pairs)), view, "rotary")
    return [moved.get(pair) or pair for pair in pairs]
