"""The two ways into the pipeline. They own the order of steps, blame, closing and notices."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Origin, Target
from ..core.errors import blame, printable
from ..core.notices import worded
from ..formats.registry import for_release, target_for, write_format
from ..locations.base import Location
from .advice import address_notices, advise, advise_export
from .closures import computed_once
from .index import borrow, collector_paused, read_index
from .options import Options
from .output import commit, fill
from .pickling import make_picklable
from .quantizing import QuantizeSummary, summarise_quantizing
from .schemas import with_schemas
from .steps import run_steps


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
    quantized: QuantizeSummary | None = None

    def __post_init__(self) -> None:
        self.notices[:] = map(worded, self.notices)


@contextmanager
def read(
    source: Location,
    options: Options,
    require: Callable[[Checkpoint], None] | None = None,
    keep_open: bool = False,
) -> Iterator[Checkpoint]:
    """Gives the source with the options applied and no tensor read, and closes it afterwards.

    `require` may refuse the file before anything is changed. With `keep_open` it is closed only
    after an error, and its later notices reach the listener.
    """
    options = with_schemas(options)
    with ExitStack() as files:
        checkpoint = _open(source, options, files)
        if keep_open:
            make_picklable(checkpoint, source, options)
        with blame(checkpoint.origin.name):
            if require:
                require(checkpoint)
            checkpoint = _for_showing(run_steps(checkpoint, options), options)
            yield checkpoint
        if options.listener:
            checkpoint.notices.deliver(options.listener)
        if keep_open:
            checkpoint.notices.listener = options.listener
            files.pop_all()


def write(source: Location | Checkpoint, destination: Location, options: Options) -> Report:
    """Writes the source, with the options applied, whole or not at all."""
    started = time.perf_counter()
    target = for_release(_target_at(destination, options), options.burn)
    is_binary = target.gzipped or target.format is not Format.JSON
    spool_folder = destination.check_writable(options.overwrite, options.verify, is_binary)
    options, written = with_schemas(options), 0
    with ExitStack() as files:
        checkpoint = _open(source, options, files, spool_folder)
        origin = checkpoint.origin
        with blame(origin.name if origin.sources else destination.name):
            # `like` is never read again, and may be the very file that is about to be replaced.
            with ExitStack() as briefly:
                like = None if options.like is None else _open(options.like, options, briefly)
            target = _keep_release(target, (checkpoint if like is None else like).origin)
            advise_export(checkpoint, target, options)
            checkpoint = computed_once(checkpoint, target, options, spool_folder, files)
            with collector_paused:
                checkpoint = run_steps(checkpoint, options, target, like)
                pieces = write_format(checkpoint, target)
            advise(checkpoint, pieces, target, options)
            if not options.dry_run:
                with destination.create(options.overwrite, options.sync, options.verify) as draft:
                    written = fill(draft, pieces, checkpoint, target, options, spool_folder)
                    files.close()  # Windows cannot replace a file that is open
                    commit(draft, checkpoint.notices)
    notices = list(checkpoint.notices)
    if options.listener:
        checkpoint.notices.deliver(options.listener)
    return Report(
        origin.name,
        destination.name,
        "planned" if options.dry_run else "converted",
        len(checkpoint),
        origin.size,
        written,
        time.perf_counter() - started,
        notices,
        plan=_describe_plan(checkpoint, target, options),
        quantized=summarise_quantizing(checkpoint, options, target.release),
    )


def _target_at(destination: Location, options: Options) -> Target:
    target = options.to or target_for(destination)
    return replace(target, gzipped=False) if destination.gzips else target


def _open(
    source: Location | Checkpoint,
    options: Options,
    files: ExitStack,
    spool_folder: str | None = None,
) -> Checkpoint:
    """A caller's checkpoint stays the caller's to close."""
    if isinstance(source, Checkpoint):
        checkpoint = borrow(source)
    else:
        checkpoint = read_index(source, options, spool_folder)
        files.callback(checkpoint.origin.close)  # not the checkpoint, so its index can be freed
    address_notices(checkpoint, options)
    return checkpoint


def _keep_release(target: Target, origin: Origin) -> Target:
    """Unless told otherwise, a record stays a record of its release, and a burnpack likewise."""
    alike = origin.format and (
        origin.format is target.format or origin.format.is_record & target.format.is_record
    )
    if alike and origin.release and not (target.named or target.precision):
        return replace(target, release=origin.release, keeps_release=True)
    return target


def _for_showing(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Fills `metadata` with what a file of these tensors would say, for a user to see."""
    if options.to_pytorch or checkpoint.origin.format is Format.PT:
        mark = {"format": "pt"} if checkpoint.orientation is Orientation.PYTORCH else {}
        return replace(checkpoint, metadata=checkpoint.metadata | mark)
    envelope = checkpoint.origin.envelope
    return replace(checkpoint, metadata=dict(envelope)) if envelope else checkpoint


def _describe_plan(checkpoint: Checkpoint, target: Target, options: Options) -> list[str]:
    if not options.dry_run:
        return [printable(line) for line in checkpoint.notices.reasons if options.match]
    release = f" for Burn {target.release}" if target.format.is_burns else ""
    lines = [*checkpoint.notices.reasons, f"would write {target.label}{release}:"]
    lines += (f"  {name}  {each.dtype}  {list(each.shape)}" for name, each in checkpoint.items())
    lines += (f"  {name}  = {value}" for name, value in checkpoint.scalars.items())
    return [printable(line) for line in lines]
