"""Telling a module's kind without a schema: by shapes, siblings, its family, then its name."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from . import vocabulary
from .families import MATRIX, UNSURE, VECTOR, Families
from .kinds import CONV1D, NORM, PARAM, Finding
from .tree import Branch, Leaf
from .widths import output_axes

BARE = Finding(PARAM, "it is not a built-in module's parameter")
_EITHER_WAY = Finding(None, "it could be [out, in] or [in, out]", ("Linear", CONV1D))


def _by_name(kind: str, branch: Branch) -> Finding:
    return Finding(kind, f"it is named {vocabulary.own_name(branch)}", guessed=True)


def _has_square_bias(branch: Branch) -> bool:
    return branch.shape("weight") == (branch.shape("bias") or ()) * 2


def why_dropped(branch: Branch, field: str, leaf: Leaf) -> str | None:
    """Says why an import leaves a tensor out, if it is a buffer that no Burn module has."""
    shape = leaf.shape
    if field == "num_batches_tracked":
        return "Burn's BatchNorm counts no batches"
    if field in ("position_ids", "token_type_ids") and leaf.tensor.dtype.element == "int":
        return "it is a buffer of indices"
    if "weight" in branch.leaves or not branch.children:
        return None
    is_mask = field == "bias" and len(shape) == 4 and shape == (1, 1, shape[2], shape[2])
    if (is_mask and "att" in branch.name) or (field == "masked_bias" and shape in ((), (1,))):
        return "it is an attention mask"
    return None


class Clues:
    """Judges modules by their tensors and by those of their neighbours.

    `root` holds all that the file does, in PyTorch's layout if `from_torch`.
    """

    def __init__(self, root: Branch, from_torch: bool, config: Mapping[str, Any]) -> None:
        self._from_torch, self._config = from_torch, config
        self._branches = {branch.prefix: branch for branch in root.walk()}
        self.families = Families(config)

    def unfiltered(self, branch: Branch) -> Branch:
        """Returns the module as the file has it, before any tensors were selected."""
        return self._branches.get(branch.prefix, branch)

    def of(self, branch: Branch) -> Finding:
        branch = self.unfiltered(branch)
        rank, leaves = branch.rank("weight"), branch.leaves
        if "running_mean" in leaves and "running_var" in leaves:
            return Finding("BatchNorm", "it has running statistics")
        scale, shift = ("weight", "bias") if self._from_torch and rank else ("gamma", "beta")
        if branch.shape(scale) and branch.shape(scale) == branch.shape(shift):
            return self._affine(branch, scale, shift)
        if rank == 2 and leaves["weight"].tensor.dtype.element == "float":
            return self._matrix(branch)
        if rank == 2:
            return Finding(None, "its matrix holds no floats", (PARAM, "Linear"))
        if rank in (3, 4, 5):
            return self._convolution(branch, rank)
        if len(leaves) == 1 and not branch.children:
            if branch.rank(scale) == 1 and (scale == "weight" or not self._from_torch):
                return self._lone_scale(branch)
            if branch.rank("alpha") == 1 and not self._from_torch:
                return Finding("PRelu", "it has only a 1-D alpha")
        return BARE

    def _by_family(
        self, convention: str, branch: Branch, choices: tuple[str, ...]
    ) -> Finding | None:
        if not (found := self.families.look_up(convention, branch.path)):
            return None
        kind, family = found
        if kind == UNSURE:
            return Finding(None, f"the family {family.name} has a class of its own there", choices)
        return Finding(kind, f"config.json names the family {family.name}")

    def _affine(self, branch: Branch, scale: str, shift: str) -> Finding:
        if branch.rank(scale) != 1 and not vocabulary.names_norm(branch):
            reason = f"its {scale} and {shift} have one shape"
            # Axes of one are for broadcasting, which no norm of PyTorch's needs.
            is_bare = scale != "weight" or 1 in branch.leaves[scale].shape
            return BARE if is_bare else Finding(None, reason, ("LayerNorm", PARAM))
        if scale == "gamma" and branch.children:
            return BARE
        kind = vocabulary.norm_named(branch)
        reason = f"its {scale} and {shift} have one shape, as in every norm"
        kind = kind if kind in ("GroupNorm", "InstanceNorm") else "LayerNorm"
        rivals = ("BatchNorm",) if vocabulary.names_batch_norm(branch) else ()
        return Finding(kind, reason, rivals, guessed=branch.rank(scale) != 1)

    def _convolution(self, branch: Branch, rank: int) -> Finding:
        weight, bias = branch.shape("weight") or (), branch.shape("bias")
        stem = "ConvTranspose" if bias and bias != weight[:1] else "Conv"
        return Finding(f"{stem}{rank - 2}d", f"its weight has rank {rank}")

    def _lone_scale(self, branch: Branch) -> Finding:
        name = vocabulary.own_name(branch)
        choices = ("RmsNorm", "PRelu", PARAM) if self._from_torch else ("RmsNorm", PARAM)
        if listed := self._by_family(VECTOR, branch, choices):
            return listed
        if vocabulary.names_batch_norm(branch):
            return replace(_by_name(NORM, branch), choices=("BatchNorm",))
        if vocabulary.names_norm(branch):
            if "rms_norm_eps" in self._config:
                return Finding("RmsNorm", f"config.json has rms_norm_eps, and it is named {name}")
            is_rms = vocabulary.norm_named(branch) == "RmsNorm"
            return _by_name("RmsNorm" if is_rms else NORM, branch)
        if vocabulary.norm_named(branch) == "RmsNorm":
            return _by_name("RmsNorm", branch)
        if self._from_torch and vocabulary.names_prelu(branch):
            return _by_name("PRelu", branch)
        return Finding(None, "a single 1-D tensor could belong to several kinds of module", choices)

    def _matrix(self, branch: Branch) -> Finding:
        if branch.bias_axis is not None or _has_square_bias(branch):
            return self.linear(branch, "it is square, with a bias")
        shape, parent = branch.shape("weight") or (), branch.parent
        undecided = Finding(
            None,
            "a matrix without a bias could be a Linear or an Embedding",
            ("Linear", "Embedding"),
        )
        if "bias" in branch.leaves:
            return Finding(
                None, "the length of its bias matches neither dimension", ("Linear", PARAM)
            )
        if listed := self._by_family(MATRIX, branch, ("Linear", PARAM)):
            return self.linear(branch, listed.reason) if listed.kind == "Linear" else listed
        named = vocabulary.matrix_named(branch)
        if self._from_torch and named != "Embedding":
            if parent and list(parent.leaves) == ["bias"] and parent.shape("bias") == shape[:1]:
                return Finding("Linear", f"{parent.prefix}bias is as long as dimension 0")
            if self._vocabulary == [branch]:
                return Finding("Embedding", "no other table has the vocab_size of config.json")
        if named == "Linear":
            return replace(self.linear(branch, _by_name(named, branch).reason), guessed=True)
        return _by_name(named, branch) if named else undecided

    @cached_property
    def _vocabulary(self) -> list[Branch]:
        """The matrices that could be the table of tokens, if its size is no other's."""
        size = self._config.get("vocab_size")
        if type(size) is not int or sum(size == value for value in self._config.values()) > 1:
            return []
        return [
            branch
            for branch in self._branches.values()
            if list(branch.leaves) == ["weight"]
            and branch.rank("weight") == 2
            and branch.leaves["weight"].shape[0] == size
            and vocabulary.matrix_named(branch) != "Linear"
        ]

    def linear(self, branch: Branch, reason: str) -> Finding:
        """Which way round a Linear's matrix is stored. `reason` says why it is a Linear."""
        branch, usual = self.unfiltered(branch), 0 if self._from_torch else 1
        if (axis := branch.bias_axis) is not None:
            kind = "Linear" if axis == usual else CONV1D
            return Finding(kind, f"its bias is as long as dimension {axis}")
        if not self._from_torch and "bias" not in branch.leaves:
            return self._bias_free_in_burn(branch, reason)
        named = self._from_torch and vocabulary.names_conv1d(branch)
        if not named and not (_has_square_bias(branch) and 1 - usual in self._axes.get("", ())):
            return Finding("Linear", reason)
        scope = branch.parent
        while scope and not self._axes.get(scope.prefix):
            scope = scope.parent
        seen = self._axes[scope.prefix] if scope else {}
        if list(seen) == [usual]:
            return Finding("Linear", f"{reason}, and {seen[usual].path} near it is a Linear")
        if self._from_torch and list(seen) == [1] and (named or seen[1].parent is branch.parent):
            return Finding(CONV1D, f"{seen[1].path} near it is [in, out]")
        if "bias" not in branch.leaves and 1 not in seen:
            return Finding("Linear", reason)
        listed = self._by_family(MATRIX, branch, _EITHER_WAY.choices)
        return listed if listed and listed.kind == CONV1D and not seen else _EITHER_WAY

    def _bias_free_in_burn(self, branch: Branch, reason: str) -> Finding:
        """Burn's default layout holds, unless the model is seen to use the column layout."""
        axis = self._output_axes.get(f"{branch.prefix}weight")
        if axis == 0:
            return Finding(CONV1D, "the model's width shows it to be [out, in]")
        return _EITHER_WAY if axis is None and self._has_columns else Finding("Linear", reason)

    @cached_property
    def _output_axes(self) -> dict[str, int]:
        leaves = (leaf for branch in self._branches.values() for leaf in branch.leaves.values())
        return output_axes({leaf.tensor.name: leaf.tensor for leaf in leaves})

    @cached_property
    def _has_columns(self) -> bool:
        return 0 in self._output_axes.values()

    @cached_property
    def _axes(self) -> dict[str, dict[int, Branch]]:
        """For each prefix, a matrix under it of each orientation that a bias proves."""
        found: dict[str, dict[int, Branch]] = {}
        for branch in self._branches.values():
            axis, scope = branch.bias_axis, branch.parent
            while scope and axis is not None:
                seen = found.setdefault(scope.prefix, {})
                if axis not in seen or scope is branch.parent:
                    seen[axis] = branch
                scope = scope.parent
        return found
