"""Finding the tensors of a record whose types are not known.

The scan goes forward, and jumps over each tensor whose length, shape and dtype agree, so it never
looks at weights. What lies between tensors is kept, and is judged by `_is_structure`.
"""

import re
from contextlib import suppress
from math import prod
from typing import NamedTuple

from ..._codec import ScanError
from ...checkpoint.record import leaves_of
from ...core.dtypes import DType
from ...core.errors import RESTORE, BurnstoreError, FormatError
from ...core.messages import Message
from ...releases import Release
from ..checks import scan_error
from ..request import Request
from .decoder import ambiguous
from .values import mismatch
from .wire import ID, VALUES_FOR_A_TENSOR, WHITESPACE, Stored, Wire

CUT_ID = re.compile(rb"(?:[\x0a\x0d][0-9a-v]{2,12}|\x24[-0-9a-f]{2,35})\Z")
_ID = re.compile(ID)
_LONGEST_ID = 37
# A tensor without an id is looked for only from four bytes up: less would match constants.
_OPENING = re.compile(rb"[^\x00-\x03]")
_NUMBER = re.compile(rb"(?s)[\x02-\xfa]|\xfb..|\xfc....|[\xfb-\xff]")
_OPTIMIZER_ENTRY = re.compile(rb"\x00[\x00-\x08]")
_LONG_RUN = re.compile(rb"[^\x00\x01]{8}")
_MOST_VARIANTS = 32
_NEAR = 4096
_PATIENCE = 8192
_STEP = 1 << 20


class Find(NamedTuple):
    """A tensor, with where its id or length starts and where its shape or dtype ends."""

    opening: int
    closing: int
    stored: Stored


class Scan:
    """One attempt, with one release's layout of a tensor.

    Unless `has_strings`, an id with no sound tensor after it is damage.
    """

    def __init__(self, wire: Wire, release: Release, has_strings: bool) -> None:
        self.wire, self.release, self._has_strings = wire, release, has_strings
        self.finds: list[Find] = []
        self.gaps: list[bytes] = []
        """What lies before each find, and after the last."""
        self.unaccounted: list[tuple[int, int]] = []
        self.failure: ScanError | None = None
        self._misses, self._walked_before = 0, wire.bytes_walked
        wire.rewind(release)
        try:
            self._run()
            wire.check_floats([find.stored for find in self.finds])
        except ScanError as error:
            self.failure = error.with_traceback(None)
            if error.args[2]:  # a limit, which no other layout would escape
                raise self.error() from None

    def _bytes(self, offset: int, count: int) -> bytes:
        cursor = self.wire.cursor
        cursor.offset = offset
        return cursor.take(min(count, cursor.size - offset))

    def _run(self) -> None:
        wire, limits = self.wire, self.wire.limits
        offset, held = wire.start, 0
        while True:
            # A byte between tensors stands for a constant or the like.
            room = limits.values + VALUES_FOR_A_TENSOR * len(self.finds) - held
            window = self._bytes(offset, 128)
            find = self._next(offset, window, room)
            length = (find.opening if find else wire.source.size) - offset
            held += length
            if length > room:
                raise wire.over_limit(
                    "values", "the record holds too much data outside its tensors"
                )
            self.gaps.append(window[:length] if length <= 128 else self._bytes(offset, length))
            if find is None:
                break
            self.finds.append(find)
            offset = wire.cursor.offset = find.closing
            wire.count_tensor(len(self.finds))
            wire.count_text(len(find.stored.param_id or ""))
        tail = self.gaps[-1]
        cut = CUT_ID.search(tail, max(len(tail) - _LONGEST_ID, 0))
        if cut and not self._has_strings and _is_structure(tail[: cut.start()], 1 << 32):
            raise mismatch(wire.source.size, "the file is cut short, within an id")
        self._account(held)

    def _account(self, held: int) -> None:
        starts = [self.wire.start, *(find.closing for find in self.finds)]
        for index, (gap, start) in enumerate(zip(self.gaps, starts, strict=True)):
            room, length, ends_well = held + len(self.finds) - index, len(gap), True
            held -= length
            if index == len(self.finds):
                gap = gap.rstrip(WHITESPACE)
                # Every module ends in a tensor or a zero, but for an array's length in 0.7.
                ends_well = not (gap[-1:].strip(b"\0") and self.release.constants_take_a_byte)
            if not (ends_well and _is_structure(gap, room)):
                self.unaccounted.append((start, length))

    def _is_patient(self) -> bool:
        """Keeps the scan linear, whatever the file holds."""
        walked = self.wire.bytes_walked - self._walked_before
        return (
            self._misses < _PATIENCE + 8 * len(self.finds)
            and walked < 4 * self.wire.source.size + 16 * _STEP
        )

    def _next(self, gap_start: int, window: bytes, room: int) -> Find | None:
        offset, size = gap_start, self.wire.source.size
        while window:
            is_last = offset + len(window) == size
            stop, at = len(window) - (0 if is_last else _LONGEST_ID), 0
            while True:
                wary = offset + at - gap_start < _NEAR and self._is_patient()
                match = (_OPENING if wary else _ID).search(window, at)
                if not match or (at := match.start()) >= stop:
                    break
                if found_id := _ID.match(window, at):
                    find = self._parameter(offset + at, found_id[0], gap_start)
                else:
                    find = None
                if find := find or (self._bare(offset + at) if wary else None):
                    return find
                self._misses += 1
                at += 1
            if is_last or offset - gap_start > room:
                break
            offset += stop
            window = self._bytes(offset, min(4 * len(window), _STEP))
        return None

    def _parameter(self, offset: int, found_id: bytes, gap_start: int | None) -> Find | None:
        """With `gap_start`, an id that is surely one and has no sound tensor is damage."""
        wire, after = self.wire, offset + len(found_id)
        wire.cursor.offset = after
        try:
            stored = wire.tensor(found_id[1:].decode(), None)
            if stored.shape:
                return Find(offset, wire.cursor.offset, stored)
            failure = mismatch(after, "a tensor has no shape")
        except ScanError as error:
            failure = error
        if gap_start is None:
            return None
        if not self._is_patient():
            raise mismatch(
                offset,
                "too many byte sequences look like a parameter's id but are not followed by a"
                " tensor",
            )
        is_word = found_id[1:].isalpha() and len(found_id) < 12
        if is_word or self._has_strings or offset - gap_start > _NEAR:
            return None
        if _OPTIMIZER_ENTRY.fullmatch(self._bytes(after, 2)):
            return None
        if _is_structure(self._bytes(gap_start, offset - gap_start), 1 << 32):
            raise failure
        return None

    def _bare(self, offset: int) -> Find | None:
        wire = self.wire
        wire.cursor.offset = offset
        try:
            stored = wire.tensor(None, None)
        except ScanError:
            return None
        closing, length = wire.cursor.offset, stored.end - stored.start
        if not 0 < len(stored.shape) <= 8 or length < 4:
            return None
        if stored.dtype is DType.QFLOAT and not length / 8 <= prod(stored.shape) <= length * 4:
            return None
        if length <= 256:
            if stored.dtype.element != "float" and not self._bytes(stored.start, length).strip(
                b"\0"
            ):
                return None  # a Vec of constants
            # A Vec's length and the parameters in it can add up to something like a tensor.
            for match in _ID.finditer(self._bytes(offset, closing - offset + _LONGEST_ID)):
                if match.start() < closing - offset:
                    inner = self._parameter(offset + match.start(), match[0], None)
                    if inner and inner.closing > stored.end:
                        return None
        return Find(offset, closing, stored)

    @property
    def unaccounted_bytes(self) -> int:
        return sum(length for _, length in self.unaccounted)

    def error(self) -> BurnstoreError:
        assert self.failure
        error = scan_error(self.failure, self.wire.limits, f"param_{len(self.finds)}")
        if self.failure.args[2]:
            return error
        hint = Message(
            "{}. If the file is complete, pass the model's Rust source as {schema}", RESTORE
        )
        return FormatError(error.cause, tensor=error.tensor, offset=error.offset, hint=hint)


