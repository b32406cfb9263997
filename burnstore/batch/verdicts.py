"""Verifying every checkpoint among files, globs and folders."""

from collections.abc import Collection, Iterable

from ..core.errors import BurnstoreError, NotACheckpointError
from ..pipeline.job import Job
from ..reports.verify import Verdict, verify_file
from ..training.recognition import is_trainers_state, kind_named
from .triage import NO_WEIGHTS, excuse, is_pytorchs
from .walk import Found, find


def _read(found: Found, beside: Collection[str], job: Job) -> Verdict | str:
    """The verdict on a checkpoint, or else why the file is passed over."""
    file = found.place
    if found.passed_over and (found.is_alias or not found.named):
        return found.passed_over
    # An optimizer holds no weights either, but a run is lost with it.
    is_wanted = found.named or kind_named(file.basename) == "optimizer"
    if not is_wanted and is_trainers_state(file.basename, beside) and is_pytorchs(file):
        return NO_WEIGHTS
    try:
        return verify_file(file, job)
    except NotACheckpointError as error:
        if found.named:
            raise
        return excuse(file, error)


def _verdict(found: Found, beside: Collection[str], job: Job) -> Verdict:
    name = found.place.name
    if found.error:
        return Verdict(name, "failed", error=found.error)
    try:
        result = _read(found, beside, job)
    except BurnstoreError as error:
        return Verdict(name, "failed", error=str(error))
    return Verdict(name, "ignored", notices=[result]) if isinstance(result, str) else result


def verify_many(paths: Iterable[object], job: Job) -> list[Verdict]:
    """A verdict on each file. Only one that is named, or named like one, must be a checkpoint."""
    job = job.with_policy(schema_must_fit=False)
    found = find(job.locate(path).remembering() for path in paths)
    names: dict[str, set[str]] = {}
    for each in found:
        names.setdefault(each.place.parent().name, set()).add(each.place.basename)
    return [_verdict(each, names[each.place.parent().name], job) for each in found]
