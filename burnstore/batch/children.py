"""Starting and ending a worker process.

A copy of this process is ready at once, and knows every item. But it would lack the threads that
hold locks here, so where there are any, a new interpreter is started and sent all that it needs.
Neither is multiprocessing's: its new interpreters would run the caller's script again, and one that
died would take the whole pool with it.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, NoReturn

from ..streams.system import ask_to_stop
from .serving import Work, serve

_PATIENCE_SECONDS = 2
_PAUSE_SECONDS = 0.001


class Child:
    """A worker, with the pipes that lead to it and from it."""

    def __init__(self, process: Any, requests: IO[bytes], answers: IO[bytes]) -> None:
        """`process` is a `Popen`, or has as much of one as is used here."""
        self._process, self._requests, self._answers = process, requests, answers

    def ask(self, group: Sequence[object]) -> None:
        raise NotImplementedError

    def _send(self, message: object) -> None:
        self._requests.write(pickle.dumps(message))
        self._requests.flush()

    def receive(self) -> Any:
        return pickle.load(self._answers)

    @property
    def status(self) -> int | None:
        """None while it runs. A signal that has killed it is a negative number."""
        status: int | None = self._process.poll()
        return status

    def ask_to_stop(self) -> None:
        ask_to_stop(self._process)

    def close_pipes(self) -> None:
        """Makes it leave, once it has done the group at hand."""
        for pipe in (self._requests, self._answers):
            with suppress(OSError):
                pipe.close()

    def wait(self) -> None:
        """Waits until it has ended, and kills it if that takes long."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.status is None:
            if time.monotonic() > deadline:
                self._process.kill()
            time.sleep(_PAUSE_SECONDS)


class NewInterpreter(Child):
    def __init__(self, work: Work[Any, Any]) -> None:
        from subprocess import PIPE, Popen

        # Ctrl-C reaches every process of the terminal, and the parent alone is to answer it.
        script = (
            "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN);"
            f" sys.path[:] = sys.argv[1:]; from {serve.__module__} import main; main()"
        )
        command = [sys.executable, "-P", "-c", script, *map(os.fspath, sys.path)]
        process = Popen(command, stdin=PIPE, stdout=PIPE)
        assert process.stdin and process.stdout
        super().__init__(process, process.stdin, process.stdout)
        self._unsent = [work]

    def ask(self, group: Sequence[object]) -> None:
        if self._unsent:
            self._send(self._unsent.pop())
        self._send(group)


class _ForkedProcess:
    """Stands for a forked process as a `Popen` does for a started one."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._status: int | None = None
        self._lock = threading.Lock()

    def poll(self) -> int | None:
        with self._lock:
            if self._status is None and sys.platform != "win32":
                try:
                    ended, status = os.waitpid(self._pid, os.WNOHANG)
                except ChildProcessError:  # the caller ignores SIGCHLD, so no status was kept
                    ended, status = self._pid, 0
                self._status = os.waitstatus_to_exitcode(status) if ended else None
            return self._status

    def terminate(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGTERM)

    def kill(self) -> None:
        if self.poll() is None and sys.platform != "win32":
            os.kill(self._pid, signal.SIGKILL)


class Fork(Child):
    """A copy of this process. It has the items already, so a request only says which are meant."""

    def __init__(
        self, work: Work[Any, Any], items: Iterable[object], siblings: Sequence[Child]
    ) -> None:
        assert sys.platform == "linux"
        (hears, asks), (listens, answers) = os.pipe(), os.pipe()
        super().__init__(None, open(asks, "wb"), open(listens, "rb"))  # noqa: SIM115
        # Until the copy has its own handlers, a signal would unwind the caller's code in it.
        heard = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        try:
            if not (pid := os.fork()):
                _serve_as_copy(work, items, hears, answers, [*siblings, self])
            self._process = _ForkedProcess(pid)
        finally:
            os.close(hears)
            os.close(answers)
            signal.pthread_sigmask(signal.SIG_SETMASK, heard)

    def ask(self, group: Sequence[object]) -> None:
        self._send(list(map(id, group)))


def _serve_as_copy(
    work: Work[Any, Any],
    items: Iterable[object],
    requests: int,
    answers: int,
    children: list[Child],
) -> NoReturn:
    """Leaves without unwinding further, since the stack above belongs to the parent."""
    assert sys.platform == "linux"
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))
        for child in children:  # or none of them would see its parent close them
            child.close_pipes()
        by_id = {id(item): item for item in items}
        with open(requests, "rb") as pipe:
            serve(work, lambda: [by_id[each] for each in pickle.load(pipe)], answers)
        status = 0
    finally:
        os._exit(status)
