"""A batch from end to end: find, plan, hand out, and report."""

import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from ..core.errors import OptionError, access_error
from ..formats.registry import for_release, target_called
from ..pipeline.doors import Report
from ..pipeline.options import Options
from ..streams.atomic import PARTIAL_SUFFIX
from ..streams.locations import locate
from ..streams.sinks import StreamSink
from ..streams.sources import Progress
from .agenda import make_agenda, make_order
from .finding import find
from .journal import Journal
from .tasks import Events, Order, Task, why_not_a_checkpoint
from .workers import run_locally

if TYPE_CHECKING:
    from concurrent.futures import Executor

Runner = Callable[[Order, Sequence[Task]], Events]
_ABANDONED_SECONDS = 600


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
    sources: Iterable[str],
    out_dir: str,
    options: Options,
    runner: Runner,
    report_path: str | None = None,
    progress: Progress | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> list[Report]:
    """A report for each file, in the order found. `on_report` sees each as soon as it is known."""
    for_release(options.to or target_called(None), options.burn)
    sources = [locate(source).name for source in sources]
    out_dir = locate(out_dir).name
    if os.path.exists(out_dir) and not os.path.isdir(out_dir):
        raise OptionError("this is not a folder", path=out_dir, hint="Give --out-dir a folder")
    order, journal = make_order(out_dir, options), Journal(out_dir, options.sync)
    entries, found = journal.read(), find(sources, out_dir)
    if report_path and os.path.isfile(report_path):
        if not why_not_a_checkpoint(report_path, order.options):
            cause = "the report would replace this checkpoint"
            raise OptionError(cause, path=report_path, hint="Give --report another name")
        found = [each for each in found if not _same_file(each.path, report_path)]
    steps = make_agenda(found, order, entries)
    places = {step: number for number, step in enumerate(steps) if isinstance(step, Task)}
    tasks = sorted(places, key=lambda task: -task.size)
    if tasks and not options.dry_run:
        journal.start(entries)
        _remove_abandoned({os.path.dirname(task.destination(order)) for task in tasks})

    with ExitStack() as stack:
        listeners = [on_report] if on_report else []
        if report_path:
            listeners.append(partial(_write_line, stack.enter_context(_open_report(report_path))))

        def tell(report: Report) -> None:
            for listener in listeners:
                listener(report)

        for step in steps:
            if isinstance(step, Report):
                tell(step)
        meter = _Meter(tasks, progress)
        for task, news in stack.enter_context(closing(runner(order, tasks))) if tasks else ():
            meter.advance(task, 1 if isinstance(news, Report) else news)
            if isinstance(news, Report):
                steps[places[task]] = news
                tell(news)
    return [step for step in steps if isinstance(step, Report)]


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


def _same_file(first: str, second: str) -> bool:
    named_alike = os.path.basename(first) == os.path.basename(second)
    return named_alike and os.path.realpath(first) == os.path.realpath(second)


def _remove_abandoned(folders: Iterable[str]) -> None:
    """Where a file system has no nameless files, a killed worker leaves its partial one."""
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as files:
            for file in (file for file in files if file.name.endswith(PARTIAL_SUFFIX)):
                if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    os.unlink(file)


def _open_report(path: str) -> BinaryIO:
    try:
        os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
        return open(path, "wb", buffering=0)
    except OSError as error:
        raise access_error(error, path, "write") from None


def _write_line(file: BinaryIO, report: Report) -> None:
    line = {name: value for name, value in vars(report).items() if name != "plan"}
    if not report.quantized:
        del line["quantized"]
    sink = StreamSink(file, file.name)
    sink.write(json.dumps(line).encode() + b"\n")
    sink.flush()
