"""A file that is yet to be written, as a list of literal bytes and unread payloads."""

from collections.abc import Iterator

from .._codec import Gatherer, weigh
from ..core.fading import plain_size
from ..core.payloads import CHUNK, SMALL, Cast, InMemory, Payload, Scattered, Span, scratch
from ..core.rearrange import Transposed
from ..streams.sinks import Sink
from ..streams.sources import Progress
from .numbers import Spelled

Piece = bytes | bytearray | Payload | Spelled
_COPIED = (bytes, bytearray, Span, InMemory)
_LEAST_COMPUTED = 8 << 20


def is_mostly_computed(pieces: list[Piece], total: int) -> bool:
    """Whether enough has to be cast or spelled, rather than copied, to occupy a second thread."""
    return total > _LEAST_COMPUTED and weigh(pieces, _COPIED) > max(_LEAST_COMPUTED, total // 2)


def _pour_span(span: Span, sink: Sink) -> Iterator[int]:
    done = 0
    while taken := sink.copy(span.source, span.offset + done, span.nbytes - done):
        done += taken
        yield taken
    rest = Span(span.source, span.offset + done, span.nbytes - done)
    yield from _pour_chunks(rest, sink)


def _pour_chunks(data: Payload, sink: Sink) -> Iterator[int]:
    for chunk in data.chunks():
        sink.write(chunk)
        yield len(chunk)


def _pour_piece(piece: Piece, sink: Sink) -> Iterator[int]:
    """Gives how far each step went, in the payload's own bytes."""
    if isinstance(piece, Spelled):
        for text, weight in piece.chunks():
            sink.write(text)
            yield weight
    elif isinstance(piece, Span):
        yield from _pour_span(piece, sink)
    elif isinstance(piece, Scattered):
        sink.write_all(piece.parts)
        yield piece.nbytes
    else:
        yield from _pour_chunks(piece if isinstance(piece, Payload) else InMemory(piece), sink)


def make_gatherer() -> Gatherer:
    """Returns a kernel that reads, casts and transposes small payloads if nothing is lost."""
    return Gatherer(Span, InMemory, SMALL, Cast, Transposed, plain_size(SMALL // 2))


def _pour_all(pieces: list[Piece], sink: Sink) -> Iterator[int]:
    gatherer, index = make_gatherer(), 0
    with scratch(CHUNK // 4) as buffer:
        while index < len(pieces):
            following, count = gatherer.gather(pieces, index, buffer)
            if following > index:
                sink.write(buffer[:count])
                yield count
            else:
                yield from _pour_piece(pieces[index], sink)
            index = max(following, index + 1)


def pour(pieces: list[Piece], sink: Sink, progress: Progress | None) -> None:
    """Writes the pieces in order. Only this moves a tensor's data."""
    total, done = weigh(pieces), 0
    if Spelled not in set(map(type, pieces)):
        sink.expect(total)
    for weight in _pour_all(pieces, sink):
        done += weight
        if progress:
            progress("writing", done, total)
