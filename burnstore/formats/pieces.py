"""A file that is yet to be written, as a list of literal bytes and unread payloads."""

from ..core.notices import Notices
from ..core.payloads import Payload
from ..streams.sinks import Sink
from ..streams.sources import Progress
from .numbers import Spelled

Piece = bytes | bytearray | Payload | Spelled


class Pieces:
    """Builds that list, joining neighbouring literals."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._literal = bytearray()

    def literal(self, data: bytes) -> None:
        self._literal += data

    def data(self, piece: Payload | Spelled) -> None:
        self._pieces += (bytes(self._literal), piece)
        self._literal.clear()

    def finish(self) -> list[Piece]:
        return [*self._pieces, self._literal]


def _weight(piece: Piece) -> int:
    if isinstance(piece, Spelled):
        return piece.data.nbytes
    return piece.nbytes if isinstance(piece, Payload) else len(piece)


def pour(pieces: list[Piece], sink: Sink, notices: Notices, progress: Progress | None) -> None:
    total, done = sum(map(_weight, pieces)), 0
    for piece in pieces:
        if isinstance(piece, Payload):
            steps = ((chunk, len(chunk)) for chunk in piece.chunks())
        elif isinstance(piece, Spelled):
            steps = (step for step in piece.chunks(notices))
        else:
            sink.write(piece)
            done += len(piece)
            continue
        for chunk, weight in steps:
            sink.write(chunk)
            done += weight
            if progress:
                progress("writing", done, total)
