"""The first layout of `torch.save`: a tar archive, as in torchvision's oldest files.

storages   a count, then for each a pickled (key, place, class), an i64 count and the elements;
           last a pickled list of views, each (key, its storage's key, offset, count)
tensors    a count, then for each a pickled (key, storage's key, class), an i32 rank, four idle
           bytes, and as i64 the shape, the strides and the offset
pickle     the object, which names tensors and storages by key
"""

import struct
import tarfile
from dataclasses import replace
from typing import Any

from ..._codec import Cursor
from ...core.errors import BurnstoreError, damaged
from ...core.payloads import Span
from ...streams.sources import Source
from ..request import Request
from .constructors import Constructors, Storage
from .containers import Archive, SourceFile
from .pickles import Unpickler

_MEMBERS = ("storages", "tensors", "pickle")


class _Reader:
    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._limits = source, request.limits
        self._known = Constructors(request.limits)
        self._objects: dict[str, Any] = {}
        self._offset = self._end = 0
        self.storages: dict[str, Span] = {}

    def enter(self, member: tarfile.TarInfo) -> None:
        self._offset, self._end = member.offset_data, member.offset_data + member.size
        if self._end > self._source.size or member.size < 0:
            raise damaged(f"the tar is cut short inside its member {member.name}")

    def unpickle(self) -> Any:
        cursor = Cursor(self._source.read_into, self._end, self._offset)
        value = Unpickler(cursor, self._limits, self._known.construct, self._look_up).load()
        self._offset = cursor.offset
        return value

    def _look_up(self, key: Any) -> Any:
        """A tuple is a class beside its source code."""
        return key[0] if type(key) is tuple else self._objects[_key(key)]

    def _take(self, nbytes: int) -> Span:
        if not 0 <= nbytes <= self._end - self._offset:
            raise damaged("a member of the tar is cut short", offset=self._offset)
        self._offset += nbytes
        return Span(self._source, self._offset - nbytes, nbytes)

    def _integers(self, code: str, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}{code}", self._take(count * struct.calcsize(code)).read())

    def _entries(self) -> range:
        entries = range(self.unpickle())
        self._limits.check("tensors", len(entries), "tensors")
        return entries

    def read_storages(self) -> None:
        for _ in self._entries():
            key, place, kind = self.unpickle()
            key, [count] = _key(key), self._integers("q", 1)
            self._objects[key] = self._known.storage(("storage", kind, key, place, count))
            self.storages[key] = self._take(count * self._known.storage_sizes[key][1])
        for key, whole, start, _ in self.unpickle():
            storage = self._storage(whole)
            if type(start) is not int or start < 0:
                raise ValueError
            start = storage.start + start * self._known.storage_sizes[storage.key][1]
            self._objects[_key(key)] = replace(storage, start=start)

    def _storage(self, key: Any) -> Storage:
        if type(storage := self._objects[_key(key)]) is not Storage:
            raise TypeError
        return storage

    def read_tensors(self) -> None:
        for _ in self._entries():
            key, storage, _ = self.unpickle()
            rank, _ = self._integers("i", 2)
            self._limits.check("rank", rank, "dimensions")
            shape, strides, [offset] = (self._integers("q", count) for count in (rank, rank, 1))
            arguments = self._storage(storage), offset, shape, strides
            self._objects[_key(key)] = self._known.construct(
                "torch._utils._rebuild_tensor", arguments
            )


def _key(given: Any) -> str:
    if type(given) not in (int, str):
        raise TypeError
    return str(given)


def read_tar(source: Source, request: Request) -> Archive:
    reader = _Reader(source, request)
    try:
        with tarfile.TarFile(fileobj=SourceFile(source)) as archive:
            storages, tensors, root = map(archive.getmember, _MEMBERS)
        reader.enter(storages)
        reader.read_storages()
        reader.enter(tensors)
        reader.read_tensors()
        reader.enter(root)
        return Archive(reader.unpickle(), reader.storages)
    except BurnstoreError:
        raise
    except (tarfile.TarError, OSError, KeyError, OverflowError, TypeError, ValueError):
        raise damaged("this is PyTorch's tar layout, and it is cut short or malformed") from None
