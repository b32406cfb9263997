"""A live `torch.nn.Module`: its tensors, the kinds that its classes show, and its schema.

torch is imported only where a tensor's values are needed, and by then the caller has done so.
"""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Origin
from ..checkpoint.record import Node
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import CONST, Builtin, Items, Schema, Struct, Type
from ..core.dtypes import BY_TORCH_NAME, DType
from ..core.errors import ConversionError
from ..core.limits import Limits
from ..core.names import is_index, parent_of
from ..core.payloads import Payload
from ..modules.clues import why_dropped
from ..modules.kinds import (
    NORM_ORDERS,
    PARAM,
    GuessedKind,
    kind_called,
    kind_of_torch_class,
)
from ..modules.tree import grow_tree
from ..releases import DEFAULT_FOR_RECORDS
from ..schema.infer import Recogniser, known_tensors, tree_of
from ..transforms.plan import Plan, apply_plan
from .align import usual_sites
from .by_name import propose_by_name
from .evidence import Evidence, ModelView
from .fused import GATES

_OWN_NORM = re.compile("(?i)(batch|layer|group|instance|rms)_?norm")


@dataclass(frozen=True, eq=False)
class TorchSchema(Schema):
    """A PyTorch model as a schema: the Burn model that mirrors a live one, or else its file."""

    state: Checkpoint = field(default_factory=lambda: Checkpoint({}))
    """The model's tensors, in PyTorch's layout and with PyTorch's kinds."""
    is_mirror: bool = True

    @property
    def buffers(self) -> set[str]:
        """The tensors that are not learned, and that no Burn module loads."""
        branches = grow_tree(self.state.values(), {}, Limits()).walk()
        leaves = ((b, field, leaf) for b in branches for field, leaf in b.leaves.items())
        return {leaf.tensor.name for b, field, leaf in leaves if why_dropped(b, field, leaf)}


def torch_model_among(schemas: Sequence[Schema]) -> TorchSchema | None:
    """Returns the schema if it describes a PyTorch model, which has only one candidate root."""
    return schemas[0] if schemas and isinstance(schemas[0], TorchSchema) else None


def _in_memory(tensor: Any) -> Payload:
    import torch

    from ..core.arrays import describe

    # As integers, bf16 crosses without ml_dtypes, which is slow to import.
    plain = tensor.detach().resolve_neg()
    return describe(plain.view(torch.int16) if plain.dtype == torch.bfloat16 else plain, None)[2]


class _Elsewhere(Payload):
    """A tensor on another device, fetched only while it is read."""

    __slots__ = ("_name", "_tensor")

    def __init__(self, name: str, tensor: Any, nbytes: int) -> None:
        self._name, self._tensor, self.nbytes = name, tensor, nbytes

    def chunks(self) -> Iterator[memoryview]:
        if self._tensor.is_meta:
            raise ConversionError(
                "it is on the meta device, so it has no values",
                tensor=self._name,
                hint="Load the module's weights first",
            )
        return _in_memory(self._tensor).chunks()


def _snapshot(name: str, tensor: Any) -> TensorSnapshot:
    dtype: DType | None = BY_TORCH_NAME.get(str(tensor.dtype))
    if type(tensor).__name__.startswith("Uninitialized"):
        raise ConversionError("it has no shape yet", tensor=name, hint="Run the module once")
    if dtype is None or str(tensor.layout) != "torch.strided":
        raise ConversionError(
            f"Burn has no tensors of {tensor.layout if dtype else tensor.dtype}",
            tensor=name,
            hint="Convert it to a dense tensor of floats, integers or bools",
        )
    shape = tuple(tensor.shape)
    if tensor.device.type == "cpu":
        return TensorSnapshot(name, dtype, shape, _in_memory(tensor))
    return TensorSnapshot(
        name, dtype, shape, _Elsewhere(name, tensor, prod(shape) * dtype.itemsize)
    )


def is_torch_module(given: object) -> bool:
    """Whether it is a torch module or the class of one. If so, torch has been imported."""
    torch, cls = sys.modules.get("torch"), given if isinstance(given, type) else type(given)
    return torch is not None and issubclass(cls, torch.nn.Module)


def is_state_dict(arrays: Mapping[str, object]) -> bool:
    """Whether a module gave this mapping. Bare torch tensors could have either layout."""
    torch = sys.modules.get("torch")
    return torch is not None and (
        "_metadata" in getattr(arrays, "__dict__", ())
        or any(isinstance(value, torch.nn.Parameter) for value in arrays.values())
    )


def tensors_of(module: Any) -> dict[str, Any]:
    """Returns the parameters and buffers themselves, without a module's extra state."""
    if isinstance(module, type):
        raise TypeError(f"expected an instance of {module.__name__}, not the class")
    state, tensor = module.state_dict(keep_vars=True), sys.modules["torch"].Tensor
    return {name: value for name, value in state.items() if isinstance(value, tensor)}


