"""Burn's built-in modules and optimizer states, field by field and release by release.

A row is a name, the first and last minor release, and the fields in order. A bare field is a
constant. After a colon: `P2` is a float parameter of rank 2, `T` a bare float tensor, `c3` an
array of three constants, `K?` an option, `[K]` a vec and `E=V` an enum that defaults to V.
A leading `~` marks a field that 0.21 collapses to one constant. Releases before 0.13 are read
with its rows, but for `EARLY_MODULES`, and later ones with those of 0.21, but for `LATER`.
"""

from . import LAST_KNOWN

FIRST, LAST = 13, 21
Row = tuple[str, int, int, str]


def _convolution(rank: int, rest: str) -> str:
    """`#` stands for the type of a setting that has one entry for each spatial dimension."""
    fields = f"weight:P{rank + 2} bias:P1? stride# kernel_size# dilation# {rest}"
    return fields.replace("#", f":~c{rank}" if rank > 1 else "")


def _each(kind: str, names: str) -> str:
    return " ".join(f"{name}:{kind}" for name in names.split())


_LSTM = _each("GateController", "input_gate forget_gate output_gate cell_gate") + " d_hidden"
_GRU = _each("GateController", "update_gate reset_gate new_gate") + " d_hidden"
_ATTENTION = _each("Linear", "query key value output") + " dropout"
_TWO_LINEARS = "linear_inner:Linear linear_outer:Linear"
_LAYER = "pwff:PositionWiseFeedForward norm_1:LayerNorm norm_2:LayerNorm"
_STACK = "d_model d_ff n_heads n_layers dropout norm_first quiet_softmax"
_GATE, _HIDDEN = "gate_activation:Activation=Sigmoid", "hidden_activation:Activation=Tanh"
_LSTM_20 = f"{_LSTM} batch_first reverse clip:~c? input_forget {_GATE}"
_LSTM_20 += f" cell_activation:Activation=Tanh {_HIDDEN}"

MODULES: list[Row] = [
    ("Linear", 13, 21, "weight:P2 bias:P1?"),
    ("Embedding", 13, 21, "weight:P2"),
    ("PRelu", 13, 13, "alpha:P1"),
    ("PRelu", 14, 21, "alpha:P1 alpha_value"),
    ("SwiGlu", 13, 21, _TWO_LINEARS),
    ("Conv1d", 13, 21, _convolution(1, "groups padding")),
    ("Conv2d", 13, 21, _convolution(2, "groups padding")),
    ("Conv3d", 14, 21, _convolution(3, "groups padding")),
    ("ConvTranspose1d", 13, 13, _convolution(1, "groups padding# padding_out#")),
    ("ConvTranspose2d", 13, 13, _convolution(2, "groups padding# padding_out#")),
    ("ConvTranspose1d", 14, 21, _convolution(1, "groups padding# padding_out# channels:~c2")),
    ("ConvTranspose2d", 14, 21, _convolution(2, "groups padding# padding_out# channels:~c2")),
    ("ConvTranspose3d", 14, 21, _convolution(3, "groups padding# padding_out# channels:~c2")),
    ("DeformConv2d", 15, 21, _convolution(2, "weight_groups offset_groups padding")),
    ("BatchNorm", 13, 21, "gamma:P1 beta:P1 running_mean:P1 running_var:P1 momentum epsilon"),
    ("LayerNorm", 13, 19, "gamma:P1 beta:P1 epsilon"),
    ("LayerNorm", 20, 21, "gamma:P1 beta:P1? epsilon"),
    ("GroupNorm", 13, 13, "num_groups num_channels gamma:P1? beta:P1? epsilon affine"),
    ("GroupNorm", 14, 21, "gamma:P1? beta:P1? num_groups num_channels epsilon affine"),
    ("InstanceNorm", 13, 13, "group_norm:GroupNorm"),
    ("InstanceNorm", 14, 21, "gamma:P1? beta:P1? num_channels epsilon affine"),
    ("RmsNorm", 13, 21, "gamma:P1 epsilon"),
    ("GateController", 13, 21, "input_transform:Linear hidden_transform:Linear"),
    ("Lstm", 13, 19, _LSTM),
    ("Lstm", 20, 21, _LSTM_20),
    ("BiLstm", 14, 19, "forward:Lstm reverse:Lstm d_hidden"),
    ("BiLstm", 20, 21, "forward:Lstm reverse:Lstm d_hidden batch_first"),
    ("Gru", 13, 16, _GRU),
    ("Gru", 17, 20, f"{_GRU} reset_after"),
    ("Gru", 21, 21, f"{_GRU} reset_after {_GATE} {_HIDDEN} clip:~c?"),
    ("BiGru", 21, 21, "forward:Gru reverse:Gru d_hidden batch_first"),
    ("Rnn", 21, 21, f"gate:GateController d_hidden batch_first reverse clip:~c? {_HIDDEN}"),
    ("BiRnn", 21, 21, "forward:Rnn reverse:Rnn d_hidden batch_first"),
    ("MultiHeadAttention", 13, 13, f"{_ATTENTION} activation n_heads d_k min_float quiet_softmax"),
    (
        "MultiHeadAttention",
        14,
        21,
        f"{_ATTENTION} activation d_model n_heads d_k min_float quiet_softmax",
    ),
    (
        "CrossAttention",
        20,
        21,
        f"{_ATTENTION} n_heads n_heads_kv d_head scale min_float quiet_softmax",
    ),
    ("PositionWiseFeedForward", 13, 20, f"{_TWO_LINEARS} dropout gelu"),
    ("PositionWiseFeedForward", 21, 21, f"{_TWO_LINEARS} dropout activation"),
    ("TransformerEncoderLayer", 13, 21, f"mha:MultiHeadAttention {_LAYER} dropout norm_first"),
    ("TransformerEncoder", 13, 13, "layers:[TransformerEncoderLayer]"),
    ("TransformerEncoder", 14, 21, f"layers:[TransformerEncoderLayer] {_STACK}"),
    (
        "TransformerDecoderLayer",
        13,
        21,
        f"cross_attn:MultiHeadAttention self_attn:MultiHeadAttention {_LAYER} norm_3:LayerNorm"
        " dropout norm_first",
    ),
    ("TransformerDecoder", 13, 13, "layers:[TransformerDecoderLayer]"),
    ("TransformerDecoder", 14, 21, f"layers:[TransformerDecoderLayer] {_STACK}"),
    ("PositionalEncoding", 13, 13, "sinusoids"),
    ("PositionalEncoding", 14, 21, "sinusoids max_sequence_size max_timescale"),
    ("RotaryEncoding", 13, 13, "freq_complex"),
    ("RotaryEncoding", 14, 17, "freq_complex max_sequence_length theta"),
    ("RotaryEncoding", 18, 21, "freq_complex theta start_offset"),
    ("BinaryCrossEntropyLoss", 13, 21, "weights:c? smoothing:~c? logits"),
    ("CrossEntropyLoss", 13, 21, "pad_tokens:~[c]? weights:c? smoothing:~c? logits"),
    ("HuberLoss", 13, 13, "delta lin_bias _backend"),
    ("LeakyRelu", 13, 13, "negative_slope phantom"),
]


