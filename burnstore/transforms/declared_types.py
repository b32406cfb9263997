"""The element types of a release whose tensors do not name their own."""

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError
from ..core.messages import Message, Use
from ..formats.envelope import element_types, envelope_for
from .casts import Caster


def with_declared_types(checkpoint: Checkpoint, target: Target) -> Checkpoint:
    """Gives each tensor the envelope's type, for a release whose tensors do not name their own."""
    floats, integers = element_types(envelope_for(checkpoint, target))
    tensors = []
    hint: Message
    for name, tensor in checkpoint.items():
        foreign_bf16 = tensor.dtype is DType.BF16 and (
            checkpoint.recast or not target.keeps_release
        )
        if tensor.dtype is DType.QFLOAT:
            cause, hint = "has no quantized tensors", Use(dequantize=True)
        elif foreign_bf16:
            cause, hint = "has no recorder for bf16", Use(dtype="f32")
        elif tensor.dtype in FLOATS and tensor.dtype is not floats:
            cause = f"cannot mix {tensor.dtype} with {floats}"
            hint = Message("{dtype}, without {keep}")
            if checkpoint.kind == "optimizer":
                hint = Use(optimizer_dtype=None)
        else:
            unchanged = target.keeps_release and not checkpoint.recast
            if tensor.dtype.element == "int" and tensor.dtype is not integers and not unchanged:
                checkpoint.notices.reasons.append(
                    f"{name}: Burn {target.release} has only {integers}"
                )
                tensor = Caster(checkpoint.notices).tensor(tensor, integers)
            tensors.append(tensor)
            continue
        raise ConversionError(
            f"Burn {target.release} {cause}",
            tensor=name,
            hint=Message("Pass {}, or choose a later {burn}", hint),
        )
    return checkpoint.with_values(tensors)
