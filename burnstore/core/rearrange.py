"""Payloads that rearrange others: a transpose, a run of rows, and several joined."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .. import _codec
from .dtypes import DType
from .fading import FadingMeter, may_fade
from .payloads import CHUNK, Cast, InMemory, OnLosses, Payload, Span, scratch
from .spools import in_strips, needs_spool

# The kernel reads whole cache lines only if a band takes this many of the source's columns.
_NARROWEST_BAND = 32
_LARGEST_BAND = 8 << 20
_SHORTEST_READ = 1 << 10


class Rearranged(Payload):
    """A payload of which a range can often be made from a part of its input."""

    __slots__ = ()

    def narrow(self, start: int, nbytes: int) -> Payload | None:
        """Returns that range, or None if only the whole can be made."""
        raise NotImplementedError


def band_size(line: int) -> int:
    """How many bytes of a rearranged tensor to make at once, in whole lines of this size."""
    lines = max(CHUNK // line // _NARROWEST_BAND, 1) * _NARROWEST_BAND
    return line * min(lines, max(_LARGEST_BAND // line, 1))


@contextmanager
def held(data: Payload) -> Iterator[memoryview]:
    """All the bytes in memory, for the length of the block."""
    if isinstance(data, InMemory):
        yield data.view()
        return
    with scratch(data.nbytes) as whole:
        data.read_into(whole)
        yield whole


class Transposed(Rearranged):
    """The transpose of a matrix of `rows` rows, read once and given out in bands of rows."""

    __slots__ = ("clamp", "inner", "on_losses", "rows", "source_type", "target_type")

    def __init__(
        self,
        inner: Payload,
        rows: int,
        source_type: DType,
        target_type: DType | None = None,
        on_losses: OnLosses | None = None,
        clamp: bool = False,
    ) -> None:
        self.inner = inner
        self.rows = rows
        self.source_type = source_type
        self.target_type = target_type or source_type
        self.on_losses = on_losses
        self.clamp = clamp
        self.nbytes = inner.nbytes // source_type.itemsize * self.target_type.itemsize

    @property
    def columns(self) -> int:
        return self.inner.nbytes // (self.rows * self.source_type.itemsize)

    def cast(self, old: DType, new: DType, on_losses: OnLosses, clamp: bool) -> Payload:
        if self.target_type is not self.source_type or old.element != "float":
            return Cast(self, old, new, on_losses, clamp)
        return Transposed(self.inner, self.rows, old, new, on_losses, clamp)

    def narrow(self, start: int, nbytes: int) -> Payload | None:
        if self.on_losses or self.target_type is not self.source_type:
            return None
        size, line = self.source_type.itemsize, self.rows * self.source_type.itemsize
        if start % line or nbytes % line:
            return None
        part = strided(self.inner, self.rows, start // line * size, nbytes // line * size)
        return part and Transposed(part, self.rows, self.source_type)

    def chunks(self) -> Iterator[memoryview]:
        old, new = self.source_type, self.target_type
        if not needs_spool(self.inner):
            return self._from_memory()
        turned = _TransposedStrips(self.inner, self.rows, old)
        return (
            turned if old is new else Cast(turned, old, new, self.on_losses, self.clamp)
        ).chunks()

    def _from_memory(self) -> Iterator[memoryview]:
        line = self.rows * self.target_type.itemsize
        step, overflow = band_size(line), 0
        with held(self.inner) as matrix, scratch(min(step, self.nbytes)) as buffer:
            for start in range(0, self.nbytes, step):
                band = buffer[: self.nbytes - start]
                overflow += self._fill(matrix, band, start // line)
                yield from InMemory(band).chunks()
            self._report(overflow, matrix)

    def read_into(self, out: memoryview) -> None:
        with held(self.inner) as matrix:
            self._report(self._fill(matrix, out, 0), matrix)

    def _fill(self, matrix: memoryview, out: memoryview, first_column: int) -> int:
        """Returns the count of overflow."""
        return _codec.transpose(
            matrix, out, self.rows, first_column, self.source_type, self.target_type, self.clamp
        )[0]

    def _report(self, overflow: int, matrix: memoryview) -> None:
        old, new, error = self.source_type, self.target_type, 0.0
        if self.on_losses and may_fade(old, new):
            meter = FadingMeter(old, new, self.nbytes // new.itemsize)
            meter.show(matrix)
            error = meter.error
        if self.on_losses and (overflow or error):
            self.on_losses(overflow, error)


class _TransposedStrips(Payload):
    """The transpose of a matrix that is too large to hold."""

    __slots__ = ("_dtype", "_inner", "_rows")

    def __init__(self, inner: Payload, rows: int, dtype: DType) -> None:
        self._inner, self._rows, self._dtype, self.nbytes = inner, rows, dtype, inner.nbytes

    def chunks(self) -> Iterator[memoryview]:
        rows, width = self._rows, self._dtype.itemsize
        for strip in in_strips(self._inner, rows, width):
            yield from transposed(
                strip, (rows, strip.nbytes // (rows * width)), self._dtype
            ).chunks()


def transposed(data: Payload, shape: Sequence[int], dtype: DType) -> Payload:
    """A vector's bytes are its own transpose, and two transposes cancel."""
    rows, columns = shape
    if rows <= 1 or columns <= 1:
        return data
    if isinstance(data, Transposed) and data.source_type is dtype and data.columns == rows:
        return data.inner if data.on_losses is None else Transposed(data, rows, dtype)
    return Transposed(data, rows, dtype)


