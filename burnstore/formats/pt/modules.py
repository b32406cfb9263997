"""The state dict of a pickled `torch.nn.Module`, put together from its attributes."""

from typing import Any

from ...modules.kinds import NORM_ORDERS, kind_of_torch_class
from .constructors import QUANTIZED
from .pickles import Inert, Pairs, named


def _attributes(module: Inert) -> dict[str, Any]:
    """A module that torch.fx has traced passes them as an argument."""
    given = named(module.state) or named(next(iter(module.arguments), None))
    parts = (given.get(name) for name in ("_parameters", "_buffers", "_modules"))
    return given if all(type(part) is Pairs for part in parts) else {}


def _is_quantized(module: Inert) -> bool:
    """Their weights are packed objects, which only their own code adds to a state dict."""
    return module.what.startswith("torch.") and ".quantized." in module.what


def state_dict_in(module: Inert) -> Pairs | None:
    """Its parameters, its persistent buffers and its children. None for any other object."""
    attributes = _attributes(module)
    is_packed = not attributes or any(name.startswith(("_packed", "param")) for name in attributes)
    if is_packed and _is_quantized(module):
        return Pairs(["weight", Inert("packed weights", refusal=QUANTIZED)])
    if not attributes:
        return None
    passing = attributes.get("_non_persistent_buffers_set")
    if type(passing) is Inert:  # before protocol 4, a set is a call
        passing = next(iter(passing.arguments), None)
    skipped = {name for name in passing if type(name) is str} if type(passing) is list else set()
    buffers = {k: v for k, v in named(attributes["_buffers"]).items() if k not in skipped}
    entries = named(attributes["_parameters"]) | buffers | named(attributes["_modules"])
    return Pairs([part for entry in entries.items() for part in entry])


def kind_of(module: Inert) -> str | None:
    """Tells a module's kind by its own class, since a pickle does not say what a class extends."""
    package, _, name = module.what.rpartition(".")
    attributes = _attributes(module)
    if not attributes:
        return None
    kind = kind_of_torch_class(package, name, attributes)
    has_weight = named(attributes["_parameters"]).get("weight") is not None
    return kind if has_weight or kind in NORM_ORDERS else None
