"""Each format's reader and writer, imported on first use, and the formats by their endings."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TARGETS, Format, Target
from ..core.errors import OptionError
from ..core.messages import Message
from ..locations.base import Location
from ..releases import Release
from ..streams.sources import Source

if TYPE_CHECKING:
    from .pieces import Piece
    from .request import Request

_CHOICES = ", ".join(f".{label}" for label in TARGETS)
_TO_ONNX = Message(
    "Write a .safetensors with {to_pytorch}, load it into the same model in PyTorch, and"
    " call torch.onnx.export",
    to_pytorch=True,
)
_REFUSALS = {
    ".onnx": "an ONNX model is a graph, and a checkpoint holds no graph, only weights",
    ".pt": (
        "burnstore reads PyTorch's pickles but does not write them. PyTorch can load .safetensors"
        " instead"
    ),
    ".pth": (
        "burnstore reads PyTorch's pickles but does not write them. PyTorch can load .safetensors"
        " instead"
    ),
}


def read_format(format: Format, source: Source, request: "Request") -> Checkpoint:
    match format:
        case Format.BURNPACK:
            from .burnpack import read
        case Format.MSGPACK:
            from .msgpack import read
        case Format.BINCODE:
            from .bincode import read
        case Format.JSON:
            from .json import read
        case Format.SAFETENSORS:
            from .safetensors import read
        case Format.PT:
            from .pt import read
        case Format.SHARD_INDEX:
            from .shards import read
    return read(source, request)


def write_format(checkpoint: Checkpoint, target: Target) -> list["Piece"]:
    match target.format:
        case Format.BURNPACK:
            from .burnpack import write
        case Format.MSGPACK:
            from .msgpack import write
        case Format.BINCODE:
            from .bincode.encoder import write
        case Format.JSON:
            from .json import write
        case Format.SAFETENSORS:
            from .safetensors import write
        case _:
            raise NotImplementedError(f"{target.format} has no writer")
    return write(checkpoint, target)


def target_called(label: object) -> Target:
    if target := TARGETS.get(str(label).lower().lstrip(".")):
        return target
    raise OptionError(f"{label!r} is not a known format", hint=f"Use one of {_CHOICES}")


def target_for(destination: Location) -> Target:
    """The format that a destination's name asks for."""
    if not destination.has_name:
        cause = "a stream has no file name to show which format to write"
        raise OptionError(cause, hint=Message("Name the format, as in {to}", to="bpk"))
    name = destination.basename.lower()
    for label, target in TARGETS.items():
        if name.endswith(f".{label}"):
            return target
    ending = os.path.splitext(name)[1]
    cause = _REFUSALS.get(ending, "the file's name does not show which format to write")
    hint = _TO_ONNX if ending == ".onnx" else f"End the name with one of {_CHOICES}"
    raise OptionError(cause, path=destination.name, hint=hint)


def for_release(target: Target, burn: Release | None) -> Target:
    """The target for the release that the user named. Refuses one that has no such format."""
    if burn and target.format.is_record and not burn.has_records:
        raise OptionError(f"Burn {burn} cannot read .{target.label} records", hint="Write a .bpk")
    if burn and target.format is Format.BURNPACK and not burn.has_burnpack:
        raise OptionError(
            f"Burn {burn} cannot read burnpacks, which were added in 0.19", hint="Write an .mpk"
        )
    return replace(target, release=burn, named=True) if burn else target
