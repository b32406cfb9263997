"""Which tensors are safe in half precision: the choice of Burn's `HalfPrecisionAdapter`."""

from collections.abc import Sequence

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema, Struct, Type
from ..core.dtypes import DType
from ..core.errors import listing
from ..core.limits import Limits
from ..core.messages import Message
from ..modules.findings import ModuleKinds
from ..modules.kinds import CONV1D, NORM, PARAM, Finding
from ..schema.builtins import child_type, without_options

# BatchNorm is left out because a small running variance becomes zero in f16.
HALF_PRECISION_KINDS = frozenset(
    {"Linear", "Embedding", "PRelu", "LayerNorm", "GroupNorm", "InstanceNorm", "RmsNorm"}
    | {"Conv1d", "Conv2d", "Conv3d", "DeformConv2d"}
    | {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}
)
_COVERED = HALF_PRECISION_KINDS | {CONV1D, NORM}
_WIDER = (DType.F32, DType.F64)


def mark_batch_norms(checkpoint: Checkpoint, limits: Limits) -> Checkpoint:
    """Notes each BatchNorm before selecting, since one without its statistics is like any norm."""
    kinds = ModuleKinds(checkpoint, limits, is_complete=False)
    norms = (each for each in kinds.root.walk() if kinds.of(each).kind == "BatchNorm")
    return checkpoint.with_kinds({norm.path: "BatchNorm" for norm in norms})


def _is_covered(finding: Finding) -> bool | None:
    """Whether a module is safe in half precision. None if that depends on an unknown kind."""
    if finding.kind and "BatchNorm" not in finding.choices:
        return finding.kind in _COVERED
    # Most doubts are between kinds that are all covered, such as Linear and Embedding.
    choices = {finding.kind, *finding.choices} - {None, PARAM}
    return True if choices and choices <= _COVERED else None


def _is_in_namesake(name: str, schemas: Sequence[Schema]) -> bool:
    """Whether a crate's own struct holds it, under a name that Burn's adapter takes for its own."""
    holders = set()
    for schema in schemas:
        layout: Type | None = schema.root
        for step in name.split("."):
            holder, layout = without_options(layout), child_type(layout, step)
        if isinstance(holder, Struct) and layout is not None:
            holders.add(holder.name)
    return bool(holders) and holders <= HALF_PRECISION_KINDS


def narrowed_by_default(
    checkpoint: Checkpoint, limits: Limits, kinds_complete: bool, schemas: Sequence[Schema]
) -> set[str]:
    """Returns the names of the tensors that `--half` casts to f16."""
    kinds_complete |= checkpoint.record is not None and not checkpoint.origin.positional
    kinds = ModuleKinds(checkpoint, limits, kinds_complete)
    narrowed, undecided = set(), []
    for module in kinds.root.walk():
        wide = [leaf.tensor.name for leaf in module.leaves.values() if leaf.tensor.dtype in _WIDER]
        covered = _is_covered(kinds.of(module)) if wide else False
        if covered or (wide and _is_in_namesake(wide[0], schemas)):
            narrowed.update(wide)
        elif covered is None:
            undecided += wide
    if undecided:
        checkpoint.notices.add(
            Message(
                "{half} cannot tell which module holds {}, and left {} unchanged. Pass {schema} or"
                " {kind}",
                listing(undecided),
                "it" if len(undecided) == 1 else "them",
                half=True,
            )
        )
    elif not narrowed and not any(tensor.dtype.itemsize == 2 for tensor in checkpoint.values()):
        checkpoint.notices.idle["half"] = Message(
            "{half} found no Linear, Embedding, convolution or norm to cast. To cast every float,"
            " pass {dtype}",
            half=True,
            dtype="f16",
        )
    return narrowed
