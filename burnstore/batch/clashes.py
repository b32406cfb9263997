"""Outputs that would replace each other, or a source."""

from collections.abc import Iterator
from dataclasses import replace

from ..core.errors import OptionError, abridged
from ..core.folding import exact_glob
from ..core.messages import Message
from ..pipeline.job import Job
from ..pipeline.outcome import Report
from .tasks import Output, Task, ignored

_REPLACES_OTHER = (
    "this file is among the sources, and is not a checkpoint",
    "Convert to another folder",
)


def settle_clashes(steps: list[Task | Report], job: Job) -> list[Task | Report]:
    """Refuses two files with one output. A `model.json` that is a config is no checkpoint's rival.

    Only the files that take part in a clash are opened, to see which of their outputs they need.
    """
    tasks = [step for step in steps if isinstance(step, Task)]
    involved = {task for _, rivals, victim in _clashes(tasks) for task in (*rivals, victim) if task}
    if not involved:
        return steps
    from .work import why_not_converted

    reasons = {task: why_not_converted(task, job) for task in involved}
    others = {task.source.key for task, reason in reasons.items() if reason}
    steps = [
        _narrow(step, reasons[step], others) if isinstance(step, Task) and step in reasons else step
        for step in steps
    ]
    lines, clashes = [], list(_clashes([step for step in steps if isinstance(step, Task)]))
    for output, rivals, victim in clashes:
        sources = " and ".join(task.source.name for task in rivals)
        lines.append(
            f"{output.place.name} from {sources}{', but it is a source too' * bool(victim)}"
        )
    if lines:
        raise OptionError(
            "some outputs would have the same name, so nothing was converted",
            details=abridged(lines),
            hint=_way_out(clashes[0][1], clashes[0][2]),
        )
    return steps


def _way_out(rivals: list[Task], victim: Task | None) -> str:
    sources = [task.source for task in (*rivals, victim) if task]
    if len({source.parent().name for source in sources}) > 1:
        return Message(
            "Pass their common folder, or a glob in quotes, so that the output keeps their"
            " folders. Or leave one of each pair out with {skip}"
        )
    return Message("Leave one of each out, as with {skip}", skip=exact_glob(sources[0].basename))


def _clashes(tasks: list[Task]) -> Iterator[tuple[Output, list[Task], Task | None]]:
    """Each contested output, the tasks that would write it, and another whose source it is."""
    writers: dict[str, dict[str, tuple[Task, Output]]] = {}
    for task in tasks:
        for output in (task.output, task.copy):
            if output and not output.refusal:
                writers.setdefault(output.place.key, {}).setdefault(task.source.key, (task, output))
    sources = {task.source.key: task for task in tasks}
    for key, group in writers.items():
        victim = None if key in group else sources.get(key)
        if len(group) > 1 or victim:
            yield next(iter(group.values()))[1], [task for task, _ in group.values()], victim


def _narrow(task: Task, reason: str | None, others: set[str]) -> Task | Report:
    """The task with the one output that it needs, now that its source is known."""
    output = task.copy if reason else task.output
    if not output:
        return ignored(task.source, reason or task.instead)
    if output.place.key in others:
        output = replace(output, refusal=_REPLACES_OTHER)
    return replace(task, output=None if reason else output, copy=output if reason else None)
