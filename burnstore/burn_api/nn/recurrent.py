"""Recurrent layers: a `GateController` for each gate."""

from typing import Any

from ...core.errors import OptionError
from .builtin import BuiltinModule
from .initializers import XAVIER, Initializer
from .layers import Activation, Linear, activation_from

_DEFAULTS = {
    "batch_first": True,
    "reverse": False,
    "clip": None,
    "input_forget": False,
    "forget_gate": True,
    "reset_after": True,
    "gate_activation": "Sigmoid",
    "cell_activation": "Tanh",
    "hidden_activation": "Tanh",
}


class GateController(BuiltinModule):
    input_transform: Linear
    hidden_transform: Linear

    def __init__(
        self, d_input: int, d_output: int, bias: bool = True, *, initializer: Initializer = XAVIER
    ) -> None:
        self.input_transform = Linear(d_input, d_output, bias, initializer=initializer)
        self.hidden_transform = Linear(d_output, d_output, bias, initializer=initializer)


class _Recurrent(BuiltinModule):
    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        initializer: Initializer = XAVIER,
        **settings: Any,
    ) -> None:
        """`settings` are the other fields, such as `clip` and `hidden_activation`."""
        if unknown := settings.keys() - (_DEFAULTS.keys() & self._specs.keys()):
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)!r}")
        values: dict[str, Any] = _DEFAULTS | settings
        if not (values["forget_gate"] or values["input_forget"]):
            raise OptionError(
                "only coupled gates do without a forget gate", hint="Add input_forget=True"
            )
        for field, spec in self._specs.items():
            if field == "forget_gate" and not values[field]:
                values[field] = None
            elif spec is GateController or field == "forget_gate":
                values[field] = GateController(d_input, d_hidden, bias, initializer=initializer)
            elif spec is Activation:
                values[field] = activation_from(values[field])
        self._set(values, d_hidden=d_hidden)


class Lstm(_Recurrent, init=False):
    """Input, forget, output and cell gates.

    From Burn 0.22, `input_forget=True` has no forget gate: add `forget_gate=False` for that.
    """

    input_gate: GateController
    forget_gate: GateController | Any
    output_gate: GateController
    cell_gate: GateController


class Gru(_Recurrent, init=False):
    """Update, reset and new gates."""

    update_gate: GateController
    reset_gate: GateController
    new_gate: GateController


class Rnn(_Recurrent, init=False):
    """One gate."""

    gate: GateController


class _Bidirectional(BuiltinModule):
    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        batch_first: bool = True,
        **settings: Any,
    ) -> None:
        """`settings` go to both directions."""
        layer = self._specs["forward"]
        forward, reverse = (layer(d_input, d_hidden, bias, **settings) for _ in range(2))
        self._set(locals(), forward=forward, reverse=reverse)


class BiLstm(_Bidirectional, init=False):
    """Two `Lstm`s, `forward` and `reverse`."""

    forward: Lstm
    reverse: Lstm


class BiGru(_Bidirectional, init=False):
    """Two `Gru`s, `forward` and `reverse`."""

    forward: Gru
    reverse: Gru


class BiRnn(_Bidirectional, init=False):
    """Two `Rnn`s, `forward` and `reverse`."""

    forward: Rnn
    reverse: Rnn
