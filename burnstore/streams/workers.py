"""A few threads for work that releases the GIL. Small jobs never start one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from .system import usable_cores

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Result = TypeVar("Result")
_MOST_THREADS = 4  # beyond this, memory and the disk are the limit


def usable_threads() -> int:
    """How many threads one conversion can put to use."""
    return min(usable_cores(), _MOST_THREADS)


class Workers(Generic[Result]):
    """Runs calls on `threads` threads, or with 0 on the caller's, and gives results in order.

    At most `backlog` calls wait or run at a time, which bounds the memory that they hold.
    """

    def __init__(self, threads: int, backlog: int) -> None:
        self._threads, self._backlog = threads, backlog
        self._pool: ThreadPoolExecutor | None = None
        self._pending: deque[Future[Result]] = deque()

    def submit(self, call: Callable[[], Result]) -> list[Result]:
        """Returns the results that had to be awaited to make room."""
        if not self._threads:
            return [call()]
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self._threads, "burnstore")
        self._pending.append(self._pool.submit(call))
        return [self._pending.popleft().result()] if len(self._pending) > self._backlog else []

    def drain(self) -> Iterator[Result]:
        while self._pending:
            yield self._pending.popleft().result()

    def run(self, calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        for call in calls:
            yield from self.submit(call)
        yield from self.drain()

    def __enter__(self) -> "Workers[Result]":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
