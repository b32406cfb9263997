"""Options that did nothing. A mistyped glob would ship the tensor that it was to withhold."""

from collections.abc import Iterable

from ..core.errors import ConversionError
from ..core.messages import join_messages
from ..core.notices import Notices
from .job import Job


def idle_options_error(reasons: Iterable[str]) -> ConversionError:
    return ConversionError(join_messages("; ", reasons), hint="Correct the option, or drop it")


def refuse_idle_options(notices: Notices, job: Job) -> None:
    """Stops a single conversion. A batch has asked this of all its files together."""
    if notices.idle and not job.policy.in_batch:
        raise idle_options_error(notices.idle.values())
    notices.idle.clear()
