"""The adapters between the two layouts. A store gives them whole checkpoints, with a schema."""

from collections.abc import Mapping
from typing import ClassVar

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import Schema
from ...modules.rules import burn_fields, torch_fields
from ...pipeline.options import KindRules, parse_flag, parse_pairs
from ...pytorch.evidence import Evidence
from ...pytorch.exporting import for_torch_model, plan_import, to_pytorch
from ...pytorch.live import TorchSchema
from ...transforms.plan import Transpose, apply_plan
from .adapters import ModuleAdapter


class LayoutAdapter(ModuleAdapter):
    source: ClassVar[Orientation]
    """The layout that choosing this adapter says a file has."""

    def __init__(self, *, kind: KindRules = ()) -> None:
        self.evidence = Evidence(parse_pairs(kind))

    def _adapt(self, snapshot: TensorSnapshot, fields: Mapping[str, str]) -> TensorSnapshot:
        path, dot, field = snapshot.name.rpartition(".")
        if snapshot.kind == "Linear" and field == "weight":
            return Transpose().apply(snapshot)
        return snapshot.replace(name=path + dot + fields[field]) if field in fields else snapshot


class PyTorchToBurnAdapter(LayoutAdapter):
    """Does what `--from-pytorch` does, with the module as the schema. `kind` is as `--kind`."""

    source = Orientation.PYTORCH

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """One tensor alone, by its `kind`: a transpose or a new name, but never a split."""
        return self._adapt(snapshot, burn_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return torch_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if isinstance(schema, TorchSchema):  # a torch module changes the layout itself
            return checkpoint
        return apply_plan(
            plan_import(checkpoint, [schema], self.evidence)[0], checkpoint
        ).label_snapshots()


class BurnToPyTorchAdapter(LayoutAdapter):
    """Does what `--to-pytorch` does. `fuse` and `kind` are as `--fuse` and `--kind`."""

    source = Orientation.BURN

    def __init__(self, *, fuse: bool = False, kind: KindRules = ()) -> None:
        super().__init__(kind=kind)
        self._fuse = parse_flag("fuse", fuse)

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """One tensor alone, by its `kind`: a transpose or a new name, but never a join."""
        return self._adapt(snapshot, torch_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return burn_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if not isinstance(schema, TorchSchema):
            return to_pytorch(checkpoint, schema, self.evidence, self._fuse).label_snapshots()
        if checkpoint.orientation is Orientation.PYTORCH:
            return checkpoint
        return for_torch_model(checkpoint, schema, self.evidence).label_snapshots()
