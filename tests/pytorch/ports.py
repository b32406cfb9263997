"""Small checkpoints with PyTorch's names, and Rust structs with others, for the tests of ports."""

import json
from math import prod

import numpy as np
from safetensors.numpy import save_file

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 10000,
    "tie_word_embeddings": True,
}
TALKER = """
    struct Attention { wq: Linear, wk: Linear, wv: Linear, wo: Linear }
    struct Feed { glu: SwiGlu, back: Linear }
    struct Block { ffn_norm: RmsNorm, attn_norm: RmsNorm, attn: Attention, ffn: Feed }
    struct Net { tok: Embedding, blocks: Vec<Block>, norm: RmsNorm, output: Linear }
"""


def layer(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def batch_norm(name, size):
    return layer(name, size) | {f"{name}.running_{each}": (size,) for each in ("mean", "var")}


def llama(layers=2):
    inner = {"self_attn.q_proj": (8, 8), "self_attn.k_proj": (4, 8), "self_attn.v_proj": (4, 8)}
    inner |= {"self_attn.o_proj": (8, 8), "mlp.gate_proj": (12, 8), "mlp.up_proj": (12, 8)}
    inner |= {"mlp.down_proj": (8, 12), "input_layernorm": (8,), "post_attention_layernorm": (8,)}
    shapes = {f"model.layers.{i}.{n}.weight": s for i in range(layers) for n, s in inner.items()}
    return shapes | {"model.embed_tokens.weight": (11, 8), "model.norm.weight": (8,)}


def lay_out(folder, shapes, rust, config=None):
    """Writes hf/ and net.rs, in which every type derives Module. No value occurs twice."""
    arrays, start = {}, 1
    for name, shape in shapes.items():
        arrays[name] = np.arange(start, start := start + prod(shape), dtype="f4").reshape(shape)
    (folder / "hf").mkdir(exist_ok=True)
    save_file(arrays, folder / "hf" / "model.safetensors", {"format": "pt"})
    (folder / "hf" / "config.json").write_text(json.dumps(config or {}))
    for word in ("struct ", "enum "):
        rust = rust.replace(word, f"#[derive(Module, Debug)] {word}")
    (folder / "net.rs").write_text(f"use burn::nn::{{*, conv::*, transformer::*}};\n{rust}")
    return arrays


def neighbours(rows, head_size):
    """Hugging Face's rows of q or k in Meta's order, as llama.cpp's converter computes it."""
    return rows.reshape(-1, 2, head_size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