def _is_structure(gap: bytes, room: int) -> bool:
    """Whether these could be constants, options, variants and the lengths of `room` items."""
    if not gap.strip(b"\0\1"):
        return True
    for number in (match[0] for match in _NUMBER.finditer(gap)):
        value = int.from_bytes(number[1:], "little") if len(number) > 1 else number[0]
        if value > max(room, _MOST_VARIANTS) or (len(number) > 1) != (value > 250):
            return False
    return not _LONG_RUN.search(gap)


def scan(wire: Wire, request: Request) -> Scan:
    """Finds the tensors. A string may look like a cut id, so a schema that has strings decides."""
    try:
        return _best_scan(wire, request, has_strings=False)
    except FormatError:
        schema = request.schemas[0] if request.schemas else None
        if schema and any(isinstance(leaf, str) for leaf in leaves_of(schema.example)):
            with suppress(FormatError):
                found = _best_scan(wire, request, has_strings=True)
                if len(found.finds) == len(schema.tensors or ()):
                    return found
        raise


def _best_scan(wire: Wire, request: Request, has_strings: bool) -> Scan:
    """Under the stamped release if that accounts for every byte, or else the one that does best."""
    named, others = wire.releases(request.release)
    scans: list[Scan] = []
    for release in named + others:
        if not release.dtype_names and any(not each.release.dtype_names for each in scans):
            continue  # their tensors are alike
        scans.append(latest := Scan(wire, release, has_strings))
        if release in named and not (latest.failure or latest.unaccounted):
            return latest
    sound = [each for each in scans if not each.failure]
    nearest = max(scans, key=lambda each: len(each.finds))
    if not sound or (nearest.failure and all(len(s.finds) < len(nearest.finds) for s in sound)):
        raise nearest.error()
    least = min(each.unaccounted_bytes for each in sound)
    best = [each for each in sound if each.unaccounted_bytes == least]
    if best[0].release not in named:
        # Burn casts every integer tensor to the declared type.
        best = [each for each in best if _has_declared_integers(each)] or best
        for other in best[1:]:
            if [find.stored for find in other.finds] != [find.stored for find in best[0].finds]:
                raise ambiguous(wire, best[0].release, other.release)
    return best[0]


def _has_declared_integers(result: Scan) -> bool:
    dtypes = {find.stored.dtype for find in result.finds}
    return all(dtype is result.wire.integers for dtype in dtypes if dtype.element == "int")
