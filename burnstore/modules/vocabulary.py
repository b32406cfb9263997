"""What the names of modules mean: their words, their synonyms, and the kinds that they suggest.

A name is the last resort for a kind, so only a whole name that is conventional gives one.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ..core.names import is_index
from .tree import Branch

_PHRASES = {
    r"(layer|layr|rms|batch|group|instance)_?norm(_?[123]d)?": "norm",
    r"feed_?forward|dense_relu_dense": "mlp",
    r"(encoder|enc_dec|multihead|x|cross|src|source)_?att(n|ention)": "cross_attn",
    r"(token_)?types?|segments?": "type",
    r"layer_?scale|ls|gamma(?=_[0-9])": "layerscale",
    r"(dense_)?h_to_4h|c_fc": "up",
    r"(dense_)?4h_to_h": "down",
    r"c_attn|w?qkv": "q_k_v",
    r"w?kv": "k_v",
    r"c_proj": "proj",
    r"wi_0": "gate",
    r"wi_1|wi": "up",
    r"wte": "token_embed",
    r"wpe": "pos_embed",
    r"down_?samplers?|down_?sample|(nin_|conv_)?shortcut|skip(_connection)?": "shortcut",
    r"up_?sampl(e|ers?|ing)": "upsample",
    r"depth_?wise|dw_?conv": "dw",
    r"point_?wise|pw_?conv": "pw",
    r"(embed_out|unembed(ding)?|vocab_projector|to_logits)": "lm_head",
}
_SYNONYMS = {
    "norm": "ln bn gn normalization norms",
    "attn": "attention att mha sa attentions",
    "mlp": "ffn ff pwff intermediate",
    "embed": "emb embs embd embeds embedding embeddings",
    "token": "tok tokens word words shared",
    "pos": "position positions positional",
    "cls": "class",
    "register": "reg registers",
    "q": "query wq queries",
    "k": "key wk keys",
    "v": "value wv values",
    "out": "o wo output outer",
    "in": "input inner",
    "pre": "before",
    "post": "after final last f full",
    "enc": "encoder encoders",
    "dec": "decoder decoders",
    "vision": "visual image img",
    "text": "language txt",
    "pool": "pooler pooling",
    "head": "heads logits predictions mlm",
    "classifier": "classification score",
    "act": "activation prelu relu snake",
    "conv": "convolution convs",
    "linear": "lin fc dense proj projection project w l",
    "layer": "layers block blocks h resblocks stage stages",
}
_CANONICAL = {word: first for first, others in _SYNONYMS.items() for word in others.split()}
_EMPTY = frozenset("self to model module orig mod transformer net weight weights".split())  # noqa: SIM905
GENERIC = frozenset({"norm", "conv", "linear", "layer", "embed"})
"""Words that say no more than a module's kind does."""
MARKS = frozenset({"cross", "shortcut", "pool", "ema", "log"})
"""Words that a path has on both sides, or on neither."""
OPPOSITES = tuple(
    frozenset(words.split())
    for words in ("enc dec", "vision text audio", "attn mlp", "lm classifier", "student teacher")
)
OWN_OPPOSITES = tuple(
    frozenset(words.split())
    for words in ("norm layerscale act", "pre post", "in out", "up down", "dw pw", "mean var std")
)
"""Of each of these, and of `OPPOSITES` for whole paths, two names cannot have different words."""


class ParsedName(NamedTuple):
    words: tuple[str, ...]
    numbers: tuple[int, ...]


