"""A tensor's bytes, not yet read: little-endian and row-major, whole or in chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from .. import _codec
from .dtypes import DType
from .fading import FadingMeter, may_fade

CHUNK = 1 << 20
SMALL = 16 << 10
"""Tensors up to this size are moved many at a time."""
_Run = TypeVar("_Run", bound=Any)
_spare_buffers: list[memoryview] = []


class scratch:
    """Lends a buffer. Chunk-sized ones are reused, because fresh pages cost more than a copy."""

    __slots__ = ("_lent", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._lent: memoryview | None = None

    def __enter__(self) -> memoryview:
        if not CHUNK // 16 < self._size <= CHUNK:
            return _codec.allocate(self._size)
        try:
            self._lent = _spare_buffers.pop()
        except IndexError:
            self._lent = _codec.allocate(CHUNK)
        return self._lent[: self._size]

    def __exit__(self, error: object, *details: object) -> None:
        # After an error, the borrower may still hold a slice.
        if self._lent and error is None and len(_spare_buffers) < 8:
            _spare_buffers.append(self._lent)


OnLosses = Callable[[int, float], None]
"""Called after a cast that lost values, with the count of overflow and a `FadingMeter`'s error."""


class Readable(Protocol):
    """Bytes that can be read at any offset, from any thread."""

    name: str
    size: int

    def read_into(self, offset: int, out: memoryview) -> None: ...
    def view(self, offset: int, count: int) -> memoryview | None: ...


class Payload:
    """Subclasses give `nbytes` and `chunks`, and the rest where they can do better."""

    __slots__ = ("nbytes",)
    nbytes: int

    def chunks(self) -> Iterator[memoryview]:
        """Whole elements, at most `CHUNK` bytes at a time, each valid until the next is asked."""
        raise NotImplementedError

    def read_into(self, out: memoryview) -> None:
        done = 0
        for chunk in self.chunks():
            out[done : done + len(chunk)] = chunk
            done += len(chunk)

    def view(self) -> memoryview | None:
        """The bytes without a copy, where they lie somewhere as they are."""
        return None

    def read(self) -> memoryview:
        out = _codec.allocate(self.nbytes)
        self.read_into(out)
        return out

    def cast(self, old: DType, new: DType, on_losses: OnLosses, clamp: bool) -> "Payload":
        """A subclass that has a pass of its own over the elements can cast in that pass."""
        return Cast(self, old, new, on_losses, clamp)


class InMemory(Payload):
    """The bytes of any contiguous buffer."""

    __slots__ = ("owner",)

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.owner = data
        self.nbytes = len(data)

    def chunks(self) -> Iterator[memoryview]:
        whole = self.view()
        for start in range(0, self.nbytes, CHUNK):
            yield whole[start : start + CHUNK]

    def view(self) -> memoryview:
        return memoryview(self.owner).cast("B") if self.nbytes else memoryview(b"")


