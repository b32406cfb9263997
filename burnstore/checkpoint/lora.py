"""Burn's LoRA adapters: the factors `X.lora.a` and `X.lora.b` that it saves beside a matrix `X`.

The model computes with `X + alpha / rank * a @ b`, and no file holds alpha.
"""

from collections.abc import Iterable
from dataclasses import replace

from . import Checkpoint

_ENDINGS = (".lora.a", ".lora.b")


def factors_of(weight: str) -> tuple[str, str]:
    return weight + _ENDINGS[0], weight + _ENDINGS[1]


def find_lora_factors(checkpoint: Checkpoint) -> dict[str, str]:
    """Each factor's name, and that of the matrix which it adapts.

    A file may hold adapters alone, so the matrix need not be there if it is called `weight`. A
    module of the user's with a field `lora` is told by its other tensors, or by being in a record.
    """
    if checkpoint.record or checkpoint.kind != "model":
        return {}
    if ".lora." not in "\n".join(checkpoint):  # which is much quicker than asking each name
        return {}
    found = {name: name[: -len(_ENDINGS[0])] for name in checkpoint if name.endswith(_ENDINGS)}
    if not found:
        return {}
    modules = {
        name.rpartition("weight.")[0] + "weight"
        for name in checkpoint
        if "weight." in name and name not in found
    }
    return {
        name: weight
        for name, weight in found.items()
        if weight in checkpoint or (weight.rpartition(".")[2] == "weight" and weight not in modules)
    }


def without_factors(checkpoint: Checkpoint, names: Iterable[str] | None = None) -> Checkpoint:
    """The checkpoint without these factors, or without any. No other fact speaks of them."""
    gone = set(find_lora_factors(checkpoint) if names is None else names)
    if not gone:
        return checkpoint
    return replace(checkpoint, tensors={n: t for n, t in checkpoint.items() if n not in gone})
