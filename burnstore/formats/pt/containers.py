"""The two usual layouts of `torch.save`: each is one pickle, and storages that it names by key.

zip      <folder>/data.pkl, <folder>/byteorder, <folder>/data/<key>
older    five pickles (magic, version, machine, the object, the keys), and then for each key
         an i64 count and the elements, always little-endian
"""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._codec import Cursor
from ...core.errors import BurnstoreError, FormatError, NotACheckpointError, damaged
from ...core.limits import PLAUSIBLE_RATIO
from ...core.payloads import CHUNK, Span
from ...streams.sources import Source, spool
from ..request import Request
from .checksums import CheckedEntry
from .constructors import Constructors
from .pickles import Unpickler

_MAGIC = 0x1950A86A20F9469CFC6C
_MAGICS = (_MAGIC.to_bytes(10, "little"), b"L%dL" % _MAGIC)  # protocol 1 spells it out
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP64_END = struct.Struct("<4s52x4s4xQ26x")
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class Archive:
    root: Any
    storages: dict[str, Span]
    big_endian: bool = False


def _unpickler(span: Span, request: Request) -> tuple[Unpickler, Constructors, Cursor]:
    cursor = Cursor(span.source.read_into, span.offset + span.nbytes, span.offset)
    known = Constructors(request.limits)
    return Unpickler(cursor, request.limits, known.construct, known.storage), known, cursor


def read_older(source: Source, request: Request) -> Archive:
    if not any(magic in bytes(source.read(0, 32)) for magic in _MAGICS):
        raise NotACheckpointError(
            "this is a Python pickle, but not one that torch.save wrote",
            hint="Load it in Python if you trust it, and save its arrays with burnstore.save",
        )
    unpickler, known, cursor = _unpickler(Span(source, 0, source.size), request)
    _, _, _, root, keys = (unpickler.load() for _ in range(5))
    sizes, storages, offset = known.storage_sizes, {}, cursor.offset
    if type(keys) is not list or any(type(key) is not str for key in keys):
        raise damaged("the list of storages is malformed", offset=offset)
    if sorted(keys) != sorted(sizes):
        raise damaged("the list of storages is not the one that the tensors use", offset=offset)
    for key in keys:
        count, width = sizes[key]
        if count * width + 8 > source.size - offset:
            raise damaged(f"the file is cut short inside storage {key}", offset=offset)
        if int.from_bytes(source.read(offset, 8), "little") != count:
            raise damaged(f"storage {key} should have {count:,} elements", offset=offset)
        storages[key] = Span(source, offset + 8, count * width)
        offset += 8 + count * width
    return Archive(root, storages)


