"""Gzip around any format.

Trained weights deflate to little but literals, and our own kernels read and write those. Data with
many matches goes to ISA-L, or to zlib where ISA-L has no wheel.
"""

import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache
from itertools import dropwhile, groupby
from typing import Any

from .. import _codec
from ..core.errors import FormatError, damaged
from ..core.limits import PLAUSIBLE_RATIO, Limits
from ..core.notices import Notices
from .sinks import Sink
from .sources import Progress, Source
from .stray import judge_stray_bytes
from .tokens import INPUT_STEP, LONGEST_LIKELY_BLOCK, Batches, cut_short
from .workers import Workers

MAGIC = b"\x1f\x8b"
_HEADER = MAGIC + b"\x08" + bytes(6) + b"\xff"  # no name and no time, as Burn writes it
_HAS_CHECKSUM, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT, _RESERVED_FLAGS = 2, 4, 8, 16, 0xE0
_TRAILER = struct.Struct("<II")  # the checksum, and the size's low bits
_WITH_HEADER, _RAW = 31, -15
_BLOCK, _WINDOW = 1 << 20, 32 << 10
_OUTPUT_STEP = 1 << 20
_SUSPECT_EXCESS = 32 << 20

_MOST_SAMPLES, _SAMPLE_SPACING, _SAMPLE = 7, 4 << 20, 8 << 10


@cache
def _library() -> tuple[Any, int]:
    """A module shaped like zlib, and its level that packs weights as tightly as Burn does."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib, 6
    return isal_zlib, 2


def crc32(data: bytes | memoryview, checksum: int) -> int:
    """Continues a CRC-32, with the fastest library at hand."""
    return int(_library()[0].crc32(data, checksum))


def inflate(
    source: Source,
    limits: Limits,
    notices: Notices,
    progress: Progress | None = None,
    step: int = _OUTPUT_STEP,
    threads: int = 1,
) -> Generator[bytes, None, None]:
    """Every member in turn, checksums checked, at most `step` bytes at a time.

    Each chunk is new, and the caller's to keep. With two or more `threads`, that many decode a
    large source ahead of the caller, until the iterator ends or is closed.
    """
    vetted = False
    with closing(_members(source, limits, notices, progress, step, threads)) as chunks:
        for chunk, excess in chunks:
            if excess > _SUSPECT_EXCESS and not vetted:
                _vet(source, limits, progress, step)
                vetted = True
            yield chunk


def likely_size(source: Source) -> int:
    """What the trailer says of the inflated size, if that is plausible, or else 0."""
    size = int.from_bytes(source.read(max(source.size - 4, 0), 4), "little")
    while size < source.size // 2:  # the trailer holds only the low 32 bits
        size += 1 << 32
    return size if size <= PLAUSIBLE_RATIO * source.size else 0


def _vet(source: Source, limits: Limits, progress: Progress | None, step: int) -> None:
    """Looks ahead and keeps nothing, so that a bomb is refused before it fills a disk."""
    ahead = (excess for _, excess in _members(source, limits, Notices(), progress, step, 1))
    for excess in dropwhile(lambda excess: excess <= _SUSPECT_EXCESS, ahead):
        if excess < 0:
            break


def _members(
    source: Source,
    limits: Limits,
    notices: Notices,
    progress: Progress | None,
    step: int,
    threads: int,
) -> Generator[tuple[bytes, int], None, None]:
    """Each chunk, with how far the total so far exceeds what weights would inflate to."""
    offset = inflated = 0
    with closing(Batches(source, threads)) as batches:
        by_kernel = _kernel_is_faster(source, batches.threads)
        while source.read(offset, 2) == MAGIC:
            if offset:
                notices.beyond_burn["its gzip stream has several members"] = None
            body = _skip_header(source, offset)
            if by_kernel:
                member = _inflate_by_kernel(source, body, step, batches)
            else:
                member = _inflate_by_library(source, body, step)
            for chunk, offset in member:
                inflated += len(chunk)
                excess = inflated - PLAUSIBLE_RATIO * offset
                if excess > limits.inflated_bytes:
                    cause = f"the gzip stream inflates to more than {inflated:,} bytes"
                    raise limits.exceeded("inflated_bytes", cause, offset=offset)
                if progress:
                    progress("inflating", offset, source.size)
                yield chunk, excess
    judge_stray_bytes(source, offset, "the gzip stream", notices)


def _damaged(source: Source, cause: object, offset: int) -> FormatError:
    return damaged(f"the gzip stream is damaged ({cause})", path=source.name, offset=offset)


def _read_exactly(source: Source, offset: int, count: int) -> bytearray:
    if count > source.size - offset:
        raise cut_short(source)
    return source.read(offset, count)


def _skip_header(source: Source, start: int) -> int:
    """Checks a member's header, and returns the offset of its first block."""
    fixed = _read_exactly(source, start, len(_HEADER))
    flags, offset, checksum = fixed[3], start + len(fixed), zlib.crc32(fixed)
    if fixed[2] != zlib.DEFLATED or flags & _RESERVED_FLAGS:
        raise _damaged(source, "its header has an unknown method or flag", start)
    if flags & _HAS_EXTRA:
        length = int.from_bytes(_read_exactly(source, offset, 2), "little")
        checksum = zlib.crc32(_read_exactly(source, offset, 2 + length), checksum)
        offset += 2 + length
    for text in (_HAS_NAME, _HAS_COMMENT):
        while flags & text:
            part, zero, _ = source.read(offset, 4096).partition(b"\0")
            if not (part or zero):
                raise cut_short(source)
            checksum = zlib.crc32(part + zero, checksum)
            offset += len(part) + len(zero)
            if zero:
                break
    if flags & _HAS_CHECKSUM:
        if int.from_bytes(_read_exactly(source, offset, 2), "little") != checksum & 0xFFFF:
            raise _damaged(source, "its header's checksum is wrong", offset)
        offset += 2
    return offset


