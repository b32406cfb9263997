"""Checkpoints with PyTorch's names that between them need every form of generated Rust."""

import numpy as np
from safetensors.numpy import save_file


def under(prefix, *parts):
    return {f"{prefix}.{name}": shape for part in parts for name, shape in part.items()}


def linear(inputs, outputs):
    return {"weight": (outputs, inputs), "bias": (outputs,)}


def norm(width, *more):
    return dict.fromkeys(("weight", "bias", *more), (width,))


def batch_norm(width):
    return norm(width, "running_mean", "running_var")


def recurrent(gates, *suffixes):
    shapes = {"weight_ih": (3 * gates, 2), "weight_hh": (3 * gates, 3)}
    shapes |= dict.fromkeys(("bias_ih", "bias_hh"), (3 * gates,))
    return {f"{name}_l0{suffix}": shape for suffix in suffixes for name, shape in shapes.items()}


def sequence(prefix, *items):
    parts = (under(f"{prefix}{index}", item) for index, item in enumerate(items))
    return {name: shape for part in parts for name, shape in part.items()}


CONV = {"weight": (4, 2, 3, 1), "bias": (4,)}
BLOCK = under("conv", CONV) | under("bn", batch_norm(4))
ATTENTION = {"in_proj_weight": (12, 4), "in_proj_bias": (12,)} | under("out_proj", linear(4, 4))
ENCODER_LAYER = (
    under("self_attn", ATTENTION)
    | under("linear1", linear(4, 6))
    | under("linear2", linear(6, 4))
    | under("norm1", norm(4))
    | under("norm2", norm(4))
)
MODELS = {
    "residual": sequence("blocks.", BLOCK | sequence("downsample.", CONV, batch_norm(4)), BLOCK)
    | under("fc", linear(4, 3))
    | under("conv1d", {"weight": (4, 2, 3)})
    | under("conv3d", {"weight": (4, 2, 3, 1, 2)})
    | under("upconv", {"weight": (4, 3, 2, 2), "bias": (6,)})
    | under("upconv1d", {"weight": (4, 3, 2), "bias": (3,)}),
    "language": under("embed_tokens", {"weight": (9, 4)})
    | sequence("encoder.layers.", ENCODER_LAYER, ENCODER_LAYER)
    | under("LayerNorm", norm(4))
    | under("final_norm", {"weight": (4,)})
    | under("type", linear(4, 2))
    | under("attention", ATTENTION)
    | {"cls_token": (1, 1, 4), "temperature": ()},
    "recurrent": under("lstm", recurrent(4, ""))
    | under("both", recurrent(4, "", "_reverse"))
    | under("gru", recurrent(3, "")),
    "sequential": sequence("", CONV, {}, batch_norm(4), {}, linear(4, 3)),
    "with_gaps": sequence("head.", linear(2, 3), {}, linear(3, 5)),
    "long": sequence("features.", *[CONV, batch_norm(4), {}] * 4),
    "misnamed": under("attention.self.query", linear(2, 3)) | {"mask-token": (2,)},
    "lone": linear(2, 3),
}


def write_model(name, folder):
    random = np.random.default_rng(0)
    arrays = {key: random.random(shape, np.float32) for key, shape in MODELS[name].items()}
    save_file(arrays, path := folder / f"{name}.safetensors", {"format": "pt"})
    return path
