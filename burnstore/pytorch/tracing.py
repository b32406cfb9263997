"""Running a torch module, and keeping what each of its layers gives."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from ..core.errors import OptionError
from ..core.frameworks import require_torch

_RESERVED = "@model"
"""Ends the name of the model's input or output where a layer has that name."""


def _tensors_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each tensor in nested containers, with the keys that lead to it."""
    if isinstance(value, require_torch().Tensor):
        yield ".".join(path), value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(item, (*path, str(key)))
    elif isinstance(value, list | tuple):
        yield from _tensors_in(dict(enumerate(value)), path)
    elif is_dataclass(value):
        yield from _tensors_in(vars(value), path)


def _copies(name: str, value: Any) -> dict[str, Any]:
    """Names the first tensor `name`, and the others `name:KEY`.

    They are copies, because a later layer may work in place.
    """
    copies: dict[str, Any] = {}
    for key, tensor in _tensors_in(value):
        if tensor.is_nested:  # which torch's TransformerEncoder makes of a padded batch
            tensor = tensor.to_padded_tensor(0)
        if tensor.is_complex():
            tensor = require_torch().view_as_real(tensor.resolve_conj())
        copies[f"{name}:{key}" if copies else name] = tensor.detach().to("cpu", copy=True)
    return copies


def record_layers(module: Any, inputs: Any) -> dict[str, Any]:
    """Returns the inputs, each layer's output in the order of returning, and the output.

    `inputs` is one argument, a tuple of them, or a mapping of keywords.
    """
    torch = require_torch()
    if not isinstance(module, torch.nn.Module):
        raise OptionError(
            f"a {type(module).__name__} is not a torch module", hint="Give a torch.nn.Module"
        )
    layers = dict(module.named_modules())
    first, last = (name + _RESERVED * (name in layers) for name in ("input", "output"))
    recorded, calls = _copies(first, inputs), Counter[str]()

    def record(path: str, _layer: Any, _arguments: Any, output: Any) -> None:
        calls[path] += 1
        recorded.update(_copies(path if calls[path] == 1 else f"{path}#{calls[path]}", output))

    with ExitStack() as undo, torch.no_grad():
        for path, layer in layers.items():
            undo.callback(setattr, layer, "training", layer.training)
            if path:
                undo.enter_context(layer.register_forward_hook(partial(record, path)))
        module.eval()
        if isinstance(inputs, Mapping):
            output = module(**inputs)
        else:
            output = module(*inputs) if isinstance(inputs, tuple | list) else module(inputs)
    if not (outputs := _copies(last, output)):
        raise OptionError(
            f"the module returned a {type(output).__name__}, with no tensor in it",
            hint="Trace a module that returns tensors",
        )
    return recorded | outputs
