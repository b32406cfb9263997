"""Sharing many files among this machine's cores. Small ones go to a worker in groups."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..locations.base import Address, Location
from ..pipeline.job import Job
from ..streams.sources import Progress
from ..streams.system import is_safe_to_fork, most_open_files, usable_cores
from .walk import Found

Item = TypeVar("Item")
Result = TypeVar("Result")
_LARGEST_MEMBER = 1 << 20
_MOST_BYTES = 32 << 20
_MOST_MEMBERS = 128
_GROUPS_FOR_A_WORKER = 4  # so that the workers end at about the same time
# What opening a file and starting a worker cost, in the bytes that are read in that time.
_WEIGHT_OF_A_FILE, _WEIGHT_OF_A_FORK, _WEIGHT_OF_A_START = 2 << 20, 64 << 20, 512 << 20


def most_in_group(count: int, jobs: int) -> int:
    # Each member's output stays open until the group is committed.
    return min(_MOST_MEMBERS, most_open_files() // 4, count // (_GROUPS_FOR_A_WORKER * jobs))


def form_groups(
    items: Sequence[Item], size_of: Callable[[Item], int | None], most: int
) -> list[list[Item]]:
    """Joins up to `most` neighbouring small items. One whose size is None stays by itself."""
    groups: list[list[Item]] = []
    room = -1
    for item in items:
        size = size_of(item)
        if size is None or size > _LARGEST_MEMBER:
            groups.append([item])
            room = -1
        elif size <= room and len(groups[-1]) < most:
            groups[-1].append(item)
            room -= size
        else:
            groups.append([item])
            room = _MOST_BYTES - size
    return groups


def map_on_cores(
    function: Callable[[Item, Job], Result],
    items: Sequence[Item],
    files_of: Callable[[Item], Sequence[Found]],
    job: Job,
    lost: Callable[[Item, str], Result],
) -> list[Result]:
    """Calls a function that only reads for each item: in workers, if those repay their start."""
    sizes = {id(item): sum(each.size for each in files_of(item)) for item in items}
    weight, jobs = sum(sizes.values()) + _WEIGHT_OF_A_FILE * len(items), usable_cores()
    start = _WEIGHT_OF_A_FORK if is_safe_to_fork() else _WEIGHT_OF_A_START
    jobs = min(jobs, len(items), weight // start)
    places = (each.place for item in items for each in files_of(item))
    # No other process could reach such a file, or the listener.
    if jobs < 2 or job.policy.listener or not all(map(_is_shared, places)):
        return [function(item, job) for item in items]
    from .processes import run_in_workers

    largest_first = sorted(items, key=lambda item: -sizes[id(item)])
    groups = form_groups(
        largest_first, lambda item: sizes[id(item)], most_in_group(len(items), jobs)
    )
    work = partial(_call_each, function, replace(job, progress=None))
    results, done, total = {}, 0, sum(sizes.values())
    with closing(run_in_workers(work, groups, lost, jobs)) as events:
        for item, result in events:
            assert not isinstance(result, float)
            results[id(item)], done = result, done + sizes[id(item)]
            if job.progress:
                job.progress("reading", done, total)
    return [results[id(item)] for item in items]


def _is_shared(place: Location) -> bool:
    return isinstance(place, Address) and not place.is_in_memory


def _call_each(
    function: Callable[[Item, Job], Result], job: Job, group: Sequence[Item], _: Progress | None
) -> Iterator[list[Result]]:
    yield [function(item, job) for item in group]
