"""Verifying every checkpoint among files, globs and folders."""

from collections.abc import Iterable
from dataclasses import replace

from ..core.errors import BurnstoreError, NotACheckpointError
from ..pipeline.options import Options, Policy
from ..pipeline.schemas import with_schemas
from ..reports.verify import Verdict, verify_file
from ..streams.locations import locate
from .finding import Found, find, promises_checkpoint


def _verdict(found: Found, options: Options) -> Verdict:
    if found.error:
        return Verdict(found.path, "failed", error=found.error)
    if found.passed_over and not found.named:
        return Verdict(found.path, "ignored", notices=[found.passed_over])
    try:
        return verify_file(locate(found.path), options)
    except BurnstoreError as error:
        expected = found.named or promises_checkpoint(found.path)
        if isinstance(error, NotACheckpointError) and not expected:
            return Verdict(found.path, "ignored", notices=[error.cause])
        return Verdict(found.path, "failed", error=str(error))


def verify_many(paths: Iterable[str], options: Options) -> list[Verdict]:
    """A verdict on each file. Only one that the user named must be a checkpoint."""
    options = replace(with_schemas(options), policy=Policy(schema_must_fit=False))
    return [_verdict(found, options) for found in find(paths)]
