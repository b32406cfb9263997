"""Quantized tensors: integer values, then the parameters that turn them into floats."""

from dataclasses import replace
from typing import Any

from ..core.errors import ConversionError
from ..core.messages import Message, Use
from ..core.payloads import Payload
from ..core.questions import Question
from ..releases import RELEASES, Release, minors_where
from .packings import (
    Packing,
    bytes_in_rows,
    has_defined_packing,
    may_pad_rows,
    must_pad_rows,
    packings_of,
    row_padding,
    tiles_are_runs,
)
from .schemes import (
    FIRST_SHARED,
    FIRST_WITH_AXES,
    FIRST_WITH_TILES,
    Quantized,
    Scheme,
    WrittenTag,
    scheme_in,
    spell,
    spell_inline,
)

_TWO_READINGS = "some backends read its blocks as 2-D tiles, and others as consecutive values"
_FIRST_DEFINED = RELEASES[minors_where(lambda release: release.defines_packing)[0]]
_LAST_UNDEFINED = RELEASES[_FIRST_DEFINED.minor - 1]


def note_writer(tensor: Quantized, writer: Release | None) -> None:
    """Keeps with a tensor which release wrote it, if its tag does not say all that matters."""
    if writer != _LAST_UNDEFINED and _FIRST_DEFINED.minor <= scheme_in(tensor).releases[1]:
        tensor.tag = WrittenTag(tensor.tag)
        tensor.tag.writer = writer
        check_quantized(tensor)


def lacks_writer(tensor: Quantized) -> bool:
    """Whether it is from a file with no stamp, which either of two releases may have written."""
    return isinstance(tensor.tag, WrittenTag) and tensor.tag.writer is None


def _ask_writer(tensor: Quantized, scheme: Scheme, *writers: Release) -> ConversionError:
    answers = tuple(Use(source_burn=str(each)) for each in writers)
    return ConversionError(
        f"Burn {_LAST_UNDEFINED} and {_FIRST_DEFINED} differ on the bytes of this tensor"
        f" ({scheme}), and the file does not say which release wrote it",
        tensor=tensor.name,
        questions=[Question("source-burn", f"Did Burn {_FIRST_DEFINED} write the file?", answers)],
    )


def check_quantized(tensor: Quantized) -> None:
    """Refuses a tensor whose scheme is malformed or whose bytes do not suit it."""
    packings_of(tensor, scheme_in(tensor))


def _dispute(tensor: Quantized, scheme: Scheme, to_defined: bool) -> str | None:
    """Why the bytes mean one thing to the releases that define packing, and another before."""
    if scheme.has_small_floats:
        return f"before Burn {_FIRST_DEFINED}, some backends do not read its values as small floats"
    if scheme.packed_axis or scheme.store == "PackedNative":
        return f"before Burn {_FIRST_DEFINED}, backends pack its values in different ways"
    if to_defined:
        packing = packings_of(tensor, scheme)[0]
        is_alike = must_pad_rows(scheme, tensor.shape, packing) or (
            packing.value_bytes == bytes_in_rows(scheme, tensor.shape)
            and not may_pad_rows(scheme, tensor.shape, packing)
        )
    else:
        is_alike = not row_padding(scheme, tensor.shape)
    return None if is_alike else "the two releases pad its values differently"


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
    is_spelled_alike = first <= release.minor <= last
    obstacle = None if is_spelled_alike else _obstacle(tensor, scheme, release.minor)
    if not obstacle and lacks_writer(tensor) and _dispute(tensor, scheme, release.defines_packing):
        raise _ask_writer(tensor, scheme, _FIRST_DEFINED, _LAST_UNDEFINED)
    if not obstacle and has_defined_packing(tensor) != release.defines_packing:
        obstacle = _dispute(tensor, scheme, release.defines_packing)
    if obstacle:
        raise ConversionError(
            f"Burn {release} cannot hold this quantized tensor ({scheme}): {obstacle}",
            tensor=tensor.name,
            hint=Message("Pass {dequantize} to store it as floats", dequantize=True),
        )
    if is_spelled_alike:
        return spell_inline(scheme, phantom) if scheme.inline else dict(tensor.tag), tensor.data
    if release.minor >= FIRST_WITH_TILES:
        # This release believes the tag, so it must name the type that the scales really have.
        scheme = replace(scheme, scale_type=packings_of(tensor, scheme)[0].scale_type)
    return spell(scheme, release.minor), tensor.data


def _doubt(tensor: Quantized, scheme: Scheme, packings: list[Packing]) -> str | None:
    """Why no one array of floats is the right one."""
    if scheme.mode == "Lookup":
        return "its table of values is not in the file"
    if has_defined_packing(tensor):
        return None
    if scheme.has_small_floats:
        return "some backends read its values as small floats, and others as integers"
    if scheme.packed_axis or scheme.store == "PackedNative":
        return "only GPU backends define how its values are packed"
    if scheme.releases[0] < FIRST_WITH_TILES and not tiles_are_runs(scheme, tensor.shape):
        return _TWO_READINGS
    if len(packings) > 1:
        return "its length does not show where its scales begin"
    if scheme.releases[0] >= FIRST_WITH_TILES and must_pad_rows(scheme, tensor.shape, packings[0]):
        return None
    if may_pad_rows(scheme, tensor.shape, packings[0]):
        return "its rows end inside a word, which some backends pad and others do not"
    return None


def floats_of(tensor: Quantized) -> Payload:
    """The f32 values that the tensor stands for, unread."""
    from .floats import Dequantized, Swapped

    scheme = scheme_in(tensor)
    packings = packings_of(tensor, scheme)
    if doubt := _doubt(tensor, scheme, packings):
        is_defined = packings[0].value_bytes == bytes_in_rows(scheme, tensor.shape)
        if lacks_writer(tensor) and is_defined and scheme.mode != "Lookup":
            raise _ask_writer(tensor, scheme, _FIRST_DEFINED)
        raise ConversionError(
            f"this tensor ({scheme}) cannot be dequantized: {doubt}",
            tensor=tensor.name,
            hint=Message(
                "Dequantize it in Burn on the backend that made it, or drop it with {exclude}"
            ),
        )
    if scheme.packed_axis:
        return Swapped(tensor, scheme, packings[0])
    return Dequantized(tensor, scheme, packings[0])
