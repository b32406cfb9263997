"""Saving a live `torch.nn.Module` in Burn's layout, and loading one from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.dtypes import NUMPY_NAMES, DType
from ..core.errors import ConversionError, blame
from ..core.notices import Notices
from ..core.snapshot import TensorSnapshot
from ..pipeline.changing import change
from ..pipeline.options import READING, parse_options
from ..pipeline.reading import Job, read
from ..stores.adapters import Adapter, steps_of
from ..stores.applying import Loading, Weights, apply
from ..stores.results import ApplyResult
from ..streams.sources import Input
from ..transforms.casting import cast_tensor
from ..transforms.pytorch import (
    Evidence,
    TorchSchema,
    for_torch_module,
    from_pytorch,
    in_burn_layout,
    in_torch_layout,
    schema_of_torch,
)
from ..transforms.pytorch.clues import why_dropped
from ..transforms.pytorch.live import state_of, tensors_of
from ..transforms.pytorch.tree import grow
from .adapters import BurnToPyTorchAdapter, LayoutAdapter, PyTorchToBurnAdapter


def saving_module(module: Any, options: Mapping[str, Any]) -> tuple[Checkpoint, dict[str, Any]]:
    """What `burnstore.save` writes for a module: Burn's layout, unless PyTorch's is asked for."""
    options = dict(options)
    if options.pop("to_pytorch", False) or options.get("from_pytorch") is False:
        options.pop("fuse", None)
        return state_of(module), options
    # The module describes all of itself, under its own names, with the kinds of its classes.
    reshaped = any(options.get(name) for name in ("include", "exclude", "rename", "kind"))
    if options.get("schema") is not None or reshaped:
        return state_of(module), options | {"from_pytorch": True}
    schema = schema_of_torch(module)
    return schema.state, options | {"from_pytorch": True, "schema": schema}


class TorchWeights(Weights):
    """Names and shapes are those of the module's state dict."""

    def __init__(self, module: Any) -> None:
        self._schema, self._targets = schema_of_torch(module), tensors_of(module)
        self._module = module
        self._names: dict[int, list[str]] = {}
        for name, target in self._targets.items():
            self._names.setdefault(id(target), []).append(name)
        self._staged: dict[int, tuple[str, Any]] = {}
        self._notices = Notices()
        self.tensors = self._schema.state.tensors

    def schema(self) -> TorchSchema:
        return self._schema

    def for_file(self, checkpoint: Checkpoint) -> Checkpoint:
        left_out = [tensor for name, tensor in self.tensors.items() if name not in checkpoint]
        return from_pytorch(checkpoint, [self._schema], Evidence(left_out=left_out))[0]

    def for_module(self, checkpoint: Checkpoint, adapter: Adapter | None) -> Checkpoint:
        layout = next((each for each in steps_of(adapter) if isinstance(each, LayoutAdapter)), None)
        if self._is_torch(checkpoint, layout):
            checkpoint = replace(checkpoint, metadata=checkpoint.metadata | {"format": "pt"})
        else:
            evidence = layout._evidence if layout else Evidence()
            checkpoint = for_torch_module(checkpoint, self._schema, evidence)[0]
        # Neither a buffer that Burn drops nor the second name of a tied weight is missing.
        given = {id(target) for name, target in self._targets.items() if name in checkpoint}
        spare = {
            leaf.tensor.name
            for branch in grow(self.tensors.values(), Evidence().limits).walk()
            for field, leaf in branch.leaves.items()
            if why_dropped(branch, field, leaf) or id(self._targets[leaf.tensor.name]) in given
        }
        self.tensors = {n: t for n, t in self.tensors.items() if n in checkpoint or n not in spare}
        self._notices = checkpoint.notices
        return checkpoint

    def _is_torch(self, checkpoint: Checkpoint, layout: LayoutAdapter | None) -> bool:
        """Safetensors may have either layout and not say which, but an oblong Linear shows it."""
        if in_torch_layout(checkpoint):
            return True
        if in_burn_layout(checkpoint) or not str(checkpoint.format).startswith("safetensors"):
            return False
        if layout and layout._declares_source:
            return isinstance(layout, PyTorchToBurnAdapter)
        if any(tensor.kind for tensor in checkpoint.values()):
            return False
        ours, theirs = self._schema.tensors or {}, self.tensors

        def shows(side: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
            return any(
                name in side
                and side[name].shape == tensor.shape
                and (name not in other or other[name].shape != tensor.shape)
                for name, tensor in checkpoint.items()
            )

        is_torch, is_burn = shows(theirs, ours), shows(ours, theirs)
        if is_torch == is_burn and "Linear" in self._schema.kinds.values():
            raise ConversionError(
                "nothing shows whether its matrices are in Burn's layout or in PyTorch's",
                hint="Pass to_pytorch=True or from_pytorch=True to load_into, or give the store"
                " a BurnToPyTorchAdapter or a PyTorchToBurnAdapter, for a file of Burn's or of"
                " PyTorch's",
            )
        return is_torch

    def stage(self, name: str, tensor: TensorSnapshot) -> Any:
        import torch

        if tensor.dtype is DType.QFLOAT:
            from ..core.quantization import dequantized

            tensor = dequantized(tensor)
        dtype = self.tensors[name].dtype
        data = cast_tensor(tensor, dtype, self._notices).data.read()
        kind = getattr(torch, NUMPY_NAMES[dtype])
        flat = torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind)
        twin, other = self._staged.setdefault(id(self._targets[name]), (name, flat))
        if twin != name and not torch.equal(other.view(torch.uint8), flat.view(torch.uint8)):
            raise ConversionError(
                f"the module ties it to {twin}, but their stored values differ",
                tensor=name,
                hint="Untie them, or exclude one",
            )
        return other.reshape(tensor.shape)

    def commit(self, name: str, staged: Any) -> None:
        """In place, so that optimizers and ties hold. A meta tensor takes the buffer itself."""
        import torch

        target = self._targets[name]
        if target.is_meta:
            is_parameter = isinstance(target, torch.nn.Parameter)
            value = torch.nn.Parameter(staged, target.requires_grad) if is_parameter else staged
            for alias in self._names[id(target)]:
                path, _, field = alias.rpartition(".")
                setattr(self._module.get_submodule(path), field, value)
            return
        with torch.inference_mode(target.is_inference()), torch.no_grad():
            target.copy_(staged)


def load_into(
    module: Any, source: Input, *, allow_partial: bool = False, **options: Any
) -> ApplyResult:
    """Loads a checkpoint of any format into a torch module, which a failure leaves as it was.

    Takes the options for reading, and `include`, `exclude` and `rename`, which act on the file's
    names; `kind` acts on the module's. For safetensors that do not show their layout,
    `to_pytorch=True` says that it is Burn's, and `from_pytorch=True` that it is PyTorch's.
    """
    allowed = READING | {"include", "exclude", "rename", "kind", "from_pytorch", "to_pytorch"}
    given, weights = parse_options(options, allowed), TorchWeights(module)
    adapter = (PyTorchToBurnAdapter if given.from_pytorch else BurnToPyTorchAdapter)(
        kind=given.kind
    )
    adapter._declares_source = given.from_pytorch or given.to_pytorch
    job = Job(replace(given, kind=(), from_pytorch=False, to_pytorch=False, dequantize=True))
    reading = job if given.schema is not None else Job(replace(given, schema=weights.schema()))
    with read(source, reading) as checkpoint, blame(checkpoint.path):
        loading = Loading(adapter=adapter, allow_partial=allow_partial)
        return apply(change(checkpoint, job), weights, loading)