class SourceFile(io.RawIOBase):
    """A source as `zipfile` and `tarfile` want it."""

    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("an offset lies before the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        wanted = self._source.size if size < 0 else size
        data = self._source.read(min(self._position, self._source.size), wanted)
        self._position += len(data)
        return bytes(data)


class _Archive:
    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._request = source, request
        self._zip = zipfile.ZipFile(SourceFile(source))
        self.entries = {entry.filename: entry for entry in self._zip.filelist}
        if len(self.entries) < len(self._zip.filelist):
            raise damaged("two entries of the zip have the same name")

    def spans(self, names: Iterable[str]) -> list[Span]:
        """torch stores entries as they are. Those that someone compressed are inflated, once."""
        entries = [self._entry(name) for name in names]
        packed = [entry for entry in entries if entry.compress_type != zipfile.ZIP_STORED]
        places = {}
        if packed:
            limits, total = self._request.limits, sum(entry.file_size for entry in packed)
            if total > limits.inflated_bytes + PLAUSIBLE_RATIO * self._source.size:
                raise limits.exceeded("inflated_bytes", f"the zip inflates to {total:,} bytes")
            chunks = self._inflate(packed)
            inflated = self._request.keep(
                spool(chunks, self._source.name, self._request.spool_folder)
            )
            offset = 0
            for entry in packed:
                places[entry.filename] = Span(inflated, offset, entry.file_size)
                offset += entry.file_size
        stored = {e.filename: self._stored(e) for e in entries if e.filename not in places}
        reached = 0
        for span in sorted(stored.values(), key=lambda span: span.offset):
            if span.offset < reached:
                raise damaged("two entries of the zip overlap", offset=span.offset)
            reached = span.offset + span.nbytes
        for name, span in stored.items():
            # torch writes zero where it was told to skip the checksum.
            if checksum := self.entries[name].CRC:
                span = Span(CheckedEntry(span, name, checksum), 0, span.nbytes)
            places[name] = span
        return [places[entry.filename] for entry in entries]

    def _entry(self, name: str) -> zipfile.ZipInfo:
        entry = self.entries.get(name)
        if entry is None:
            raise damaged(f"the zip lacks its entry {name}")
        if entry.flag_bits & 1 or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise damaged(
                f"{name} is encrypted, or is compressed by a method that torch does not use"
            )
        return entry

    def _stored(self, entry: zipfile.ZipInfo) -> Span:
        start, size = entry.header_offset, self._source.size
        if 0 <= start <= size - _LOCAL_HEADER.size:
            magic, name, extra = _LOCAL_HEADER.unpack(self._source.read(start, _LOCAL_HEADER.size))
            start += _LOCAL_HEADER.size + name + extra
            if magic == b"PK\x03\x04" and entry.compress_size == entry.file_size <= size - start:
                return Span(self._source, start, entry.file_size)
        raise damaged(f"{entry.filename} is not where the zip's directory says")

    def _inflate(self, entries: list[zipfile.ZipInfo]) -> Iterator[bytes]:
        for entry in entries:
            left = entry.file_size
            with self._zip.open(entry) as file:
                while chunk := file.read(CHUNK):
                    left -= len(chunk)
                    yield chunk
            if left:
                raise damaged(f"{entry.filename} is cut short")


def _follows_other_archives(source: Source) -> bool:
    """Whether the last archive's zip64 record lies later than that archive itself says."""
    start = source.size - _ZIP64_END.size
    if start < 0:
        return False
    record, locator, offset = _ZIP64_END.unpack(source.read(start, _ZIP64_END.size))
    return (record, locator) == (b"PK\x06\x06", b"PK\x06\x07") and offset < start


def read_zip(source: Source, request: Request) -> Archive:
    # zipfile would show only the last archive, or call the file damaged.
    if request.location.basename.endswith(".distcp") or _follows_other_archives(source):
        raise NotACheckpointError(
            "this file holds several zip archives in a row, like one piece of a"
            " torch.distributed.checkpoint",
            hint="Join its pieces into one file with that package's dcp_to_torch_save",
        )
    try:
        return _read_archive(_Archive(source, request), request)
    except (BurnstoreError, RecursionError):
        raise
    except _ZIP_ERRORS as error:
        reason = "it has no directory" if "not a zip" in str(error) else error
        raise damaged(f"the zip is cut short or damaged: {reason}") from None


def _read_archive(archive: _Archive, request: Request) -> Archive:
    pickles = [name for name in archive.entries if name.partition("/")[2] == "data.pkl"]
    if len(pickles) != 1:
        raise NotACheckpointError(
            "this is a zip archive, but not one that torch.save wrote",
            hint="Unpack it, if it holds a checkpoint",
        )
    folder = pickles[0].removesuffix("data.pkl")
    if f"{folder}constants.pkl" in archive.entries:
        raise FormatError(
            "this is a TorchScript program, and burnstore runs no pickled code",
            hint="Save its state dict: torch.save(torch.jit.load(path).state_dict(), other)",
        )
    order = b"little"
    if f"{folder}byteorder" in archive.entries:
        [span] = archive.spans([f"{folder}byteorder"])
        order = bytes(span.read()) if span.nbytes <= len(order) else b""
        if order not in (b"little", b"big"):
            raise damaged("the byte order is neither little nor big")
    [pickle] = archive.spans(pickles)
    request.limits.check("header_bytes", pickle.nbytes, "bytes of pickle")
    if isinstance(pickle.source, CheckedEntry):
        pickle = pickle.source.check()
    unpickler, known, _ = _unpickler(pickle, request)
    root, sizes = unpickler.load(), known.storage_sizes
    storages = dict(zip(sizes, archive.spans(f"{folder}data/{key}" for key in sizes), strict=True))
    for key, (count, width) in sizes.items():
        if (found := storages[key].nbytes) != count * width:
            raise damaged(f"storage {key} needs {count * width:,} bytes, found {found:,}")
    return Archive(root, storages, order == b"big")
