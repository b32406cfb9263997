"""What a batch has to do: each file's output, the clashes among them, and what is already done."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..checkpoint.facts import TARGETS
from ..core.errors import BurnstoreError, FormatError, NotACheckpointError, OptionError, abridged
from ..pipeline.doors import Report
from ..pipeline.index import read_index
from ..pipeline.options import Options, Policy
from ..pipeline.schemas import with_schemas
from ..streams.locations import locate
from ..training.recognition import models_named_like
from .digest import digest, options_digest
from .finding import Found
from .journal import Entries, Entry
from .tasks import Order, Task, ignored, why_not_a_checkpoint

BATCH = Policy(threaded=False, options_fit_each_file=False, model_options_reach_state=False)
"""Every core is busy already, and one set of options serves models and state alike."""
_STEMS = [*(name for name in TARGETS if "." not in name), "pt", "pth", "ckpt"]
_ENDING = re.compile(rf"(?<=[^/])\.({'|'.join(_STEMS)})(\.gz|\.index\.json)?$", re.IGNORECASE)
_FOLDS_CASE = sys.platform in ("darwin", "win32")


def _stamps(paths: Iterable[str]) -> Iterator[tuple[int, int, int]]:
    """Each file's size and times. The change time tells it from a copy given the other two."""
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            yield status.st_size, status.st_mtime_ns, status.st_ctime_ns


def make_order(out_dir: str, options: Options) -> Order:
    """Reads the schema once for all workers, so that a fault in it stops the batch at once."""
    options = with_schemas(options)
    return Order(out_dir, replace(options, policy=BATCH), options_digest(options))


def _task(found: Found, order: Order) -> Task:
    output = f"{_ENDING.sub('', found.relative.replace(os.sep, '/'))}.{order.ending}"
    if order.options.copy_others and why_not_a_checkpoint(found.path, order.options):
        inputs, output = digest(list(_stamps([found.path]))), found.relative.replace(os.sep, "/")
        return Task(found.path, output, found.size, os.path.realpath(found.path), inputs, True)
    # An optimizer's output holds paths from the model beside it.
    models = [each.name for each in models_named_like(locate(found.path))[:1]]
    inputs = digest(list(_stamps([found.path, *found.shards, *models])))
    return Task(found.path, output, found.size, os.path.realpath(found.path), inputs)


def make_agenda(found: list[Found], order: Order, entries: Entries) -> list[Task | Report]:
    """For each file, the task that is left to do, or else its report. Refuses clashing names."""
    outputs = {os.path.realpath(os.path.join(order.out_dir, name)): name for name in entries}
    steps: list[Task | Report] = []
    seen = set()
    for each in found:
        if each.error:
            steps.append(Report(each.path, None, "failed", error=each.error))
            continue
        if each.passed_over:
            steps.append(ignored(each.path, each.passed_over))
            continue
        task = _task(each, order)
        # Where the output folder is among the sources, an earlier run's outputs are too.
        made_here = task.origin in outputs and any(
            entry.source != task.origin
            for entry in _current(task.origin, entries[outputs[task.origin]])
        )
        if not made_here and (task.origin, task.output) not in seen:
            seen.add((task.origin, task.output))
            steps.append(task)
    _refuse_clashes(steps, order)
    return [
        _resume(s, order, entries.get(s.output, [])) if isinstance(s, Task) else s for s in steps
    ]


def _current(path: str, entries: list[Entry]) -> list[Entry]:
    """The entries that describe the file as it is now."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [entry for entry in entries if entry.describes(status)]


def _refuse_clashes(steps: list[Task | Report], order: Order) -> None:
    """Refuses two checkpoints with one output. A `model.json` that is a config is no rival."""
    rivals: dict[str, dict[int, Task]] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Task):
            name = step.output.casefold() if _FOLDS_CASE else step.output
            rivals.setdefault(name, {})[number] = step
    lines = []
    for group in (group for group in rivals.values() if len(group) > 1):
        for number, task in list(group.items()):
            if reason := why_not_a_checkpoint(task.source, order.options):
                steps[number] = ignored(group.pop(number).source, reason)
        if len(tasks := list(group.values())) > 1:
            sources = " and ".join(task.source for task in tasks)
            lines.append(f"{tasks[0].destination(order)} from {sources}")
    origins = {step.origin: step for step in steps if isinstance(step, Task)}
    root = os.path.realpath(order.out_dir)
    for task in origins.values():
        victim = origins.get(os.path.join(root, *task.output.split("/")), task)
        if victim.output != task.output:
            lines.append(f"{task.destination(order)} from {task.source}, but it is a source too")
    if lines:
        raise OptionError(
            "some outputs would have the same name, so nothing was converted",
            details=abridged(lines),
            hint="Convert them to separate folders, or name the folder that holds them all, or"
            " quote a glob so that its folders are mirrored",
        )


def _resume(task: Task, order: Order, entries: list[Entry]) -> Task | Report:
    destination = task.destination(order)
    if not os.path.lexists(destination):
        return task
    current = _current(destination, entries)
    # A file that was converted onto itself is no longer its own source, and has no other.
    in_place = os.path.realpath(destination) == task.origin
    if current and all(
        task.is_done(order, replace(entry, inputs=task.inputs_digest) if in_place else entry)
        for entry in current
    ):
        return Report(task.source, destination, "done")
    if in_place:
        return replace(task, blocked="this file would be replaced by its own output")
    if not (current or _is_cut_short(destination, entries)):
        return replace(task, blocked="this output exists, and is not one that the journal knows")
    for entry in current:
        elsewhere = os.path.dirname(entry.source) != os.path.dirname(task.origin)
        if elsewhere and not os.path.exists(entry.source):
            return replace(task, blocked=f"this output was made from {entry.source}, which is gone")
    return replace(task, replaces=True)


def _is_cut_short(path: str, entries: list[Entry]) -> bool:
    """Whether an output is the stump that a power cut leaves, which nobody can want to keep."""
    if not (entries and os.path.isfile(path) and os.path.getsize(path) < entries[-1].size):
        return False
    try:
        read_index(locate(path), Options()).close()
    except NotACheckpointError:
        return os.path.getsize(path) == 0
    except FormatError:
        return True
    except BurnstoreError:
        pass
    return False
