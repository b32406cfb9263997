"""The tokens of a deflate stream, which threads may decode ahead of the reader."""

from collections.abc import Generator, Iterator
from functools import partial

from .. import _codec
from ..core.errors import FormatError, damaged
from .sources import Source
from .workers import Workers

_LONGEST_BLOCK_HEADER = 1 << 10
LONGEST_LIKELY_BLOCK = 128 << 10
_SHARED_INPUT = 2 << 20  # among all threads, which bounds their memory
_MOST_THREADS = 4  # one thread makes all the bytes, and cannot keep up with more
_NEVER = 1 << 63
INPUT_STEP = 256 << 10


def cut_short(source: Source) -> FormatError:
    return damaged("the gzip stream is cut short", path=source.name, offset=source.size)


class _Reader:
    """A tokenizer, with the piece of the source that it is in."""

    def __init__(self, source: Source, room: int) -> None:
        self.batch = _codec.Tokenizer()
        self._source, self._room = source, _codec.allocate(min(room, source.size))
        self._offset, self._piece = 0, self._room[:0]

    def _load(self, offset: int, count: int) -> None:
        self._offset, self._piece = offset, self._room[: min(count, self._source.size - offset)]
        self._source.read_into(offset, self._piece)

    @property
    def has_the_end(self) -> bool:
        return self._offset + len(self._piece) == self._source.size

    def read_batch(self, stop: int) -> None:
        """Reads on, but begins no block at or after the bit `stop`."""
        offset = self.batch.position // 8
        left = self._offset + len(self._piece) - offset
        if offset < self._offset or (left < _LONGEST_BLOCK_HEADER and not self.has_the_end):
            self._load(offset, INPUT_STEP)
        self.batch.read(self._piece, self._offset, stop)

    def guess(self, offset: int, count: int) -> "_Reader":
        """Reads the blocks that seem to begin in a stretch. If none does, the batch is at bit 0."""
        self._load(offset, count + LONGEST_LIKELY_BLOCK)
        if self.batch.find_block(self._piece, offset, LONGEST_LIKELY_BLOCK):
            self.read_batch(8 * (offset + count))
        else:
            self.batch.restart(0)
        return self


class Batches:
    """The tokens of a source in order, which threads may have read ahead of time.

    A thread can only guess where in its stretch a block begins. Its batch is used if the blocks
    before it end on that very bit, and otherwise the stretch is read again.
    """

    def __init__(self, source: Source, threads: int) -> None:
        self._source = source
        self.threads = min(threads, _MOST_THREADS) if source.size >= 2 * _SHARED_INPUT else 1
        self._stretch = _SHARED_INPUT // max(self.threads, 2)
        self._spare: list[_Reader] = []
        self._reader = self._free_reader()
        self._guesses = self._guess_ahead()
        self._guess: _Reader | None = None
        # The first stretch needs no guess, so a caller that wants only the head starts no thread.
        self._next_stretch = 8 * self._stretch if self.threads > 1 else _NEVER

    def _free_reader(self) -> _Reader:
        room = self._stretch + LONGEST_LIKELY_BLOCK if self.threads > 1 else INPUT_STEP
        return self._spare.pop() if self._spare else _Reader(self._source, room)

    def _guess_ahead(self) -> Generator[_Reader, None, None]:
        starts = range(self._stretch, self._source.size, self._stretch)
        with Workers[_Reader](self.threads, backlog=self.threads) as workers:
            yield from workers.run(
                partial(self._free_reader().guess, start, self._stretch) for start in starts
            )

    def _guess_from(self, position: int) -> _Reader | None:
        """The first guess at or after a bit, once that bit is in the guess's stretch."""
        while not (self._guess and self._guess.batch.batch_start >= position):
            if self._guess:
                self._spare.append(self._guess)
                self._guess = None
            if position < self._next_stretch:
                break
            self._guess = next(self._guesses, None)
            self._next_stretch = self._next_stretch + 8 * self._stretch if self._guess else _NEVER
        return self._guess

    def _advance(self) -> None:
        batch = self._reader.batch
        guess = self._guess_from(batch.position)
        if guess is None:
            self._reader.read_batch(self._next_stretch)
        elif guess.batch.batch_start == batch.position and batch.between_blocks:
            self._spare.append(self._reader)
            self._reader, self._guess = guess, None
        else:
            self._reader.read_batch(guess.batch.batch_start)

    def of_member(self, offset: int) -> Iterator[_codec.Tokenizer]:
        """Each batch from the block at `offset` to the last block. It lasts until the next."""
        self._reader.batch.restart(8 * offset)
        while not self._reader.batch.ended:
            self._advance()
            yield self._reader.batch
            if self._reader.batch.needs_input and self._reader.has_the_end:
                raise cut_short(self._source)

    def close(self) -> None:
        self._guesses.close()
