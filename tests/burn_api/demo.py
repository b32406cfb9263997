"""Models that the library's tests share."""

import numpy as np

from burnstore import Module, nn


class DemoModel(Module):
    linear1: nn.Linear
    norm: nn.LayerNorm
    linear2: nn.Linear


def demo():
    return DemoModel(linear1=nn.Linear(8, 4), norm=nn.LayerNorm(4), linear2=nn.Linear(4, 2))


DEMO_NAMES = [
    *("linear1.weight", "linear1.bias", "norm.gamma", "norm.beta"),
    *("linear2.weight", "linear2.bias"),
]


class Block(nn.Enum):
    Conv: nn.Conv2d
    Dense: nn.Linear
    Plain: nn.Relu


class Varied(Module):
    blocks: list[Block]
    pair: tuple[nn.BatchNorm, nn.PRelu]
    head: nn.Linear | None
    steps: nn.Param[int]
    mask: nn.Param[bool]
    scale: nn.Param[float]
    rate: float | None = 0.5
    dropout: nn.Dropout = nn.Dropout(0.1)


def varied():
    return Varied(
        blocks=[
            Block.Conv(nn.Conv2d(1, 2, 3)),
            Block.Plain(nn.Relu()),
            Block(Dense=nn.Linear(2, 3)),
        ],
        pair=(nn.BatchNorm(2), nn.PRelu()),
        head=None,
        steps=nn.Param(np.random.randint(-99, 99, 3, np.int64)),
        mask=nn.Param(np.random.random((2, 5)) > 0.5),
        scale=nn.Param(np.random.random(2).astype(np.float32) + 1),
    )


class One(Module):
    only: nn.Param


def values(module):
    return {tensor.name: tensor.numpy() for tensor in module.collect()}


def ids(module):
    return {tensor.name: tensor.param_id for tensor in module.collect()}
