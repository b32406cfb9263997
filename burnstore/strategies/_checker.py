"""One call that puts a reader through valid and damaged files, and one that only writes them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from ..checkpoint.facts import TARGETS
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, OptionError
from ..core.messages import Message, printable
from ..streams.sources import Progress
from ..streams.system import usable_cores
from ._aim import Aim, take_aim
from ._damage import DamagedFile
from ._expected import Expected, expect
from ._faults import find_fault
from ._files import Releases, releases_to_write
from ._running import Errors, Reader, Runner, Statuses, running
from ._saved import expected_path, load_case, save_case, saved_paths
from ._search import judge_all, smallest, without_repeats
from ._stages import Case, Drawn, Stages
from ._tensors import Choice, Shapes, chosen


class ReaderError(AssertionError):
    """A reader's fault. `path` is the file that shows it, if that could be saved."""

    path: Path | None = None


def _require_count(what: str, given: object) -> None:
    if given is not None and (type(given) is not int or given < 1):
        raise OptionError(f"cannot use {given!r} {what}", hint="Give a whole number from 1")


def _require_seconds(given: object) -> None:
    if given is not None and not (isinstance(given, int | float) and 0 < given < float("inf")):
        raise OptionError(f"cannot wait {given!r} seconds", hint="Give a number above 0")


def _releases_of(formats: Choice, burn: Choice, aim: Aim) -> Releases:
    releases = Releases()
    for label in chosen(formats, TARGETS, "format"):
        if not (TARGETS[label].format.has_names or aim.schemas or aim.like is not None):
            raise OptionError(
                "a bincode record holds no names, so a reader can know only one model",
                hint=Message("Pass that model as {schema}"),
            )
        releases |= releases_to_write(label, burn or str(TARGETS[label].release), aim)
    return releases


def _within_budget(
    stages: Stages, files: int | None, seconds: float | None
) -> tuple[Iterator[Drawn], int]:
    """The files to try, and at most how many they are: 0 if only the time limits them."""
    _require_count("files", files)
    _require_seconds(seconds)
    drawn = without_repeats(stages.draw(endless=bool(files or seconds)))
    if seconds:
        deadline = time.monotonic() + seconds
        # The first is tried in any case, so that no run passes without having checked anything.
        numbered = takewhile(lambda n: not n[0] or time.monotonic() < deadline, enumerate(drawn))
        drawn = (each for _, each in numbered)
    return islice(drawn, files), files or (0 if seconds else stages.length)


def _expecting(aim: Aim) -> Callable[[Case], Expected]:
    return partial(expect, requires_quantized=DType.QFLOAT in (aim.dtypes or ()))


def _failure(fault: str, data: bytes, expected: Expected, path: Path, verb: str) -> ReaderError:
    facts = [f"{len(data):,} bytes", f"Burn {expected.burn}"]
    facts += [f"edge: {expected.edge}"] if expected.edge else []
    error = ReaderError(
        f"{printable(fault[:1000])}\n"
        f"The file is {verb}{path} ({', '.join(facts + expected.damage)})\n"
        f"What the reader should have done is in {expected_path(path)}"
    )
    error.path = path
    return error


def _replay(paths: list[Path], runner: Runner, ordered: bool, jobs: int, progress: Progress) -> int:
    def judge(path: Path) -> str | None:
        data, expected = load_case(path)
        return find_fault(runner.run(data, expected.format), expected, ordered)

    with closing(judge_all(paths, judge, jobs, runner.stop)) as judged:
        for done, (path, fault) in enumerate(judged, 1):
            if fault:
                raise _failure(fault, *load_case(path), path, "")
            progress("checking", done, len(paths))
    return len(paths)


def check_reader(
    reader: Reader,
    formats: Choice,
    burn: Choice = None,
    *,
    schema: Any = None,
    root: str | None = None,
    dtypes: Choice = None,
    shape: Shapes = None,
    finite: bool = False,
    like: Any = None,
    edges: Choice = None,
    ordered: bool = False,
    refusal: Errors | Statuses | None = None,
    timeout: float = 10,
    examples: int = 100,
    files: int | None = None,
    seconds: float | None = None,
    jobs: int | None = None,
    seed: int = 0,
    save_to: str | os.PathLike[str] = ".",
    replay: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> int:
    """Checks all that a reader gives for valid and damaged files. Returns the number tried.

    A callable takes a file's bytes, and maps each name to an array or to `(dtype, shape, bytes)`;
    it refuses a file by raising `refusal`. A command gets the file's path as its last argument,
    and prints a JSON list of `{name, dtype, shape, hex}`; it refuses with the exit status
    `refusal`, by default 1 without a report of an uncaught error.

    A round has `examples` valid files, as many damaged ones, and a few of each dtype, edge and kind
    of damage. With `files` or `seconds`, rounds go on until that budget is spent. On a fault, the
    shrunk file is saved in the folder `save_to`, and AssertionError is raised. `replay` tries such
    a file again, or a folder of them, in place of new ones.
    """
    _require_count("examples", examples)
    _require_count("jobs", jobs)
    _require_seconds(timeout)
    jobs = jobs or (1 if callable(reader) else usable_cores())
    tell: Progress = progress or (lambda _stage, _done, _total: None)
    if replay is not None:
        with running(reader, refusal, timeout) as runner:
            return _replay(saved_paths(replay), runner, ordered, jobs, tell)

    aim = take_aim(
        schema=schema, root=root, dtypes=dtypes, shape=shape, finite=finite, like=like, edges=edges
    )
    stages = Stages(_releases_of(formats, burn, aim), aim, examples, seed)
    drawn, total = _within_budget(stages, files, seconds)
    expected_of, done = _expecting(aim), 0
    with running(reader, refusal, timeout) as runner:

        def judge(case: Case) -> str | None:
            expected = expected_of(case)
            return find_fault(runner.run(case.data, expected.format), expected, ordered)

        with closing(judge_all(drawn, lambda each: judge(each.case), jobs, runner.stop)) as judged:
            for last, fault in judged:  # noqa: B007
                if fault:
                    break
                tell("checking", done := done + 1, total)
            else:
                return done
        case, fault = smallest(last, fault, judge, lambda size: tell("shrinking", size, 0))
    expected = expected_of(case)
    try:
        path = save_case(Path(save_to), "failing", case.data, expected)
    except BurnstoreError as error:
        raise ReaderError(f"{printable(fault[:1000])}\nThe file was not saved: {error}") from None
    raise _failure(fault, case.data, expected, path, "saved as ")


def write_corpus(
    folder: str | os.PathLike[str],
    formats: Choice,
    burn: Choice = None,
    *,
    examples: int = 100,
    files: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **aims: Any,
) -> int:
    """Writes the files that `check_reader` would try, each with its expected result beside it.

    `aims` are the keywords of the strategy `files`. Returns the number of files.
    """
    _require_count("examples", examples)
    aim, done = take_aim(**aims), 0
    stages = Stages(_releases_of(formats, burn, aim), aim, examples, seed)
    drawn, total = _within_budget(stages, files, seconds)
    for done, (case, _, _) in enumerate(drawn, 1):
        word = "damaged" if isinstance(case, DamagedFile) else "valid"
        save_case(Path(folder), word, case.data, _expecting(aim)(case))
        if progress:
            progress("writing", done, total)
    return done
