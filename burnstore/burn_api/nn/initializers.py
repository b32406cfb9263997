"""How parameters get their first values."""

import operator
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt
from typing import Any, Self

import numpy as np

from ...core.arrays import Array
from ...core.errors import OptionError
from ..module.param import Param, Uninitialised

_SMALLEST_F16 = 2.0**-24


@dataclass(frozen=True)
class Initializer:
    """Burn's initialisers, made as `Initializer.Normal(0.0, 0.02)` or `Initializer.Zeros()`.

    Seeds come from NumPy's global generator, so `numpy.random.seed` makes a model repeatable.
    """

    _draw: str
    _centre: float
    _spread: float
    _fan: str | None = None

    @classmethod
    def Constant(cls, value: float) -> Self:
        return cls("constant", value, 0.0)

    @classmethod
    def Ones(cls) -> Self:
        return cls.Constant(1.0)

    @classmethod
    def Zeros(cls) -> Self:
        return cls.Constant(0.0)

    @classmethod
    def Uniform(cls, min: float, max: float) -> Self:
        return cls("uniform", (min + max) / 2, (max - min) / 2)

    @classmethod
    def Normal(cls, mean: float, std: float) -> Self:
        return cls("normal", mean, std)

    @classmethod
    def KaimingUniform(cls, gain: float, fan_out_only: bool = False) -> Self:
        return cls("uniform", 0.0, sqrt(3) * gain, "out" if fan_out_only else "in")

    @classmethod
    def KaimingNormal(cls, gain: float, fan_out_only: bool = False) -> Self:
        return cls("normal", 0.0, gain, "out" if fan_out_only else "in")

    @classmethod
    def XavierUniform(cls, gain: float) -> Self:
        return cls("uniform", 0.0, sqrt(3) * gain, "mean")

    @classmethod
    def XavierNormal(cls, gain: float) -> Self:
        return cls("normal", 0.0, gain, "mean")

    @classmethod
    def Orthogonal(cls, gain: float) -> Self:
        return cls("orthogonal", 0.0, gain)

    def init(self, shape: Any, fan_in: int | None = None, fan_out: int | None = None) -> Param[Any]:
        """A new f32 parameter, whose values are drawn when they are first needed."""
        shape = tuple(map(operator.index, shape))
        if min(shape, default=0) < 0:
            raise OptionError(f"no tensor has the shape {list(shape)}", hint="Check the sizes")
        if self._draw == "orthogonal" and len(shape) < 2:
            raise OptionError("only a matrix can be orthogonal", hint="Pass bias=False")
        spread = self._spread
        if self._fan:
            mean = None if fan_in is None or fan_out is None else (fan_in + fan_out) / 2
            fan = {"in": fan_in, "out": fan_out, "mean": mean}[self._fan]
            if fan is None:
                raise OptionError(
                    "this initializer needs a fan-in or fan-out that is not known here",
                    hint="Choose another initializer",
                )
            spread /= sqrt(fan or 1)
        seed = 0 if self._draw == "constant" else int(np.random.randint(1 << 63, dtype=np.uint64))
        draw = partial(_values, self._draw, shape, self._centre, spread, seed)
        return Param.holding(Uninitialised(shape, draw))


def _values(draw: str, shape: tuple[int, ...], centre: float, spread: float, seed: int) -> Array:
    if draw == "constant" or not prod(shape):
        return np.full(shape, centre, np.float32)
    generator = np.random.default_rng(seed)
    values: Array
    if draw == "uniform":
        values = generator.random(shape, np.float32)
        values *= 2
        values -= 1
    else:
        values = generator.standard_normal(shape, np.float32)
    if draw == "orthogonal":
        matrix = values.reshape(shape[0], -1)
        wide = matrix.shape[0] < matrix.shape[1]
        q, r = np.linalg.qr(matrix.T if wide else matrix)
        q *= np.sign(np.diag(r))
        values = np.ascontiguousarray(q.T if wide else q).reshape(shape)
    values *= spread
    values += centre
    if spread > 1e-4:
        # So that narrowing a fresh model does not warn of lost values, now and then, by chance.
        values[np.abs(values) < _SMALLEST_F16] = 0
    return values


ONES, ZEROS = Initializer.Ones(), Initializer.Zeros()
KAIMING = Initializer.KaimingUniform(1 / sqrt(3))
XAVIER = Initializer.XavierNormal(1.0)
STANDARD_NORMAL = Initializer.Normal(0.0, 1.0)
