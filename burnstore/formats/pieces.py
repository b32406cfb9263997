"""A file that is yet to be written, as a list of literal bytes and unread payloads."""

from collections.abc import Iterator

from .._codec import Gatherer, weigh
from ..core.fading import plain_size
from ..core.payloads import CHUNK, SMALL, Cast, InMemory, Payload, Span, scratch
from ..core.rearrange import Transposed
from ..streams.sinks import Sink
from ..streams.sources import Progress
from .numbers import Spelled

Piece = bytes | bytearray | Payload | Spelled
_COPIED = frozenset({bytes, bytearray, Span, InMemory})
_LEAST_COMPUTED = 8 << 20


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

    def so_far(self) -> list[Piece]:
        """The list itself, for a kernel to append to."""
        if self._literal:
            self._end_literal()
        return self._pieces

    def framed(self, before: bytes, piece: Payload | Spelled, after: bytes) -> None:
        """A tensor with the bytes round it, of which `after` is shared with others already."""
        self.so_far().extend((before, piece, after))

    def finish(self) -> list[Piece]:
        return [*self._pieces, self._literal]


def is_mostly_computed(pieces: list[Piece], total: int) -> bool:
    """Whether enough has to be cast or spelled, rather than copied, to occupy a second thread."""
    if total <= _LEAST_COMPUTED:
        return False
    computed = weigh([piece for piece in pieces if type(piece) not in _COPIED])
    return computed > max(_LEAST_COMPUTED, total // 2)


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
