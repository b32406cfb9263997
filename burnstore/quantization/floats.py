"""Dequantizing, a chunk at a time and with Burn's own order of operations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from .. import _codec
from ..core.arrays import Array
from ..core.dtypes import DType, Shape
from ..core.payloads import CHUNK, Payload, Span, scratch
from ..core.permutations import permuted
from .packings import (
    Packing,
    bytes_in_rows,
    grid_of,
    row_padding,
    stored_bits,
    tile_of,
    tiles_are_runs,
)
from .schemes import SCALE_BYTES, Quantized, Scheme

_STEP = CHUNK // 4


class _CodeReader:
    """Reads a payload onward from an offset, in pieces of any size."""

    def __init__(self, data: Payload, offset: int) -> None:
        if isinstance(data, Span):
            data, offset = Span(data.source, data.offset + offset, data.nbytes - offset), 0
        self._chunks, self._rest = data.chunks(), memoryview(b"")
        for start in range(0, offset, CHUNK):
            self.take(min(CHUNK, offset - start))

    def take(self, count: int) -> Array:
        out = np.empty(count, np.uint8)
        done = 0
        while done < count:
            self._rest = self._rest or next(self._chunks)
            part, self._rest = self._rest[: count - done], self._rest[count - done :]
            out[done : done + len(part)] = part
            done += len(part)
        return out


@cache
def _byte_scales(scale_type: str) -> Array:
    codes = np.arange(256)
    if scale_type == "UE8M0":
        table = np.where(codes == 255, np.nan, 2.0 ** (codes - 127))
    else:
        exponent, fraction = codes >> 3 & 15, (codes & 7) / 8
        size = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
        table = np.where(codes & 127 == 127, np.nan, np.where(codes >> 7, -size, size))
    return table.astype(np.float32)


@cache
def _small_floats(value: str) -> Array:
    """The float that each byte stands for, as a code of that type."""
    codes = np.arange(256)
    if value == "E4M3":
        return _byte_scales("UE4M3")
    if value == "E5M2":  # the upper byte of an f16
        return np.asarray((codes << 8).astype("u2").view("f2"), np.float32)
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)[codes & 7]
    return np.asarray(np.where(codes & 8, -sizes, sizes), np.float32)


class _Unpacked(Payload):
    """Packed values as a signed byte each, less the `padding` that follows each row of them."""

    __slots__ = ("_bits", "_padding", "_tensor")

    def __init__(self, tensor: Quantized, bits: int, padding: int) -> None:
        self._tensor, self._bits, self._padding = tensor, bits, padding
        self.nbytes = prod(tensor.shape)

    def chunks(self) -> Iterator[memoryview]:
        reader, bits = _CodeReader(self._tensor.data, 0), self._bits
        row = self._tensor.shape[-1] if self._padding else self.nbytes
        total = self.nbytes // row * (row + self._padding)
        to_top = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        for start in range(0, total, _STEP):
            length = min(_STEP, total - start)
            raw = reader.take(-(-length * bits // 8))
            codes = ((raw[:, None] << to_top).view(np.int8) >> 8 - bits).ravel()[:length]
            is_value = np.arange(start, start + length) % (row + self._padding) < row
            yield codes[is_value].view(np.uint8).data


def _read_scales(reader: _CodeReader, scale_type: str, count: int) -> Array:
    raw = reader.take(count * SCALE_BYTES[scale_type])
    if scale_type == "BF16":
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if scale_type in ("F32", "F16"):
        return raw.view(f"<f{SCALE_BYTES[scale_type]}").astype(np.float32, copy=False)
    return _byte_scales(scale_type)[raw]


class _BlockScales:
    """The scales of a grid of tiles. It holds only the rows of the grid that a chunk touches."""

    def __init__(self, reader: _CodeReader, scale_type: str, shape: Shape, tile: Shape) -> None:
        self._reader, self._scale_type = reader, scale_type
        self._band, self._width = tile[0] * prod(shape[1:]), prod(grid_of(tile, shape)[1:])
        self._first, self._held = 0, np.empty(0, np.float32)

    def between(self, start: int, stop: int) -> tuple[Array, int]:
        """Scales that cover those elements, and the number of the first."""
        first, last = start // self._band * self._width, -(-stop // self._band) * self._width
        if count := last - self._first - len(self._held):
            more = _read_scales(self._reader, self._scale_type, count)
            self._first, self._held = (
                first,
                np.concatenate([self._held[first - self._first :], more]),
            )
        return self._held, self._first


class Dequantized(Payload):
    __slots__ = ("_packing", "_scheme", "_tensor")

    def __init__(self, tensor: Quantized, scheme: Scheme, packing: Packing) -> None:
        self._tensor, self._scheme, self._packing = tensor, scheme, packing
        self.nbytes = 4 * prod(tensor.shape)

    def chunks(self) -> Iterator[memoryview]:
        tensor, scheme, scale_type = self._tensor, self._scheme, self._packing.scale_type
        count, bits = self.nbytes // 4, stored_bits(scheme)
        if not count:
            return
        is_padded = self._packing.value_bytes == bytes_in_rows(scheme, tensor.shape)
        padding = row_padding(scheme, tensor.shape) if is_padded else 0
        codes = tensor.data
        if padding or scheme.has_small_floats:
            codes, bits = _Unpacked(tensor, bits, padding), 8
        values = _CodeReader(codes, 0)
        parameters = _CodeReader(tensor.data, self._packing.value_bytes)
        blocks, offset, scale = None, 0, np.ones(1, np.float32)
        shape: Shape = (count,)
        tile = shape
        if scheme.inline:
            scale[0], offset = scheme.inline
        elif scheme.block is None:
            if scheme.mode == "Affine":
                offset = int(parameters.take(4).view(np.int8)[0])
            scale = _read_scales(parameters, scale_type, 1)
        else:
            tile = tile_of(scheme, tensor.shape)
            if tiles_are_runs(scheme, tensor.shape) or not tensor.shape:
                tile = (prod(tile),)
            else:
                shape = tensor.shape
            blocks = _BlockScales(parameters, scale_type, shape, tile)
            if outer := scheme.outer_scale_type:
                tail = _CodeReader(tensor.data, tensor.data.nbytes - SCALE_BYTES[outer])
                scale = _read_scales(tail, outer, 1)
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for start in range(0, count, _STEP):
                length = min(_STEP, count - start)
                scales, first = blocks.between(start, start + length) if blocks else (scale, 0)
                if blocks and scheme.outer_scale_type:
                    with np.errstate(all="ignore"):
                        scales = scale * scales
                raw, out = values.take(-(-length * bits // 8)), buffer[: 4 * length]
                # The kernel takes integers. Given ones, it yields the scale of each value.
                integers = np.ones_like(raw) if scheme.has_small_floats else raw
                _codec.dequantize(
                    integers.data, scales.data, out, bits, shape, tile, start, first, offset
                )
                if scheme.has_small_floats:
                    with np.errstate(all="ignore"):
                        np.frombuffer(out, np.float32)[:] *= _small_floats(scheme.value)[raw]
                yield out


@dataclass
class _Stored:
    """A tensor with its axes in the order in which it is stored."""

    name: str
    shape: Shape
    tag: Any
    data: Payload


class Swapped(Payload):
    """The floats of a tensor that is packed along an outer axis.

    Its values and its scales are stored as if that axis had changed places with the last.
    """

    __slots__ = ("_axis", "_floats", "_stored_shape")

    def __init__(self, tensor: Quantized, scheme: Scheme, packing: Packing) -> None:
        self._axis = -1 - scheme.packed_axis
        self._stored_shape = self._swap(tensor.shape)
        block = None if scheme.block is None else self._swap(tile_of(scheme, tensor.shape))
        stored = _Stored(tensor.name, self._stored_shape, tensor.tag, tensor.data)
        self._floats = Dequantized(stored, replace(scheme, packed_axis=0, block=block), packing)
        self.nbytes = self._floats.nbytes

    def _swap(self, sizes: Shape) -> Shape:
        swapped = list(sizes)
        swapped[self._axis], swapped[-1] = sizes[-1], sizes[self._axis]
        return tuple(swapped)

    def chunks(self) -> Iterator[memoryview]:
        axes = self._swap(tuple(range(len(self._stored_shape))))
        return permuted(self._floats, DType.F32, self._stored_shape, axes).chunks()
