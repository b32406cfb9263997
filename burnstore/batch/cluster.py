"""Workers on a Dask cluster. They need a shared file system only for paths that are no URLs."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from typing import Any

from ..core.errors import BurnstoreError, OptionError
from ..core.messages import Message
from ..locations.base import Location
from ..pipeline.outcome import Report
from .journal import JOURNAL_NAME
from .tasks import Events, Order, Task
from .work import run_task

_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 60
_MOST_PROBES = 200
_SHARE = "Mount the sources and the output folder at the same paths on every worker, or use URLs"


def require_dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise BurnstoreError(
            Message("{cluster} needs Dask, which is not installed"),
            hint="Install the cluster extra: pip install 'burnstore[cluster]'",
        ) from None
    return distributed


def _unseen(places: list[Location]) -> list[str]:
    return [place.name for place in places if not (place.is_remote or place.peek())]


def _journals(order: Order) -> list[Location]:
    return [] if order.options.dry_run else [order.out.child(JOURNAL_NAME)]


def _run_if_seen(order: Order, task: Task) -> Report | str:
    """A worker that joined later was not asked, and must not make an output folder of its own."""
    return next(iter(_unseen([task.source, *_journals(order)])), None) or run_task(order, task)


def _check_workers(client: Any, address: str, order: Order, tasks: Sequence[Task]) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKERLESS_SECONDS)
    except TimeoutError:
        raise _workerless(address) from None
    # Sent by name, as the standard library's, so that it runs where burnstore is missing too.
    lacking = client.run(find_spec, "burnstore", on_error="return")
    if lines := [worker for worker, spec in lacking.items() if spec is None]:
        raise BurnstoreError(
            "some workers do not have burnstore",
            path=address,
            details=lines,
            hint="Install the same version of it on every worker",
        )
    one_per_folder = {task.source.parent().name: task.source for task in tasks}
    places = [*list(one_per_folder.values())[:_MOST_PROBES], *_journals(order)]
    answers = client.run(_unseen, places, on_error="ignore")
    if lines := [
        f"{worker} cannot see {unseen[0]}" for worker, unseen in answers.items() if unseen
    ]:
        cause = "some workers do not share this file system, so nothing was converted"
        raise BurnstoreError(cause, path=address, details=lines, hint=_SHARE)


def _workerless(address: str) -> BurnstoreError:
    return BurnstoreError(
        f"the cluster has had no worker for {_WORKERLESS_SECONDS} s",
        path=address,
        hint="Start some with `dask worker`, and run the batch again",
    )


def _next_finished(finished: "SimpleQueue[Any]", client: Any, address: str) -> Any:
    """Dask itself would wait for good once the last worker is lost."""
    last_staffed = time.monotonic()
    while time.monotonic() - last_staffed < _WORKERLESS_SECONDS:
        try:
            return finished.get(timeout=1)
        except Empty:
            if client.status != "running":
                raise ConnectionError("the connection is closed") from None
            if client.nthreads():
                last_staffed = time.monotonic()
    raise _workerless(address)


def _report(future: Any, order: Order, task: Task) -> Report:
    try:
        result = future.result()
    except require_dask().KilledWorker:
        hint = "Run the batch again, with more memory for each worker if that ran out"
        return task.failure("every worker that tried it died", hint)
    except Exception as error:
        return task.failure(f"the cluster gave {order.quote(error)}", "Run the batch again")
    if isinstance(result, str):
        return task.failure(f"its worker cannot see {result}", _SHARE)
    return task.as_given(result)


def run_on_cluster(order: Order, tasks: Sequence[Task], address: str) -> Events:
    """The scheduler gives a lost worker's task to another, as often as its `allowed-failures`."""
    distributed = require_dask()
    whole_order = replace(order, out=order.out.absolute())
    whole_tasks = [task.portable() for task in tasks]
    finished: SimpleQueue[Any] = SimpleQueue()
    try:
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            cause = f"{address!r} is not the address of a scheduler ({error})"
            raise OptionError(cause, hint="Write it as tcp://HOST:PORT") from None
        with client:
            # An adaptive cluster starts a worker only for a task that waits.
            bait = client.submit(os.getpid, pure=False)
            _check_workers(client, address, whole_order, whole_tasks)
            pending = {}
            for task, whole in zip(tasks, whole_tasks, strict=True):
                future = client.submit(
                    _run_if_seen, whole_order, whole, pure=False, priority=task.size
                )
                pending[future.key] = task, future
                future.add_done_callback(finished.put)
            bait.release()
            while pending:
                task, future = pending.pop(_next_finished(finished, client, address).key)
                report = _report(future, order, task)
                # Or a worker that is lost would have its finished tasks run again.
                future.release()
                yield task, report
    except BurnstoreError:
        raise
    except OSError as error:
        raise BurnstoreError(
            f"cannot reach the Dask scheduler ({error})",
            path=address,
            hint="Check the address and that `dask scheduler` runs, then run the batch again",
        ) from None