def _parts(kind: str, widths: str, names: str) -> str:
    return " ".join(f"{name}:{kind}:{widths}" for name in names.split())


_NORM = ("n", _parts("", "n", "gamma beta running_mean running_var"))
_CONVOLUTION = ("o", "weight::o bias::o")
_ENCODER_WIDTHS = "pwff:PositionWiseFeedForward:df " + _parts("LayerNorm", "d", "norm_1 norm_2")
# The widths that a built-in's config sets, a letter each, and where they show: a field, its kind if
# it is a module, and its own widths or its leading dimensions. `|` parts the ways to configure it.
WIDTHS = {
    "Linear": ("io", "weight::io bias::o | weight::oi bias::o"),
    **dict.fromkeys(("Conv1d", "Conv2d", "Conv3d", "DeformConv2d"), _CONVOLUTION),
    **dict.fromkeys(("BatchNorm", "LayerNorm", "GroupNorm", "InstanceNorm"), _NORM),
    "Embedding": ("nd", "weight::nd"),
    "RmsNorm": ("n", "gamma::n"),
    "PRelu": ("n", "alpha::n"),
    "SwiGlu": (
        "io",
        _parts("Linear", "io", "linear_inner linear_outer")
        + f" | {_parts('Columns', 'io', 'linear_inner linear_outer')}",
    ),
    "Columns": ("io", "weight::oi bias::o"),  # a Linear with the column layout
    "GateController": ("ih", "input_transform:Linear:ih hidden_transform:Linear:hh"),
    "Lstm": ("ih", _parts("GateController", "ih", "input_gate forget_gate output_gate cell_gate")),
    "Gru": ("ih", _parts("GateController", "ih", "update_gate reset_gate new_gate")),
    "Rnn": ("ih", "gate:GateController:ih"),
    **{f"Bi{k}": ("ih", _parts(k, "ih", "forward reverse")) for k in ("Lstm", "Gru", "Rnn")},
    "MultiHeadAttention": ("d", _parts("Linear", "dd", "query key value output")),
    "CrossAttention": ("dcqk", "query:Linear:dq key:Linear:ck value:Linear:ck output:Linear:qd"),
    "PositionWiseFeedForward": ("df", "linear_inner:Linear:df linear_outer:Linear:fd"),
    "TransformerEncoderLayer": ("df", f"mha:MultiHeadAttention:d {_ENCODER_WIDTHS}"),
    "TransformerDecoderLayer": (
        "df",
        _parts("MultiHeadAttention", "d", "cross_attn self_attn")
        + f" {_ENCODER_WIDTHS} norm_3:LayerNorm:d",
    ),
    "TransformerEncoder": ("df", "layers:TransformerEncoderLayer:df"),
    "TransformerDecoder": ("df", "layers:TransformerDecoderLayer:df"),
}

