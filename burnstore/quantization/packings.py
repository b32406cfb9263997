"""Where the values and the scales lie in a quantized tensor's bytes.

The tag does not settle it. Backends differ in padding and in what a block is, and to 0.21 those
for CPUs write f32 scales whatever the tag says. The byte count tells the packings apart.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from ..core.dtypes import Shape
from ..core.errors import damaged
from ..core.frozen import frozen
from .schemes import (
    FIRST_SHARED,
    FIRST_WITH_TILES,
    SCALE_BYTES,
    VALUE_BITS,
    Quantized,
    Scheme,
    WrittenTag,
)


@frozen
class Packing:
    """Values, then an i32 offset in affine 0.16, then the scales, then any outer scale."""

    value_bytes: int
    scale_type: str
    scale_count: int


def _rounded_up(number: int, step: int) -> int:
    return number + -number % step


def stored_bits(scheme: Scheme) -> int:
    return 8 if scheme.store == "Native" else VALUE_BITS[scheme.value]


def tile_of(scheme: Scheme, shape: Shape) -> Shape:
    """The block with a size for each axis."""
    block = (scheme.block or ())[: len(shape)]
    return (1,) * (len(shape) - len(block)) + block


def grid_of(tile: Shape, shape: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, tile, strict=True))


def tiles_are_runs(scheme: Scheme, shape: Shape) -> bool:
    """Whether a block holds the same values, taken as a tile or as a run in row-major order."""
    if scheme.block is None or not prod(shape):
        return True
    tile = tile_of(scheme, shape)
    first = next((axis for axis, step in enumerate(tile) if step != 1), len(tile))
    return (
        prod(tile) == prod(scheme.block)
        and tile[first + 1 :] == shape[first + 1 :]
        and not any(size % step for size, step in zip(shape, tile, strict=True))
    )


def _bytes_in_one_run(scheme: Scheme, shape: Shape) -> int:
    word = 32 if scheme.store == "PackedU32" else 8
    return _rounded_up(prod(shape) * stored_bits(scheme), word) // 8


def bytes_in_rows(scheme: Scheme, shape: Shape) -> int:
    """With each line of the packed axis starting a new word, as 0.22 counts them."""
    if scheme.packed_axis >= len(shape) or not prod(shape):
        return _bytes_in_one_run(scheme, shape)
    length = shape[-1 - scheme.packed_axis]
    return prod(shape) // length * _bytes_in_one_run(scheme, (length,))


def row_padding(scheme: Scheme, shape: Shape) -> int:
    """How many values would fill the last word of each line along the packed axis."""
    if scheme.packed_axis >= len(shape):
        return 0
    length = shape[-1 - scheme.packed_axis]
    return 8 * _bytes_in_one_run(scheme, (length,)) // stored_bits(scheme) - length


def must_pad_rows(scheme: Scheme, shape: Shape, packing: Packing) -> bool:
    """Whether only spare bits after each row account for the length, and no byte for each value."""
    others = (_rounded_up(_bytes_in_one_run(scheme, shape), 4), prod(shape))
    return may_pad_rows(scheme, shape, packing) and packing.value_bytes not in others


def may_pad_rows(scheme: Scheme, shape: Shape, packing: Packing) -> bool:
    """Whether the length allows for spare bits between one packed row and the next."""
    if scheme.store == "Native" or len(shape) < 2 or prod(shape) <= shape[-1]:
        return False
    exact = 8 * _bytes_in_one_run(scheme, shape[-1:]) == shape[-1] * stored_bits(scheme)
    return not exact and packing.value_bytes == bytes_in_rows(scheme, shape)


def _size(scheme: Scheme, packing: Packing) -> int:
    offset = 4 if scheme.mode == "Affine" and not scheme.inline else 0
    outer = SCALE_BYTES.get(scheme.outer_scale_type or "", 0)
    return (
        packing.value_bytes + offset + packing.scale_count * SCALE_BYTES[packing.scale_type] + outer
    )


@lru_cache(256)  # each pass over a file asks again, and its layers share a few shapes
def _candidates(scheme: Scheme, shape: Shape) -> Sequence[Packing]:
    count = prod(shape)
    if scheme.inline:
        return [Packing(count, "F32", 0)]
    if scheme.releases[0] < FIRST_SHARED:
        return [Packing(_rounded_up(count, 4), "F32", 1)]
    run = _bytes_in_one_run(scheme, shape)
    sizes = [bytes_in_rows(scheme, shape), run, _rounded_up(run, 4)]
    if VALUE_BITS[scheme.value] == 8:
        sizes.append(count)
    types = [scheme.scale_type]
    counts = [prod(grid_of(tile_of(scheme, shape), shape)) if scheme.block is not None else 1]
    if scheme.releases[0] < FIRST_WITH_TILES:
        types.append("F32")
        counts += [count // prod(scheme.block)] if scheme.block else []
    packings = (
        Packing(size, scale_type, scales)
        for size in sizes
        for scale_type in types
        for scales in counts
    )
    return list(dict.fromkeys(packings))


def has_defined_packing(tensor: Quantized) -> bool:
    """Whether a release wrote it whose backends all agree on the bytes."""
    writer = tensor.tag.writer if isinstance(tensor.tag, WrittenTag) else None
    return writer is not None and writer.defines_packing


def packings_of(tensor: Quantized, scheme: Scheme) -> list[Packing]:
    """Those that account for every byte. Seldom more than one, and never none."""
    candidates = _candidates(scheme, tensor.shape)
    if has_defined_packing(tensor):
        if scheme.packed_axis >= max(len(tensor.shape), 1):
            cause = f"shape {list(tensor.shape)} lacks the axis along which it is said to be packed"
            raise damaged(cause, tensor=tensor.name)
        candidates = candidates[:1]
    fitting = [packing for packing in candidates if _size(scheme, packing) == tensor.data.nbytes]
    if not fitting:
        needed = _size(scheme, candidates[0])
        raise damaged(
            f"shape {list(tensor.shape)} of {scheme} needs {needed:,} bytes,"
            f" found {tensor.data.nbytes:,}",
            tensor=tensor.name,
        )
    return fitting
