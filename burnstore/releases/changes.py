"""The changes between releases under which the same weights load otherwise, or compute otherwise.

Each row was read from Burn's source. No file stores a module's settings, so only the model's Rust
source can show whether a change that depends on one applies.
"""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto

from ..core.frozen import frozen
from ..core.messages import Message
from . import RELEASES

Settings = Mapping[str, str]
"""The code that Rust source gives each setting of a config. One that is absent has its default."""


class Harm(Enum):
    """What becomes of a model that a change applies to."""

    NONE = auto()
    """It computes the same."""
    OBVIOUS = auto()
    """It fails to load, or its outputs have another size."""
    HIDDEN = auto()
    """It runs, and its outputs differ."""
    TOTAL = auto()
    """It runs, and whatever its settings, its outputs mean nothing."""


@frozen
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
    added_field: str | None = None
    """A field whose tensors are stored from `since` on, and never before."""
    reaches_pytorch: bool = False
    """Whether the weights' arithmetic was corrected, so that PyTorch differs from the old too."""

    harm: Harm = Harm.HIDDEN
    applies_to: Callable[[Settings], bool] | None = None
    """Whether a config may be affected, if that depends on its settings."""
    configs: str = ""
    """The modules whose configs hold those settings, besides `modules`."""

    def lies_between(self, source: int, target: int) -> bool:
        older, newer = sorted((source, target))
        return older < self.since <= newer and source >= self.first


def _turns_on(setting: str) -> Callable[[Settings], bool]:
    return lambda settings: settings.get(setting, "false") != "false"


def _has_stride(settings: Settings, default: str = "1") -> bool:
    stride = settings.get("stride") or settings.get("strides") or default
    return not re.fullmatch(r"1|\[1(,1)*\]|\[1;[0-9]\]", stride)


def _may_pad(settings: Settings, *ways: str) -> bool:
    """Whether the padding is one of these, or is computed."""
    named = re.fullmatch(r"(?:\w+::)*(Same|Valid|Explicit)\b.*", settings.get("padding", "Valid"))
    return not named or named[1] in ways


def _pads_same_with_stride(settings: Settings) -> bool:
    return _may_pad(settings, "Same") and _has_stride(settings)


def _pools_same_with_stride(settings: Settings) -> bool:
    return _may_pad(settings, "Same") and _has_stride(settings, "the kernel's size")


def _leaves_uneven_padding_out(settings: Settings) -> bool:
    is_counted = settings.get("count_include_pad", "true") == "true"
    return _may_pad(settings, "Same", "Explicit") and not is_counted


def _pads_same_with_dilation(settings: Settings) -> bool:
    dilation = settings.get("dilation", "1")
    return _may_pad(settings, "Same") and not re.fullmatch(r"1|\[1,1\]|\[1;2\]", dilation)


def _may_train_activation(settings: Settings) -> bool:
    named = re.match(r"(?:\w+::)+([A-Z]\w*)", settings.get("activation", "ActivationConfig::Gelu"))
    return not named or named[1].removesuffix("Config") in ("PRelu", "SwiGlu", "Activation")


_STACKS = "TransformerEncoder TransformerDecoder"
_POOLS = "AvgPool1d AvgPool2d MaxPool1d MaxPool2d"
_EPSILON = (
    "adds epsilon to the variance rather than to its square root, which matters where inputs vary"
    " little"
)
_COMPARE = "Compare the old and new outputs. An epsilon of 1e-10 comes nearer to the old default"
_COMPARE_BACK = "Compare the outputs, and fine-tune if they differ"
_RETRAIN = "Train the model again, or copy the `forward` that it was trained with"

