"""Handing groups of items to worker processes on this machine."""

import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Generic

from ..core.errors import access_error
from ..streams.system import is_safe_to_fork
from .children import Child, Fork, NewInterpreter
from .serving import PROGRESS_SECONDS, Item, Result, Work

Lost = Callable[[Item, str], Result]
"""Makes the result for an item whose worker has died, given how it died."""


class _WorkerPool(Generic[Item, Result]):
    """A thread for each worker feeds it the next group, and replaces it if it dies."""

    def __init__(
        self, work: Work[Item, Result], groups: Sequence[Sequence[Item]], lost: Lost[Item, Result]
    ) -> None:
        self.events: SimpleQueue[tuple[Item, Result | float] | BaseException] = SimpleQueue()
        self._work, self._waiting, self._lost = work, deque(groups), lost
        self._children: list[Child] = []
        self._threads: list[threading.Thread] = []
        self._lock, self._stopped = threading.Lock(), False

    def start(self, count: int) -> None:
        with suppress(OSError):  # a new interpreter needs less memory, and says why if it fails
            while len(self._children) < count and is_safe_to_fork():
                items = chain.from_iterable(self._waiting)
                self._children.append(Fork(self._work, items, self._children))
        for child in [*self._children, *[None] * (count - len(self._children))]:
            self._threads.append(threading.Thread(target=self._feed, args=(child,), daemon=True))
            self._threads[-1].start()

    def _spawn(self) -> Child:
        with self._lock:
            if self._stopped:
                raise InterruptedError
            self._children.append(child := NewInterpreter(self._work))
            return child

    def _feed(self, child: Child | None) -> None:
        try:
            while group := self._next():
                if child is None or child.status is not None:
                    child = self._spawn()
                self._ask(child, group)
        except BaseException as error:
            self.events.put(error)
        finally:
            if child:
                child.close_pipes()
                child.wait()

    def _next(self) -> Sequence[Item] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _ask(self, child: Child, group: Sequence[Item]) -> None:
        left = deque(group)
        try:
            child.ask(group)
            while left:
                if isinstance(answer := child.receive(), list):
                    for result in answer:
                        self.events.put((left.popleft(), result))
                else:
                    self.events.put((left[0], float(answer)))
                if self._stopped:  # a worker that no signal reaches leaves once its pipe is closed
                    raise InterruptedError
            return
        except (OSError, EOFError, pickle.UnpicklingError):
            child.close_pipes()
            child.wait()
        if len(group) > 1:  # any of them may be the cause, so each is tried by itself
            self._waiting.extendleft([item] for item in reversed(left))
        elif left:
            code = child.status or 0
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            self.events.put((left[0], self._lost(left[0], f"its worker {how}")))

    def next_event(self) -> tuple[Item, Result | float] | BaseException:
        while True:
            with suppress(Empty):  # on Windows, Ctrl-C does not end a wait that has no timeout
                return self.events.get(timeout=PROGRESS_SECONDS)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._waiting.clear()
        for child in self._children:
            child.ask_to_stop()
        for child in self._children:
            child.wait()

    def join(self) -> None:
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()


def run_in_workers(
    work: Work[Item, Result], groups: Sequence[Sequence[Item]], lost: Lost[Item, Result], jobs: int
) -> Generator[tuple[Item, Result | float], None, None]:
    """Yields each item with its result, or before that with the share of it that is done.

    The groups are started in their order. Closing the iterator stops the workers.
    """
    pool, left = _WorkerPool(work, groups, lost), sum(map(len, groups))
    try:
        pool.start(min(jobs, len(groups)))
        while left:
            event = pool.next_event()
            if isinstance(event, OSError):
                raise access_error(event, sys.executable, "start a worker")
            if isinstance(event, BaseException):
                raise event
            left -= not isinstance(event[1], float)
            yield event
    finally:
        if left:
            pool.stop()
        pool.join()
