"""Reading where each request is dear: little after a jump, and ever more while reading goes on."""

import threading
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from weakref import ref

from .forks import renew_after_fork
from .sources import Source

Fetch = Callable[[int, int], bytes | bytearray]
"""Gives exactly the bytes from a start to an end, or raises."""

SMALLEST = 32 << 10
_LARGEST = 8 << 20
_SHORT = 256 << 10  # a read or a jump of this size takes less time than a request does
_LEAD = 2 * _LARGEST
_KEPT = 5 * _LARGEST
_START = attrgetter("start")
_MOST_BUSY = 2


class _Busy:
    """The sources that fetched last. Others give up their memory, since a model has many shards."""

    def __init__(self) -> None:
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self.sources: deque[ref[RangedSource]] = deque()
        self.lock = threading.Lock()


_busy = _Busy()


@dataclass(eq=False)
class _Range:
    start: int
    end: int
    run_start: int
    """Where the unbroken reading began that led here."""
    data: bytes | bytearray | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def load(self, fetch: Fetch) -> memoryview:
        with self.lock:
            if self.data is None:
                self.data = fetch(self.start, self.end)
            return memoryview(self.data)

    def preload(self, fetch: Fetch) -> None:
        with suppress(Exception):  # whoever needs these bytes will ask again, and hear why not
            self.load(fetch)


class RangedSource(Source):
    """Keeps the last ranges that it fetched. If `in_parallel`, threads fetch the next ones."""

    def __init__(
        self, name: str, size: int, fetch: Fetch, in_parallel: bool, head: bytes = b""
    ) -> None:
        self.name, self.size = name, size
        self._fetch: Fetch | None = fetch
        self._in_parallel = in_parallel
        self._start_with(head)
        renew_after_fork(self)

    def renew(self) -> None:
        self._start_with(b"")

    def _start_with(self, head: bytes) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._by_start = [_Range(0, len(head), 0, head)] if head else []
        self._by_use = dict.fromkeys(self._by_start)
        self._held = len(head)

    def read_into(self, offset: int, out: memoryview) -> None:
        fetch, end, position = self._fetch, offset + len(out), offset
        if fetch is None:
            raise self._closed()
        if out and end > self.size:
            raise self._changed("ended", self.size)
        with self._lock:
            self._readers += 1
        try:
            while position < end:
                with self._lock:
                    found = self._plan(position, end, len(out) <= _SHORT, fetch)
                self._take_turn()
                data = found.load(fetch)[position - found.start : end - found.start]
                out[position - offset : position - offset + len(data)] = data
                position += len(data)
        finally:
            with self._lock:
                self._readers -= 1

    def _plan(self, position: int, end: int, is_short: bool, fetch: Fetch) -> _Range:
        """The range that holds `position`. Starts fetching those that will be wanted next."""
        found = last = self._range_at(position, end, is_short)
        self._by_use[found] = self._by_use.pop(found)
        lead = (position - found.run_start) // 4
        horizon = min(end + (lead if lead >= _LARGEST else 0), position + _LEAD, self.size)
        while self._in_parallel and last.end < horizon:
            known = len(self._by_use)
            last = self._range_at(last.end, end, is_short)
            self._by_use[last] = self._by_use.pop(last)  # so that what was read goes first
            if len(self._by_use) > known:
                threading.Thread(target=last.preload, args=(fetch,), daemon=True).start()
        while self._held > _KEPT:
            self._forget(next(iter(self._by_use)))
        return found

    def _range_at(self, position: int, end: int, is_short: bool) -> _Range:
        index = bisect_right(self._by_start, position, key=_START)
        before = self._by_start[index - 1] if index else _Range(0, 0, 0)
        if position < before.end:
            return before
        start = max(before.end, position - position % SMALLEST)
        run_start = before.run_start if start - before.end <= _SHORT else start
        # Long reads are of tensors, and one tensor should bring few of its neighbours.
        ahead = max(SMALLEST, (start - run_start) // (1 if is_short else 4))
        limit = self._by_start[index].start if index < len(self._by_start) else self.size
        new = _Range(start, min(max(end, start + ahead), start + _LARGEST, limit), run_start)
        insort(self._by_start, new, key=_START)
        self._by_use[new] = None
        self._held += new.end - new.start
        return new

    def _forget(self, old: _Range) -> None:
        self._by_start.remove(old)
        del self._by_use[old]
        self._held -= old.end - old.start

    def _take_turn(self) -> None:
        if self._held <= 2 * SMALLEST:
            return
        with _busy.lock:
            if ref(self) in _busy.sources:
                _busy.sources.remove(ref(self))
            _busy.sources.append(ref(self))
            for other in list(_busy.sources)[:-_MOST_BUSY]:
                if (source := other()) is None or source._release():
                    _busy.sources.remove(other)

    def _release(self) -> bool:
        """Forgets every range, unless someone is reading."""
        with self._lock:
            if not self._readers:
                self._by_start, self._by_use, self._held = [], {}, 0
            return not self._readers

    def view(self, offset: int, count: int) -> None:
        return None

    def close(self) -> None:
        self._fetch = None
        self._release()
