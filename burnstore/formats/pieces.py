"""A file that is yet to be written, as a list of literal bytes and unread payloads."""

from collections.abc import Iterator

from ..core.notices import Notices
from ..core.payloads import InMemory, Payload, Span
from ..streams.sinks import Sink
from ..streams.sources import Progress
from .numbers import Spelled

Piece = bytes | bytearray | Payload | Spelled


class Pieces:
    """Builds that list, joining neighbouring literals."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._literal = bytearray()
        self._repeated: dict[bytes, bytes] = {}

    def literal(self, data: bytes) -> None:
        self._literal += data

    def unique(self, data: bytes) -> None:
        """Sets apart what differs for each tensor, so that the text round it can be shared."""
        self._end_literal()
        self._pieces.append(data)

    def _end_literal(self) -> None:
        literal = bytes(self._literal)
        self._literal.clear()
        if len(self._repeated) > 1024:
            self._repeated.clear()
        self._pieces.append(self._repeated.setdefault(literal, literal))

    def data(self, piece: Payload | Spelled) -> None:
        self._end_literal()
        self._pieces.append(piece)

    def finish(self) -> list[Piece]:
        return [*self._pieces, self._literal]


def _weight(piece: Piece) -> int:
    if isinstance(piece, Spelled):
        return piece.data.nbytes
    return piece.nbytes if isinstance(piece, Payload) else len(piece)


def is_mostly_computed(pieces: list[Piece]) -> bool:
    """Whether enough has to be cast or spelled, rather than copied, to occupy a second thread."""
    copied = (bytes, bytearray, Span, InMemory)
    computed = sum(_weight(piece) for piece in pieces if not isinstance(piece, copied))
    return computed > max(8 << 20, sum(map(_weight, pieces)) // 2)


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


def _pour_piece(piece: Payload | Spelled, sink: Sink, notices: Notices) -> Iterator[int]:
    """Gives how far each step went, in the payload's own bytes."""
    if isinstance(piece, Spelled):
        for text, weight in piece.chunks(notices):
            sink.write(text)
            yield weight
    else:
        yield from _pour_span(piece, sink) if isinstance(piece, Span) else _pour_chunks(piece, sink)


def pour(pieces: list[Piece], sink: Sink, notices: Notices, progress: Progress | None) -> None:
    total, done = sum(map(_weight, pieces)), 0
    if not any(isinstance(piece, Spelled) for piece in pieces):
        sink.expect(total)
    for piece in pieces:
        if isinstance(piece, bytes | bytearray):
            sink.write(piece)
            done += len(piece)
            continue
        for weight in _pour_piece(piece, sink, notices):
            done += weight
            if progress:
                progress("writing", done, total)
