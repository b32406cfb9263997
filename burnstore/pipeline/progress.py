"""Telling a caller how far a pass over many tensors has come."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from ..checkpoint.snapshot import TensorSnapshot
from ..core.payloads import CHUNK, Payload, Span
from ..streams.sources import Progress

_LONG = 16 * CHUNK


class _Watched(Payload):
    """Reports each new byte that a reading reaches, so that a second reading says nothing."""

    __slots__ = ("_furthest", "_inner", "_reached")

    def __init__(self, inner: Payload, reached: Callable[[int], None]) -> None:
        self._inner, self._reached, self._furthest, self.nbytes = inner, reached, 0, inner.nbytes

    def chunks(self) -> Iterator[memoryview]:
        position = 0
        for chunk in self._inner.chunks():
            position += len(chunk)
            yield chunk
            if self._furthest < position < self.nbytes:
                self._furthest = position
                self._reached(position)

    def read_into(self, out: memoryview) -> None:
        self._inner.read_into(out)


def tracked(
    tensors: Collection[TensorSnapshot], stage: str, progress: Progress | None
) -> Iterator[TensorSnapshot]:
    """Gives each tensor, and reports it when the next is asked for; a long one also meanwhile."""
    if progress is None:
        yield from tensors
        return
    total, done = sum(tensor.nbytes for tensor in tensors), 0

    def reached(before: int, position: int) -> None:
        progress(stage, before + position, total)

    for tensor in tensors:
        # A quantized tensor is read at two places at once.
        if tensor.nbytes > _LONG and type(tensor.data) is Span and tensor.dtype.itemsize:
            yield tensor.replace(data=_Watched(tensor.data, partial(reached, done)))
        else:
            yield tensor
        done += tensor.nbytes
        progress(stage, done, total)
