"""The models of program/models, declared again as Python modules."""

import numpy as np

from burnstore import Module, nn


def struct(**fields):
    """An instance of a new class, whose fields have the types of these values."""
    annotations = {
        name: list[type(value[0])] if isinstance(value, list) else type(value)
        for name, value in fields.items()
    }
    return type("Struct", (Module,), {"__annotations__": annotations})(**fields)


def floats(*shape):
    return nn.Initializer.Uniform(-1, 1).init(shape)


class Head(nn.Enum):
    Dense: nn.Linear
    Normed: nn.LayerNorm


class Stem(Module):
    conv: nn.Conv2d
    norm: nn.BatchNorm
    activation: nn.Relu


class Scaled(Module):
    inner: nn.Linear
    scale: nn.Param[float]


class Mixed(Module):
    stem: Stem
    width: int
    scaled: Scaled
    stack: list[nn.Linear]
    pair: tuple[nn.Linear, nn.LayerNorm]
    present: nn.Linear | None
    absent: nn.Linear | None
    heads: list[Head]
    dropout: nn.Dropout
    table: np.ndarray
    counts: nn.Param[int]
    mask: nn.Param[bool]


def mixed():
    return Mixed(
        stem=Stem(nn.Conv2d([1, 2], [2, 3]), nn.BatchNorm(2), nn.Relu()),
        width=4,
        scaled=Scaled(nn.Linear(4, 3), floats(3)),
        stack=[nn.Linear(3, 2), nn.Linear(2, 3, bias=False)],
        pair=(nn.Linear(3, 3), nn.LayerNorm(3)),
        present=nn.Linear(3, 3),
        absent=None,
        heads=[Head.Normed(nn.LayerNorm(3)), Head.Dense(nn.Linear(3, 2))],
        dropout=nn.Dropout(0.5),
        table=np.zeros(2),
        counts=nn.Param(np.int64([7, -7, 300, -32768, 1, 0])),
        mask=nn.Param(np.array([[False, True, True], [True, False, False]])),
    )


class Lookalike(Module):
    id: nn.Param[float]
    param: nn.Param[float]
    value: nn.Param[float]
    shape: int


class Awkward(Module):
    type: nn.Linear
    lookalike: Lookalike
    sizes: tuple[int, int]
    rate: float | None
    no_rate: float | None
    label: str
    empty: nn.Param[float]
    nothing: list[nn.Linear]
    grid: list[list[nn.Linear]]


def awkward():
    lookalike, grid = Lookalike(floats(2), floats(2), floats(2), 2), [[], [nn.Linear(3, 1)]]
    return Awkward(nn.Linear(2, 3), lookalike, (1, 2), 0.5, None, "", floats(2, 0), [], grid)


def layers():
    return struct(
        linear=nn.Linear(4, 3),
        embedding=nn.Embedding(5, 4),
        prelu=nn.PRelu(4),
        swiglu=nn.SwiGlu(4, 2),
        conv1d=nn.Conv1d(4, 2, 3),
        conv2d=nn.Conv2d([4, 2], [1, 2], bias=False),
        up1d=nn.ConvTranspose1d([4, 2], 2),
        up2d=nn.ConvTranspose2d([4, 2], [2, 1]),
        batch=nn.BatchNorm(4),
        layer=nn.LayerNorm(4),
        group=nn.GroupNorm(2, 4),
        instance=nn.InstanceNorm(4),
        rms=nn.RmsNorm(4),
        lstm=nn.Lstm(4, 2, True),
        gru=nn.Gru(4, 2, True),
        attention=nn.MultiHeadAttention(4, 2),
        encoder=nn.TransformerEncoder(4, 3, 2, 1),
        decoder=nn.TransformerDecoder(4, 3, 2, 1),
        positions=nn.PositionalEncoding(4, max_sequence_size=4),
        rotary=nn.RotaryEncoding(4, 4),
    )


def layers14():
    return struct(
        conv3d=nn.Conv3d([2, 3], [1, 2, 1]),
        up3d=nn.ConvTranspose3d([2, 3], [2, 1, 1]),
        bilstm=nn.BiLstm(3, 2, False),
        gated=struct(inner=nn.Linear(2, 3), gate=floats(3)),
    )


class Layers16(Module):
    deform: nn.DeformConv2d
    twins: tuple[nn.Linear, nn.Linear]


def layers16():
    return Layers16(nn.DeformConv2d([2, 3], [2, 2]), (nn.Linear(2, 3), nn.Linear(3, 2)))


def layers19():
    return struct(
        activations=[
            nn.Activation.PRelu(nn.PRelu()),
            nn.Activation.Tanh(),
            nn.Activation.SwiGlu(nn.SwiGlu(4, 4)),
        ],
        norms=[
            nn.Normalization.Batch(nn.BatchNorm(4)),
            nn.Normalization.Group(nn.GroupNorm(2, 4)),
            nn.Normalization.Instance(nn.InstanceNorm(4)),
            nn.Normalization.Layer(nn.LayerNorm(4)),
            nn.Normalization.Rms(nn.RmsNorm(4)),
        ],
        column=nn.Linear(4, 3, layout="col"),
    )


def layers20():
    return struct(cross=nn.CrossAttention(4, 3, 2, 1, 2), layer=nn.LayerNorm(4, bias=False))


def layers21():
    return struct(
        rnn=nn.Rnn(3, 2, True),
        notes=["never stored"],
        birnn=nn.BiRnn(3, 2, False),
        bigru=nn.BiGru(3, 2, False),
    )


MIRRORS = {
    make.__name__: make
    for make in (mixed, awkward, layers, layers14, layers16, layers19, layers20, layers21)
}
