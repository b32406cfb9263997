"""What every way of reading bincode shares: the envelope, and stepping over one tensor.

From Burn 0.14 a tensor is a byte count, the bytes, the shape and a dtype. Before that it is an
element count, the elements and the shape; integers and half floats are then varints.
"""

import re
from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from ..._codec import BincodeScanner, ScanError
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.tags import PLAIN_TAGS, decode_tag, stored_type
from ...core.dtypes import FLOATS, DType
from ...core.errors import OptionError
from ...core.limits import Limits
from ...core.messages import Message
from ...core.payloads import CHUNK, Payload, Span
from ...releases import EARLY_21, EARLY_21_STAMP, RELEASES, Release, minor_of
from ...streams.readahead import hopping_reader
from ...streams.sources import Source
from ..checks import element_count, scan_error, tagged_tensor
from ..envelope import FIELDS, element_types
from ..numbers import Decoded, Numbers
from .values import mismatch, read_tag, tag_layout

ID = rb"\x0d[0-9a-v]{13}|\x0a[0-9a-v]{10}|\x24[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
VALUES_FOR_A_TENSOR = 64
WHITESPACE = b" \t\r\n"
_LONGEST_ID = 1024
_FORECAST_AT = 20_000
_MOST_WHITESPACE = 4096
_RELEASES = [release for release in RELEASES.values() if release.has_records]


class Stored(NamedTuple):
    """A tensor where it lies. `tag` is None before 0.14."""

    param_id: str | None
    dtype: DType
    tag: Any
    shape: tuple[int, ...]
    start: int
    end: int


def is_spelled(dtype: DType) -> bool:
    """Whether the elements are varints in a release whose tensors name no type."""
    return dtype.itemsize > 1 and dtype not in (DType.F32, DType.F64)


def untyped_elements(envelope: dict[str, str]) -> dict[str, DType]:
    """The one type of each kind of element, in a release whose tensors name none."""
    floats, integers = element_types(envelope)
    if envelope["int"] == "f32":  # early releases did store integer tensors so
        integers = DType.F32
    return {"float": floats, "int": integers, "bool": DType.BOOL}


def could_be_id(text: str) -> bool:
    """Bincode has no marks, so only an id's looks tell that a reading is still in step."""
    return 0 < len(text.encode()) <= _LONGEST_ID and text.isprintable()


def declarable_floats(dtypes: Iterable[DType]) -> tuple[DType, ...]:
    """What `metadata.float` may say. Burn never mixes floats; we then name one that holds all."""
    found = {dtype for dtype in dtypes if dtype in FLOATS}
    if len(found) > 1:
        return (DType.F64,) if DType.F64 in found else (DType.F32, DType.F64)
    return tuple(found) or FLOATS


