"""Weights that another library has quantized. They look like plain tensors, and are codes."""

from collections.abc import Collection, Mapping
from typing import Any

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, listing
from ..core.folding import fold_layers
from ..core.notices import Notices
from .unreadable import Unreadable

# A library, how the name of its codes ends, and how the names of their scales may end instead.
_SIGNS = (
    ("GPTQ", "qweight", "g_idx"),
    ("GPTQ or AWQ", "qweight", "scales qzeros"),
    ("bitsandbytes", "weight", "weight.absmax SCB"),
    ("MLX", "weight", "scales"),
    ("compressed-tensors", "weight_packed", "weight_scale"),
    ("Quanto", "weight._data", "weight._scale"),
    ("Quanto", "weight._data._data", "weight._scale"),
    ("torchao", "_weight_qdata", "_weight_scale _weight_scale_and_zero"),
    ("HQQ", "W_q", "scale meta.scale"),
    ("EXL2", "q_weight", "q_scale"),
    ("AQLM", "codes", "codebooks"),
    ("MXFP4", "_blocks", "_scales"),
    ("MXFP4", ".blocks", ".scales"),
    ("another library", "weight", "weight_scale weight_scale_inv scale_weight weight_scaler scale"),
)
_BITSANDBYTES_STATE = ".quant_state.bitsandbytes__"
_PLAIN = frozenset({*FLOATS, DType.BOOL, DType.I64, DType.QFLOAT})
_HINT = (
    "Convert the model that it was made from, or dequantize it with the library that quantized it"
    " and save it as f32, f16 or bf16"
)


def _library(tensor: TensorSnapshot, names: Collection[str]) -> str | None:
    for library, codes, scales in _SIGNS:
        stem = tensor.name.removesuffix(codes)
        if stem != tensor.name and any(stem + each in names for each in scales.split()):
            return library
    return None


def _declared_in(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """What a config.json says of quantizing."""
    parents = (each for each in (config, config.get("text_config")) if isinstance(each, dict))
    found = (each.get(key) for each in parents for key in ("quantization_config", "quantization"))
    return next((each for each in found if isinstance(each, dict)), None)


def packed_weights(tensors: Mapping[str, TensorSnapshot]) -> dict[str, str]:
    """The tensors that are codes, each with the library that made it."""
    found = {}
    for name, tensor in tensors.items():
        if tensor.dtype not in _PLAIN:
            if _BITSANDBYTES_STATE in name:  # its codes may be stored as floats
                found[name.partition(_BITSANDBYTES_STATE)[0]] = "bitsandbytes"
            elif len(tensor.shape) > 1 and (library := _library(tensor, tensors)):
                found[name] = library
    return found


def notice_packed(tensors: Mapping[str, TensorSnapshot], notices: Notices) -> None:
    """Tells of them. Those that cannot be read, such as float8, will give this as the reason."""
    for name, library in packed_weights(tensors).items():
        notices.tally(
            f"these tensors were quantized by {library}, so they hold its codes rather than"
            f" weights: {{tensors}}",
            name,
        )
        if isinstance(data := tensors[name].data, Unreadable):
            data.refusal = data.refusal._replace(cause=f"it is quantized by {library}", hint=_HINT)


def require_unpacked(whole: Checkpoint, selected: Collection[str]) -> None:
    """Refuses to take codes for weights. Their scales may be among what was not selected."""

    odd = {name: each for name, each in whole.items() if each.dtype not in _PLAIN}
    if whole.orientation is Orientation.BURN or not odd:
        return
    found, declared = packed_weights(whole), _declared_in(whole.origin.config)
    if declared is not None and not found:
        found = {name: "another library" for name, each in odd.items() if len(each.shape) > 1}
    if names := [name for name in found if name in selected]:
        library = (declared or {}).get("quant_method") or found[names[0]]
        raise ConversionError(
            f"the model is quantized by {library}, and burnstore cannot turn its codes into"
            f" weights: {listing(fold_layers(names))}",
            hint=_HINT,
        )
