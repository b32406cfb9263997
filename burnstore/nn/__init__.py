"""Burn's built-in modules, as holders of weights.

Those without parameters, such as `Dropout`, `Relu` and `MaxPool2d`, are here too, so that a
`Module` can repeat the fields of a Rust struct.
"""

from typing import Any

from ..module.classes import Enum as Enum
from ..module.classes import Module as Module
from ..module.param import Param as Param
from ..module.param import RunningState as RunningState
from .attention import CrossAttention as CrossAttention
from .attention import MultiHeadAttention as MultiHeadAttention
from .attention import PositionWiseFeedForward as PositionWiseFeedForward
from .attention import TransformerDecoder as TransformerDecoder
from .attention import TransformerDecoderLayer as TransformerDecoderLayer
from .attention import TransformerEncoder as TransformerEncoder
from .attention import TransformerEncoderLayer as TransformerEncoderLayer
from .builtin import CLASSES, add_weightless_classes
from .convolutions import Conv1d as Conv1d
from .convolutions import Conv2d as Conv2d
from .convolutions import Conv3d as Conv3d
from .convolutions import ConvTranspose1d as ConvTranspose1d
from .convolutions import ConvTranspose2d as ConvTranspose2d
from .convolutions import ConvTranspose3d as ConvTranspose3d
from .convolutions import DeformConv2d as DeformConv2d
from .initializers import Initializer as Initializer
from .layers import Activation as Activation
from .layers import BatchNorm as BatchNorm
from .layers import Embedding as Embedding
from .layers import GroupNorm as GroupNorm
from .layers import InstanceNorm as InstanceNorm
from .layers import LayerNorm as LayerNorm
from .layers import Linear as Linear
from .layers import Normalization as Normalization
from .layers import PRelu as PRelu
from .layers import RmsNorm as RmsNorm
from .layers import SwiGlu as SwiGlu
from .recurrent import BiGru as BiGru
from .recurrent import BiLstm as BiLstm
from .recurrent import BiRnn as BiRnn
from .recurrent import GateController as GateController
from .recurrent import Gru as Gru
from .recurrent import Lstm as Lstm
from .recurrent import Rnn as Rnn

add_weightless_classes()


def __getattr__(name: str) -> Any:
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CLASSES[name]


def __dir__() -> list[str]:
    return sorted([*CLASSES, "Enum", "Initializer", "Module", "Param", "RunningState"])
