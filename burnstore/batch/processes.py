"""Worker processes on this machine.

They are plain subprocesses, not multiprocessing's: those would run the caller's script again, or
fork its threads, and one that died would take the whole pool with it. Each reads pickled tasks on
its standard input, and answers with its progress and then a report.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, NoReturn

from ..core.errors import access_error
from ..core.messages import Message
from ..pipeline.doors import Report
from ..streams.system import ask_to_stop, usable_cores
from .tasks import Event, Events, Order, Task
from .work import run_task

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
        order = pickle.load(requests)
        while True:
            task = pickle.load(requests)
            last_told = time.monotonic()
            stages.clear()
            answer(run_task(order, task, progress))


class _WorkerPool:
    """A thread for each worker feeds it the next task, and replaces it if it dies."""

    def __init__(self, order: Order, tasks: Sequence[Task]) -> None:
        self.events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._order, self._waiting = order, deque(tasks)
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
            while task := self._next():
                is_new = process is None or process.poll() is not None
                process = self._spawn() if process is None or is_new else process
                self.events.put((task, self._ask(process, task, is_new)))
        except BaseException as error:
            self.events.put(error)
        finally:
            if process:
                _close(process)

    def _next(self) -> Task | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _ask(self, process: "subprocess.Popen[bytes]", task: Task, is_new: bool) -> Report:
        assert process.stdin and process.stdout
        try:
            if is_new:
                _send(process.stdin, self._order)
            _send(process.stdin, task)
            while not isinstance(answer := pickle.load(process.stdout), Report):
                if self._stopped:  # a worker that no signal reaches leaves once its pipe is closed
                    raise InterruptedError
                self.events.put((task, answer))
            return answer
        except (OSError, EOFError, pickle.UnpicklingError):
            _close(process)
        code = process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        hint = Message("Run the batch again, with fewer {jobs} if memory ran out")
        return task.failure(f"its worker {how}", hint)

    def next_event(self) -> Event | BaseException:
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


def run_locally(order: Order, tasks: Sequence[Task], jobs: int | None = None) -> Events:
    """Starts the tasks in their order. Closing the iterator stops the workers."""
    pool, left = _WorkerPool(order, tasks), len(tasks)
    count = min(jobs or usable_cores(), left)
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
            left -= isinstance(event[1], Report)
            yield event
    finally:
        if left:
            pool.stop()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
