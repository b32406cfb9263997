"""A live `torch.nn.Module` as the stores see it."""

from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.snapshot import TensorSnapshot
from ...core.dtypes import NUMPY_NAMES
from ...core.errors import ConversionError, unanswered
from ...core.messages import Use
from ...core.notices import Notices
from ...core.questions import Question
from ...pytorch.align import fits
from ...pytorch.evidence import Evidence, ModelView
from ...pytorch.exporting import export_checkpoint
from ...pytorch.importing import ImportRequest, import_checkpoint
from ...pytorch.live import TorchSchema, schema_of_torch, tensors_of
from ...schema.infer import schema_of
from ...transforms.casts import Caster
from .adapters import Adapter, steps_of
from .apply import Transfer, Weights
from .torch_adapters import LayoutAdapter


class TorchWeights(Weights):
    """Names and shapes are those of the module's state dict."""

    def __init__(
        self, module: Any, declared: Orientation | None = None, evidence: Evidence | None = None
    ) -> None:
        """`declared` is the layout that the user says a file has, should it not show its own."""
        self._declared, self._evidence = declared, evidence or Evidence()
        self._schema, self._targets = schema_of_torch(module), tensors_of(module)
        self._module = module
        self._names: dict[int, list[str]] = {}
        for name, target in self._targets.items():
            self._names.setdefault(id(target), []).append(name)
        self._staged: dict[int, tuple[str, Any]] = {}
        self._notices = Notices()
        self.tensors = self._schema.state.label_snapshots().tensors

    def schema(self) -> TorchSchema:
        return self._schema

    def for_store(self, transfer: Transfer) -> Checkpoint:
        return replace(self._schema.state, tensors=self.tensors, notices=Notices())

    def for_file(self, checkpoint: Checkpoint) -> Checkpoint:
        left_out = [tensor for name, tensor in self.tensors.items() if name not in checkpoint]
        request, evidence = ImportRequest([self._schema]), Evidence(left_out=left_out)
        return import_checkpoint(checkpoint, request, evidence)[0].label_snapshots()

    def for_module(self, checkpoint: Checkpoint, adapter: Adapter | None) -> Checkpoint:
        for step in reversed(steps_of(adapter)):
            if isinstance(step, LayoutAdapter):
                self._declared, self._evidence = step.source, step.evidence
        if checkpoint.orientation is Orientation.UNKNOWN:
            checkpoint = replace(
                checkpoint, orientation=self._declared or self._shown_by(checkpoint)
            )
        if checkpoint.orientation is not Orientation.PYTORCH:
            checkpoint = export_checkpoint(checkpoint, self._schema, self._evidence)
        # Neither a buffer that Burn drops nor the second name of a tied weight is missing.
        given = {id(target) for name, target in self._targets.items() if name in checkpoint}
        spare = self._schema.buffers | {n for n, each in self._targets.items() if id(each) in given}
        self.tensors = {n: t for n, t in self.tensors.items() if n in checkpoint or n not in spare}
        self._notices = checkpoint.notices
        return checkpoint

    def _shown_by(self, checkpoint: Checkpoint) -> Orientation:
        """The layout of a file that does not say, by the names and shapes that the module wants."""
        burn, torch = (
            {n: t.shape for n, t in side.items()}
            for side in (self._schema.tensors or {}, self.tensors)
        )
        found = [(tensor.shape, burn.get(n), torch.get(n)) for n, tensor in checkpoint.items()]
        is_burn = any(shape == ours != theirs for shape, ours, theirs in found)
        is_torch = any(shape == theirs != ours for shape, ours, theirs in found)
        if not (is_burn or is_torch or checkpoint.keys() <= torch.keys()):
            # Variants, or gaps that were closed.
            view = ModelView(self._schema.state, self._evidence, from_torch=True)
            is_burn = fits(view.root, schema_of(checkpoint, self._evidence.limits), view.rules)
        if is_torch == is_burn and "Linear" in self._schema.kinds.values():
            text = "nothing shows whether its matrices are in Burn's layout or in PyTorch's"
            raise unanswered(
                [Question("layout", text, (Use(to_pytorch=True), Use(from_pytorch=True)))],
                hint="For a store, give a BurnToPyTorchAdapter or a PyTorchToBurnAdapter instead",
            )
        return Orientation.PYTORCH if is_torch else Orientation.BURN

    def stage(self, name: str, tensor: TensorSnapshot) -> Any:
        import torch

        dtype = self.tensors[name].dtype
        data = (
            Caster(self._notices, ways_out="Widen the module")
            .tensor(tensor.dequantize(), dtype)
            .data.read()
        )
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
        """Copies in place, so that optimizers and ties hold. A meta tensor takes the buffer."""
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