def _kernel_is_faster(source: Source, threads: int) -> bool:
    """Judged from samples all over the source, since its start is often unlike the rest."""
    if source.size <= INPUT_STEP or _library()[0] is zlib:
        return True
    count = min(_MOST_SAMPLES, source.size // _SAMPLE_SPACING) | 1
    sample, votes = _codec.Tokenizer(), 0
    for number in range(count):
        offset = source.size * (2 * number + 1) // (2 * count)
        piece = memoryview(source.read(offset, LONGEST_LIKELY_BLOCK + _SAMPLE))
        if sample.find_block(piece, offset, LONGEST_LIKELY_BLOCK):
            sample.read(piece[: sample.position // 8 - offset + _SAMPLE], offset)
            # Matches are copied in order, so threads make up for only so many.
            votes += sample.literals > sample.matches * (2 if threads < 2 else 1)
        if count // 2 < max(votes, number + 1 - votes):
            break
    return 2 * votes > count


def _inflate_by_library(source: Source, offset: int, step: int) -> Iterator[tuple[bytes, int]]:
    """Each chunk of a member with the offset reached, which at last is the member's end."""
    library, _ = _library()
    member, pending = library.decompressobj(_WITH_HEADER), b""
    member.decompress(_HEADER)  # not the real one: ISA-L refuses some that come in two pieces
    input_step = 4096  # grows, so that many tiny members cost little each
    while not member.eof:
        if not pending:
            pending = bytes(source.read(offset, input_step))
            offset += len(pending)
            input_step = min(input_step * 4, INPUT_STEP)
        try:
            chunk = member.decompress(pending, step)
        except library.error as error:
            raise _damaged(source, error, offset - len(pending)) from None
        if not (chunk or pending or member.eof):
            raise cut_short(source)
        pending = member.unconsumed_tail
        yield chunk, offset - len(member.unused_data if member.eof else pending)


def _inflate_by_kernel(
    source: Source, offset: int, step: int, batches: Batches
) -> Iterator[tuple[bytes, int]]:
    """Each chunk of a member with the offset reached, which at last is the member's end."""
    expander = _codec.Expander()
    checksum = size = 0
    for batch in batches.of_member(offset):
        whole, bits = batch.size, batch.position - batch.batch_start
        while batch.size:
            chunk = expander.take(batch, step)
            if chunk is None:
                raise _damaged(
                    source, "a back-reference points before the start of the data", offset
                )
            checksum, size = crc32(chunk, checksum), size + len(chunk)
            # Tokens do not keep their places, so within a batch this is in proportion.
            offset = (batch.position - bits * batch.size // whole) // 8
            yield chunk, offset
        if batch.damage:
            raise _damaged(source, batch.damage, batch.position // 8)
        offset = -(-batch.position // 8)
        if not whole:
            yield b"", offset  # so that progress is told even of empty blocks
    stated_checksum, stated_size = _TRAILER.unpack(_read_exactly(source, offset, _TRAILER.size))
    if stated_checksum != checksum:
        raise _damaged(source, "its checksum is wrong", offset)
    if stated_size != size & 0xFFFFFFFF:
        raise _damaged(source, "its stated size is wrong", offset + 4)
    yield b"", offset + _TRAILER.size


class GzipSink(Sink):
    """Writes exactly one member, because Burn reads no more. `level` selects zlib.

    Blocks are compressed apart, so threads can share them; the bytes do not depend on how many do.
    """

    def __init__(self, inner: Sink, workers: Workers[bytes], level: int | None = None) -> None:
        super().__init__()
        self._library, self._level = _library()
        self._crc32 = self._library.crc32
        self._uses_kernel = level is None
        if level is not None:
            self._library, self._level = zlib, level
        self._inner, self._workers = inner, workers
        self._block, self._filled, self._before = _codec.allocate(_BLOCK), 0, b""
        self._spare: list[memoryview] = []  # reused, because freed blocks fragment the heap
        self._checksum = 0
        inner.write(_HEADER)

    def _deflate_by_library(self, data: memoryview, before: bytes, flush: int) -> bytes:
        primed = {"zdict": before} if before else {}
        compressor = self._library.compressobj(self._level, zlib.DEFLATED, _RAW, **primed)
        compressed: bytes = compressor.compress(data) + compressor.flush(flush)
        return compressed

    def _deflate(self, block: memoryview, before: bytes, flush: int) -> bytes:
        """The kernel takes the runs without repeats. The library takes the rest, and the end."""
        parts, start = [], 0
        for repeats, run in groupby(_codec.find_repeats(block) if self._uses_kernel else b""):
            stop = start + len(list(run)) * _codec.DEFLATE_BLOCK
            if repeats:
                parts.append(self._deflate_by_library(block[start:stop], before, zlib.Z_SYNC_FLUSH))
            else:
                parts.append(_codec.deflate_literals(block[start:stop]))
            start, before = stop, bytes(block[stop - _WINDOW : stop])
        if start < len(block) or flush == zlib.Z_FINISH:
            parts.append(self._deflate_by_library(block[start:], before, flush))
        return b"".join(parts)

    def _take_block(self, flush: int) -> Callable[[], bytes]:
        whole, block, before = self._block, self._block[: self._filled], self._before
        self._block, self._filled = self._spare.pop() if self._spare else _codec.allocate(_BLOCK), 0
        self._before = bytes(block[-_WINDOW:])
        self._checksum = self._crc32(block, self._checksum)

        def deflate() -> bytes:
            compressed = self._deflate(block, before, flush)
            self._spare.append(whole)
            return compressed

        return deflate

    def _emit(self, data: memoryview) -> None:
        data = data.cast("B")
        while data:
            part, data = data[: _BLOCK - self._filled], data[_BLOCK - self._filled :]
            self._block[self._filled : self._filled + len(part)] = part
            self._filled += len(part)
            if self._filled == _BLOCK:
                for compressed in self._workers.submit(self._take_block(zlib.Z_SYNC_FLUSH)):
                    self._inner.write(compressed)

    def finish(self) -> None:
        self.flush()
        last = self._take_block(zlib.Z_FINISH)()
        for compressed in (*self._workers.drain(), last):
            self._inner.write(compressed)
        self._inner.write(_TRAILER.pack(self._checksum, self.size & 0xFFFFFFFF))