class _Sliced(Payload):
    """A range of a payload that can only be read from its start."""

    __slots__ = ("_inner", "_start")

    def __init__(self, inner: Payload, start: int, nbytes: int) -> None:
        self._inner = inner
        self._start = start
        self.nbytes = nbytes

    def chunks(self) -> Iterator[memoryview]:
        # Read to the end, because a cast reports its losses only then.
        position = -self._start
        for chunk in self._inner.chunks():
            if part := chunk[max(-position, 0) : max(self.nbytes - position, 0)]:
                yield part
            position += len(chunk)


def sliced(data: Payload, start: int, nbytes: int) -> Payload:
    if type(data) is Span:
        return Span(data.source, data.offset + start, nbytes)
    if isinstance(data, InMemory):
        return InMemory(data.view()[start : start + nbytes])
    if isinstance(data, Rearranged) and nbytes and (part := data.narrow(start, nbytes)):
        return part
    return _Sliced(data, start, nbytes)


def strided(data: Payload, count: int, start: int, nbytes: int) -> Payload | None:
    """Returns the same range of each of `count` equal parts, if that is cheaper than the whole."""
    if count == 1:
        return sliced(data, start, nbytes)
    if nbytes < _SHORTEST_READ or not isinstance(data, Span | InMemory):
        return None
    return _Strided(data, count, start, nbytes)


class _Strided(Payload):
    __slots__ = ("_inner", "_run", "_starts")

    def __init__(self, inner: Payload, count: int, start: int, run: int) -> None:
        self._inner, self._run, self.nbytes = inner, run, count * run
        self._starts = range(start, inner.nbytes, inner.nbytes // count)

    def chunks(self) -> Iterator[memoryview]:
        for start in self._starts:
            yield from sliced(self._inner, start, self._run).chunks()


def independent_parts(data: Payload, size: int) -> list[Payload]:
    """Consecutive parts of at most `size` bytes that threads can read at once, if it has such."""
    if type(data) is Span or isinstance(data, InMemory):
        return [sliced(data, at, min(size, data.nbytes - at)) for at in range(0, data.nbytes, size)]
    if type(data) is Cast:
        old, new = data.source_type, data.target_type
        parts = independent_parts(data.inner, size // new.itemsize * old.itemsize)
        return [Cast(part, old, new, data.on_losses, data.clamp, is_whole=False) for part in parts]
    if isinstance(data, Transposed) and data.nbytes <= size:
        return [data] if independent_parts(data.inner, size) else []
    return []


class Joined(Rearranged):
    """Payloads end to end, which joins tensors along their first dimension."""

    __slots__ = ("_parts",)

    def __init__(self, parts: Sequence[Payload]) -> None:
        self._parts = parts
        self.nbytes = sum(part.nbytes for part in parts)

    def narrow(self, start: int, nbytes: int) -> Payload:
        parts = []
        for part in self._parts:
            first, last = max(start, 0), min(start + nbytes, part.nbytes)
            if first < last:
                parts.append(sliced(part, first, last - first))
            start -= part.nbytes
        return Joined(parts)

    def chunks(self) -> Iterator[memoryview]:
        for part in self._parts:
            yield from part.chunks()

    def read_into(self, out: memoryview) -> None:
        start = 0
        for part in self._parts:
            part.read_into(out[start : start + part.nbytes])
            start += part.nbytes


class Shuffled(Rearranged):
    """Rows in blocks, each of which gives its rows in one `order`."""

    __slots__ = ("_inner", "_order", "_row_bytes")

    def __init__(self, inner: Payload, row_bytes: int, order: Sequence[int]) -> None:
        self._inner, self._row_bytes, self._order = inner, row_bytes, order
        self.nbytes = inner.nbytes

    def narrow(self, start: int, nbytes: int) -> Payload | None:
        size = self._row_bytes * len(self._order)
        if start % size or nbytes % size:
            return None
        return Shuffled(sliced(self._inner, start, nbytes), self._row_bytes, self._order)

    def chunks(self) -> Iterator[memoryview]:
        width, order, pending = self._row_bytes, self._order, bytearray()
        size = width * len(order)
        for chunk in self._inner.chunks():
            pending += chunk
            whole = len(pending) - len(pending) % size
            starts = (at + row * width for at in range(0, whole, size) for row in order)
            yield from InMemory(b"".join(pending[at : at + width] for at in starts)).chunks()
            del pending[:whole]
