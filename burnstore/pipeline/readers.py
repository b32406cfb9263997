"""Which release of Burn an output is for, where the user named none."""

from dataclasses import replace

from ..checkpoint.facts import Format, Origin, Target
from ..core.errors import unanswered
from ..core.messages import Message, Use
from ..core.notices import Notices
from ..core.questions import Question
from ..releases import OLDEST_WRITTEN, Release, minor_of
from .job import Job


def settle_reader(target: Target, origin: Origin, job: Job, notices: Notices) -> Target:
    """Follows the schema's Cargo.toml. Failing that, a record or a burnpack keeps its release."""
    if job.policy.upgrades and is_later(origin, target.release):
        assert origin.release
        if job.options.burn:
            notice = Message(
                "this file stays at Burn {}, because an upgrade never converts to an older"
                " release. To upgrade the other files as far, pass {burn}",
                str(origin.release),
                burn=str(origin.release),
            )
            notices.add(notice)
        return replace(target, release=origin.release)
    if target.named or target.precision:
        return target
    is_flat_batch = job.policy.in_batch and not target.format.is_record
    if is_flat_batch and origin.release and not is_later(origin, target.release):
        return target  # a batch brings all of Burn's earlier files to one release
    is_alike = origin.format and (
        origin.format is target.format or origin.format.is_record & target.format.is_record
    )
    own = origin.release if is_alike else None
    asked = _release_of_crate(target, origin, job)
    if asked and not (own and own.minor == asked.minor):
        if asked.minor < OLDEST_WRITTEN.minor:
            text = (
                f"The schema's Cargo.toml asks for Burn {asked}, and burnstore writes for"
                f" {OLDEST_WRITTEN} or later. Which release will read the output?"
            )
            answers = Use(burn=str(OLDEST_WRITTEN)), Use(burn=str(target.release))
            raise unanswered([Question("burn", text, answers)])
        return replace(target, release=asked, named=True)
    return replace(target, release=own, keeps_release=True) if own else target


def is_later(origin: Origin, release: Release) -> bool:
    """Whether a file says that a later release wrote it. An unstamped release is a guess."""
    is_stamped = minor_of(origin.stamp) is not None
    return is_stamped and origin.release is not None and origin.release.minor > release.minor


def _release_of_crate(target: Target, origin: Origin, job: Job) -> Release | None:
    """Returns the release that the schema's crate uses, if that crate will load the output."""
    asked = job.schemas[0].written_for if job.schemas else None
    if asked is None or job.options.to_pytorch:
        return None
    if target.format.is_record:
        return asked if asked.has_records else None
    # Whoever turns a record into a burnpack is leaving the crate's release behind.
    is_upgrade = origin.envelope is not None and asked.has_records
    is_readable = target.format is Format.BURNPACK and asked.has_burnpack
    return asked if is_readable and not is_upgrade else None
