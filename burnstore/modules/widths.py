"""Which way round Burn stores a Linear without a bias, where the model's width shows that."""

import re
from collections.abc import Mapping

from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import KnownTensor
from .tree import bias_axes
from .vocabulary import TOKEN_TABLES

_WIDENING = re.compile(r"(^|\.)(up_proj|gate_proj|gate_up_proj|w[13]|fc1|linear_inner|lm_head)$")
_NARROWING = re.compile(r"(^|\.)(down_proj|w2|fc2|linear_outer)$")


def output_axes(
    tensors: Mapping[str, TensorSnapshot] | Mapping[str, KnownTensor],
) -> dict[str, int]:
    """Returns the axis of the outputs of each Linear's weight that shows it.

    A bias shows it best. Without one, a feed-forward's first matrix leads from the width of the
    token table to a greater one, and its last leads back.
    """
    matrices = {
        name.removesuffix(".weight"): tensor.shape
        for name, tensor in tensors.items()
        if name.endswith(".weight") and len(tensor.shape) == 2
    }
    widths = {
        shape[1] for path, shape in matrices.items() if path.rpartition(".")[2] in TOKEN_TABLES
    }
    axes = {}
    for path, shape in matrices.items():
        if min(shape) in widths and max(shape) not in widths:
            if _WIDENING.search(path):
                axes[f"{path}.weight"] = shape.index(max(shape))
            elif _NARROWING.search(path):
                axes[f"{path}.weight"] = shape.index(min(shape))
    return axes | bias_axes(tensors)
