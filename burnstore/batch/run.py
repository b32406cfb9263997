"""A batch from end to end: find, plan, hand out, and report."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ..core.errors import OptionError
from ..formats.registry import for_release, target_called
from ..locations.nodes import Node, node_at
from ..pipeline.doors import Report
from ..pipeline.options import Options
from ..streams.sinks import Sink
from ..streams.sources import Progress
from ..training.recognition import kind_named
from .agenda import make_agenda, make_order
from .journal import Journal
from .learners import notices_of_lost_logs
from .processes import run_locally
from .skips import Skips
from .tasks import CopyReport, Events, Order, Task
from .triage import why_not_a_checkpoint
from .walk import Found, find

if TYPE_CHECKING:
    from concurrent.futures import Executor

Runner = Callable[[Order, Sequence[Task]], Events]


@dataclass(frozen=True)
class Outcome:
    reports: list[Report]
    """One for each file, in the order found."""
    surprises: list[Report]
    """Those on what was passed over although the user named it, or a link leads to it."""
    notices: list[str]
    """What concerns no single file."""

    @property
    def found_checkpoint(self) -> bool:
        return any(r.status != "ignored" and not isinstance(r, CopyReport) for r in self.reports)


def choose_runner(jobs: int | None, cluster: str | None, executor: "Executor | None") -> Runner:
    choices = {"--jobs": jobs, "--cluster": cluster, "executor": executor}
    if len(given := [name for name, value in choices.items() if value is not None]) > 1:
        raise OptionError(f"{' and '.join(given)} contradict each other", hint="Pass one")
    if cluster is not None:
        from .cluster import require_dask, run_on_cluster

        if not (isinstance(cluster, str) and cluster):  # given none, Dask would start a cluster
            raise OptionError(f"{cluster!r} is no address", hint="Write it as tcp://HOST:PORT")
        require_dask()
        return partial(run_on_cluster, address=cluster)
    if executor is not None:
        from .executors import run_on_executor

        return partial(run_on_executor, executor=executor)
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise OptionError(f"{jobs!r} is no value of --jobs", hint="Use 1 or more")
    return partial(run_locally, jobs=jobs)


def run_batch(
    sources: Iterable[object],
    out_dir: object,
    options: Options,
    runner: Runner,
    report_path: object = None,
    on_report: Callable[[Report], None] | None = None,
) -> Outcome:
    """Does what is left of a batch. `on_report` sees each report as soon as it is known."""
    for_release(options.to or target_called(None), options.burn)
    given = [node_at(options.locate(source)) for source in sources]
    out = node_at(options.locate(out_dir))
    if (status := out.peek()) and not status.is_folder:
        raise OptionError("this is not a folder", path=out.name, hint="Give --out-dir a folder")
    if any(node.is_in_memory for node in (*given, out)):
        from .executors import run_on_a_thread

        runner = run_on_a_thread
    order, journal, skips = (
        make_order(out, options),
        Journal(out, options.sync),
        Skips(options.skip),
    )
    entries, found = journal.read(), find(given, out, skips)
    report_file = None if report_path is None else node_at(options.locate(report_path))
    if report_file:
        found = _without_report(found, report_file, order.options)
    steps = make_agenda(found, order, entries)
    places = {step: number for number, step in enumerate(steps) if isinstance(step, Task)}
    advice = notices_of_lost_logs(found, list(places), order)
    notices = [f"the glob '{glob}' skips nothing" for glob in skips.idle]
    if places and not options.dry_run:
        notices += journal.start(entries)
        folders = (each.node.parent() for task in places for each in task.outputs)
        for folder in {each.name: each for each in folders}.values():
            folder.remove_abandoned()

    with ExitStack() as stack:
        listeners = [on_report] if on_report else []
        if report_file:
            listeners.append(partial(_write_line, stack.enter_context(report_file.stream())))

        def tell(number: int, report: Report) -> None:
            if report.source in advice and report.status not in ("failed", "ignored"):
                report = replace(report, notices=[*report.notices, *advice[report.source]])
            steps[number] = report
            for listener in listeners:
                listener(report)

        for number, step in enumerate(steps):
            if isinstance(step, Report):
                tell(number, step)
        meter = _Meter(list(places), options.progress)
        for tasks in _rounds(list(places)):
            for task, news in stack.enter_context(closing(runner(order, tasks))):
                meter.advance(task, 1 if isinstance(news, Report) else news)
                if isinstance(news, Report):
                    tell(places[task], news)
    if places and not options.dry_run:
        journal.finish()
    reports = [step for step in steps if isinstance(step, Report)]
    wanted = {each.node.name for each in found if each.named or each.is_alias}
    surprises = [each for each in reports if each.status == "ignored" and each.source in wanted]
    return Outcome(reports, surprises, notices)


def _rounds(tasks: list[Task]) -> list[list[Task]]:
    """The largest first. An optimizer reads its model, so it goes before that is replaced."""
    tasks = sorted(tasks, key=lambda task: -task.size)
    replaced = {
        (task.source.parent().name, task.source.basename)
        for task in tasks
        if task.output and task.output.in_place and not task.output.refusal
    }
    early = dict.fromkeys(
        task
        for task in tasks
        if kind_named(task.source.basename) == "optimizer"
        and any((task.source.parent().name, name) in replaced for name in task.models)
    )
    return [each for each in (list(early), [task for task in tasks if task not in early]) if each]


class _Meter:
    """Counts the bytes of the sources, the only ones known beforehand."""

    def __init__(self, tasks: Sequence[Task], progress: Progress | None) -> None:
        self._progress, self._total, self._done = progress, sum(task.size for task in tasks), 0
        self._counted: dict[Task, int] = {}

    def advance(self, task: Task, share: float) -> None:
        if self._progress:
            before = self._counted.get(task, 0)
            self._counted[task] = now = max(before, int(task.size * min(share, 1)))
            self._done += now - before
            self._progress("converting", self._done, self._total)


def _without_report(found: list[Found], report: Node, options: Options) -> list[Found]:
    """An earlier run's report is no source, and a checkpoint is no place for a report."""
    if not ((status := report.peek()) and status.is_file):
        return found
    if status.size and not why_not_a_checkpoint(report.location, options):
        cause = "the report would replace this checkpoint"
        raise OptionError(cause, path=report.name, hint="Give --report another name")
    return [each for each in found if not each.status or each.status.identity != status.identity]


def _write_line(sink: Sink, report: Report) -> None:
    line = {name: value for name, value in vars(report).items() if name != "plan"}
    if not report.quantized:
        del line["quantized"]
    sink.write(json.dumps(line).encode() + b"\n")
    sink.flush()
