"""Burn's built-in modules, as holders of weights.

Those without parameters, such as `Dropout`, `Relu` and `MaxPool2d`, are here too, so that a
`Module` can repeat the fields of a Rust struct.
"""

from typing import Any

from .burn_api.module.classes import Enum as Enum
from .burn_api.module.classes import Module as Module
from .burn_api.module.param import Param as Param
from .burn_api.module.param import RunningState as RunningState
from .burn_api.nn.attention import CrossAttention as CrossAttention
from .burn_api.nn.attention import MultiHeadAttention as MultiHeadAttention
from .burn_api.nn.attention import PositionWiseFeedForward as PositionWiseFeedForward
from .burn_api.nn.attention import TransformerDecoder as TransformerDecoder
from .burn_api.nn.attention import TransformerDecoderLayer as TransformerDecoderLayer
from .burn_api.nn.attention import TransformerEncoder as TransformerEncoder
from .burn_api.nn.attention import TransformerEncoderLayer as TransformerEncoderLayer
from .burn_api.nn.builtin import CLASSES, add_weightless_classes
from .burn_api.nn.convolutions import Conv1d as Conv1d
from .burn_api.nn.convolutions import Conv2d as Conv2d
from .burn_api.nn.convolutions import Conv3d as Conv3d
from .burn_api.nn.convolutions import ConvTranspose1d as ConvTranspose1d
from .burn_api.nn.convolutions import ConvTranspose2d as ConvTranspose2d
from .burn_api.nn.convolutions import ConvTranspose3d as ConvTranspose3d
from .burn_api.nn.convolutions import DeformConv2d as DeformConv2d
from .burn_api.nn.initializers import Initializer as Initializer
from .burn_api.nn.layers import Activation as Activation
from .burn_api.nn.layers import BatchNorm as BatchNorm
from .burn_api.nn.layers import Embedding as Embedding
from .burn_api.nn.layers import GroupNorm as GroupNorm
from .burn_api.nn.layers import InstanceNorm as InstanceNorm
from .burn_api.nn.layers import LayerNorm as LayerNorm
from .burn_api.nn.layers import Linear as Linear
from .burn_api.nn.layers import Normalization as Normalization
from .burn_api.nn.layers import PRelu as PRelu
from .burn_api.nn.layers import RmsNorm as RmsNorm
from .burn_api.nn.layers import SwiGlu as SwiGlu
from .burn_api.nn.recurrent import BiGru as BiGru
from .burn_api.nn.recurrent import BiLstm as BiLstm
from .burn_api.nn.recurrent import BiRnn as BiRnn
from .burn_api.nn.recurrent import GateController as GateController
from .burn_api.nn.recurrent import Gru as Gru
from .burn_api.nn.recurrent import Lstm as Lstm
from .burn_api.nn.recurrent import Rnn as Rnn

add_weightless_classes()


def __getattr__(name: str) -> Any:
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CLASSES[name]


def __dir__() -> list[str]:
    return sorted([*CLASSES, "Enum", "Initializer", "Module", "Param", "RunningState"])