CHANGES = (
    Change(
        8,
        "Conv1d",
        "a Conv1d obeys its stride, which used to be ignored",
        "To keep the old outputs, set the stride to 1",
        _RETRAIN,
        harm=Harm.OBVIOUS,
        applies_to=_has_stride,
    ),
    Change(
        12,
        "TransformerEncoderLayer TransformerDecoderLayer",
        "a transformer layer with `norm_first` leaves its residual unnormalised",
        f"{_RETRAIN}, if it has that setting",
        _RETRAIN,
        reaches_pytorch=True,
        applies_to=_turns_on("norm_first"),
        configs=_STACKS,
    ),
    Change(
        12,
        "GroupNorm",
        "a GroupNorm computes the variance correctly, which 0.11 did not",
        _RETRAIN,
        _RETRAIN,
        first=11,
        harm=Harm.TOTAL,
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
        "For the old outputs, turn `reset_after` off and run each step as a sequence of its own",
        "Run one step at a time, and pass the state on yourself. That matches only a Gru with"
        " `reset_after` off",
        harm=Harm.TOTAL,
        reaches_pytorch=True,
    ),
    Change(
        18,
        _POOLS,
        "a pool's default stride is its kernel size, and no longer 1",
        "If the config names no stride, set it to 1",
        "If the config names no stride, set it to the kernel size",
        harm=Harm.OBVIOUS,
        applies_to=lambda settings: settings.keys().isdisjoint({"stride", "strides"}),
    ),
    Change(
        20,
        "MultiHeadAttention",
        "attention with `quiet_softmax` divides by 1 + sum(exp(x)); it used to subtract the"
        " largest score from x first",
        f"{_RETRAIN}, if it has that setting",
        f"{_RETRAIN}, if it has that setting",
        first=11,
        applies_to=_turns_on("quiet_softmax"),
        configs=_STACKS,
    ),
    Change(
        20,
        "GLU",
        "a GLU halves the dimension that it is given; it used to slice other axes",
        _RETRAIN,
        _RETRAIN,
        first=19,
    ),
    *(
        Change(
            21,
            modules,
            "`Same` padding with a stride over 1 divides the output's size by the stride; it used"
            " to keep the size",
            "To keep the old size with such a stride, use `Explicit` padding",
            "To keep the new size with such a stride, use `Explicit` padding",
            harm=Harm.OBVIOUS,
            applies_to=applies_to,
        )
        for modules, applies_to in (
            ("Conv1d Conv2d Conv3d DeformConv2d", _pads_same_with_stride),
            (_POOLS, _pools_same_with_stride),
        )
    ),
    Change(
        22,
        "MultiHeadAttention",
        "attention applies its dropout after the softmax, and no longer before",
        "Inference is unchanged. Check the dropout rate before you train further",
        "Inference is unchanged. Check the dropout rate before you train further",
        harm=Harm.NONE,
    ),
    Change(
        22,
        "Lstm",
        "an Lstm with `input_forget` has no `forget_gate`",
        Message(
            "With that setting, Burn refuses the unused gate: leave it out with {exclude}",
            exclude="*forget_gate.*",
        ),
        "Load the file with `allow_partial(true)`, since the missing gate is never used",
        first=20,
        dropped_field="forget_gate",
        harm=Harm.OBVIOUS,
        applies_to=_turns_on("input_forget"),
        configs="BiLstm",
    ),
    Change(
        22,
        "DeformConv2d",
        "a DeformConv2d obeys `offset_groups`; it used to use `weight_groups` in its place",
        "Set both to the old `weight_groups`",
        "If the two differ, set the module's `offset_groups` field after `init`",
        applies_to=lambda given: given.get("offset_groups", "1") != given.get("weight_groups", "1"),
    ),
    Change(
        22,
        "AvgPool1d AvgPool2d",
        "an average pool with uneven padding obeys `count_include_pad`, and no longer always"
        " counts the padding",
        "If the padding is uneven, leave that setting on",
        "If the padding is uneven and that setting is off, divide the output by that of the same"
        " pool on a tensor of ones",
        first=21,
        applies_to=_leaves_uneven_padding_out,
    ),
    Change(
        23,
        "PositionWiseFeedForward",
        "a feed-forward saves the weights of its PRelu or SwiGlu, which it used to skip",
        "If it has such an activation, load the file with `allow_partial(true)` and train those"
        " weights again",
        Message(
            "The older Burn refuses those weights, and gives different outputs without them. To"
            " train them again, leave them out with {exclude}",
            exclude="*activation.*",
        ),
        first=21,
        added_field="activation",
        harm=Harm.OBVIOUS,
        applies_to=_may_train_activation,
        configs=_STACKS,
    ),
    Change(
        23,
        "MaxPool1d MaxPool2d",
        "a max pool's `Same` padding counts its dilation, which used to shrink the output",
        "To keep a dilated pool's old size, use `Explicit` padding",
        "To keep a dilated pool's new size, use `Explicit` padding",
        harm=Harm.OBVIOUS,
        applies_to=_pads_same_with_dilation,
    ),
    Change(
        23,
        "MultiHeadAttention",
        "attention masks with -inf and ignores `min_float`, so a query whose keys are all masked"
        " gets weights of zero, and no longer equal ones",
        "Other queries give the same outputs, unless `min_float` was near the scores",
        "Other queries give the same outputs, unless `min_float` is near the scores",
        harm=Harm.NONE,
        applies_to=lambda settings: "min_float" in settings,
    ),
)
