"""Dense layers, norms and activations. Arguments have the names and defaults of Burn's configs."""

from ...core.errors import OptionError
from ..module.classes import copy_with_new_ids
from ..module.param import Param, RunningState
from .builtin import BuiltinEnum, BuiltinModule, OptionalParam, require_multiple
from .initializers import KAIMING, ONES, STANDARD_NORMAL, ZEROS, Initializer


class Linear(BuiltinModule):
    """`weight` is [d_input, d_output], or the reverse with `layout="col"`, as Burn stores it."""

    weight: Param[float]
    bias: OptionalParam

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = True,
        *,
        initializer: Initializer = KAIMING,
        layout: str = "row",
    ) -> None:
        if layout not in ("row", "col"):
            raise OptionError(f"{layout!r} is not a layout", hint='Use "row" or "col"')
        shape = (d_input, d_output) if layout == "row" else (d_output, d_input)
        self.weight = initializer.init(shape, *shape)
        self.bias = initializer.init([d_output], d_input, d_output) if bias else None
        if layout == "col":
            self.layout = layout


class Embedding(BuiltinModule):
    weight: Param[float]

    def __init__(
        self, n_embedding: int, d_model: int, *, initializer: Initializer = STANDARD_NORMAL
    ) -> None:
        self.weight = initializer.init([n_embedding, d_model])


class PRelu(BuiltinModule):
    alpha: Param[float]

    def __init__(self, num_parameters: int = 1, alpha: float = 0.25) -> None:
        self._set({}, alpha=Initializer.Constant(alpha).init([num_parameters]), alpha_value=alpha)


class SwiGlu(BuiltinModule):
    linear_inner: Linear
    linear_outer: Linear

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = False,
        *,
        initializer: Initializer = KAIMING,
        layout: str = "row",
    ) -> None:
        for field in self._specs:
            linear = Linear(d_input, d_output, bias, initializer=initializer, layout=layout)
            setattr(self, field, linear)


class BatchNorm(BuiltinModule):
    gamma: Param[float]
    beta: Param[float]
    running_mean: RunningState[float]
    running_var: RunningState[float]

    def __init__(self, num_features: int, *, epsilon: float = 1e-5, momentum: float = 0.1) -> None:
        shape = [num_features]
        self._set(
            locals(),
            gamma=ONES.init(shape),
            beta=ZEROS.init(shape),
            running_mean=RunningState(ZEROS.init(shape).value),
            running_var=RunningState(ONES.init(shape).value),
        )


def _affine(size: int, scaled: bool, shifted: bool) -> dict[str, object]:
    return {
        "gamma": ONES.init([size]) if scaled else None,
        "beta": ZEROS.init([size]) if shifted else None,
    }


class LayerNorm(BuiltinModule):
    gamma: Param[float]
    beta: OptionalParam

    def __init__(self, d_model: int, *, epsilon: float = 1e-5, bias: bool = True) -> None:
        self._set(locals(), **_affine(d_model, True, bias))


class GroupNorm(BuiltinModule):
    gamma: OptionalParam
    beta: OptionalParam

    def __init__(
        self, num_groups: int, num_channels: int, *, epsilon: float = 1e-5, affine: bool = True
    ) -> None:
        require_multiple("num_channels", num_channels, "num_groups", num_groups)
        self._set(locals(), **_affine(num_channels, affine, affine))


class InstanceNorm(BuiltinModule):
    gamma: OptionalParam
    beta: OptionalParam

    def __init__(self, num_channels: int, *, epsilon: float = 1e-5, affine: bool = True) -> None:
        self._set(locals(), **_affine(num_channels, affine, affine))


class RmsNorm(BuiltinModule):
    gamma: Param[float]

    def __init__(self, d_model: int, *, epsilon: float = 1e-5) -> None:
        self._set(locals(), gamma=ONES.init([d_model]))


class Activation(BuiltinEnum, init=False):
    """Made as `Activation.Relu()` or `Activation.PRelu(nn.PRelu())`."""


class Normalization(BuiltinEnum, init=False):
    """Made as `Normalization.Layer(nn.LayerNorm(8))`; or Batch, Group, Instance, Rms, Identity."""


def activation_from(given: object) -> Activation:
    """A new `Activation` from one, from its variant's name, or from the module that it holds."""
    if isinstance(given, str):
        return Activation(given, PRelu() if given == "PRelu" else None)
    given = copy_with_new_ids(given)
    return given if isinstance(given, Activation) else Activation(type(given).__name__, given)
