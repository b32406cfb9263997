"""Comparing two folders file by file, whatever the files' endings. It needs no journal."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, partial

from ..core.errors import BurnstoreError
from ..locations.base import Location
from ..pipeline.crates import NearbyCrates
from ..pipeline.job import Job
from ..pipeline.naming import read_with_names
from ..pipeline.neighbours import Neighbours
from ..pipeline.parts import keys_of
from ..reports.diff import Tolerance, compare_files
from ..reports.folders import FilePair, FolderComparison
from ..training.recognition import ENDINGS, strip_ending, suggests_checkpoint
from .groups import map_on_cores
from .learners import with_logs
from .names import name_for_part, without_release
from .skips import Skips
from .triage import why_not_a_checkpoint, why_not_burns
from .walk import Found, Reach, find, with_shards

_STEP = 1 << 20


def _has_same_bytes(a: Found, b: Found) -> bool:
    if a.size != b.size or a.shards or b.shards:
        return False
    with closing(a.place.open()) as one, closing(b.place.open()) as other:
        return one.size == other.size and all(
            map(bytearray.__eq__, one.chunks(_STEP), other.chunks(_STEP))
        )


def _compare_bytes(a: Found, b: Found) -> FilePair:
    pair = FilePair(a.place.name, b.place.name, False, error=a.error or b.error)
    try:
        pair.same = not pair.error and _has_same_bytes(a, b)
    except BurnstoreError as error:
        pair.error = str(error)
    return pair


def _files_in(folder: Location) -> dict[str, Found]:
    found = with_logs(with_shards(find([folder], reach=Reach.FILES)), folder, Skips(()))
    return {each.relative: each for each in found if each.status or each.error}


def _compare_pair(tolerance: Tolerance, pair: tuple[Found, Found], job: Job) -> FilePair:
    a, b = (each.place for each in pair)
    try:
        found = compare_files(a, b, job, tolerance, compares_ids=True)
    except BurnstoreError as error:
        return FilePair(a.name, b.name, False, error=str(error))
    return FilePair(a.name, b.name, found.same, found)


def _lost(pair: tuple[Found, Found], cause: str) -> FilePair:
    a, b = (each.place.name for each in pair)
    error = BurnstoreError(cause, path=a, hint="Compare these two files alone")
    return FilePair(a, b, False, error=str(error))


class FolderPair:
    """Two folders, of which the second may be an upgrade of the first, or the very same."""

    def __init__(self, first: Location, second: Location, job: Job, tolerance: Tolerance) -> None:
        self._folders, self._is_one_folder = (first, second), first.key == second.key
        self._job = job.with_policy(crates=NearbyCrates(job.options.root))
        # With any tolerance, types may differ. That of 0 accepts only a cast that is exact.
        self._tolerance = Tolerance(atol=0) if tolerance == Tolerance() else tolerance
        self._ours, self._theirs = _files_in(first), _files_in(second)
        self._beside_old = {
            name: self._theirs[own] for own in self._theirs if (name := without_release(own))
        }
        self._paired: set[str] = set()
        self._is_checkpoint = cache(self._judge)
        self._compare_bytes = cache(_compare_bytes)
        self._compared: dict[tuple[Found, Found], FilePair] = {}

    def _judge(self, found: Found) -> bool:
        if found.error or (found.passed_over and not found.is_alias):
            return False
        if not suggests_checkpoint(found.place.basename) and why_not_burns(found.place):
            return False
        return not why_not_a_checkpoint(found.place, self._job)

    def compare(self) -> FolderComparison:
        result, lacking = FolderComparison(), []
        result.sources = self._folders[0].name, self._folders[1].name
        likely = list(filter(None, map(self._likely_pair, self._ours.values())))
        compare = partial(_compare_pair, self._tolerance)
        compared = map_on_cores(compare, likely, tuple, self._job, _lost)
        self._compared = dict(zip(likely, compared, strict=True))
        for found in self._ours.values():
            for pair in self._pairs_of(found):
                if isinstance(pair, FilePair):
                    result.files.append(pair)
                else:
                    lacking.append((found, pair))
        # A batch that converts only checkpoints has lost nothing by leaving the other files.
        has_others = any(
            name in self._ours and not (each.is_log or self._is_checkpoint(each))
            for name, each in self._theirs.items()
        )
        result.only_in_a = [name for found, name in lacking if self._is_needed(found, has_others)]
        if not self._is_one_folder:
            unpaired = (each for name, each in self._theirs.items() if name not in self._paired)
            result.only_in_b = [each.relative for each in unpaired if self._is_checkpoint(each)]
        if not (result.files or result.only_in_a or result.only_in_b):
            raise BurnstoreError("no checkpoint was found", hint="Check the paths")
        result.same = not (result.only_in_a or result.only_in_b) and all(
            pair.same for pair in result.files
        )
        return result

    def _likely_pair(self, found: Found) -> tuple[Found, Found] | None:
        """Foresees which checkpoints `_pairs_of` will compare, so that all cores can do that."""
        twin = None if self._is_one_folder else self._theirs.get(found.relative)
        if (twin and self._compare_bytes(found, twin).same) or not self._is_checkpoint(found):
            return None
        partner = self._partner_of(found) or twin
        return (found, partner) if partner else None

    def _partner_of(self, found: Found) -> Found | None:
        return next(filter(self._is_checkpoint, self._candidates(found)), None)

    def _is_needed(self, found: Found, has_others: bool) -> bool:
        """Whether it is a fault that a file has no partner."""
        if self._is_one_folder:
            is_old = not (found.relative.endswith(".bpk") or why_not_burns(found.place))
            return is_old and self._is_checkpoint(found)
        if found.is_alias and not self._folders[1].is_local:  # a URL holds no links
            return False
        return has_others or found.is_log or self._is_checkpoint(found)

    def _pairs_of(self, found: Found) -> Iterator[FilePair | str]:
        """Yields a pair for the file or for each of its parts, or else the name that has none."""
        twin = None if self._is_one_folder else self._theirs.get(found.relative)
        if twin:
            self._paired.add(twin.relative)
            pair = self._compare_bytes(found, twin)
            if pair.same or pair.error or not self._is_checkpoint(found):
                yield pair
                return
        if not self._is_checkpoint(found) or (self._is_one_folder and why_not_burns(found.place)):
            yield found.relative
            return
        partner = self._partner_of(found) or twin
        whole = self._compare(found, partner, None) if partner else None
        keys = [] if whole and whole.same else self._keys_of(found.place)
        if not keys:
            yield whole or found.relative
        stem = strip_ending(found.relative)
        for key in keys:
            names = (name_for_part(each, key, "bpk") for each in (found.relative, stem))
            partner = next(filter(None, map(self._theirs.get, names)), None)
            yield self._compare(found, partner, key) if partner else name_for_part(stem, key, "bpk")

    def _candidates(self, found: Found) -> Iterator[Found]:
        """Yields the files that a batch may have made of this one, the likeliest first."""
        name, stem = found.relative, strip_ending(found.relative)
        if name in self._beside_old and name not in self._paired:
            yield self._beside_old[name]
        if self._is_one_folder and name.endswith(".bpk"):
            return
        endings = (".bpk",) if self._is_one_folder else (".bpk", *ENDINGS)
        for each in (f"{name}.bpk", name, *(stem + end for end in endings), without_release(name)):
            if each and each in self._theirs and not (self._is_one_folder and each == name):
                yield self._theirs[each]

    def _keys_of(self, file: Location) -> list[str]:
        neighbours = Neighbours(file, crates=self._job.policy.crates)
        with (
            suppress(BurnstoreError),  # comparing it says what is wrong
            read_with_names(file, self._job, None, neighbours, needs_names=False) as whole,
        ):
            return keys_of(whole)
        return []

    def _compare(self, a: Found, b: Found, part: str | None) -> FilePair:
        self._paired.add(b.relative)
        if part is None and (a, b) in self._compared:
            return self._compared[a, b]
        return _compare_pair(self._tolerance, (a, b), self._job.with_policy(part=part))
