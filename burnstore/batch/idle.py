"""Refusing a batch in which a glob or a rename matches nothing in any file."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..core.errors import BurnstoreError, NotACheckpointError
from ..core.messages import Message
from ..locations.base import Location
from ..pipeline.idle import idle_options_error
from ..pipeline.job import Job
from ..pipeline.outcome import Report
from ..training.recognition import kind_named
from .tasks import Task


def require_used_options(
    steps: Sequence[Task | Report], idle_skips: Collection[str], job: Job
) -> None:
    """Reads headers until each option has matched, which as a rule takes only the first model."""
    if idle_skips:
        raise idle_options_error(
            Message("{skip} matches no file", skip=each) for each in idle_skips
        )
    options = job.options
    if not (options.selection or options.rename or options.keep):
        return
    # The run that made such an output has checked, and may have replaced the file that matched.
    if any(isinstance(step, Report) and step.status == "done" for step in steps):
        return
    sources = [step.source for step in steps if isinstance(step, Task) and step.output]
    if idle := _idle_in_all(sources, replace(job, progress=None)):
        raise idle_options_error(idle.values())


def _idle_in_all(sources: list[Location], job: Job) -> dict[str, str] | None:
    """Returns what there is to say of each option that matches in none of the models."""
    from ..pipeline.doors import read
    from ..training.optimizers import is_state

    idle: dict[str, str] | None = None
    for source in sorted(sources, key=lambda each: kind_named(each.basename) is not None):
        try:
            with read(source, job.with_policy(reads_in_order=True)) as checkpoint:
                if is_state(checkpoint):  # which these options do not reach
                    continue
                found = checkpoint.notices.idle
        except NotACheckpointError:
            continue
        except BurnstoreError:  # it may be the one that matches, and it will fail the batch itself
            return None
        idle = found if idle is None else {key: idle[key] for key in idle if key in found}
        if not idle:
            return None
    return idle
