"""Which tensors are safe in half precision: the choice of Burn's `HalfPrecisionAdapter`."""

import re
from collections.abc import Mapping

from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..core.errors import listing

# BatchNorm is left out because a small running variance becomes zero in f16.
HALF_PRECISION_KINDS = frozenset(
    {"Linear", "Embedding", "PRelu", "LayerNorm", "GroupNorm", "InstanceNorm", "RmsNorm"}
    | {"Conv1d", "Conv2d", "Conv3d", "DeformConv2d"}
    | {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}
)
_WIDER = (DType.F32, DType.F64)
_STATISTICS = {"running_mean", "running_var", "num_batches_tracked"}
_BATCH_NORM_NAME = re.compile(r"(?i)(^|[._])(bn|batch_?norm)(s|[0-9]d)?[0-9_.]*$")
# PyTorch's fused attention and recurrent weights, each of which is a Linear in Burn.
_FUSED_LINEAR = re.compile(r"(in|q|k|v)_proj_(weight|bias)|(weight|bias)_(ih|hh|hr)(_l[0-9]+.*)?")

Fields = Mapping[str, TensorSnapshot]


def _modules(checkpoint: Checkpoint) -> dict[str, dict[str, TensorSnapshot]]:
    modules: dict[str, dict[str, TensorSnapshot]] = {}
    for name, tensor in checkpoint.items():
        path, _, field = name.rpartition(".")
        modules.setdefault(path, {})[field] = tensor
    return modules


def mark_batch_norms(checkpoint: Checkpoint) -> Checkpoint:
    """Notes each BatchNorm before selecting, since one without its statistics is like any norm."""
    paths = (path for path, fields in _modules(checkpoint).items() if fields.keys() & _STATISTICS)
    known = checkpoint.module_kinds
    return checkpoint.with_kinds({path: "BatchNorm" for path in paths if path not in known})


def _looks_covered(path: str, fields: Fields) -> bool | None:
    """Judges a module by its tensors, under Burn's names or PyTorch's. None is "cannot tell"."""
    if fields.keys() & _STATISTICS:
        return False
    if all(map(_FUSED_LINEAR.fullmatch, fields)):
        return True
    for scale, shift in (("weight", "bias"), ("gamma", "beta"), ("alpha", "alpha")):
        if scale not in fields or not fields.keys() <= {scale, shift}:
            continue
        rank = len(fields[scale].shape)
        if shift in fields and len(fields[shift].shape) != 1:
            return None
        if rank == 1:
            return None if _BATCH_NORM_NAME.search(path) else True
        if scale == "weight" and 2 <= rank <= 5:
            return True
    return None


def narrowed_by_default(checkpoint: Checkpoint, kinds_complete: bool = False) -> set[str]:
    """The names that `--half` casts to f16.

    With `kinds_complete`, as with a record's own tree, a tensor that has no kind is known to lie
    in a module of the user's, which is not covered. Otherwise its kind is inferred.
    """
    kinds_complete |= checkpoint.record is not None and not checkpoint.origin.positional
    narrowed, undecided = set(), []
    for path, fields in _modules(checkpoint).items():
        if kind := checkpoint.module_kinds.get(path):
            covered: bool | None = kind in HALF_PRECISION_KINDS or kind == "Conv1D"
        else:
            covered = False if kinds_complete else _looks_covered(path, fields)
        for tensor in fields.values():
            if tensor.dtype in _WIDER and covered:
                narrowed.add(tensor.name)
            elif tensor.dtype in _WIDER and covered is None:
                undecided.append(tensor.name)
    if undecided:
        checkpoint.notices.add(
            f"--half cannot tell which module holds {listing(undecided)}, and left"
            f" {'it' if len(undecided) == 1 else 'them'} unchanged; pass --schema or --kind"
        )
    elif not narrowed and not any(tensor.dtype.itemsize == 2 for tensor in checkpoint.values()):
        checkpoint.notices.add("--half found no module that it covers; --dtype f16 casts all")
    return narrowed
