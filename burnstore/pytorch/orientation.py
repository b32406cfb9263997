"""Whose layout a checkpoint has, from what its names and shapes show and from who wrote it."""

from collections.abc import Iterator, Mapping

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Voucher
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import Shape
from ..core.errors import ConversionError
from ..core.messages import Message
from ..modules.tree import bias_axis

_BURN_ONLY = ("hidden_transform.weight\n", "pwff.linear_inner.weight\n")
_TORCH_ONLY = ("num_batches_tracked\n", "in_proj_weight\n", "weight_ih_l0\n")


def orientation_of(tensors: Mapping[str, TensorSnapshot], voucher: Voucher) -> Orientation:
    """Returns the layout that the signs agree on.

    No one sign is proof: GPT-2 has Burn's shapes, old BERT its names, and burn-onnx torch's shapes.
    """
    names = "\n".join([*tensors, ""])
    shows_burn = _shows_burn_norm(names, tensors) or any(field in names for field in _BURN_ONLY)
    burn_signs = {"names"} if shows_burn else set()
    torch_signs = {"names", "fields"} if any(field in names for field in _TORCH_ONLY) else set()
    if "bias\n" in names:
        for weight, bias in _layer_shapes(tensors):
            if len(weight) == 1 and weight == bias:
                torch_signs.add("names")
            elif (axis := bias_axis(weight, bias)) is not None:
                (burn_signs if axis else torch_signs).add("shapes")
                if burn_signs and voucher is Voucher.BURN:
                    break
    shows_torch = len(torch_signs) > 1 and not burn_signs
    if voucher is Voucher.BURN:
        return Orientation.UNKNOWN if shows_torch else Orientation.BURN
    if len(burn_signs) + (voucher is Voucher.BURN_STORE) > 1 and not torch_signs:
        return Orientation.BURN
    return Orientation.PYTORCH if shows_torch else Orientation.UNKNOWN


def _layer_shapes(tensors: Mapping[str, TensorSnapshot]) -> Iterator[tuple[Shape, Shape]]:
    """Yields the shapes of a weight and of its bias, each different pair once."""
    seen, find = set(), tensors.get
    for name, bias in tensors.items():
        if name.endswith("bias") and (weight := find(f"{name[:-4]}weight")) is not None:
            pair = weight.shape, bias.shape
            if pair not in seen:
                seen.add(pair)
                yield pair


def _shows_burn_norm(names: str, tensors: Mapping[str, TensorSnapshot]) -> bool:
    """Whether some norm has Burn's fields. A lone `gamma` is a bare parameter in many models."""
    return "gamma\n" in names and any(
        name.endswith("gamma") and f"{name[:-5]}beta" in tensors for name in tensors
    )


def require_orientation(checkpoint: Checkpoint, expected: Orientation, option: str) -> None:
    """Refuses to change the layout of tensors that are known not to have the `expected` one."""
    if (found := checkpoint.orientation) is Orientation.FOREIGN:
        raise ConversionError(
            f"this is marked as {checkpoint.flat_metadata.get('format', 'foreign')}: its layout is"
            " neither Burn's nor PyTorch's",
            hint="Have that framework's own tools convert it to PyTorch first",
        )
    if found not in (expected, Orientation.UNKNOWN):
        raise ConversionError(
            f"this is in {found.value} layout already", hint=Message("Drop {}", option)
        )
