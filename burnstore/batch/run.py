"""A batch from end to end: find, plan, hand out, and report."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from ..core.collector import collector_paused
from ..core.errors import OptionError
from ..core.frozen import frozen
from ..core.messages import Message, Spell, respell
from ..formats.registry import for_release, target_called
from ..locations import locate
from ..locations.base import Location
from ..pipeline.job import Policy
from ..pipeline.options import Options, mention
from ..pipeline.outcome import Report
from ..pipeline.side_outputs import check_side_output
from ..streams.sinks import Sink
from ..streams.sources import Progress
from ..training.recognition import kind_named
from .agenda import Agenda, make_order
from .idle import require_used_options
from .journal import JOURNAL_NAME, Journal
from .learners import notices_of_logs, with_logs
from .links import mirror_links, set_links_aside
from .local_workers import run_locally
from .skips import Skips
from .tasks import CopyReport, Events, Order, Referral, Task
from .walk import Found, Reach, find

if TYPE_CHECKING:
    from concurrent.futures import Executor

Runner = Callable[[Order, Sequence[Task]], Events]


@frozen
class BatchResult:
    reports: list[Report]
    """One for each file, or for each part of a combined record, in the order found."""
    notices: list[str]
    """What concerns no single file."""
    order: Order
    found: list[Found]

    @property
    def surprises(self) -> list[Report]:
        """The reports on what was passed over although the user may well expect it."""
        out, is_copying = self.order.out, self.order.options.copy_others

        def is_expected(found: Found) -> bool:
            is_beside = out.child(found.relative).parent().key == found.place.parent().key
            is_missed = is_copying and (found.is_left_out or self.order.upgrades) and not is_beside
            return found.named or is_missed or (found.is_alias and not found.is_link)

        ignored = {each.source: each for each in self.reports if each.status == "ignored"}
        passed_over = (each for each in self.found if each.place.name in ignored)
        return [ignored[each.place.name] for each in passed_over if is_expected(each)]

    @property
    def found_checkpoint(self) -> bool:
        return any(r.status != "ignored" and not isinstance(r, CopyReport) for r in self.reports)


def _choose_runner(options: Options, executor: "Executor | None") -> Runner:
    if executor is not None:
        from .executors import run_on_executor

        for rival in filter(options.has, ("jobs", "cluster")):
            cause = Message("{} and executor= contradict each other", mention(rival))
            raise OptionError(cause, hint="Pass one")
        return partial(run_on_executor, executor=executor)
    if options.cluster:
        from .cluster import require_dask, run_on_cluster

        require_dask()
        return partial(run_on_cluster, address=options.cluster)
    return partial(run_locally, jobs=options.jobs)


def run_batch(
    sources: Iterable[object],
    options: Options,
    executor: "Executor | None" = None,
    on_report: Callable[[Report], None] | None = None,
    spell: Spell = str,
    policy: Policy | None = None,
) -> BatchResult:
    """Does what is left of a batch. `on_report` sees each report as soon as it is known.

    `spell` chooses how the file of reports spells options.
    """
    assert options.out_dir
    runner = _choose_runner(options, executor)
    for_release(options.to or target_called(None), options.burn)
    given = [locate(source, options.storage_options).remembering() for source in sources]
    out = options.out_dir.remembering()
    if (status := out.peek()) and not status.is_folder:
        raise OptionError(
            "this is not a folder", path=out.name, hint=Message("Give {out_dir} a folder")
        )
    if callable(options.check) or any(place.is_in_memory for place in (*given, out)):
        from .executors import run_on_a_thread

        runner = run_on_a_thread
    order, journal = make_order(out, options, policy or Policy()), Journal(out, options.sync)
    report_file = options.report and options.report.remembering()
    with collector_paused:
        skips, entries = Skips(options.skip), journal.read()
        found = with_logs(find(given, out, skips, _reach_of(order)), out, skips)
        if report_file:
            found = _without_report(found, report_file)
        found, links = set_links_aside(found, order)
        agenda = Agenda(found, order, entries)
        steps = agenda.steps()
    tasks = [step for step in steps if isinstance(step, Task)]
    outputs = [each.place for task in tasks for each in task.outputs]
    check_side_output("report", options, [*given, out.child(JOURNAL_NAME), *outputs])
    advice = notices_of_logs([*found, *links], tasks, order)
    require_used_options(steps, skips.idle, order.job)
    notices: list[str] = []
    if tasks and not options.dry_run:
        notices += journal.start(entries)
        folders = (place.parent() for place in outputs)
        for folder in {each.name: each for each in folders}.values():
            folder.remove_abandoned()

    reports: list[Report] = []
    with ExitStack() as stack:
        listeners = [reports.append, *filter(None, [on_report])]
        if report_file:
            listeners.append(partial(_write_line, stack.enter_context(report_file.stream()), spell))

        def tell(report: Report) -> None:
            if report.source in advice and report.status not in ("failed", "ignored"):
                report = replace(report, notices=[*report.notices, *advice[report.source]])
            for listener in listeners:
                listener(report)

        _carry_out(steps, agenda, partial(runner, order), options.progress, tell)
        for report in mirror_links(links, found, list(reports), order):
            tell(report)
    if tasks and not options.dry_run:
        journal.finish()
    numbers = {each.place.name: number for number, each in enumerate([*found, *links])}
    reports.sort(key=lambda report: (numbers[report.source], report.destination or ""))
    return BatchResult(reports, notices, order, [*found, *links])


def _reach_of(order: Order) -> Reach:
    if not order.upgrades:
        return Reach.CHECKPOINTS
    return Reach.FILES_AND_LINKS if order.out.is_local else Reach.FILES


def _carry_out(
    steps: list[Task | Report],
    agenda: Agenda,
    run: Callable[[Sequence[Task]], Events],
    progress: Progress | None,
    tell: Callable[[Report], None],
) -> None:
    """Runs the tasks, and then those that take the place of any that a worker has handed back."""
    while steps:
        for step in steps:
            if isinstance(step, Report):
                tell(step)
        tasks = [step for step in steps if isinstance(step, Task)]
        meter, steps = _Meter(tasks, progress), []
        for some in _rounds(tasks):
            with closing(run(some)) as events:
                for task, news in events:
                    meter.advance(task, 1 if isinstance(news, Report) else news)
                    if isinstance(news, Referral):
                        steps += agenda.refer(task, news)
                    elif isinstance(news, Report):
                        tell(news)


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


def _without_report(found: list[Found], report: Location) -> list[Found]:
    """Leaves out an earlier run's report, which is no source."""
    if not ((status := report.peek()) and status.is_file):
        return found
    return [each for each in found if not each.status or each.status.identity != status.identity]


def _write_line(sink: Sink, spell: Spell, report: Report) -> None:
    line = {name: value for name, value in asdict(report).items() if name != "plan"}
    for name in ("quantized", "questions"):
        if not line[name]:
            del line[name]
    sink.write(json.dumps(respell(line, spell)).encode() + b"\n")
    sink.flush()