class Scattered(Payload):
    """Many buffers, one after another. A file can take them in one call, without a copy."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[bytes | bytearray | memoryview]) -> None:
        self.parts, self.nbytes = parts, sum(map(len, parts))

    def chunks(self) -> Iterator[memoryview]:
        return InMemory(b"".join(self.parts)).chunks()


class Span(Payload):
    """A range of a source."""

    __slots__ = ("offset", "source")

    def __init__(self, source: Readable, offset: int, nbytes: int) -> None:
        self.source = source
        self.offset = offset
        self.nbytes = nbytes

    def chunks(self) -> Iterator[memoryview]:
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            for start in range(0, self.nbytes, CHUNK):
                chunk = buffer[: self.nbytes - start]
                self.source.read_into(self.offset + start, chunk)
                yield chunk

    def read_into(self, out: memoryview) -> None:
        self.source.read_into(self.offset, out)

    def view(self) -> memoryview | None:
        return self.source.view(self.offset, self.nbytes)


class Cast(Payload):
    """Another payload as another float type, or as another integer or bool type."""

    __slots__ = ("clamp", "inner", "is_whole", "on_losses", "source_type", "target_type")

    def __init__(
        self,
        inner: Payload,
        source_type: DType,
        target_type: DType,
        on_losses: OnLosses | None = None,
        clamp: bool = False,
        is_whole: bool = True,
    ) -> None:
        self.inner = inner
        self.is_whole = is_whole
        """False for a part of a tensor, whose error says nothing of the tensor's."""
        self.source_type = source_type
        self.target_type = target_type
        self.on_losses = on_losses
        self.clamp = clamp
        self.nbytes = inner.nbytes // source_type.itemsize * target_type.itemsize

    def chunks(self) -> Iterator[memoryview]:
        with scratch(min(self.nbytes, CHUNK)) as buffer:
            yield from self._run(buffer, reuse=True)

    def read_into(self, out: memoryview) -> None:
        for _ in self._run(out, reuse=False):
            pass

    def _run(self, out: memoryview, reuse: bool) -> Iterator[memoryview]:
        width, new_width = self.source_type.itemsize, self.target_type.itemsize
        step = CHUNK // new_width * width
        done, overflow, meter = 0, 0, None
        if self.on_losses and self.is_whole and may_fade(self.source_type, self.target_type):
            meter = FadingMeter(self.source_type, self.target_type, self.nbytes // new_width)
        for chunk in self.inner.chunks():
            if meter:
                meter.show(chunk)
            for start in range(0, len(chunk), step):
                part = chunk[start : start + step]
                result = out[done : done + len(part) // width * new_width]
                lost = _codec.cast(part, result, self.source_type, self.target_type, self.clamp)
                overflow += lost[0]
                done = 0 if reuse else done + len(result)
                yield result
        error = meter.error if meter else 0.0
        if self.on_losses and (overflow or error):
            self.on_losses(overflow, error)


def in_step(first: Iterable[_Run], second: Iterator[_Run]) -> Iterator[tuple[_Run, _Run]]:
    """Equally long pieces of two equally long streams of chunks, wherever their own chunks end."""
    other: Any = ()
    for chunk in first:
        while len(chunk):
            while not len(other):
                other = next(second)
            count = min(len(chunk), len(other))
            yield chunk[:count], other[:count]
            chunk, other = chunk[count:], other[count:]
    for _ in second:  # a payload makes its last checks after its last chunk
        pass


def in_multiples(data: Payload, size: int) -> Iterator[memoryview]:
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


def same_bytes(first: Payload, second: Payload) -> bool:
    # Comparing memoryviews goes an element at a time, where `startswith` is a memcmp.
    return first.nbytes == second.nbytes and all(
        bytes(one).startswith(other) for one, other in in_step(first.chunks(), second.chunks())
    )


class Comparer:
    """Compares the payloads of two files in turn, and reads small ones many to a system call."""

    def __init__(self) -> None:
        self._left, self._right = (_codec.SmallReader(Span, InMemory, SMALL) for _ in range(2))

    def same_bytes(self, first: Payload, second: Payload) -> bool:
        return self._left.shows_same(first, self._right, second) or same_bytes(first, second)


class RoundedToOdd(Payload):
    """f64 values as f32, rounded so that narrowing those to 16 bits is a single correct rounding.

    An inexact result gets an odd last bit, so it can never be mistaken for a tie.
    """

    __slots__ = ("_inner",)

    def __init__(self, inner: Payload) -> None:
        self._inner, self.nbytes = inner, inner.nbytes // 2

    def chunks(self) -> Iterator[memoryview]:
        import numpy as np

        for chunk in self._inner.chunks():
            exact = np.frombuffer(chunk, "f8")
            with np.errstate(all="ignore"):
                nearest = exact.astype("f4")
            bits = nearest.view("u4")
            is_inexact = np.isfinite(exact) & (nearest != exact)
            bits -= is_inexact & (np.abs(nearest) > np.abs(exact))  # one step towards zero
            bits |= is_inexact
            yield nearest.data.cast("B")


class Rounded(Cast):
    """A computed tensor, narrowed to the type of its inputs unless another type is asked for.

    A later cast starts again from the wide values, so each value is rounded only once.
    """

    __slots__ = ("wide", "wide_type")

    def __init__(
        self, wide: Payload, wide_type: DType, dtype: DType, on_losses: OnLosses | None, clamp: bool
    ) -> None:
        self.wide, self.wide_type = wide, wide_type
        if wide_type is DType.F64 and dtype.itemsize == 2:
            wide, wide_type = RoundedToOdd(wide), DType.F32
        super().__init__(wide, wide_type, dtype, on_losses, clamp)

    def cast(self, old: DType, new: DType, on_losses: OnLosses, clamp: bool) -> Payload:
        if new is self.wide_type:
            return self.wide
        return Rounded(self.wide, self.wide_type, new, on_losses, clamp)
