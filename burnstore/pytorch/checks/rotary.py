"""Rotary order: PyTorch models mostly pair the halves of a head, and Burn pairs neighbours."""

import re
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Usage
from ...core.names import parent_of
from ...modules.vocabulary import read_name
from ...schema.settings import BURNS_ROTARY, HALVES_ROTARY
from ...transforms.operations import move_of
from ...transforms.plan import build_tensor
from ..config import Config, count_in, head_counts, mentions_rotary
from ..evidence import Evidence
from ..matching.sources import is_interleaved
from ..port import Entry, Port, Question

_CHOICE = (
    "Pass --rotary reorder if the checkpoint pairs the halves of a head, as Hugging Face's Llama"
    " does, and the Rust code pairs neighbours, as Burn's RotaryEncoding does. If both pair alike,"
    " pass --rotary keep"
)
_PARTIAL = ("partial_rotary_factor", "rotary_pct", "rope_pct", "rotary_dim", "qk_rope_head_dim")
_BY_HAND = 'so give each q and k `do = ["rotary HEAD_SIZE"]` in a plan, made with --rotary keep'
_POSITIONS = re.compile(r"(?i)pos\w*_emb|embed_pos|\bwpe\b")
_TABLES = re.compile(r"inv_freq|rope\.freqs|freqs_cis")


def _parts(entry: Entry) -> list[str]:
    """Which of q, k and v a tensor holds, by the Burn module's name or else by PyTorch's."""
    for name in (entry.name, *entry.sources[:1]):
        module = name if name.endswith("_bias") else parent_of(name)
        for step in reversed(module.split(".")[-2:]):
            if parts := [word for word in read_name(step).words if word in ("q", "k", "v")]:
                return parts
    return []


def _is_rotated(entry: Entry) -> bool:
    return bool({"q", "k"} & set(_parts(entry)))


def doubt_about_rotary(
    port: Port, checkpoint: Checkpoint, config: Config, usage: Usage
) -> str | None:
    """The question of rotary order, where a port has it and nothing answers it."""
    names = "\n".join(checkpoint)
    is_shown = mentions_rotary(config) or _TABLES.search(names)
    if not (is_shown or (usage.rotary and not _POSITIONS.search(names))):
        return None
    if mentions_rotary(config) and usage.rotary & {HALVES_ROTARY, BURNS_ROTARY} == {HALVES_ROTARY}:
        return None
    if not any(map(_is_rotated, port.entries)):
        return None
    return f"q and k are in an order that depends on the rotary encoding. {_CHOICE}"


def _obstacle(rotated: list[Entry], config: Config) -> str | None:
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


def _reordered(entry: Entry, checkpoint: Checkpoint, config: Config, size: int) -> Entry | None:
    heads, shared = head_counts(config) or (1, 1)
    shape = build_tensor(move_of(entry.name, entry.sources, entry.steps), checkpoint).shape
    parts = _parts(entry)
    rows = [size * (heads if part == "q" else shared) for part in parts]
    is_one_head = shape == (size,)  # a norm of q or k
    if (
        entry.kind == "Conv1D"
        or "v" in parts[:-1]
        or (shape[:1] != (sum(rows),) and not is_one_head)
    ):
        return None
    step = f"rotary {size} {sum(rows[:-1])}" if "v" in parts else f"rotary {size}"
    return replace(entry, steps=(*entry.steps, step))


def reorder_rotary(port: Port, checkpoint: Checkpoint, evidence: Evidence) -> None:
    """Gives each q and k, with its bias and its norm, the step that pairs neighbours."""
    config, rotated = evidence.config, list(filter(_is_rotated, port.entries))
    if not (obstacle := _obstacle(rotated, config)):
        heads, _ = head_counts(config) or (1, 1)
        width = count_in(config, "hidden_size", "n_embd", "d_model", "dim") or 0
        size = count_in(config, "head_dim") or width // heads
        new = {each: _reordered(each, checkpoint, config, size) for each in rotated}
        if size % 2 == 0 and all(new.values()):
            port.entries = [new.get(each) or each for each in port.entries]
            return
        obstacle = "the heads of config.json do not suit the shapes of q and k"
    port.questions.append(Question(f"cannot reorder for rotary: {obstacle}, {_BY_HAND}"))
