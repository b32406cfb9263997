"""Worker processes on this machine.

They are plain subprocesses, not multiprocessing's: those would run the caller's script again, or
fork its threads, and one that died would take the whole pool with it. Each reads its work on its
standard input, pickled, and then one group of items after another. It answers with lists of
results, and for an item that is a group by itself also with its progress.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Generic, NoReturn, TypeVar

from ..core.errors import access_error
from ..streams.sources import Progress
from ..streams.system import ask_to_stop

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Sequence[Item], Progress | None], Iterator[list[Result]]]
"""Yields the results for a group of items in their order, a few at a time. It can be pickled."""
Lost = Callable[[Item, str], Result]
"""Makes the result for an item whose worker has died, given how it died."""

# Ctrl-C reaches every process of the terminal, and the parent alone is to answer it.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:];"
    f" from {__name__} import serve; serve()"
)
_PROGRESS_SECONDS = 0.1
_PATIENCE_SECONDS = 2


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _leave(*_: object) -> NoReturn:
    """Unwinding, unlike dying, removes a partial file that has a name."""
    raise SystemExit(1)


def serve() -> None:
    """The worker's side. It ends when the parent closes the pipe, or is gone."""
    signal.signal(signal.SIGTERM, _leave)
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # so that nothing printed can pass for an answer
    last_told, stages = 0.0, set()

    def answer(message: object) -> None:
        try:
            data = memoryview(pickle.dumps(message))
            while data:
                data = data[answers.write(data) :]
        except OSError:
            _leave()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal last_told
        stages.add(stage)
        if (now := time.monotonic()) - last_told > _PROGRESS_SECONDS:
            last_told, share = now, done / max(total, 1)
            # Inflating and then writing count as a half each.
            answer((len(stages) - 1 + share) / 2 if "inflating" in stages else share)

    with suppress(EOFError, pickle.UnpicklingError):
        work = pickle.load(requests)
        gc.freeze()  # what was imported lasts, so no collection need visit it, even the last
        while True:
            group = pickle.load(requests)
            last_told = time.monotonic()
            stages.clear()
            for results in work(group, progress if len(group) == 1 else None):
                answer(results)


class _WorkerPool(Generic[Item, Result]):
    """A thread for each worker feeds it the next group, and replaces it if it dies."""

    def __init__(
        self, work: Work[Item, Result], groups: Sequence[Sequence[Item]], lost: Lost[Item, Result]
    ) -> None:
        self.events: SimpleQueue[tuple[Item, Result | float] | BaseException] = SimpleQueue()
        self._work, self._waiting, self._lost = work, deque(groups), lost
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock, self._stopped = threading.Lock(), False

    def _spawn(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._stopped:
                raise InterruptedError
            command = [sys.executable, "-P", "-c", _START, *map(os.fspath, sys.path)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._processes.append(process)
            return process

    def feed(self) -> None:
        process = None
        try:
            while group := self._next():
                is_new = process is None or process.poll() is not None
                process = self._spawn() if process is None or is_new else process
                self._ask(process, group, is_new)
        except BaseException as error:
            self.events.put(error)
        finally:
            if process:
                _close(process)

    def _next(self) -> Sequence[Item] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _ask(self, process: "subprocess.Popen[bytes]", group: Sequence[Item], is_new: bool) -> None:
        assert process.stdin and process.stdout
        left = deque(group)
        try:
            if is_new:
                _send(process.stdin, self._work)
            _send(process.stdin, group)
            while left:
                if isinstance(answer := pickle.load(process.stdout), list):
                    for result in answer:
                        self.events.put((left.popleft(), result))
                else:
                    self.events.put((left[0], float(answer)))
                if self._stopped:  # a worker that no signal reaches leaves once its pipe is closed
                    raise InterruptedError
            return
        except (OSError, EOFError, pickle.UnpicklingError):
            _close(process)
        if len(group) > 1:  # any of them may be the cause, so each is tried by itself
            self._waiting.extendleft([item] for item in reversed(left))
        elif left:
            code = process.returncode
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            self.events.put((left[0], self._lost(left[0], f"its worker {how}")))

    def next_event(self) -> tuple[Item, Result | float] | BaseException:
        while True:
            with suppress(Empty):  # on Windows, Ctrl-C does not end a wait that has no timeout
                return self.events.get(timeout=_PROGRESS_SECONDS)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._waiting.clear()
        for process in self._processes:
            ask_to_stop(process)
        for process in self._processes:
            _reap(process)


def _reap(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.wait(_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _close(process: "subprocess.Popen[bytes]") -> None:
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            assert pipe
            pipe.close()
    _reap(process)


def run_in_workers(
    work: Work[Item, Result], groups: Sequence[Sequence[Item]], lost: Lost[Item, Result], jobs: int
) -> Generator[tuple[Item, Result | float], None, None]:
    """Yields each item with its result, or before that with the share of it that is done.

    The groups are started in their order. Closing the iterator stops the workers.
    """
    pool, left = _WorkerPool(work, groups, lost), sum(map(len, groups))
    count = min(jobs, len(groups))
    threads = [threading.Thread(target=pool.feed, daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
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
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
