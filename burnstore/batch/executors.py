"""Workers that are not ours: any `concurrent.futures.Executor`."""

import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import replace
from queue import SimpleQueue

from ..pipeline.doors import Report
from .tasks import Events, Order, Task, run_task
from .workers import run_locally


def portable(order: Order, tasks: Sequence[Task]) -> tuple[Order, list[Task]]:
    """With whole paths, since another's worker has a current folder of its own."""
    here = os.getcwd()
    whole = [replace(task, source=os.path.join(here, task.source)) for task in tasks]
    return replace(order, out_dir=os.path.join(here, order.out_dir)), whole


def as_given(report: Report, order: Order, task: Task) -> Report:
    """With the paths that the user gave."""
    destination = report.destination and task.destination(order)
    return replace(report, source=task.source, destination=destination)


def run_on_executor(order: Order, tasks: Sequence[Task], executor: Executor) -> Events:
    """The executor is left running, for it is the caller's."""
    finished: SimpleQueue[Future[Report]] = SimpleQueue()
    pending: dict[Future[Report], Task] = {}
    stranded: list[Task] = []
    whole_order, whole_tasks = portable(order, tasks)
    try:
        for task, whole in zip(tasks, whole_tasks, strict=True):
            try:
                future = executor.submit(run_task, whole_order, whole)
            except BrokenExecutor:
                stranded.append(task)
                continue
            pending[future] = task
            future.add_done_callback(finished.put)
        while pending:
            task = pending.pop(future := finished.get())
            try:
                report = as_given(future.result(), order, task)
            except BrokenExecutor:
                stranded.append(task)
                continue
            except Exception as error:
                report = task.failure(order, f"the executor gave {error!r}", "Run the batch again")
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