STACKS_HAVE_SETTINGS_SINCE = 21
"""From then on a transformer's config takes an activation and an epsilon."""
_SLIDING = "stride, padding, dilation, groups"
_STACK_CONFIG = (
    "::new({d}, {f}, 1, {layers}){norm_first}",
    "n_heads (1 here), norm_first, activation, dropout, epsilon",
)
# How to make each built-in, with the letters of `WIDTHS`, and the settings that shapes do not show.
CONFIGS = {
    "Linear": ("::new({i}, {o}){no_bias}", ""),
    "Embedding": ("::new({n}, {d})", ""),
    "Conv": ("::new({channels}, {kernel}){no_bias}", _SLIDING),
    "ConvTranspose": ("::new({channels}, {kernel}){groups}{no_bias}", f"{_SLIDING}, padding_out"),
    "BatchNorm": ("::new({n})", "epsilon, momentum"),
    "LayerNorm": ("::new({n}){no_bias}", "epsilon"),
    "GroupNorm": ("::new(1, {n})", "num_groups (1 here), epsilon"),
    "InstanceNorm": ("::new({n})", "epsilon"),
    "RmsNorm": ("::new({n})", "epsilon"),
    "PRelu": ("::new().with_num_parameters({n})", ""),
    "SwiGlu": ("::new({i}, {o}).with_bias({bias})", ""),
    "MultiHeadAttention": ("::new({d}, 1)", "n_heads (1 here), dropout"),
    "PositionWiseFeedForward": ("::new({d}, {f})", "activation, dropout"),
    **dict.fromkeys(("TransformerEncoder", "TransformerDecoder"), _STACK_CONFIG),
    **dict.fromkeys(
        ("Lstm", "BiLstm", "Gru", "BiGru", "Rnn", "BiRnn"),
        ("::new({i}, {h}, {bias})", "activations, and which dimension is the batch"),
    ),
}
# The modules of the crate that hold built-ins, by how their names start. The rest are in `nn`.
HOMES = {
    "nn::conv": ("Conv", "DeformConv"),
    "nn::attention": ("MultiHeadAttention", "CrossAttention"),
    "nn::transformer": ("Transformer", "PositionWise"),
    "nn::gru": ("Gru", "BiGru"),
    "nn::activation": ("Activation",),
}
SUBMODULES = {"activation", "attention", "conv", "gru", "interpolate", "loss", "lstm", "modules"}
SUBMODULES |= {"norm", "pool", "transformer"}
"""The modules that `use burn::nn::*` brings into scope."""
BATCH_NORM_HAS_RANK_UNTIL = 18

# Burn 0.13 kept an InstanceNorm's fields one level down, under this name.
INSTANCE_NORM_LEVEL = "group_norm"

# Where a release before 0.13 differs from it.
EARLY_MODULES: list[Row] = [
    ("MultiHeadAttention", 7, 10, f"{_ATTENTION} activation n_heads d_k min_float"),
    ("Lstm", 8, 9, _LSTM.replace("d_hidden", "batch_size d_hidden")),
    ("Gru", 8, 9, _GRU.replace("d_hidden", "batch_size d_hidden")),
    ("AdamState", 7, 8, "weight_decay:WeightDecayState? momentum:AdaptiveMomentumState"),
    ("SgdState", 7, 8, "weight_decay:WeightDecayState? momentum:MomentumState?"),
    ("WeightDecayState", 7, 8, "grad_last_step:T"),
]
# Before this release, the first variant for the rank of an optimizer's state was `Rank1`.
FIRST_WITH_RANK_ZERO = 13

_ACTIVATIONS = "Gelu PRelu:PRelu Relu LeakyRelu SwiGlu:SwiGlu"
_ACTIVATIONS_21 = f"{_ACTIVATIONS} Selu Sigmoid Tanh HardSigmoid HardSwish Softplus Softsign Elu"
_ACTIVATIONS_21 += " Celu ThresholdedRelu HardShrink SoftShrink Shrink"
_NORMS = "Batch:BatchNorm Group:GroupNorm Instance:InstanceNorm Layer:LayerNorm Rms:RmsNorm"
ENUMS: list[Row] = [
    ("Activation", 19, 19, f"{_ACTIVATIONS} Sigmoid Tanh HardSigmoid"),
    ("Activation", 20, 20, f"{_ACTIVATIONS} Sigmoid Tanh HardSigmoid HardSwish Softplus"),
    ("Activation", 21, 21, _ACTIVATIONS_21),
    ("Normalization", 19, 21, _NORMS),
]

