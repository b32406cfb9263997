"""The adapters between the two layouts. A store gives them whole checkpoints, with a schema."""

from collections.abc import Iterable, Mapping

from ..core.checkpoint import Checkpoint
from ..core.snapshot import TensorSnapshot
from ..pipeline.options import parse_options
from ..schema.types import Schema
from ..stores.adapters import ModuleAdapter
from ..transforms.pytorch import (
    Evidence,
    TorchSchema,
    for_torch_module,
    from_pytorch,
    in_torch_layout,
    to_pytorch,
)
from ..transforms.pytorch.kinds import burn_fields, torch_fields
from ..transforms.pytorch.moves import turned

KindRules = Mapping[str, str] | Iterable[tuple[str, str]]


class LayoutAdapter(ModuleAdapter):
    _declares_source = True
    """Whether choosing this adapter to load a torch module says which layout the file has."""

    def __init__(self, *, kind: KindRules = ()) -> None:
        self._evidence = Evidence(parse_options({"kind": kind}).kind)

    def _adapt(self, snapshot: TensorSnapshot, fields: Mapping[str, str]) -> TensorSnapshot:
        path, dot, field = snapshot.name.rpartition(".")
        if snapshot.kind == "Linear" and field == "weight":
            return turned(snapshot)
        return snapshot.replace(name=path + dot + fields[field]) if field in fields else snapshot


class PyTorchToBurnAdapter(LayoutAdapter):
    """Does what `--from-pytorch` does, with the module as the schema. `kind` is as `--kind`."""

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """One tensor alone, by its `kind`: a transpose or a new name, but never a split."""
        return self._adapt(snapshot, burn_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return torch_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if isinstance(schema, TorchSchema):  # a torch module changes the layout itself
            return checkpoint
        return from_pytorch(checkpoint, [schema], self._evidence)[0]


class BurnToPyTorchAdapter(LayoutAdapter):
    """Does what `--to-pytorch` does. `fuse` and `kind` are as `--fuse` and `--kind`."""

    def __init__(self, *, fuse: bool = False, kind: KindRules = ()) -> None:
        super().__init__(kind=kind)
        self._fuse = fuse

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """One tensor alone, by its `kind`: a transpose or a new name, but never a join."""
        return self._adapt(snapshot, torch_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return burn_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if not isinstance(schema, TorchSchema):
            return to_pytorch(checkpoint, schema, self._evidence, self._fuse)
        if in_torch_layout(checkpoint):
            return checkpoint
        return for_torch_module(checkpoint, schema, self._evidence)[0]
