"""The words of a module's name, with synonyms brought to one spelling."""

import re
from functools import lru_cache
from typing import NamedTuple

_PHRASES = {
    r"(layer|layr|rms|batch|group|instance)_?norm(_?[123]d)?": "norm",
    r"feed_?forward|dense_relu_dense": "mlp",
    r"(encoder|enc_dec|multihead|x|cross)_?att(n|ention)": "cross_attn",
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
_PATTERNS = [(re.compile(rf"(?<![^_])(?:{a})(?![^_])"), b) for a, b in _PHRASES.items()]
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
MARKS = frozenset({"cross", "shortcut", "pool", "ema"})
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


class Name(NamedTuple):
    words: tuple[str, ...]
    numbers: tuple[int, ...]


@lru_cache(4096)
def read_name(name: str) -> Name:
    text = re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name.removeprefix("r#"))
    # The digits of `conv2d`, `1x1` and `4h` count nothing.
    text = re.sub("(?<=conv)[123]d", "", text.lower())
    text = re.sub("(?<=[a-z])(?<![0-9]x)([0-9]+)(?![^_])", r"_\1", text)
    for pattern, replacement in _PATTERNS:
        text = pattern.sub(replacement, text)
    parts = [part for part in text.split("_") if part and part not in _EMPTY]
    numbers = [part for part in parts if re.fullmatch("[0-9]{1,9}", part)]
    words = (_CANONICAL.get(part, part) for part in parts if part not in numbers)
    return Name(tuple(dict.fromkeys(words)), tuple(map(int, numbers)))
