"""Tensors that are spelled number by number: in JSON, and in any record before Burn 0.14."""

from collections.abc import Iterator

from .. import _codec
from ..core.dtypes import DType
from ..core.errors import ConversionError, damaged
from ..core.frozen import frozen_with_slots
from ..core.messages import Message
from ..core.payloads import CHUNK, Payload, Readable, scratch

_TEXT_STEP = 256 << 10


@frozen_with_slots
class Numbers:
    """`spelling` is "msgpack", "json" or "varint"; `tensor` is for messages."""

    spelling: str
    dtype: DType
    tensor: str


class Decoded(Payload):
    """The `count` numbers that lie from `start` to `end` of a source."""

    __slots__ = ("_end", "_numbers", "_source", "_start")

    def __init__(
        self, numbers: Numbers, source: Readable, start: int, end: int, count: int
    ) -> None:
        self._numbers, self._source, self._start, self._end = numbers, source, start, end
        self.nbytes = count * numbers.dtype.itemsize

    def chunks(self) -> Iterator[memoryview]:
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            yield from self._fill(
                buffer[: self.nbytes - done] for done in range(0, self.nbytes, CHUNK)
            )

    def read_into(self, out: memoryview) -> None:
        for _ in self._fill(iter([out])):
            pass

    def _fill(self, buffers: Iterator[memoryview]) -> Iterator[memoryview]:
        offset = self._start
        with scratch(min(self._end - offset, _TEXT_STEP)) as text:
            pending = text[:0]
            for buffer in buffers:
                room = buffer
                while room:
                    consumed, produced = self._decode(pending, room, offset)
                    pending, room, offset = pending[consumed:], room[produced:], offset + consumed
                    if room:
                        held, pending = len(pending), text[: self._end - offset]
                        if len(pending) <= held:
                            raise self._damage("the elements end too early", offset)
                        self._source.read_into(offset, pending)
                yield buffer
        if self.nbytes and offset != self._end:
            raise self._damage("the list of elements has bytes left over", offset)

    def _decode(self, text: memoryview, out: memoryview, offset: int) -> tuple[int, int]:
        try:
            return _codec.decode_numbers(self._numbers.spelling, self._numbers.dtype, text, out)
        except _codec.ScanError as error:
            raise self._damage(error.args[1], offset + error.args[0]) from None

    def _damage(self, cause: str, offset: int) -> Exception:
        return damaged(cause, path=self._source.name, tensor=self._numbers.tensor, offset=offset)


@frozen_with_slots
class Spelled:
    """A payload to be written as numbers. In JSON, `separator` is a comma and what follows it."""

    numbers: Numbers
    data: Payload
    separator: bytes = b""
    plus_exponent: bool = False

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def chunks(self) -> Iterator[tuple[memoryview, int]]:
        """Each piece of text, with how many of the payload's bytes it stands for."""
        spelling, dtype = self.numbers.spelling, self.numbers.dtype
        widest = _codec.encoded_bound(spelling, dtype, 64, len(self.separator))
        step = max(CHUNK // widest, 1) * 64
        room = _codec.encoded_bound(
            spelling, dtype, min(step, self.data.nbytes), len(self.separator)
        )
        first_comma = 1 if self.separator else 0
        with scratch(room) as text:
            for chunk in self.data.chunks():
                for start in range(0, len(chunk), step):
                    part = chunk[start : start + step]
                    written, infinities, nans = _codec.encode_numbers(
                        spelling, dtype, part, text, self.separator, self.plus_exponent
                    )
                    if infinities or nans:
                        raise ConversionError(
                            "before Burn 0.14, JSON cannot hold an infinity or a NaN",
                            tensor=self.numbers.tensor,
                            hint=Message("Write .mpk, or pass {burn} or later", burn="0.14"),
                        )
                    yield text[first_comma:written], len(part)
                    first_comma = 0
