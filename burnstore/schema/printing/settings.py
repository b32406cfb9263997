"""What a config.json tells of a model's settings, which its tensors do not show."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...releases import Release
from ...releases.modules import STACKS_HAVE_SETTINGS_SINCE
from .configs import Config

Settings = Mapping[str, Any]
_LAYER_EPSILON = ("layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon", "layernorm_eps")
_RMS_EPSILON = ("rms_norm_eps", "rms_norm_epsilon")
_ANY_EPSILON = ("norm_eps", "norm_epsilon")
_EPSILONS = {
    "LayerNorm": (*_LAYER_EPSILON, *_ANY_EPSILON),
    "RmsNorm": (*_RMS_EPSILON, *_ANY_EPSILON, *_LAYER_EPSILON),
    "BatchNorm": ("batch_norm_eps", "batch_norm_epsilon"),
}
_HEADS = ("num_attention_heads", "n_heads", "n_head", "num_heads", "nhead")
_GROUPS = ("norm_num_groups", "num_groups")
_ACTIVATION = ("hidden_act", "hidden_activation", "activation_function", "activation")
_DROPOUT = ("hidden_dropout_prob", "dropout")
_ATTENTION_DROPOUT = ("attention_probs_dropout_prob", "attention_dropout", "dropout")
_ACTIVATIONS = {
    "gelu": "Gelu",
    "gelu_new": "GeluApproximate",
    "gelu_pytorch_tanh": "GeluApproximate",
    "relu": "Relu",
}
_FOR_FORWARD = (
    *_HEADS,
    *_ACTIVATION,
    *("encoder_attention_heads", "decoder_attention_heads", "num_key_value_heads", "head_dim"),
    *("rope_theta", "rope_type", "partial_rotary_factor", "sliding_window"),
)
_TOWER = re.compile(r"([a-z][a-z0-9_]*)_config|(encoder|decoder)")
_TOWER_WORDS = {"vision": {"vision", "visual"}, "text": {"text", "language"}}


def _towers(settings: Settings) -> dict[str, Settings]:
    """Returns the settings of each part of the model that has its own, such as `vision`."""
    found = ((_TOWER.fullmatch(key), value) for key, value in settings.items())
    return {
        name[1] or name[2]: value
        for name, value in found
        if name and isinstance(value, dict) and "model_type" in value
    }


def settings_at(settings: Settings, path: str) -> Settings:
    """Returns the settings of the module's tower. The model's own do not hold in a tower."""
    words = set(re.split(r"[._]", path))
    for name, own in _towers(settings).items():
        if words & _TOWER_WORDS.get(name, set()) or words >= set(name.split("_")):
            return own
    return settings


def _number(settings: Settings, keys: tuple[str, ...]) -> float | None:
    values = (settings[key] for key in keys if key in settings)
    return next((v for v in values if type(v) in (int, float) and 0 <= v < math.inf), None)


def _without(untold: str, setting: str) -> str:
    return ", ".join(each for each in untold.split(", ") if each.split(" ")[0] != setting)


def with_settings(config: Config, kind: str, settings: Settings, release: Release) -> Config:
    """Puts into a built-in's config whatever the settings tell of that which was untold."""
    calls, untold = config
    is_stack = kind.startswith("Transformer")
    has_settings = is_stack and release.minor >= STACKS_HAVE_SETTINGS_SINCE
    for setting, keys in (("n_heads", _HEADS), ("num_groups", _GROUPS)):
        count = _number(settings, keys)
        if f"{setting} (1 here)" in untold and type(count) is int and count:
            arguments, _, rest = calls.removeprefix("::new(").partition(")")
            sizes = arguments.split(", ")
            at, width = (0, sizes[1]) if kind == "GroupNorm" else (1 + is_stack, sizes[0])
            if int(width) % count == 0:
                sizes[at] = str(count)
                calls, untold = f"::new({', '.join(sizes)}){rest}", _without(untold, setting)

    told = {}
    epsilon = _number(settings, _EPSILONS.get(kind, _EPSILONS["LayerNorm"]))
    if epsilon and (has_settings or kind.endswith("Norm")):
        method = "with_layer_norm_eps" if is_stack else "with_epsilon"
        told["epsilon"] = f".{method}({float(epsilon)!r})"
    dropout = _number(settings, _ATTENTION_DROPOUT if kind == "MultiHeadAttention" else _DROPOUT)
    if dropout is not None and "dropout" in untold:
        told["dropout"] = f".with_dropout({float(dropout)!r})"
    activation = next((settings[key] for key in _ACTIVATION if key in settings), None)
    if has_settings and (variant := _ACTIVATIONS.get(str(activation))):
        told["activation"] = f".with_activation(nn::activation::ActivationConfig::{variant})"
    for setting, call in told.items():
        calls, untold = calls + call, _without(untold, setting)
    return Config(calls, untold)


def constants_for(settings: Settings, prefix: str = "") -> Iterator[str]:
    """Yields a Rust constant for each setting that a `forward` needs and no module holds."""
    rotation = settings.get("rope_parameters")
    flat = {**settings, **(rotation if isinstance(rotation, dict) else {})}
    for key in _FOR_FORWARD:
        value, head = flat.get(key), f"pub const {(prefix + key).upper()}"
        if isinstance(value, str) and re.fullmatch(r"[\w.-]+", value, re.ASCII):
            yield f"{head}: &str = {json.dumps(value)};"
        elif (number := _number(flat, (key,))) is not None:
            is_count = type(number) is int and not key.endswith(("theta", "factor"))
            yield f"{head}: usize = {number};" if is_count else f"{head}: f32 = {float(number)!r};"
    if not prefix:
        for name, own in _towers(settings).items():
            yield from constants_for(own, f"{name}_")
