"""The config that gives a built-in module the shapes that its tensors have."""

from collections.abc import Mapping
from typing import NamedTuple

from ..._codec import Slot
from ...checkpoint.record import Node, leaves_of
from ...checkpoint.snapshot import TensorSnapshot
from ...releases.modules import CONFIGS
from ..shapes import widths_of


class Config(NamedTuple):
    calls: str
    """What follows the config's name, such as `::new(4, 8).with_bias(false)`."""
    untold: str
    """The settings that shapes do not show."""


def config_for(
    kind: str, node: dict[str, Node], tensors: Mapping[str, TensorSnapshot], norm_first: bool | None
) -> Config | None:
    """None where no config gives these tensors. `node` has the fields and ranks of a `kind`."""
    family = kind[:-2] if kind.startswith("Conv") else kind
    widths = widths_of(kind, node, tensors)
    if family not in CONFIGS or widths is None:
        return None
    template, untold = CONFIGS[family]
    slots = [leaf for leaf in leaves_of(node) if isinstance(leaf, Slot)]
    fields = [slot.name.rpartition(".")[2] for slot in slots]
    offsets, scales = (
        sum(map(fields.count, pair)) for pair in (("bias", "beta"), ("weight", "gamma"))
    )
    # Burn gives all the parts of a built-in a bias, or none of them.
    may_lack_bias = any(option in template for option in ("{bias}", "{no_bias}"))
    if kind not in ("Embedding", "RmsNorm", "PRelu") and offsets not in (
        scales,
        scales * (not may_lack_bias),
    ):
        return None
    if kind.endswith("Lstm") and scales != 8 * (1 + kind.startswith("Bi")):  # no forget gate
        return None
    shape = tensors[slots[fields.index("weight")].name].shape if "weight" in fields else ()
    values: dict[str, object] = {
        **widths,
        "bias": str(bool(offsets)).lower(),
        "no_bias": "" if offsets else ".with_bias(false)",
        "layers": len(layers) if type(layers := node.get("layers")) is list else 0,
        "norm_first": ".with_norm_first(true)" if norm_first else "",
    }
    if family.startswith("Conv"):
        inputs, outputs = shape[:2] if family == "ConvTranspose" else shape[1::-1]
        total = tensors[node["bias"].name].shape[0] if offsets else outputs
        kernel = list(shape[2:]) if len(shape) > 3 else shape[2]
        channels = f"{inputs}, {total}" if kind == "Conv1d" else [inputs, total]
        groups = f".with_groups({total // outputs})" if total != outputs else ""
        values |= {"channels": channels, "kernel": kernel, "groups": groups}
    if norm_first is not None:
        untold = untold.replace("norm_first, ", "")
    return Config(template.format(**values), untold)
