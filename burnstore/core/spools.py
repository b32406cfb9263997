"""Rearranging a tensor that is too large to hold, by way of a nameless file beside the output."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .. import _codec
from .errors import BurnstoreError, access_error
from .payloads import InMemory, Payload, Span

MOST_HELD = 64 << 20
STRIP = 32 << 20
_BAND = 8 << 20
_folder: ContextVar[str | None] = ContextVar("spool folder", default=None)


@contextmanager
def spooling_in(folder: str | None) -> Iterator[None]:
    """Names the folder for such files. Without one, a tensor of any size is held whole."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def needs_spool(data: Payload) -> bool:
    is_large = data.nbytes > MOST_HELD and not isinstance(data, InMemory)
    return is_large and _folder.get() is not None


class _Spool:
    """A file that is written and read at any offset, by one thread."""

    def __init__(self, file: io.BufferedRandom, name: str, size: int) -> None:
        self._file, self.name, self.size = file, name, size

    def write(self, offset: int, data: memoryview) -> None:
        self._file.seek(offset)
        self._file.write(data)

    def read_into(self, offset: int, out: memoryview) -> None:
        try:
            self._file.seek(offset)
            if self._file.readinto(out) != len(out):
                raise OSError(None, "its temporary file is cut short")
        except OSError as error:
            raise _spool_error(error, self.name) from None

    def view(self, offset: int, count: int) -> None:
        return None


def _spool_error(error: OSError, folder: str) -> BurnstoreError:
    return access_error(error, folder, "rearrange a large tensor there")


class _Reader:
    """Reads a payload once, in order, into buffers of any size."""

    def __init__(self, data: Payload) -> None:
        self._span = data if type(data) is Span else None
        self._chunks, self._chunk, self._position = data.chunks(), memoryview(b""), 0

    def fill(self, out: memoryview) -> memoryview:
        if self._span:
            self._span.source.read_into(self._span.offset + self._position, out)
            self._position += len(out)
            return out
        done = 0
        while done < len(out):
            self._chunk = self._chunk or next(self._chunks)
            count = min(len(self._chunk), len(out) - done)
            out[done : done + count], self._chunk = self._chunk[:count], self._chunk[count:]
            done += count
        return out

    def finish(self) -> None:
        if not self._span:
            for _ in self._chunks:  # a payload makes its last checks after its last chunk
                pass


def _deal(data: Payload, rows: int, strips: list[tuple[int, int]], spool: _Spool) -> None:
    """Writes the strips end to end. Each is given by its start and its width within a row."""
    row_bytes, reader = data.nbytes // rows, _Reader(data)
    band, part = _codec.allocate(_BAND), _codec.allocate(_BAND)
    if step := _BAND // row_bytes:
        for row in range(0, rows, step):
            count = min(step, rows - row)
            reader.fill(band[: count * row_bytes])
            for start, width in strips:
                axes = [(count, row_bytes), (width, 1)]
                _codec.copy_strided(band[start:], part[: count * width], axes, 1)
                spool.write(rows * start + row * width, part[: count * width])
    else:  # not even one row fits
        for row in range(rows):
            for start, width in strips:
                for done in range(0, width, _BAND):
                    spool.write(
                        rows * start + row * width + done, reader.fill(band[: width - done])
                    )
    reader.finish()


def in_strips(data: Payload, rows: int, column_bytes: int) -> Iterator[Payload]:
    """Cuts a matrix into narrower ones of all its rows, each valid until the next is asked.

    The matrix is read once, in order. A strip has at most `STRIP` bytes, or else one column.
    """
    from tempfile import TemporaryFile

    folder, row_bytes = _folder.get(), data.nbytes // rows
    assert folder is not None
    step = max(STRIP // (rows * column_bytes), 1) * column_bytes
    strips = [(start, min(step, row_bytes - start)) for start in range(0, row_bytes, step)]
    if rows == 1 and type(data) is Span:
        yield from (Span(data.source, data.offset + start, width) for start, width in strips)
        return
    try:
        with TemporaryFile(dir=folder) as file:
            spool = _Spool(file, folder, data.nbytes)
            _deal(data, rows, strips, spool)
            for start, width in strips:
                yield Span(spool, rows * start, rows * width)
    except BurnstoreError:
        raise
    except OSError as error:
        raise _spool_error(error, folder) from None
