"""A batch on this machine's cores."""

from collections.abc import Sequence

from ..core.messages import Message
from ..pipeline.outcome import Report
from ..streams.system import usable_cores
from .groups import form_groups, most_in_group
from .tasks import Events, Order, Task


def run_locally(order: Order, tasks: Sequence[Task], jobs: int | None = None) -> Events:
    """Starts the tasks in their order. Closing the iterator stops the workers."""
    from .processes import run_in_workers
    from .work import BatchWorker

    jobs = jobs or usable_cores()
    groups = form_groups(tasks, size_in_group, most_in_group(len(tasks), jobs))
    return run_in_workers(BatchWorker(order), groups, _lost, jobs)


def size_in_group(task: Task) -> int | None:
    """An upload is committed by itself, and a download is slow however small it is."""
    is_local = task.source.is_local and all(each.place.is_local for each in task.outputs)
    return task.size if is_local else None


def _lost(task: Task, cause: str) -> Report:
    return task.failure(cause, Message("Run the batch again, with fewer {jobs} if memory ran out"))
