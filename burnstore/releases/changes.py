"""The changes between releases under which the same weights load otherwise, or compute otherwise.

Each row was read from Burn's source. No file stores a module's settings, so most rows can only say
which setting matters.
"""

from dataclasses import dataclass

from ..core.messages import Message
from . import RELEASES


@dataclass(frozen=True)
class Change:
    since: int
    """The first minor release with the new behaviour."""
    modules: str
    what: str
    """Follows "from Burn 0.N on"."""
    upward: str
    """The way out, for weights from before the change."""
    downward: str
    """The way out, for weights from after it."""
    first: int = min(RELEASES)
    """The first minor release with the old behaviour."""
    dropped_field: str | None = None
    """A field that may be absent from `since` on, and must be there before."""
    reaches_pytorch: bool = False
    """Whether the weights' arithmetic was corrected, so that PyTorch differs from the old too."""

    def lies_between(self, source: int, target: int) -> bool:
        older, newer = sorted((source, target))
        return older < self.since <= newer and source >= self.first


_POOLS = "AvgPool1d AvgPool2d MaxPool1d MaxPool2d"
_EPSILON = "adds epsilon to the variance and not to its root, which shows where inputs vary little"
_COMPARE = "compare the outputs; an epsilon of 1e-10 comes nearer to the old default"
_COMPARE_BACK = "compare the outputs, and fine-tune if they differ"
_RETRAIN = "train it again, or copy the `forward` that it was trained with"

CHANGES = (
    Change(
        8,
        "Conv1d",
        "a Conv1d obeys its stride, which used to be ignored",
        "set the stride to 1",
        _RETRAIN,
    ),
    Change(
        12,
        "TransformerEncoderLayer TransformerDecoderLayer",
        "a transformer layer with `norm_first` leaves its residual unnormalised",
        f"if it has that setting, {_RETRAIN}",
        _RETRAIN,
        reaches_pytorch=True,
    ),
    Change(
        12,
        "GroupNorm",
        "a GroupNorm computes the true variance",
        _RETRAIN,
        _RETRAIN,
        first=11,
        reaches_pytorch=True,
    ),
    Change(
        14, "LayerNorm", f"a LayerNorm {_EPSILON}", _COMPARE, _COMPARE_BACK, reaches_pytorch=True
    ),
    Change(
        17,
        "GroupNorm InstanceNorm",
        f"a GroupNorm or InstanceNorm {_EPSILON}",
        _COMPARE,
        _COMPARE_BACK,
        reaches_pytorch=True,
    ),
    Change(
        17,
        "Gru",
        "a Gru carries its state from step to step, which it did not before",
        "for the old outputs, turn `reset_after` off and run each step as a sequence of its own",
        "run one step at a time and hand on the state; only `reset_after` off can be matched",
        reaches_pytorch=True,
    ),
    Change(
        18,
        _POOLS,
        "a pool's default stride is its kernel size, and no longer 1",
        "if the config names no stride, set it to 1",
        "if the config names no stride, set it to the kernel size",
    ),
    Change(
        21,
        f"Conv1d Conv2d Conv3d DeformConv2d {_POOLS}",
        "`Same` padding with a stride over 1 divides the size by it, where it kept the size",
        "if a module has both, give it the old padding as `Explicit`",
        "if a module has both, give it the new padding as `Explicit`",
    ),
    Change(
        22,
        "MultiHeadAttention",
        "attention applies its dropout after the softmax, and no longer before",
        "inference is the same; to train on, check the rate of dropout",
        "inference is the same; to train on, check the rate of dropout",
    ),
    Change(
        22,
        "Lstm",
        "an Lstm with `input_forget` has no `forget_gate`",
        Message(
            "if it has that setting, Burn refuses the unused gate: leave it out with {exclude}",
            exclude="*forget_gate.*",
        ),
        "load it with `allow_partial(true)`, since the missing gate is never used",
        first=20,
        dropped_field="forget_gate",
    ),
    Change(
        22,
        "DeformConv2d",
        "a DeformConv2d obeys `offset_groups`, for which it used to take `weight_groups`",
        "set both to the old `weight_groups`",
        "if they differ, set the module's `offset_groups` field after `init`",
    ),
    Change(
        22,
        "AvgPool1d AvgPool2d",
        "an average pool with uneven padding obeys `count_include_pad`, and no longer always"
        " counts the padding",
        "if its padding is uneven, leave that setting on",
        "if its padding is uneven and that setting off, divide by the pool of a tensor of ones",
        first=21,
    ),
)
