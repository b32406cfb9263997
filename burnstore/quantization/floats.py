"""Dequantizing, a chunk at a time and with Burn's own order of operations."""

from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np

from ..core.arrays import Array, bytes_of
from ..core.payloads import CHUNK, Payload, Span
from .packings import Packing, grid_of, stored_bits, tile_of, tiles_are_runs
from .schemes import SCALE_BYTES, Quantized, Scheme

_STEP = CHUNK // 4


class _Reader:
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


def _read_scales(reader: _Reader, scale_type: str, count: int) -> Array:
    raw = reader.take(count * SCALE_BYTES[scale_type])
    if scale_type == "BF16":
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if scale_type in ("F32", "F16"):
        return raw.view(f"<f{SCALE_BYTES[scale_type]}").astype(np.float32, copy=False)
    return _byte_scales(scale_type)[raw]


@cache
def _fields(bits: int) -> Array:
    """For each byte, its signed values, lowest bits first."""
    raised = np.arange(256)[:, None] << np.arange(8 - bits, -1, -bits)
    return raised.astype(np.uint8).view(np.int8) >> (8 - bits)


class _BlockScales:
    """Gives each value's scale. It holds only the rows of the grid that a chunk touches."""

    def __init__(self, reader: _Reader, tensor: Quantized, scheme: Scheme, scale_type: str) -> None:
        self._reader, self._scale_type = reader, scale_type
        self._shape, self._tile = tensor.shape, tile_of(scheme, tensor.shape)
        if tiles_are_runs(scheme, tensor.shape):
            self._shape, self._tile = (prod(self._shape),), (prod(self._tile),)
        self._grid = grid_of(self._tile, self._shape)
        self._first, self._held = 0, np.empty(0, np.float32)

    def between(self, start: int, stop: int) -> Array:
        band, width = self._tile[0] * prod(self._shape[1:]), prod(self._grid[1:])
        first, last = start // band * width, -(-stop // band) * width
        more = _read_scales(self._reader, self._scale_type, last - self._first - len(self._held))
        self._first, self._held = first, np.concatenate([self._held[first - self._first :], more])
        if len(self._shape) == 1 and band <= _STEP:
            return np.repeat(self._held, band)[start % band :][: stop - start]
        places = np.unravel_index(np.arange(start, stop), self._shape)
        blocks = [place // step for place, step in zip(places, self._tile, strict=True)]
        return np.take(self._held, np.ravel_multi_index(blocks, self._grid) - first)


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
        values, parameters = (
            _Reader(tensor.data, 0),
            _Reader(tensor.data, self._packing.value_bytes),
        )
        blocks, offset, scale = None, 0, np.ones(1, np.float32)
        if scheme.inline:
            scale[0], offset = scheme.inline
        elif scheme.block is None:
            if scheme.mode == "Affine":
                offset = int(parameters.take(4).view(np.int8)[0])
            scale = _read_scales(parameters, scale_type, 1)
        else:
            blocks = _BlockScales(parameters, tensor, scheme, scale_type)
            if outer := scheme.outer_scale_type:
                tail = _Reader(tensor.data, tensor.data.nbytes - SCALE_BYTES[outer])
                scale = _read_scales(tail, outer, 1)
        for start in range(0, count, _STEP):
            length = min(_STEP, count - start)
            raw = values.take(-(-length * bits // 8))
            whole = raw.view(np.int8) if bits == 8 else _fields(bits).take(raw, axis=0).ravel()
            floats = whole[:length].astype(np.float32)
            with np.errstate(all="ignore"):
                if offset:
                    floats -= offset
                floats *= scale * blocks.between(start, start + length) if blocks else scale
            yield bytes_of(floats)
