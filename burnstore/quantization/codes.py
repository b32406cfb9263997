"""Quantizing, a chunk at a time: the codes, and then the scales that were chosen for them."""

from collections.abc import Iterator
from math import sqrt

from .. import _codec
from ..core.errors import ConversionError
from ..core.payloads import CHUNK, InMemory, Payload, scratch
from .schemes import VALUE_BITS, Scheme

_MOST_SCALE_BYTES_HELD = 8 << 20
# The shares of its peak that a tensor with one scale may cover. The first is the plain scale.
_REACHES = [2 ** (-step / 4) for step in range(16)]


def _in_multiples(data: Payload, size: int) -> Iterator[memoryview]:
    """The chunks, cut and joined so that each is a multiple of `size` bytes."""
    begun = bytearray()
    for chunk in data.chunks():
        if begun:
            missing = size - len(begun)
            begun += chunk[:missing]
            chunk = chunk[missing:]
            if len(begun) < size:
                continue
            yield memoryview(begun)
        whole = len(chunk) - len(chunk) % size
        if whole:
            yield chunk[:whole]
        begun = bytearray(chunk[whole:])


class Coded(Payload):
    """f32 values under a scheme that is packed in words and has f32 scales.

    Once it has been read, `error` is the root-mean-square error as a share of the values' own.
    """

    __slots__ = ("_floats", "_name", "error", "scheme", "source_bytes")

    def __init__(self, floats: Payload, scheme: Scheme, name: str, source_bytes: int) -> None:
        self._floats, self._name = floats, name
        self.scheme, self.source_bytes = scheme, source_bytes
        self.error: float | None = None
        self.nbytes = floats.nbytes * self.bits // 32 + self._scale_bytes

    @property
    def bits(self) -> int:
        return VALUE_BITS[self.scheme.value]

    @property
    def _scale_bytes(self) -> int:
        return self._floats.nbytes // self.scheme.block[0] if self.scheme.block else 4

    def chunks(self) -> Iterator[memoryview]:
        try:
            yield from self._in_blocks() if self.scheme.block else self._as_a_whole()
        except OverflowError:
            raise ConversionError(
                "it holds a NaN, an infinity or a value beyond 8.5e37, which cannot be quantized",
                tensor=self._name,
                hint="Mend the weights, or leave the tensor a float with --keep",
            ) from None

    def _measured(self, error: float, signal: float) -> None:
        self.error = sqrt(error / signal) if signal else 0.0

    def _in_blocks(self) -> Iterator[memoryview]:
        """Scales that are too many to hold until the codes have passed are found a second time."""
        if self._scale_bytes > _MOST_SCALE_BYTES_HELD:
            yield from (codes for codes, _ in self._code_blocks())
            yield from (scales for _, scales in self._code_blocks())
            return
        with scratch(self._scale_bytes) as held:
            done = 0
            for codes, scales in self._code_blocks():
                held[done : done + len(scales)] = scales
                done += len(scales)
                yield codes
            yield from InMemory(held).chunks()

    def _code_blocks(self) -> Iterator[tuple[memoryview, memoryview]]:
        assert self.scheme.block
        [block], bits, full = self.scheme.block, self.bits, self.scheme.value.endswith("F")
        error = signal = 0.0
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for floats in _in_multiples(self._floats, 4 * block):
                codes = buffer[: len(floats) * bits // 32]
                scales = buffer[len(codes) :][: len(floats) // block]
                sums = _codec.quantize_blocks(floats, codes, scales, bits, block, full)
                error, signal = error + sums[0], signal + sums[1]
                yield codes, scales
        self._measured(error, signal)

    def _as_a_whole(self) -> Iterator[memoryview]:
        """Reads the values three times: for their peak, to try the scales, and to code them."""
        bits, word = self.bits, 4 * 32 // self.bits
        plain = max(map(_codec.find_peak, self._floats.chunks())) / (2 ** (bits - 1) - 1)
        scales = memoryview(bytearray(4 * len(_REACHES))).cast("f")
        for place, reach in enumerate(_REACHES):
            scales[place] = plain * reach
        errors, signal = [0.0] * len(scales), 0.0
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for floats in _in_multiples(self._floats, word):
                codes = buffer[: len(floats) * bits // 32]
                tried = [_codec.quantize_with(floats, codes, bits, scale) for scale in scales]
                errors = [total + sums[0] for total, sums in zip(errors, tried, strict=True)]
                signal += tried[0][1]
            best = errors.index(min(errors))
            self._measured(errors[best], signal)
            for floats in _in_multiples(self._floats, word):
                codes = buffer[: len(floats) * bits // 32]
                _codec.quantize_with(floats, codes, bits, scales[best])
                yield codes
        yield scales[best : best + 1].cast("B")
