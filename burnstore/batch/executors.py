"""Workers that are not ours: any `concurrent.futures.Executor`."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from queue import SimpleQueue

from ..pipeline.outcome import Report
from .local_workers import run_locally
from .tasks import Events, Order, Task
from .work import run_task


def run_on_executor(order: Order, tasks: Sequence[Task], executor: Executor) -> Events:
    """The executor is left running, for it is the caller's."""
    finished: SimpleQueue[Future[Report]] = SimpleQueue()
    pending: dict[Future[Report], Task] = {}
    stranded: list[Task] = []
    try:
        for task in tasks:
            try:
                future = executor.submit(run_task, order, task.portable())
            except BrokenExecutor:
                stranded.append(task)
                continue
            pending[future] = task
            future.add_done_callback(finished.put)
        while pending:
            task = pending.pop(future := finished.get())
            try:
                report = task.as_given(future.result())
            except BrokenExecutor:
                stranded.append(task)
                continue
            except Exception as error:
                report = task.failure(
                    f"the executor gave {order.quote(error)}", "Run the batch again"
                )
            yield task, report
    finally:
        for future in pending:
            future.cancel()
    # One dead worker breaks a ProcessPoolExecutor for good, and should fail no other file.
    stranded.sort(key=lambda task: -task.size)
    for task, news in run_locally(order, stranded):
        if isinstance(news, Report):
            news.notices.append("the executor broke, so one of burnstore's own workers took over")
        yield task, news


def run_on_a_thread(order: Order, tasks: Sequence[Task]) -> Events:
    """For files that no other process can reach."""
    with ThreadPoolExecutor(1) as executor:
        yield from run_on_executor(order, tasks, executor)
