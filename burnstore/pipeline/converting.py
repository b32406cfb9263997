"""One file to another, from end to end."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..core.checkpoint import Checkpoint
from ..core.errors import blame, printable
from ..formats.catalogue import Target
from ..streams.atomic import check_destination, existing_folder
from ..streams.sources import Input, Progress, is_path, name_of
from .options import Options
from .reading import Job, read
from .writing import Output, choose_format, choose_target, prepare, write


@dataclass(frozen=True)
class Report:
    """What became of one source.

    `status` is "converted", or "planned" after a dry run, whose `plan` says what would be
    written. A batch adds "done" (by an earlier run), "ignored" (no checkpoint) and "failed".
    """

    source: str
    destination: str | None
    status: str
    tensors: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    seconds: float = 0.0
    notices: list[str] = field(default_factory=list)
    error: str | None = None
    plan: list[str] = field(default_factory=list, repr=False)


def _plan(checkpoint: Checkpoint, target: Target) -> list[str]:
    release = "" if target.format.family == "foreign" else f" for Burn {target.release}"
    lines = [*checkpoint.decisions, f"would write {target.format.name}{release}:"]
    lines += (f"  {name}  {each.dtype}  {list(each.shape)}" for name, each in checkpoint.items())
    lines += (f"  {name}  = {value}" for name, value in checkpoint.scalars.items())
    return [printable(line) for line in lines]


def convert_file(
    source: Input,
    destination: Output,
    options: Options,
    to: str | None = None,
    progress: Progress | None = None,
    before_commit: Callable[[os.stat_result], None] | None = None,
) -> Report:
    started = time.perf_counter()
    chosen = choose_format(destination, to, options)
    job = Job(options, progress)
    if is_path(destination):
        check_destination(name_of(destination), options.overwrite)
        # The temporary folder may be RAM.
        job.spool_folder = existing_folder(name_of(destination))
    checkpoint = read(source, job)
    # Only the files are held on to, so that the source's index is freed before writing.
    with Checkpoint({}, resources=checkpoint.resources), blame(checkpoint.path):
        target = choose_target(checkpoint, chosen, options.burn)
        path, size = checkpoint.path, checkpoint.size
        checkpoint = prepare(checkpoint, target, job)
        written = write(checkpoint, destination, target, job, before_commit)
    return Report(
        path,
        name_of(destination),
        "planned" if options.dry_run else "converted",
        len(checkpoint),
        size,
        written,
        time.perf_counter() - started,
        list(checkpoint.notices),
        plan=_plan(checkpoint, target) if options.dry_run else [],
    )
