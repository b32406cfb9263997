"""Verifying every checkpoint among files, globs and folders."""

from collections.abc import Iterable
from dataclasses import replace

from ..core.errors import BurnstoreError, NotACheckpointError
from ..pipeline.options import Options
from ..pipeline.reading import Job
from ..pipeline.verification import Verdict, verify_file
from ..streams.sources import Progress
from .finding import Found, find, promises_checkpoint


def _verdict(found: Found, options: Options, progress: Progress | None) -> Verdict:
    if found.error:
        return Verdict(found.path, "failed", error=found.error)
    if found.passed_over and not found.named:
        return Verdict(found.path, "ignored", notices=[found.passed_over])
    try:
        return verify_file(found.path, options, progress)
    except BurnstoreError as error:
        expected = found.named or promises_checkpoint(found.path)
        if isinstance(error, NotACheckpointError) and not expected:
            return Verdict(found.path, "ignored", notices=[error.cause])
        return Verdict(found.path, "failed", error=str(error))


def verify_many(paths: Iterable[str], options: Options, progress: Progress | None) -> list[Verdict]:
    """A file that is named must be a checkpoint; one that is found may be anything."""
    options = replace(options, schema=tuple(Job(options).schemas) or None, root=None)
    return [_verdict(found, options, progress) for found in find(paths)]