@lru_cache(4096)
def read_name(name: str) -> ParsedName:
    text = re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name.removeprefix("r#"))
    # The digits of `conv2d`, `1x1` and `4h` count nothing.
    text = re.sub("(?<=conv)[123]d", "", text.lower())
    text = re.sub("(?<=[a-z])(?<![0-9]x)([0-9]+)(?![^_])", r"_\1", text)
    for phrase, replacement in _PHRASES.items():
        text = re.sub(rf"(?<![^_])(?:{phrase})(?![^_])", replacement, text)
    parts = [part for part in text.split("_") if part and part not in _EMPTY]
    numbers = [part for part in parts if re.fullmatch("[0-9]{1,9}", part)]
    words = (_CANONICAL.get(part, part) for part in parts if part not in numbers)
    return ParsedName(tuple(dict.fromkeys(words)), tuple(map(int, numbers)))


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LINEAR = re.compile(
    r"(q|k|v|o|kv|qkv|query|key|value|in|out|gate|up|down|gate_up)_proj|to_(q|k|v|kv|qkv|out|logits)"
    r"|(fc|linear|dense)_?[0-9]*|linear_(inner|outer)|dense_(h_to_4h|4h_to_h)|query_key_value"
    r"|[wW](q|k|v|o|i|qkv)|wi_[01]|qkv|c_(attn|fc|proj)|lora_[AB]|(input|hidden)_transform"
    r"|lm_head|embed_out|classifier|score|output|router|reduction"
)
# Two embedding tables can be called `q` and `v` as well, so these need a block around them.
_LINEAR_IN_BLOCK = _set("q k v o kv query key value out proj gate up down w1 w2 w3")
_BLOCK = _set("attn attention att mha mlp ffn ff forward dense moe expert experts swiglu")
_TRIOS = ({"q", "k", "v"}, {"query", "key", "value"}, {"w1", "w2", "w3"})
TOKEN_TABLES = _set(
    "embed_tokens embed_in wte tok_emb tok_embeddings token_emb token_embedding token_embeddings"
    " word_embedding word_embeddings"
)
# Not `embedding`, `embed` or `pos_embed`, which published models also give to a Linear.
_EMBEDDING = TOKEN_TABLES | _set(
    "wpe shared codebook embed_positions position_embedding position_embeddings"
    " token_type_embeddings relative_attention_bias"
)
_NORM = re.compile("ln|[a-z]*norm|normalization")
_PRELU = re.compile("p?relu_?[0-9]*")


@lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def own_name(branch: Branch) -> str:
    """An item of a list goes by the name of the list."""
    while is_index(branch.name) and branch.parent:
        branch = branch.parent
    if branch.name == "default" and branch.parent:  # the usual name of a LoRA adapter
        return branch.parent.name
    return branch.name


def _is_in_block(branch: Branch) -> bool:
    block = branch.parent
    if block and is_index(branch.name):
        block = block.parent
    return block is not None and (
        not _BLOCK.isdisjoint(_words(own_name(block)))
        or any(branch.name in trio and trio <= block.children.keys() for trio in _TRIOS)
    )


def _is_in_sequence(branch: Branch) -> bool:
    """A list of tables has no gaps and no biases, unlike a Sequential of layers."""
    if not (is_index(branch.name) and branch.parent):
        return False
    items = branch.parent.children
    return str(len(items) - 1) not in items or any(
        list(item.leaves) != ["weight"] for item in items.values()
    )


def names_linear(name: str) -> bool:
    return bool(_LINEAR.fullmatch(name))


def matrix_named(branch: Branch) -> str | None:
    """Returns the kind that a matrix of this name conventionally has."""
    name = own_name(branch)
    if name in _EMBEDDING:
        return None if _is_in_sequence(branch) else "Embedding"
    is_linear = names_linear(name) or (name in _LINEAR_IN_BLOCK and _is_in_block(branch))
    return "Linear" if is_linear else None


def hints_at_table(path: str) -> bool:
    """Whether a module's name suits an Embedding. That may confirm a kind, and never decides."""
    name = next((step for step in reversed(path.split(".")) if not is_index(step)), "")
    return not {"embed", "token", "pos", "table", "lookup"}.isdisjoint(read_name(name).words)


def names_conv1d(branch: Branch) -> bool:
    """GPT-2's names, which other models give to a Linear."""
    return branch.name in ("c_attn", "c_fc", "c_proj", "q_attn")


def names_norm(branch: Branch) -> bool:
    words = _words(own_name(branch))
    return any(map(_NORM.fullmatch, words)) and "scale" not in words


def names_prelu(branch: Branch) -> bool:
    return bool(_PRELU.fullmatch(own_name(branch).lower()))


def norm_named(branch: Branch) -> str | None:
    return _norm_spelled("".join(_words(own_name(branch))))


@lru_cache(4096)
def _norm_spelled(name: str) -> str | None:
    for pattern, kind in (
        ("rms", "RmsNorm"),
        ("^gn$|group", "GroupNorm"),
        ("^in$|instance", "InstanceNorm"),
    ):
        if re.search(pattern, name):
            return kind
    return None


def names_batch_norm(branch: Branch) -> bool:
    return bool(re.search(r"(?i)(^|[._])(bn|batch_?norm)(s|[0-9]d)?[0-9_.]*$", branch.path))
