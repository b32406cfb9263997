"""Saves a model in full, half and mixed precision, and loads the half file back.

python examples/half_precision.py
"""

import tempfile
from pathlib import Path

import numpy as np

from burnstore import BurnpackStore, HalfPrecisionAdapter, Module, nn


class DemoModel(Module):
    linear1: nn.Linear
    norm: nn.LayerNorm
    linear2: nn.Linear


def new_model() -> DemoModel:
    return DemoModel(linear1=nn.Linear(128, 64), norm=nn.LayerNorm(64), linear2=nn.Linear(64, 10))


def main(folder: Path) -> None:
    model = new_model()
    half = HalfPrecisionAdapter()
    adapters = {"full": None, "half": half, "mixed": half.without_module("LayerNorm")}

    # A burnpack pads each tensor to 256 bytes, so this small norm takes the same room either way.
    sizes = {}
    for name, adapter in adapters.items():
        model.save_into(BurnpackStore.from_file(folder / name, to_adapter=adapter))
        data = sum(tensor.nbytes for tensor in model.collect(adapter=adapter))
        sizes[name] = (folder / f"{name}.bpk").stat().st_size
        saving = "" if name == "full" else f", {1 - sizes[name] / sizes['full']:.1%} smaller"
        print(f"{name + ' precision:':<17}{sizes[name]:,} bytes ({data:,} of tensors){saving}")

    # The adapter that narrowed the tensors widens them again.
    restored = new_model()
    result = restored.load_from(BurnpackStore.from_file(folder / "half", from_adapter=half))
    weight = restored.linear1.weight
    error = np.abs(weight.value - model.linear1.weight.value).max()
    print(f"loaded half.bpk: {len(result.applied)} tensors applied")
    print(f"linear1.weight is {weight.dtype} again, within {error:.1e} of the original")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