# Where a release after 0.21 differs from it, as far as a flat file can show.
LATER: list[Row] = [
    ("Activation", 22, LAST_KNOWN, f"Identity {_ACTIVATIONS_21}"),
    ("Normalization", 22, LAST_KNOWN, f"Identity {_NORMS}"),
    (
        "Lstm",
        22,
        LAST_KNOWN,
        _LSTM_20.replace("forget_gate:GateController", "forget_gate:GateController?"),
    ),
    (
        "PositionWiseFeedForward",
        23,
        LAST_KNOWN,
        f"{_TWO_LINEARS} dropout activation:Activation=Gelu",
    ),
]
# The first two pre-releases of 0.21 had no `#[module(skip)]`, and so stored the last field.
UNSKIPPED = {"PositionWiseFeedForward": f"{_TWO_LINEARS} dropout activation:Activation"}

# Modules that are a single constant, by the first release in which they are.
CONSTANTS = {
    13: "AdaptiveAvgPool1d AdaptiveAvgPool2d AvgPool1d AvgPool2d Dropout GELU Gelu MaxPool1d"
    " MaxPool2d PaddingConfig1d PaddingConfig2d ReLU Relu Unfold4d",
    14: "HardSigmoid HuberLoss Interpolate1d Interpolate2d LeakyRelu MseLoss Sigmoid Tanh",
    17: "PoissonNllLoss",
    18: "CosineEmbeddingLoss",
    19: "GLU",
    20: "GaussianNoise HardSwish Softplus",
    21: "CTCLoss Celu Elu HardShrink KLDivLoss LocalResponseNorm LpLoss RNNTLoss Selu Shrink"
    " SmoothL1Loss SoftShrink Softsign ThresholdedRelu",
    22: "AdaptiveAvgPool3d CosineSimilarity Fold4d GaussianNLLLoss Hardtanh HingeEmbeddingLoss"
    " Identity LogSigmoid MarginRankingLoss Mish MultiMarginLoss PairwiseDistance PixelShuffle"
    " PixelUnshuffle RRelu Relu6 SiLU SoftMarginLoss Tanhshrink Threshold TripletMarginLoss",
    23: "AvgPool3d LpPool1d LpPool2d MaxPool3d",
}
# Those that no release with records has. In a record, a user's own would stand in for each.
NEWER_CONSTANTS = frozenset(
    name for first, names in CONSTANTS.items() if first > LAST for name in names.split()
)

STATES: list[Row] = [
    ("AdamState", 13, 21, "momentum:AdaptiveMomentumState"),
    ("AdamWState", 13, 21, "momentum:AdaptiveMomentumState"),
    ("AdaptiveMomentumState", 13, 20, "time:usize moment_1:T moment_2:T"),
    ("AdaptiveMomentumState", 21, 21, "time:usize moment_1:T moment_2:T max_moment_2:T?"),
    ("SgdState", 13, 21, "momentum:MomentumState?"),
    ("MuonState", 20, 21, "momentum:MomentumState"),
    ("MomentumState", 13, 21, "velocity:T"),
    ("AdaGradState", 13, 21, "lr_decay:LrDecayState"),
    ("LrDecayState", 13, 21, "time:usize sum:T"),
    (
        "RmsPropState",
        13,
        21,
        "square_avg:SquareAvgState centered:CenteredState momentum:RmsPropMomentumState?",
    ),
    ("SquareAvgState", 13, 21, "square_avg:T"),
    ("CenteredState", 13, 21, "grad_avg:T? avg:T"),
    ("RmsPropMomentumState", 13, 21, "buf:T"),
    ("AdanState", 21, 21, "momentum:AdaptiveNesterovMomentumState"),
    (
        "AdaptiveNesterovMomentumState",
        21,
        21,
        "time:usize exp_avg:T exp_avg_sq:T exp_avg_diff:T neg_pre_grad:T",
    ),
    (
        "LBFGSState",
        21,
        21,
        "history_s:[T1] history_y:[T1] d:T1? t:f64? prev_flat_grad:T1? prev_loss:f64? g_iter:usize",
    ),
]
# The states that an optimizer keeps for each parameter. AdamW's bytes are those of Adam.
OPTIMIZERS = ("AdamState", "SgdState", "MuonState", "AdaGradState", "RmsPropState", "AdanState")

NAMES = frozenset(row[0] for row in EARLY_MODULES + MODULES + ENUMS + STATES).union(
    *map(str.split, CONSTANTS.values())
)
