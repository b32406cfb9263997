"""One call that puts a reader through valid and damaged files."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from ..checkpoint.facts import TARGETS
from ..core.dtypes import DType
from ..core.errors import OptionError
from ..core.messages import printable
from ..releases import Release
from ._aim import Aim, take_aim
from ._damage import DamagedFile, damaged_by
from ._edges import ORDINARY, Edge
from ._files import File, Releases, aimed_files, holds, releases_to_write
from ._tensors import Choice, Shapes, chosen
from ._verdicts import Errors, Run, find_fault, run_callable, run_command

Case = File | DamagedFile
_SHRINKING_SECONDS = 30
_ENOUGH_FOR_EXTREMES = Edge("side", 24)


def _stages(
    releases: Releases, aim: Aim, examples: int
) -> Iterator[tuple[st.SearchStrategy[Case], int]]:
    """Strategies, each with its number of examples. No dtype and no edge is left to chance."""
    ordinary, few = aimed_files(releases, aim, ORDINARY), max(examples // 50, 1)
    yield ordinary, examples
    for label, wanted in releases.items():
        target, dtypes = TARGETS[label], dict[DType, Release]()
        edges: dict[Edge, Releases] = {}
        for release in wanted:
            held = aim.dtypes_in(target.format, release)
            dtypes |= {each: release for each in held if each not in dtypes}
            for edge in aim.edges(target, release):
                edges.setdefault(edge, {label: []})[label].append(release)
        if aim.like is None and not aim.schemas:
            for dtype, release in dtypes.items():
                narrow = replace(aim, dtypes=(dtype,))
                if holds(target.format, release, narrow):
                    fits = _ENOUGH_FOR_EXTREMES in narrow.edges(target, release)
                    edge = _ENOUGH_FOR_EXTREMES if fits else ORDINARY
                    yield aimed_files({label: [release]}, narrow, edge), few
        for edge, having in edges.items():
            yield aimed_files(having, aim, edge), few
    yield damaged_by(ordinary, ("side",)), max(examples // 4, 1)
    yield damaged_by(ordinary), examples


class _Search:
    """Looks for a file that the reader gets wrong, and then for a smaller one."""

    def __init__(self, run: Run, ordered: bool) -> None:
        self.run, self.ordered, self.count = run, ordered, 0
        self.faults: dict[bytes, str] = {}
        self.deadline = float("inf")

    def fails(self, case: Case) -> bool:
        # A fault is remembered, so that one which does not repeat is still reported.
        if case.data not in self.faults and time.monotonic() < self.deadline:
            self.count += 1
            if fault := find_fault(case, self.run, self.ordered):
                self.faults[case.data] = fault
                self.deadline = min(self.deadline, time.monotonic() + _SHRINKING_SECONDS)
        return case.data in self.faults

    def smallest(self, cases: st.SearchStrategy[Case], examples: int, seed: int) -> Case | None:
        limits = settings(
            max_examples=examples,
            phases=(Phase.generate, Phase.shrink),
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(HealthCheck),
        )
        try:
            return find(cases, self.fails, settings=limits, random=Random(seed))
        except NoSuchExample:
            return None


def _report(case: Case, fault: str, folder: Path) -> str:
    file = case.original if isinstance(case, DamagedFile) else case
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"failing-{sha256(case.data).hexdigest()[:8]}.{file.format}"
    path.write_bytes(case.data)
    facts = [f"{len(case.data):,} bytes", f"Burn {file.burn}"]
    facts += [f"edge: {file.edge}"] if file.edge else []
    facts += case.damage if isinstance(case, DamagedFile) else ()
    return f"{printable(fault[:1000])}\nThe file is saved as {path} ({', '.join(facts)})"


def check_reader(
    reader: Callable[[bytes], Any] | Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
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
    ordered: bool = True,
    refusal: Errors = Exception,
    timeout: float = 10,
    examples: int = 100,
    seed: int = 0,
    save_to: str | os.PathLike[str] = ".",
) -> int:
    """Checks a reader's names, order, dtypes, shapes and bits. Returns the number of files tried.

    A callable takes a file's bytes, and maps each name to an array or to `(dtype, shape, bytes)`;
    it refuses a file by raising `refusal`. A command gets the file's path as its last argument,
    and prints a JSON list of `{name, dtype, shape, hex}`; it refuses with exit status 1.

    The files are those of `files`: `examples` valid ones, a few of each dtype and each edge, and
    `examples` damaged ones. Unless named, quantized tensors and older releases are left out.
    On a fault, the shrunk file is saved in the folder `save_to`, and AssertionError is raised.
    """
    aim = take_aim(
        schema=schema, root=root, dtypes=dtypes, shape=shape, finite=finite, like=like, edges=edges
    )
    if type(examples) is not int or examples < 1:
        raise OptionError(f"cannot try {examples!r} examples", hint="Give a whole number from 1")
    releases = Releases()
    for label in chosen(formats, TARGETS, "format"):
        if not (TARGETS[label].format.has_names or aim.schemas or aim.like is not None):
            raise OptionError(
                "a bincode record holds no names, so a reader can know only one model",
                hint="Pass that model as `schema`",
            )
        releases |= releases_to_write(label, burn or str(TARGETS[label].release), aim)
    with TemporaryDirectory() as scratch:
        if callable(reader):
            run = run_callable(reader, refusal)
        else:
            words = [reader] if isinstance(reader, str | os.PathLike) else reader
            run = run_command([os.fspath(word) for word in words], Path(scratch), timeout)
        search, seeds = _Search(run, ordered), Random(seed)
        for cases, count in _stages(releases, aim, examples):
            if case := search.smallest(cases, count, seeds.getrandbits(64)):
                raise AssertionError(_report(case, search.faults[case.data], Path(save_to)))
    return search.count
