"""Gzip around any format. ISA-L does the work, and zlib where ISA-L has no wheel."""

import zlib
from collections.abc import Iterator
from typing import Any

from ..core.errors import damaged
from ..core.limits import Limits
from ..core.notices import Notices
from .sinks import Sink
from .sources import Progress, Source

MAGIC = b"\x1f\x8b"
_WITH_HEADER = 31
_INPUT_STEP = 256 << 10
_OUTPUT_STEP = 1 << 20
_PLAUSIBLE_RATIO = 100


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
            if inflated > limits.inflated_bytes + _PLAUSIBLE_RATIO * (offset - len(pending)):
                cause = f"the gzip stream inflates to more than {inflated:,} bytes"
                raise limits.exceeded("inflated_bytes", cause, offset=offset)
            if progress:
                progress("inflating", offset, source.size)
            yield chunk
        offset -= len(member.unused_data)
    if offset < source.size:
        notices.add(f"ignored {source.size - offset:,} stray bytes after the gzip stream")


class GzipSink(Sink):
    """Writes exactly one member, because Burn reads no more. `level` selects zlib."""

    def __init__(self, inner: Sink, level: int | None = None) -> None:
        super().__init__()
        library, level = _fastest() if level is None else (zlib, level)
        self._compressor = library.compressobj(level, zlib.DEFLATED, _WITH_HEADER)
        self._inner = inner

    def _emit(self, data: memoryview) -> None:
        self._inner.write(self._compressor.compress(data))

    def finish(self) -> None:
        self.flush()
        self._inner.write(self._compressor.flush())
