"""Rotary order: PyTorch models mostly pair the halves of a head, and Burn pairs neighbours."""

import re

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Usage
from ...checkpoint.types import Schema
from ...core.errors import OptionError
from ...core.messages import Message, Use
from ...core.names import parent_of
from ...modules.vocabulary import is_interleaved, read_name
from ...schema.settings import BURNS_ROTARY, HALVES_ROTARY
from ...transforms.operations import move_of
from ...transforms.plan import build_tensor
from ..config import Config, count_in, head_counts, mentions_rotary
from ..evidence import ModelView
from ..port import Doubt, Pair, Port, Proposer

_QUESTION = (
    "q and k are in an order that depends on the rotary encoding: reorder them if the checkpoint"
    " pairs the halves of a head, as Hugging Face's Llama does, and the Rust code pairs neighbours,"
    " as Burn's RotaryEncoding does, and keep them if both pair alike"
)
_PARTIAL = ("partial_rotary_factor", "rotary_pct", "rope_pct", "rotary_dim", "qk_rope_head_dim")
_POSITIONS = re.compile(r"(?i)pos\w*_emb|embed_pos|\bwpe\b")
_TABLES = re.compile(r"inv_freq|rope\.freqs|freqs_cis")


def _parts(pair: Pair) -> list[str]:
    """Tells which of q, k and v a tensor holds, by the Burn module's name or else by PyTorch's."""
    for name in (pair.name, *pair.sources[:1]):
        module = name if name.endswith("_bias") else parent_of(name)
        for step in reversed(module.split(".")[-2:]):
            if parts := [word for word in read_name(step).words if word in ("q", "k", "v")]:
                return parts
    return []


def _is_rotated(pair: Pair) -> bool:
    return bool({"q", "k"} & set(_parts(pair)))


def check_rotary(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Reorders q and k if the user says so, and asks where their order is in question."""
    answer, usage = view.evidence.rotary, schema.usage if schema else Usage()
    if any(step.startswith("rotary ") for pair in port.pairs for step in pair.steps):
        if answer == "keep":
            cause = Message("the plan reorders q and k, against {rotary}", rotary="keep")
            raise OptionError(cause, hint="Drop the option, or edit the plan")
    elif answer == "reorder":
        _reorder(port, view)
    elif not answer and _is_in_question(port, view, usage):
        options = (Use(rotary="reorder"), Use(rotary="keep"))
        port.doubts.append(Doubt("rotary", _QUESTION, options=options))


def _is_in_question(port: Port, view: ModelView, usage: Usage) -> bool:
    in_config = mentions_rotary(view.config)
    if port.proposer is Proposer.PLAN_FILE:
        # A plan without the step says to keep the order, unless both models speak against that.
        is_shown = in_config and BURNS_ROTARY in usage.rotary
    elif in_config:
        is_shown = usage.rotary & {HALVES_ROTARY, BURNS_ROTARY} != {HALVES_ROTARY}
    else:
        names = "\n".join(view.checkpoint)
        is_shown = bool(_TABLES.search(names) or (usage.rotary and not _POSITIONS.search(names)))
    # PyTorch's own MultiheadAttention rotates nothing.
    plain = {} if in_config else port.fused_kinds()
    return is_shown and any(
        _is_rotated(pair) and parent_of(parent_of(pair.name)) not in plain for pair in port.pairs
    )


def _obstacle(rotated: list[Pair], config: Config) -> str | None:
    inner = config.get("rope_parameters")
    settings = {**config, **(inner if isinstance(inner, dict) else {})}
    stacks = {
        re.split(r"\.[0-9]+\.", each.sources[0])[0]
        for each in rotated
        if re.search(r"\.[0-9]+\.", each.sources[0])
    }
    if not rotated:
        return "no module is named as a q or a k"
    if not head_counts(config):
        return "no config.json beside the checkpoint gives num_attention_heads"
    if any(settings.get(key) not in (None, 1) for key in _PARTIAL):
        return "config.json says that only a part of each head is rotated"
    if len(stacks) > 1 or any(
        "cross" in read_name(each.name.replace(".", "_")).words for each in rotated
    ):
        return "this model has several kinds of attention"
    if any(is_interleaved(step) for each in rotated for step in each.sources[0].split(".")):
        return "q, k and v may be interleaved here"
    return None


def _reordered(pair: Pair, checkpoint: Checkpoint, config: Config, size: int) -> Pair | None:
    heads, shared = head_counts(config) or (1, 1)
    shape = build_tensor(move_of(pair.name, pair.sources, pair.steps), checkpoint).shape
    parts = _parts(pair)
    rows = [size * (heads if part == "q" else shared) for part in parts]
    is_one_head = shape == (size,)  # a norm of q or k
    if (
        pair.kind == "Conv1D"
        or "v" in parts[:-1]
        or (shape[:1] != (sum(rows),) and not is_one_head)
    ):
        return None
    step = f"rotary {size} {sum(rows[:-1])}" if "v" in parts else f"rotary {size}"
    return pair.with_step(step)


def _reorder(port: Port, view: ModelView) -> None:
    """Gives each q and k, with its bias and its norm, the step that pairs neighbours."""
    config, rotated = view.config, list(filter(_is_rotated, port.pairs))
    if not (obstacle := _obstacle(rotated, config)):
        heads, _ = head_counts(config) or (1, 1)
        width = count_in(config, "hidden_size", "n_embd", "d_model", "dim") or 0
        size = count_in(config, "head_dim") or width // heads
        new = {each: _reordered(each, view.checkpoint, config, size) for each in rotated}
        if size % 2 == 0 and all(new.values()):
            port.pairs = [new.get(each) or each for each in port.pairs]
            return
        obstacle = "the heads of config.json do not suit the shapes of q and k"
    text = f"cannot reorder for rotary: {obstacle}, so a plan must give the size of each head"
    by_hand = tuple(pair.with_step("rotary HEAD_SIZE") for pair in rotated)
    port.doubts.append(Doubt("rotary-heads", text, choices=(by_hand,) if rotated else ()))
