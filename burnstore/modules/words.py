"""What the name of a module suggests: the last resort, so a doubtful name suggests nothing."""

import re

from ..core.names import is_index
from .tree import Branch


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LINEAR = _set(
    "linear lin fc dense proj projection project projector classifier head heads lora transform"
    " unembed"
)
_LINEAR_ALONE = _set("out output logits score router reduction mlp ffn")
# Two embedding tables can be called `q` and `v` as well, so these need a block around them.
_LINEAR_IN_BLOCK = _set(
    "q k v o kv qkv query key value to w wq wk wv wo wi wkv wqkv in out gate up down c attn"
)
_BLOCK = _set("attn attention att mha mlp ffn ff forward dense moe expert experts swiglu")
_EMBEDDING = _set("emb embs embd embed embeds embedding embeddings")
_EMBEDDED = _set("token tokens position positions pos in table layer lookup weight")
_EMBEDDING_ALONE = _set("wte wpe shared codebook relative_attention_bias")
# What is "embedded" from continuous values, or on the way out, goes through a Linear.
_NOT_LOOKED_UP = _set("patch patches out output value values time timestep to un feature bbox")
_NORM = re.compile("ln|[a-z]*norm|normalization")
_PRELU = _set("prelu relu act activation")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def own_name(branch: Branch) -> str:
    """An item of a list goes by the name of the list."""
    while is_index(branch.name) and branch.parent:
        branch = branch.parent
    if branch.name == "default" and branch.parent:  # the usual name of a LoRA adapter
        return branch.parent.name
    return branch.name


def _names_embedding(branch: Branch) -> bool:
    name = own_name(branch)
    words = _words(name)
    if name in _EMBEDDING_ALONE:
        return True
    while words and words[-1] in _EMBEDDED:
        words.pop()
    if not words or words[-1] not in _EMBEDDING or (_NOT_LOOKED_UP | _LINEAR) & set(words):
        return False
    if not (is_index(branch.name) and branch.parent):
        return True
    # A list of tables has no gaps and no biases, unlike a Sequential that computes an embedding.
    items = branch.parent.children
    return str(len(items) - 1) in items and all(
        list(b.leaves) == ["weight"] for b in items.values()
    )


def _names_linear(branch: Branch) -> bool:
    name = own_name(branch)
    words = _words(name)
    if not words or _EMBEDDING & set(words[-1:]):
        return False
    if (
        words[-1] in _LINEAR | {"mlp"}
        or (_LINEAR - {"head", "heads"}) & set(words)
        or name == "embed_out"
    ):
        return True
    if _LINEAR_ALONE.issuperset(words):
        return True
    if not (_LINEAR_IN_BLOCK.issuperset(words) and branch.parent):
        return False
    block = branch.parent.parent if is_index(branch.name) else branch.parent
    if block is None:
        return False
    trios = ({"q", "k", "v"}, {"query", "key", "value"}, {"wq", "wk", "wv"}, {"w1", "w2", "w3"})
    return bool(_BLOCK & set(_words(own_name(block)))) or any(
        trio <= block.children.keys() for trio in trios
    )


def matrix_named(branch: Branch) -> str | None:
    if _names_embedding(branch):
        return "Embedding"
    return "Linear" if _names_linear(branch) else None


def names_conv1d(branch: Branch) -> bool:
    """GPT-2's names, which other models give to a Linear."""
    return branch.name in ("c_attn", "c_fc", "c_proj", "q_attn")


def names_norm(branch: Branch) -> bool:
    return any(map(_NORM.fullmatch, _words(own_name(branch))))


def names_prelu(branch: Branch) -> bool:
    return bool(_PRELU & set(_words(own_name(branch)))) or "prelu" in own_name(branch).lower()


def norm_named(branch: Branch) -> str | None:
    name = "".join(_words(own_name(branch)))
    for pattern, kind in (
        ("rms", "RmsNorm"),
        ("^gn$|group", "GroupNorm"),
        ("^in$|instance", "InstanceNorm"),
    ):
        if re.search(pattern, name):
            return kind
    return None
