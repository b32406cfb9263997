"""The adapters between the two layouts. A store gives them whole checkpoints, with a schema."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import Schema
from ...modules.kinds import burn_fields, torch_fields
from ...pipeline.arguments import parse_options
from ...pipeline.names import evidence_in
from ...pipeline.parsers import Globs, KindRules, parse_flag
from ...pytorch.evidence import Evidence
from ...pytorch.exporting import export_checkpoint
from ...pytorch.importing import ImportRequest, import_checkpoint
from ...pytorch.live import TorchSchema
from ...transforms.plan import Transpose
from .adapters import ModuleAdapter


class LayoutAdapter(ModuleAdapter):
    source: ClassVar[Orientation]
    """The layout that choosing this adapter says a file has."""

    evidence: Evidence

    def _adapt(self, snapshot: TensorSnapshot, fields: Mapping[str, str]) -> TensorSnapshot:
        path, dot, field = snapshot.name.rpartition(".")
        if snapshot.kind == "Linear" and field == "weight":
            return Transpose().apply(snapshot)
        return snapshot.replace(name=path + dot + fields[field]) if field in fields else snapshot


class PyTorchToBurnAdapter(LayoutAdapter):
    """Does what `--from-pytorch` does, with the module as the schema.

    The keywords are those of `convert`, and answer the questions that an import may raise.
    """

    source = Orientation.PYTORCH

    def __init__(
        self,
        *,
        kind: KindRules = (),
        norm_first: bool | None = None,
        rotary: Literal["reorder", "keep"] | None = None,
        accept: Globs | None = None,
    ) -> None:
        given = {"kind": kind, "norm_first": norm_first, "rotary": rotary, "accept": accept}
        self.evidence = evidence_in(parse_options(given))

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """Transposes or renames one tensor by its `kind`. It never splits one."""
        return self._adapt(snapshot, burn_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return torch_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if isinstance(schema, TorchSchema):  # a torch module changes the layout itself
            return checkpoint
        result, _ = import_checkpoint(checkpoint, ImportRequest([schema]), self.evidence)
        return result.label_snapshots()


class BurnToPyTorchAdapter(LayoutAdapter):
    """Does what `--to-pytorch` does. The keywords are those of `convert`."""

    source = Orientation.BURN

    def __init__(
        self,
        *,
        fuse: bool = False,
        kind: KindRules = (),
        norm_first: bool | None = None,
        accept: Globs | None = None,
    ) -> None:
        given = {"kind": kind, "norm_first": norm_first, "accept": accept}
        self.evidence = evidence_in(parse_options(given))
        self._fuse = parse_flag("fuse", fuse)

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """Transposes or renames one tensor by its `kind`. It never joins any."""
        return self._adapt(snapshot, torch_fields(snapshot.kind))

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        return burn_fields(kind.rpartition(":")[2]).get(name)

    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema) -> Checkpoint:
        if isinstance(schema, TorchSchema) and checkpoint.orientation is Orientation.PYTORCH:
            return checkpoint  # a torch module has changed the layout itself
        return export_checkpoint(checkpoint, schema, self.evidence, self._fuse).label_snapshots()