def _kind_of(module: Any) -> str:
    """Tells a module's kind by a class that it extends, or else by its own class's name."""
    for cls in type(module).__mro__:
        if kind := kind_of_torch_class(cls.__module__, cls.__name__, vars(module)):
            return kind
    match = _OWN_NORM.search(type(module).__name__)
    weight, bias = (
        getattr(getattr(module, name, None), "shape", ()) for name in ("weight", "bias")
    )
    if match and (len(weight) == 1 or weight == bias):
        return GuessedKind(kind_called(f"{match[1]}Norm"))
    return PARAM


def state_dict_of(module: Any) -> Checkpoint:
    """Returns the state dict, without a copy, marked with each module's kind."""
    tensors = {name: _snapshot(name, value) for name, value in tensors_of(module).items()}
    found = ((path, _kind_of(each)) for path, each in module.named_modules(remove_duplicate=False))
    kinds = {
        path: kind
        for path, kind in found
        if kind in NORM_ORDERS or (f"{path}.weight" if path else "weight") in tensors
    }
    # A model of transformers has what config.json would say.
    has_config = any(cls.__name__ == "PreTrainedModel" for cls in type(module).__mro__)
    origin = Origin(config=module.config.to_dict() if has_config else {})
    return Checkpoint(tensors, origin=origin, orientation=Orientation.PYTORCH, module_kinds=kinds)


class _Mirror:
    """A struct for each module, in the order of its fields. One without tensors is a constant."""

    def __init__(self, recogniser: Recogniser, fused: set[str]) -> None:
        self._recogniser, self._fused = recogniser, fused

    def type_of(self, module: Any, node: Node, path: str) -> Type:
        if type(node) is dict and (kind := self._recogniser.kind_of(node, path)):
            return Builtin(kind)
        if module is None or path in self._fused or type(node) not in (dict, list):
            layout = self._recogniser.type_of(node, path)
            return Items(layout.items, "vec") if isinstance(layout, Items) else layout
        shown = node if type(node) is dict else {str(at): item for at, item in enumerate(node)}
        children = {name: child for name, child in module._modules.items() if child is not None}
        names = [*(name for name in shown if name not in children), *children]
        fields = {
            name: self.type_of(children.get(name), shown.get(name), f"{path}.{name}".lstrip("."))
            for name in names
        }
        if type(node) is list and all(map(is_index, names)):
            length = max(map(int, names)) + 1
            items = tuple(fields.get(str(index), CONST) for index in range(length))
            return Items(items, "tuple" if type(module).__name__ == "Sequential" else "vec")
        return Struct(type(module).__name__, tuple(fields.items()))


def _with_activations(tree: Node, kinds: Mapping[str, str], modules: Mapping[str, Any]) -> Node:
    """Adds the activations of Burn's recurrent layers, which are enums that no tensor shows."""
    for path, kind in kinds.items():
        if kind not in GATES:
            continue
        node, owner = tree, path
        for step in filter(None, path.split(".")):
            node = node[int(step) if type(node) is list else step]
        while owner not in modules:
            owner = parent_of(owner)
        hidden = getattr(modules[owner], "nonlinearity", "tanh").capitalize()
        variants = {"gate": "Sigmoid", "cell": "Tanh", "hidden": hidden}
        node |= {f"{role}_activation": {name: None} for role, name in variants.items()}
    return tree


def schema_of_torch(module: Any) -> TorchSchema:
    """Returns the Burn model that mirrors a torch module."""
    state, limits = state_dict_of(module), Limits()
    view = ModelView(state, Evidence(), from_torch=True)
    plan = propose_by_name(view, ())[0].plan(state)
    burn, paired_kinds = apply_plan(Plan(plan.moves, kinds={}), state), dict(plan.kinds or {})
    modules = dict(module.named_modules(remove_duplicate=False))
    kinds = paired_kinds | {
        path: name
        for path, each in modules.items()
        if (name := type(each).__name__) in ("TransformerEncoder", "TransformerDecoder")
        and getattr(each, "norm", True) is None
        and f"{path}.layers.0".lstrip(".") in paired_kinds
    }
    fused = {site.prefix[:-1] for site in usual_sites(view.root, view.rules) if site.derived}
    mirror = _Mirror(Recogniser(burn, DEFAULT_FOR_RECORDS, kinds), fused)
    tree = tree_of(burn, limits)
    return TorchSchema(
        mirror.type_of(module, tree, ""),
        f"the torch module {type(module).__name__}",
        known_tensors(burn),
        example=_with_activations(tree, kinds, modules),
        kinds=kinds,
        state=state,
    )
