"""Gzip around any format. ISA-L does the work, and zlib where ISA-L has no wheel."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import dropwhile
from typing import Any

from ..core.errors import damaged
from ..core.limits import PLAUSIBLE_RATIO, Limits
from ..core.notices import Notices
from .sinks import Sink
from .sources import Progress, Source
from .workers import Workers

MAGIC = b"\x1f\x8b"
_HEADER = MAGIC + b"\x08" + bytes(6) + b"\xff"  # no name and no time, as Burn writes it
_WITH_HEADER, _RAW = 31, -15
_BLOCK, _WINDOW = 1 << 20, 32 << 10
_INPUT_STEP = 256 << 10
_OUTPUT_STEP = 1 << 20
_SUSPECT_EXCESS = 32 << 20


def _fastest() -> tuple[Any, int]:
    """A module shaped like zlib, and its level that packs weights as tightly as Burn does."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib, 6
    return isal_zlib, 2


def inflate(
    source: Source,
    limits: Limits,
    notices: Notices,
    progress: Progress | None = None,
    step: int = _OUTPUT_STEP,
) -> Iterator[bytes]:
    """Every member in turn, checksums checked, at most `step` bytes at a time."""
    vetted = False
    for chunk, excess in _members(source, limits, notices, progress, step):
        if excess > _SUSPECT_EXCESS and not vetted:
            # Looking ahead keeps nothing, so a bomb is refused before it fills a disk.
            ahead = (excess for _, excess in _members(source, limits, Notices(), progress, step))
            suspect = dropwhile(lambda excess: excess <= _SUSPECT_EXCESS, ahead)
            for still in suspect:
                if still < 0:
                    break
            vetted = True
        yield chunk


def _members(
    source: Source, limits: Limits, notices: Notices, progress: Progress | None, step: int
) -> Iterator[tuple[bytes, int]]:
    """Each chunk, with how far the total so far exceeds what weights would inflate to."""
    library, _ = _fastest()
    offset = inflated = 0
    while source.read(offset, 2) == MAGIC:
        member, pending = library.decompressobj(_WITH_HEADER), b""
        input_step = 4096  # grows, so that many tiny members cost little each
        while not member.eof:
            if not pending:
                pending = bytes(source.read(offset, input_step))
                offset += len(pending)
                input_step = min(input_step * 4, _INPUT_STEP)
            try:
                chunk = member.decompress(pending, step)
            except library.error as error:
                cause = f"the gzip stream is damaged ({error})"
                raise damaged(cause, path=source.name, offset=offset - len(pending)) from None
            if not (chunk or pending or member.eof):
                raise damaged("the gzip stream is cut short", path=source.name, offset=offset)
            pending = member.unconsumed_tail
            inflated += len(chunk)
            excess = inflated - PLAUSIBLE_RATIO * (offset - len(pending))
            if excess > limits.inflated_bytes:
                cause = f"the gzip stream inflates to more than {inflated:,} bytes"
                raise limits.exceeded("inflated_bytes", cause, offset=offset)
            if progress:
                progress("inflating", offset, source.size)
            yield chunk, excess
        offset -= len(member.unused_data)
    if offset < source.size:
        notices.add(f"ignored {source.size - offset:,} stray bytes after the gzip stream")


class GzipSink(Sink):
    """Writes exactly one member, because Burn reads no more. `level` selects zlib.

    Blocks are compressed apart, so threads can share them; the bytes do not depend on how many do.
    """

    def __init__(self, inner: Sink, workers: Workers[bytes], level: int | None = None) -> None:
        super().__init__()
        self._library, self._level = _fastest()
        self._crc32 = self._library.crc32
        if level is not None:
            self._library, self._level = zlib, level
        self._inner, self._workers = inner, workers
        self._block, self._before = bytearray(), b""
        self._checksum = 0
        inner.write(_HEADER)

    def _deflate(self, block: bytearray, before: bytes, flush: int) -> bytes:
        primed = {"zdict": before} if before else {}
        compressor = self._library.compressobj(self._level, zlib.DEFLATED, _RAW, **primed)
        compressed: bytes = compressor.compress(block) + compressor.flush(flush)
        return compressed

    def _take_block(self, flush: int) -> Callable[[], bytes]:
        block, before = self._block, self._before
        self._block, self._before = bytearray(), bytes(block[-_WINDOW:])
        self._checksum = self._crc32(block, self._checksum)
        return partial(self._deflate, block, before, flush)

    def _emit(self, data: memoryview) -> None:
        while data:
            room = _BLOCK - len(self._block)
            self._block += data[:room]
            data = data[room:]
            if len(self._block) == _BLOCK:
                for compressed in self._workers.submit(self._take_block(zlib.Z_SYNC_FLUSH)):
                    self._inner.write(compressed)

    def finish(self) -> None:
        self.flush()
        last = self._take_block(zlib.Z_FINISH)()
        for compressed in (*self._workers.drain(), last):
            self._inner.write(compressed)
        self._inner.write(struct.pack("<II", self._checksum, self.size & 0xFFFFFFFF))
