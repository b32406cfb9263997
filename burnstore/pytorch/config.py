"""What config.json and PyTorch's names say about a model, beyond the kinds of its modules."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..modules.families import AFFINE_OFFSET, SCALE_OFFSET, offsets_mentioned, with_towers

Config = Mapping[str, Any]
_HEADS = ("num_attention_heads", "n_heads", "n_head", "num_heads")
_SHARED_HEADS = ("num_key_value_heads", "n_kv_heads", "num_kv_heads", "n_kv_head")
_WIDTHS = ("hidden_size", "n_embd", "d_model", "dim")
_NORM_FIRST_KEYS = (
    "norm_first",
    "do_layer_norm_before",
    "normalize_before",
    "do_stable_layer_norm",
)
_BEFORE = re.compile(r"\.(input_layernorm|layernorm_before|pre_attention_\w+)\.")
_AFTER = re.compile(r"attention\.(output\.)?LayerNorm\.|\.sa_layer_norm\.")
_OFFSET_KEY = re.compile(r"unit_offset|zero_centered|norm_?1p|gemma_norm")
# Keys and layers that come from Gemma, RecurrentGemma and Qwen3-Next.
_LESS_ONE_RELATIVE = re.compile(
    r"query_pre_attn_scalar|hidden_activation|pre_feedforward_layernorm|temporal_block"
    r"|linear_attn\.in_proj_"
)


def count_in(config: Config, *keys: str) -> int | None:
    return next(
        (config[key] for key in keys if type(config.get(key)) is int and config[key] > 0), None
    )


def head_counts(config: Config) -> tuple[int, int] | None:
    """Returns how many heads the queries have, and how many the keys."""
    heads = count_in(config, *_HEADS)
    if heads and config.get("multi_query") is True and not config.get("new_decoder_architecture"):
        return heads, 1
    return (heads, count_in(config, *_SHARED_HEADS) or heads) if heads else None


def head_size(config: Config) -> int | None:
    width, heads = count_in(config, *_WIDTHS), count_in(config, *_HEADS)
    return count_in(config, "head_dim") or (width // heads if width and heads else None)


def mentions_rotary(config: Config) -> bool:
    inner = config.get("text_config")
    texts = [*config, str(config.get("position_embedding_type"))]
    is_own = any(re.search("(^|_)(rope|rotary)", text) for text in texts)
    return is_own or (isinstance(inner, dict) and mentions_rotary(inner))


def normalises_first(names: Iterable[str], config: Config) -> bool | None:
    """Whether the source's transformer layers do, if anything shows it."""
    for key in _NORM_FIRST_KEYS:
        if type(config.get(key)) is bool:
            return bool(config[key])
    text = "\n".join(f".{name}" for name in names)
    before, after = bool(_BEFORE.search(text)), bool(_AFTER.search(text))
    return before if before != after else None


def offsets_by_keys(config: Config) -> set[str]:
    """Returns both sorts of norm if a setting, such as `add_unit_offset`, speaks of adding 1."""
    settings = (item for each in with_towers(config) for item in each.items())
    is_set = any(
        _OFFSET_KEY.search(value if isinstance(value, str) else str(key))
        for key, value in settings
        if value is True or isinstance(value, str)
    )
    return {SCALE_OFFSET, AFFINE_OFFSET} if is_set else set()


def offsets_by_likeness(config: Config, tensors: Iterable[str], structs: Iterable[str]) -> set[str]:
    """Returns the sorts of norm that are stored less 1 by the families that a model resembles."""
    described = "\n".join([str(dict(config)) if config else "", *structs])
    found = offsets_mentioned(described) if described else set()
    if _LESS_ONE_RELATIVE.search("\n".join([described, *tensors])):
        found.add(SCALE_OFFSET)
    return found
