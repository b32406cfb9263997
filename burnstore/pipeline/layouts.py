"""Remembering a decision for the next checkpoint that differs only in its tensors' values.

A decision is a function of the job, and of what the steps were shown. So it holds for another file
if that would show them the same:

- Every byte outside the tensors is equal, and deciding read none inside them.
- The file lies in the same folder, and its name suggests the same kind of state. That is all
  that the steps take from a name, unless a notice quotes it.
- Each neighbour that was read belongs to the folder, rather than to a name, and is as it was.

The pieces are then poured again from the other file's bytes, so each cast checks its new values.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from ..checkpoint.facts import Format
from ..core.errors import FormatError
from ..core.payloads import Cast, Scattered, Span
from ..formats.detection import HEAD, detect
from ..formats.pieces import Piece
from ..locations.base import Address, Location
from ..locations.preloaded import Preloaded
from ..streams.gzip import MAGIC
from ..streams.sources import MemorySource, Source
from ..training.recognition import kind_named
from .decision import Decision
from .job import Job
from .neighbours import ADAPTER, CONFIG, CRATE, WORKSPACE, Neighbours

# Their readers skip a tensor by its length. That of bincode may look inside, to find where it ends.
_FORMATS = (Format.MSGPACK, Format.BURNPACK, Format.SAFETENSORS)
_OF_THE_FOLDER = {ADAPTER, CONFIG, CRATE, WORKSPACE}
_MOST_LAYOUTS = 4
Range = tuple[int, int]


class _Slate(MemorySource):
    """A source whose bytes can be exchanged under its payloads. It notes where it is read."""

    def __init__(self, file: Preloaded) -> None:
        self.looked_at: list[Range] | None = []
        self._is_scanned = False
        self.show(file)

    def end_scanning(self) -> None:
        self._is_scanned = True

    def show(self, file: Preloaded) -> None:
        super().__init__(file.data, file.name)
        self.mode = file.mode

    def read_into(self, offset: int, out: memoryview) -> None:
        # A scanner's window runs on into tensors that it skips, but begins where it is to look.
        if self.looked_at is not None and out:
            self.looked_at.append((offset, offset + (len(out) if self._is_scanned else 1)))
        super().read_into(offset, out)

    def read(self, offset: int, count: int) -> bytearray:
        # The head only tells the format, and that is told anew for each file.
        if self.looked_at is not None and (offset, count) != (0, HEAD):
            self.looked_at.append((offset, offset + count))
        return super().read(offset, count)

    def view(self, offset: int, count: int) -> memoryview:
        if self.looked_at is not None:
            self.looked_at.append((offset, offset + count))
        return super().view(offset, count)


class _OnSlate(Preloaded):
    def __init__(self, file: Preloaded) -> None:
        super().__init__(file.file, file.data, file.mode)
        self.slate = _Slate(file)

    def open(self, spool_folder: str | None = None) -> Source:
        return self.slate

    def folder(self) -> Address | None:
        self.slate.looked_at = None  # what a step finds there by itself has no digest
        return super().folder()


class _Layout(NamedTuple):
    key: tuple[object, ...]
    cut: Callable[[bytes | bytearray], object]
    """Returns all that a file has outside the tensors."""
    structure: object
    digests: dict[str, str]
    slate: _Slate
    decision: Decision
    told: list[str]
    copied: list[bytes | bytearray | slice] | None
    """The output as literals and ranges of the source, if nothing is cast."""

    def decision_for(self, file: Preloaded) -> Decision:
        self.slate.show(file)
        if self.copied is None:
            return self.decision
        data = memoryview(file.data)
        parts = [data[each] if isinstance(each, slice) else each for each in self.copied]
        return self.decision._replace(pieces=[Scattered(parts)])

    def holds_for(self, key: tuple[object, ...], file: Preloaded, neighbours: Neighbours) -> bool:
        if key != self.key or self.cut(file.data) != self.structure:
            return False
        if list(self.decision.notices) != self.told:  # an earlier file's values have had a say
            return False
        return all(neighbours.digest_of(name) == was for name, was in self.digests.items())


class Layouts:
    """The last few decisions of one job, for one thread."""

    def __init__(self) -> None:
        self._known: deque[_Layout] = deque(maxlen=_MOST_LAYOUTS)

    @contextmanager
    def deciding(
        self,
        source: Preloaded,
        job: Job,
        neighbours: Neighbours,
        decide: Callable[[Location, Callable[[], None] | None], Decision],
    ) -> Iterator[Decision]:
        """Gives a decision that holds for the source, and keeps it unless pouring it fails.

        `decide` is also given a function to call once the source is indexed.
        """
        format = _format_of(source)
        if format not in _FORMATS or _reads_other_files(job):
            yield decide(source, None)
            return
        folders = source.parent().name, source.real.parent().name
        key = len(source.data), format, kind_named(source.basename), folders, job.policy.part
        if layout := self._take(key, source, neighbours):
            decision = layout.decision_for(source)
        else:
            watched = _OnSlate(source)
            decision = decide(watched, watched.slate.end_scanning)
            layout = _layout_of(key, watched, decision, neighbours)
        yield decision
        if layout:
            self._known.appendleft(layout)

    def _take(
        self, key: tuple[object, ...], file: Preloaded, neighbours: Neighbours
    ) -> _Layout | None:
        for number, layout in enumerate(self._known):
            if layout.holds_for(key, file, neighbours):
                del self._known[number]
                return layout
        return None


def _format_of(file: Preloaded) -> Format | None:
    head = bytes(file.data[:HEAD])
    try:
        return None if head.startswith(MAGIC) else detect(head)
    except FormatError:
        return None


def _reads_other_files(job: Job) -> bool:
    """Whether each source is decided with files that options name, which are opened anew."""
    return job.options.like is not None or bool(job.adapter or job.options.check)


def _layout_of(
    key: tuple[object, ...], file: _OnSlate, decision: Decision, neighbours: Neighbours
) -> _Layout | None:
    """Returns None unless the decision is sure to hold for all files of this layout."""
    slate, notices = file.slate, decision.notices
    looked_at, slate.looked_at = slate.looked_at, None
    told = list(notices)
    if looked_at is None or neighbours.digests.keys() - _OF_THE_FOLDER:
        return None
    if any(file.basename in text for text in (*told, *notices.reasons)):
        return None
    poured = (piece for piece in decision.pieces if not isinstance(piece, bytes | bytearray))
    tensors = _ranges_of(poured, slate)
    if tensors is None or tensors != _ranges_of(
        (each.data for each in decision.checkpoint.values()), slate
    ):
        return None
    ends = [end for _, end in tensors]
    for start, end in looked_at:
        following = bisect(ends, start)
        if following < len(tensors) and tensors[following][0] < end and start < end:
            return None
    starts = [start for start, _ in tensors]
    cut = itemgetter(*map(slice, [0, *ends], [*starts, slate.size]))
    digests, copied = dict(neighbours.digests), _as_copies(decision.pieces)
    return _Layout(key, cut, cut(file.data), digests, slate, decision, told, copied)


def _as_copies(pieces: list[Piece]) -> list[bytes | bytearray | slice] | None:
    copied: list[bytes | bytearray | slice] = []
    for piece in pieces:
        if isinstance(piece, Span):
            copied.append(slice(piece.offset, piece.offset + piece.nbytes))
        elif isinstance(piece, bytes | bytearray):
            copied.append(piece)
        else:
            return None
    return copied


def _ranges_of(payloads: Iterable[object], slate: _Slate) -> list[Range] | None:
    """Returns the sorted ranges that the payloads copy or cast, or None if one does more."""
    ranges = set()
    for payload in payloads:
        while type(payload) is Cast:
            payload = payload.inner
        if type(payload) is not Span or payload.source is not slate:
            return None
        if payload.nbytes:
            ranges.add((payload.offset, payload.offset + payload.nbytes))
    ordered = sorted(ranges)
    overlap = any(first[1] > second[0] for first, second in pairwise(ordered))
    return None if overlap else ordered
