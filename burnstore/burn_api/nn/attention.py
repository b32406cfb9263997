"""Attention and transformers."""

from collections.abc import Callable
from math import sqrt
from typing import Any

from .builtin import BuiltinModule, require_multiple
from .initializers import KAIMING, Initializer
from .layers import LayerNorm, Linear


class MultiHeadAttention(BuiltinModule):
    query: Linear
    key: Linear
    value: Linear
    output: Linear

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        *,
        dropout: float = 0.1,
        min_float: float = -1e4,
        quiet_softmax: bool = False,
        query_bias: bool = True,
        key_bias: bool = True,
        value_bias: bool = True,
        output_bias: bool = True,
        initializer: Initializer = KAIMING,
    ) -> None:
        biases = {"query": query_bias, "key": key_bias, "value": value_bias, "output": output_bias}
        linears = {
            field: Linear(d_model, d_model, bias, initializer=initializer)
            for field, bias in biases.items()
        }
        self._set(locals(), **linears, d_k=d_model // n_heads)


class CrossAttention(BuiltinModule):
    query: Linear
    key: Linear
    value: Linear
    output: Linear

    def __init__(
        self,
        d_model: int,
        d_context: int,
        n_heads: int,
        n_heads_kv: int,
        d_head: int,
        *,
        dropout: float = 0.1,
        min_float: float = -1e4,
        quiet_softmax: bool = False,
    ) -> None:
        require_multiple("n_heads", n_heads, "n_heads_kv", n_heads_kv)
        scale = 1 / sqrt(d_head)
        initializer = Initializer.KaimingUniform(scale)
        self._set(
            locals(),
            query=Linear(d_model, n_heads * d_head, initializer=initializer),
            key=Linear(d_context, n_heads_kv * d_head, initializer=initializer),
            value=Linear(d_context, n_heads_kv * d_head, initializer=initializer),
            output=Linear(n_heads * d_head, d_model, initializer=initializer),
        )


class PositionWiseFeedForward(BuiltinModule):
    """`activation` is a constant: Burn saves no weights of it."""

    linear_inner: Linear
    linear_outer: Linear

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        *,
        dropout: float = 0.1,
        activation: object = "Gelu",
        initializer: Initializer = KAIMING,
    ) -> None:
        self._set(
            locals(),
            linear_inner=Linear(d_model, d_ff, initializer=initializer),
            linear_outer=Linear(d_ff, d_model, initializer=initializer),
        )


class _Layer(BuiltinModule):
    pwff: PositionWiseFeedForward
    norm_1: LayerNorm
    norm_2: LayerNorm

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        n_heads: int,
        *,
        dropout: float = 0.1,
        norm_first: bool = False,
        quiet_softmax: bool = False,
        activation: object = "Gelu",
        layer_norm_eps: float = 1e-5,
        initializer: Initializer = KAIMING,
    ) -> None:
        shared: dict[str, Any] = {"dropout": dropout, "initializer": initializer}
        makers: dict[type, Callable[[], BuiltinModule]] = {
            MultiHeadAttention: lambda: MultiHeadAttention(
                d_model, n_heads, quiet_softmax=quiet_softmax, **shared
            ),
            PositionWiseFeedForward: lambda: PositionWiseFeedForward(
                d_model, d_ff, activation=activation, **shared
            ),
            LayerNorm: lambda: LayerNorm(d_model, epsilon=layer_norm_eps),
        }
        parts = {field: makers[spec]() for field, spec in self._specs.items() if spec in makers}
        self._set(locals(), **parts)


class TransformerEncoderLayer(_Layer, init=False):
    """Self-attention, a feed-forward network and two norms."""

    mha: MultiHeadAttention


class TransformerDecoderLayer(_Layer, init=False):
    """Cross- and self-attention, a feed-forward network and three norms."""

    cross_attn: MultiHeadAttention
    self_attn: MultiHeadAttention
    norm_3: LayerNorm


class _Stack(BuiltinModule):
    def __init__(
        self,
        d_model: int,
        d_ff: int,
        n_heads: int,
        n_layers: int,
        *,
        dropout: float = 0.1,
        norm_first: bool = False,
        quiet_softmax: bool = False,
        **settings: Any,
    ) -> None:
        """`settings` go to each layer."""
        settings |= {"dropout": dropout, "norm_first": norm_first, "quiet_softmax": quiet_softmax}
        layer = self._specs["layers"].item
        layers = [layer(d_model, d_ff, n_heads, **settings) for _ in range(n_layers)]
        self._set(locals(), layers=layers)


class TransformerEncoder(_Stack, init=False):
    """`layers` is a list of `TransformerEncoderLayer`."""

    layers: list[TransformerEncoderLayer]


class TransformerDecoder(_Stack, init=False):
    """`layers` is a list of `TransformerDecoderLayer`."""

    layers: list[TransformerDecoderLayer]
