"""Convolutions. Sizes are given as in Burn, `([in, out], [3, 3])`, or as `(in, out, 3)`."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

from ...checkpoint.types import Items
from ...core.errors import OptionError
from ..module.param import Param
from .builtin import BuiltinModule, OptionalParam, require_multiple
from .initializers import KAIMING, Initializer

Sizes = int | Sequence[int]


class _Convolution(BuiltinModule):
    weight: Param[float]
    bias: OptionalParam

    _transposed: ClassVar[bool] = False
    _groups: ClassVar[str] = "groups"

    def __init__(
        self,
        channels: Sizes | None = None,
        channels_out: Sizes | None = None,
        kernel_size: Sizes | None = None,
        *,
        channels_in: int | None = None,
        bias: bool = True,
        initializer: Initializer = KAIMING,
        **settings: Any,
    ) -> None:
        """`settings` are the other fields: stride, dilation, groups, padding and the like."""
        name, rank = type(self).__name__, self._specs["weight"].rank - 2
        sizes = (channels_in, channels, channels_out, kernel_size)
        *sides, kernel = [each for each in sizes if each is not None] or [0]
        pair: Any = sides[0] if len(sides) == 1 else sides
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise TypeError(f"{name} takes ([in, out], kernel_size) or (in, out, kernel_size)")
        defaults = {"stride": 1, "dilation": 1, "padding": 0, "padding_out": 0}
        defaults |= {"groups": 1, "weight_groups": 1, "offset_groups": 1}
        if unknown := settings.keys() - (defaults.keys() & self._specs.keys()):
            raise TypeError(f"{name} has no setting {min(unknown)!r}")
        values: dict[str, Any] = defaults | settings | {"kernel_size": kernel, "channels": pair}
        for field, spec in self._specs.items():
            if isinstance(spec, Items):
                values[field] = _spread(field, values[field], len(spec.items))

        (inputs, outputs), groups = pair, values[self._groups]
        require_multiple("the number of input channels", inputs, self._groups, groups)
        require_multiple("the number of output channels", outputs, self._groups, groups)
        window = _spread("kernel_size", values["kernel_size"], rank)
        first, second = (inputs, outputs) if self._transposed else (outputs, inputs)
        fans = (second // groups * prod(window), first // groups * prod(window))
        self._set(
            values,
            weight=initializer.init([first, second // groups, *window], *fans),
            bias=initializer.init([outputs], *fans) if bias else None,
        )


def _spread(field: str, given: Sizes, count: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Sequence) else (given,) * count
    if len(sizes) != count:
        raise OptionError(f"{field} is {given!r}", hint=f"Give one number, or {count}")
    return sizes


class _Transposed(_Convolution, init=False):
    _transposed: ClassVar[bool] = True


class Conv1d(_Convolution, init=False):
    """`weight` is [out, in / groups, kernel]."""


class Conv2d(_Convolution, init=False):
    """`weight` is [out, in / groups, height, width]."""


class Conv3d(_Convolution, init=False):
    """`weight` is [out, in / groups, depth, height, width]."""


class ConvTranspose1d(_Transposed, init=False):
    """`weight` is [in, out / groups, kernel]."""


class ConvTranspose2d(_Transposed, init=False):
    """`weight` is [in, out / groups, height, width]."""


class ConvTranspose3d(_Transposed, init=False):
    """`weight` is [in, out / groups, depth, height, width]."""


class DeformConv2d(_Convolution, init=False):
    """`weight` is [out, in / weight_groups, height, width]."""

    _groups: ClassVar[str] = "weight_groups"
