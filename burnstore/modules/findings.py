"""The kind of every module of a checkpoint, for the steps that leave its layout as it is.

Halving, quantizing, advice and printed Rust ask here. A change of layout goes by the same tree and
the same clues, with a schema between them.
"""

import re
from functools import cached_property

from ..checkpoint import Checkpoint
from ..core.limits import Limits
from .clues import BARE, Clues
from .kinds import PARAM, Finding
from .tree import Branch, grow_tree

_SIGNS = {
    "MultiHeadAttention": ("query.weight", "key.weight", "value.weight", "output.weight"),
    "Lstm": ("cell_gate.input_transform.weight",),
    "Gru": ("new_gate.input_transform.weight", "reset_gate.input_transform.weight"),
}
"""Tensors by which a file shows a module although it names no kinds, as Burn's own flat files."""
_OWN = Finding(PARAM, "the file or the schema shows no built-in module there")
_FUSED = Finding("Linear", "it is one of PyTorch's fused modules, which Burn builds of Linears")
_FUSED_FIELD = re.compile(r"(in|q|k|v)_proj_(weight|bias)|(weight|bias)_(ih|hh|hr)(_l[0-9]+.*)?")
_STATISTICS = {"running_mean", "running_var", "num_batches_tracked"}
_LAYER_FIELDS = ({"weight", "bias"}, {"gamma", "beta"}, {"alpha"})
_UNKNOWN = Finding(None, "its tensors are those of no built-in module")


class ModuleKinds:
    """Tells what each module is: by what the checkpoint records, or else by clues.

    With `is_complete`, as for a record or Rust source, a module of no recorded kind is known to be
    the user's own.
    """

    def __init__(self, checkpoint: Checkpoint, limits: Limits, is_complete: bool) -> None:
        self.root = grow_tree(checkpoint.values(), dict(checkpoint.module_kinds), limits)
        self._is_complete = is_complete

    @cached_property
    def _clues(self) -> dict[bool, Clues]:
        return {from_torch: Clues(self.root, from_torch, {}) for from_torch in (False, True)}

    def of(self, module: Branch) -> Finding:
        if module.kind:
            return Finding(module.kind, "the file or the schema says so")
        if self._is_complete:
            return _OWN
        fields = module.leaves.keys()
        if fields & _STATISTICS:
            return Finding("BatchNorm", "it has running statistics")
        if fields and all(map(_FUSED_FIELD.fullmatch, fields)):
            return _FUSED
        if not any(fields <= each for each in _LAYER_FIELDS):
            return self._composite(module)
        # The layout may be either. Only PyTorch calls a norm's scale `weight`.
        finding = self._clues[module.rank("weight") == 1].of(module)
        return self._composite(module) if finding is BARE else finding

    def _composite(self, module: Branch) -> Finding:
        for kind, signs in _SIGNS.items():
            if all(_holds(module, sign) for sign in signs):
                return Finding(kind, f"it has {signs[0]}")
        return _UNKNOWN


def _holds(module: Branch, name: str) -> bool:
    path, _, field = name.rpartition(".")
    return field in module.at(path).leaves
