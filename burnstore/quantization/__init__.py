"""Quantized tensors: integer values, then the parameters that turn them into floats."""

from dataclasses import replace
from typing import Any

from ..core.errors import ConversionError
from ..core.messages import Message
from ..core.payloads import Payload
from ..releases import Release
from .packings import Packing, bytes_in_rows, may_pad_rows, packings_of, tiles_are_runs
from .schemes import (
    FIRST_SHARED,
    FIRST_WITH_AXES,
    FIRST_WITH_TILES,
    Quantized,
    Scheme,
    scheme_in,
    spell,
    spell_inline,
)

_TWO_READINGS = "its blocks are tiles to some backends and runs of values to others"


def check_quantized(tensor: Quantized) -> None:
    """Refuses a tensor whose scheme is malformed or whose bytes do not suit it."""
    packings_of(tensor, scheme_in(tensor))


def _obstacle(tensor: Quantized, scheme: Scheme, minor: int) -> str | None:
    """Why the same bytes would not give that release the same floats."""
    if min(minor, scheme.releases[0]) < FIRST_SHARED:
        return "Burn changed the layout of such tensors between that release and the source's"
    if minor < FIRST_WITH_AXES and (scheme.packed_axis or scheme.store == "PackedNative"):
        return "that release packs values only in u32 and along the last axis"
    if max(minor, scheme.releases[0]) < FIRST_WITH_TILES:
        return None
    packing, *others = packings_of(tensor, scheme)
    if not tiles_are_runs(scheme, tensor.shape):
        return _TWO_READINGS
    if others or packing.value_bytes != bytes_in_rows(scheme, tensor.shape):
        return "the two releases pad its values differently"
    if minor >= FIRST_WITH_TILES:
        return None
    if scheme.outer_scale_type or scheme.mode != "Symmetric":
        return "that release has no such scheme"
    if scheme.scale_type != "F32":
        return "that release's CPU backends would read its scales as f32"
    if may_pad_rows(scheme, tensor.shape, packing):
        return "the two releases pad its values differently"
    return None


def encode_quantized(tensor: Quantized, release: Release, phantom: Any) -> tuple[Any, Payload]:
    """The tag in the spelling of `release`, and the bytes, which never change."""
    scheme = scheme_in(tensor)
    first, last = scheme.releases
    if first <= release.minor <= last:
        return spell_inline(scheme, phantom) if scheme.inline else tensor.tag, tensor.data
    if obstacle := _obstacle(tensor, scheme, release.minor):
        raise ConversionError(
            f"Burn {release} cannot hold this quantized tensor ({scheme}): {obstacle}",
            tensor=tensor.name,
            hint=Message("Pass {dequantize} to store it as floats", dequantize=True),
        )
    if release.minor >= FIRST_WITH_TILES:
        # This release believes the tag, so it must name the type that the scales really have.
        scheme = replace(scheme, scale_type=packings_of(tensor, scheme)[0].scale_type)
    return spell(scheme, release.minor), tensor.data


def _doubt(tensor: Quantized, scheme: Scheme, packings: list[Packing]) -> str | None:
    """Why no one array of floats is the right one."""
    if scheme.mode == "Lookup":
        return "its table of values is not in the file"
    if not scheme.value.startswith("Q"):
        return "its values are small floats to some backends and integers to others"
    if scheme.packed_axis or scheme.store == "PackedNative":
        return "only GPU backends define how its values are packed"
    if scheme.releases[0] < FIRST_WITH_TILES and not tiles_are_runs(scheme, tensor.shape):
        return _TWO_READINGS
    if len(packings) > 1:
        return "its length does not tell where its scales begin"
    if may_pad_rows(scheme, tensor.shape, packings[0]):
        return "its rows end inside a word, which some backends pad and others do not"
    return None


def floats_of(tensor: Quantized) -> Payload:
    """The f32 values that the tensor stands for, unread."""
    from .floats import Dequantized

    scheme = scheme_in(tensor)
    packings = packings_of(tensor, scheme)
    if doubt := _doubt(tensor, scheme, packings):
        raise ConversionError(
            f"this tensor ({scheme}) cannot be dequantized: {doubt}",
            tensor=tensor.name,
            hint=Message("Dequantize it in Burn, on the backend that made it, or {exclude} it"),
        )
    return Dequantized(tensor, scheme, packings[0])