class Wire:
    """One file, which may be read under many layouts. Faults are raised as `ScanError`."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self.source, self.limits = source, limits
        self.cursor = BincodeScanner(hopping_reader(source), source.size)
        self.text_bytes = 0
        try:
            self.envelope = {field: self.text() for field in FIELDS}
        except ScanError as error:
            raise scan_error(error, limits, "metadata") from None
        self.start = self.cursor.offset
        self.floats, self.integers = element_types(self.envelope)
        self._untyped = untyped_elements(self.envelope)
        self._walked: dict[tuple[int, DType], int | ScanError] = {}
        self.bytes_walked = 0

    def releases(self, named: Release | None) -> tuple[list[Release], list[Release]]:
        """The release that the user or the stamp names, if any, and the others, nearest first."""
        if named and not named.has_records:
            raise OptionError(
                f"Burn {named} does not write bincode", hint=Message("Check {source_burn}")
            )
        stamp = self.envelope["version"].strip()
        minor = named.minor if named else minor_of(stamp)
        ordered = sorted(_RELEASES, key=lambda each: (abs(each.minor - (minor or 99)), each.minor))
        if minor == EARLY_21.minor:
            ordered.insert(0 if EARLY_21_STAMP.search(stamp) else 1, EARLY_21)
        if named:
            return [each for each in ordered if each.minor == minor], []
        settled = ordered[0].minor == minor
        return ordered[:settled], ordered[settled:]

    def rewind(self, release: Release) -> None:
        self.cursor.offset, self.text_bytes = self.start, 0
        self._forecast_made = False
        self._tags = tag_layout(release) if release.dtype_names else None
        self.plain_tags = {
            index: (name, PLAIN_TAGS[name])
            for index, (name, payload) in enumerate(self._tags.variants if self._tags else ())
            if name in PLAIN_TAGS and payload is None
        }

    def over_limit(self, name: str, cause: str) -> ScanError:
        return ScanError(self.cursor.offset, cause, name)

    def count_text(self, length: int) -> None:
        self.text_bytes += length
        if self.text_bytes > self.limits.header_bytes:
            raise self.over_limit("header_bytes", "the record's strings are too long")

    def count_tensor(self, count: int) -> None:
        """Where ids lie thick, counting those ahead refuses a flood long before it is indexed."""
        if count >= _FORECAST_AT and not self._forecast_made:
            self._forecast_made = True
            for chunk in self.source.chunks(CHUNK // 16, self.cursor.offset):
                count += (ahead := len(re.findall(ID, chunk)))
                if ahead < len(chunk) // 512 or count > self.limits.tensors:
                    break
        if count > self.limits.tensors:
            raise self.over_limit("tensors", "the record has too many tensors")

    def text(self, length: int | None = None) -> str:
        length = self.cursor.varint() if length is None else length
        self.count_text(length if length <= self.left else 0)
        return self.cursor.text(length)

    def param_id(self) -> str:
        offset = self.cursor.offset
        length = self.cursor.varint()
        if length <= _LONGEST_ID and could_be_id(text := self.text(length)):
            return text
        raise mismatch(offset, "expected a parameter's id here")

    @property
    def left(self) -> int:
        return self.source.size - self.cursor.offset

    def only_whitespace_is_left(self) -> bool:
        return self.left <= _MOST_WHITESPACE and not self.source.read(
            self.cursor.offset, self.left
        ).strip(WHITESPACE)

    def tensor(self, param_id: str | None, element: str | None) -> Stored:
        """`element` matters before 0.14; where it is not known, the shape must tell."""
        cursor = self.cursor
        count = cursor.varint()
        start = cursor.offset
        if self._tags is None:
            return self._untyped_tensor(param_id, element, count)
        cursor.skip(count)
        shape = self._shape()
        if plain := self.plain_tags.get(cursor.byte()):
            tag, dtype = plain
            stored = dtype
        else:
            cursor.offset -= 1
            tag = read_tag(cursor, self._tags)
            dtype = decode_tag(tag, "")[0]
            stored = stored_type(dtype, tag)
        needed = prod(shape) * stored.itemsize
        if needed != count and dtype is not DType.QFLOAT:
            cause = f"shape {list(shape)} of {dtype} needs {needed:,} bytes, found {count:,}"
            raise mismatch(start, cause)
        return Stored(param_id, dtype, tag, shape, start, start + count)

    def _shape(self) -> tuple[int, ...]:
        cursor = self.cursor
        rank = cursor.varint()
        if rank == 1:
            return (cursor.varint(),)
        if rank == 2:
            return cursor.varint(), cursor.varint()
        if rank > 64:
            raise mismatch(cursor.offset, f"a tensor cannot have {rank:,} dimensions")
        return tuple([cursor.varint() for _ in range(rank)])

    def _untyped_tensor(self, param_id: str | None, element: str | None, count: int) -> Stored:
        cursor, failures = self.cursor, []
        start = cursor.offset
        for dtype in map(self._untyped.__getitem__, [element] if element else self._untyped):
            cursor.offset = start
            try:
                self._skip_elements(count, dtype)
                end, shape = cursor.offset, self._shape()
                if prod(shape) == count:
                    return Stored(param_id, dtype, None, shape, start, end)
                cause = f"shape {list(shape)} does not match its {count:,} elements"
                failures.append(mismatch(start, cause))
            except ScanError as error:
                failures.append(error)
        raise failures[0]

    def _skip_elements(self, count: int, dtype: DType) -> None:
        """Varints have to be walked, so each long run is walked once for all layouts."""
        cursor = self.cursor
        if not is_spelled(dtype):
            return cursor.skip(count * dtype.itemsize if count <= self.left else count)
        if count < 256:
            return cursor.skip_varints(count, dtype)
        start = cursor.offset
        if (start, dtype) not in self._walked:
            try:
                cursor.skip_varints(count, dtype)
                self._walked[start, dtype] = cursor.offset
            except ScanError as error:
                self._walked[start, dtype] = error
            self.bytes_walked += cursor.offset - start
        if isinstance(outcome := self._walked[start, dtype], ScanError):
            raise outcome.with_traceback(None)
        cursor.offset = outcome

    def retyped(self, stored: Stored, element: str) -> Stored | None:
        """A tensor of before 0.14 as another kind of element, if its bytes allow that."""
        dtype = self._untyped[element]
        if dtype is DType.BOOL:
            data = Span(self.source, stored.start, stored.end - stored.start)
            if any(bytes(chunk).strip(b"\0\1") for chunk in data.chunks()):
                return None
        self.cursor.offset = stored.start
        try:
            self._skip_elements(prod(stored.shape), dtype)
        except ScanError:
            return None
        return stored._replace(dtype=dtype) if self.cursor.offset == stored.end else None

    def check_floats(self, tensors: list[Stored]) -> None:
        """One dtype index is BF16 in 0.16 and F16 in 0.17, so the envelope has to agree."""
        if self.floats not in declarable_floats({stored.dtype for stored in tensors}):
            odd = next(t for t in tensors if t.dtype in FLOATS and t.dtype is not self.floats)
            cause = f"a tensor is {odd.dtype}, but the record's metadata says {self.floats}"
            raise mismatch(odd.start, cause)

    def snapshot(self, name: str, stored: Stored, owner: str | None = None) -> TensorSnapshot:
        param_id, dtype, tag, shape, start, end = stored
        data: Payload = Span(self.source, start, end - start)
        if (
            type(tag) is str
            and tag in PLAIN_TAGS
            and end > start
            and len(shape) <= self.limits.rank
        ):
            return TensorSnapshot(name, dtype, shape, data, param_id or owner)
        if tag is not None:
            return tagged_tensor(name, tag, shape, data, param_id or owner, start, self.limits)
        count = element_count(name, shape, self.limits)
        if is_spelled(dtype):
            data = Decoded(Numbers("varint", dtype, name), self.source, start, end, count)
        return TensorSnapshot(name, dtype, shape, data, param_id or owner)
