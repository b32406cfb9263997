"""From a checkpoint to a file."""

import io
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import BinaryIO

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import OptionError, SchemaError, blame, listing
from ..core.record import name_contents
from ..core.releases import DEFAULT_FOR_FLAT, DEFAULT_FOR_RECORDS, Release
from ..formats.catalogue import Format, Target, format_called, format_for
from ..formats.pieces import Piece, is_mostly_computed, pour
from ..streams.atomic import Replacement
from ..streams.gzip import GzipSink
from ..streams.sinks import BackgroundSink, FileSink, Sink, StreamSink
from ..streams.sources import PathLike, is_path, name_of
from ..streams.workers import Workers
from ..transforms import retargeting
from .changing import change_names, change_types
from .options import Options
from .reading import Job

Output = PathLike | BinaryIO


def choose_format(destination: Output, to: str | None, options: Options) -> Format:
    """Also refuses a release that has no such format, before any source is read."""
    if not is_path(destination) and (
        isinstance(destination, io.TextIOBase) or not hasattr(destination, "write")
    ):
        raise OptionError(
            f"a {type(destination).__name__} cannot take a checkpoint",
            hint='Give a path, or a file opened with "wb"',
        )
    if to is None and name_of(destination) == "<stream>":
        raise OptionError(
            "a stream has no name to tell the format", hint='Pass to="bpk" or another'
        )
    chosen = format_called(to) if to else format_for(name_of(destination))
    check_release(chosen, options.burn)
    return chosen


def check_release(chosen: Format, burn: Release | None) -> None:
    if burn and chosen.family == "record" and not burn.has_records:
        raise OptionError(f"Burn {burn} reads no .{chosen.name} records", hint="Write a .bpk")
    if burn and chosen.family == "burnpack" and not burn.has_burnpack:
        raise OptionError(f"Burn {burn} has no burnpack, which came in 0.19", hint="Write an .mpk")


def choose_target(checkpoint: Checkpoint, chosen: Format, burn: Release | None) -> Target:
    source_family = "record" if checkpoint.envelope else "burnpack"
    if burn:
        return Target(chosen, burn, named=True)
    if checkpoint.release and chosen.family == source_family:
        return Target(chosen, checkpoint.release, keeps_layout=True)
    return Target(chosen, DEFAULT_FOR_RECORDS if chosen.family == "record" else DEFAULT_FOR_FLAT)


def prepare(checkpoint: Checkpoint, target: Target, job: Job) -> Checkpoint:
    """Applies the options, and whatever else the target needs."""
    options, family = job.options, target.format.family
    if checkpoint.positional and target.format.module != "bincode":
        raise SchemaError(
            f"a bincode record holds no names, and Burn loads a .{target.format.name} by name",
            hint="Pass --schema with the model's Rust source, or with another checkpoint of it",
        )
    if checkpoint.record and family != "record":
        _notice_lost_strings(checkpoint)
    changes_layout = options.from_pytorch or options.to_pytorch
    if checkpoint.metadata.get("format") == "pt" and family != "foreign" and not changes_layout:
        checkpoint.notices.add(
            "these weights keep PyTorch's names and layout; pass --from-pytorch to get Burn's"
        )
    if checkpoint.kind != "model":
        from .training import for_training

        checkpoint, job = for_training(checkpoint, target, job)
    checkpoint, schemas = change_names(checkpoint, job)
    if family == "record":
        checkpoint = retargeting.with_record_tree(checkpoint, target, schemas, options.limits)
        return retargeting.with_envelope(change_types(checkpoint, job), target)
    checkpoint = change_types(checkpoint, job)
    if family == "burnpack" and checkpoint.envelope and not (options.dtype or options.half):
        _notice_half_precision(checkpoint, target)
    if family == "burnpack" or (options.burn and not options.to_pytorch):
        checkpoint = retargeting.for_store(checkpoint, target, schemas, options.limits)
    return replace(checkpoint, record=None)


def _notice_lost_strings(checkpoint: Checkpoint) -> None:
    if checkpoint.record and checkpoint.kind == "other":
        values = name_contents(checkpoint.record.item).values
        if strings := [name for name, value in values if isinstance(value, str)]:
            checkpoint.notices.add(f"only a record can hold the strings {listing(strings)}")


def _notice_half_precision(checkpoint: Checkpoint, target: Target) -> None:
    if target.release.minor >= 20 and any(t.dtype is DType.F16 for t in checkpoint.values()):
        checkpoint.notices.add(
            f"this record is half precision, and Burn {target.release} will load the burnpack as"
            " f16 where a recorder would have widened it; pass --dtype f32 to widen it now"
        )


def _pour(
    checkpoint: Checkpoint, pieces: list[Piece], target: Target, sink: Sink, job: Job
) -> None:
    if target.format.gzipped:
        with Workers[bytes](job.threads, backlog=job.threads + 1) as workers:
            compressing = GzipSink(sink, workers, job.options.gzip_level)
            pour(pieces, compressing, checkpoint.notices, job.progress)
            compressing.finish()
    elif job.threads and isinstance(sink, FileSink) and is_mostly_computed(pieces):
        with Workers[None](1, backlog=4) as writer:
            background = BackgroundSink(sink, writer)
            pour(pieces, background, checkpoint.notices, job.progress)
            background.finish()
    else:
        pour(pieces, sink, checkpoint.notices, job.progress)
    sink.flush()
    checkpoint.require_unchanged()


def write(
    checkpoint: Checkpoint,
    destination: Output,
    target: Target,
    job: Job,
    before_commit: Callable[[os.stat_result], None] | None = None,
) -> int:
    """Writes a prepared checkpoint, and returns the size of the result.

    `before_commit` sees the finished file just before it takes its name.
    """
    options, name = job.options, name_of(destination)
    with blame(checkpoint.path), ExitStack() as stack:
        pieces = target.format.codec.write(checkpoint, target)
        if options.dry_run:
            return 0
        if not is_path(destination):
            if options.verify:
                raise OptionError("a stream cannot be read back", hint="Drop verify=True")
            sink = StreamSink(destination, name)
            _pour(checkpoint, pieces, target, sink, job)
            return sink.size
        replacement = stack.enter_context(Replacement(name, options.overwrite, options.sync))
        _pour(checkpoint, pieces, target, replacement.sink, job)
        if options.verify:
            from .verification import verify_output

            written = replacement.read_back()
            stack.callback(written.close)
            verify_output(checkpoint, written, target, job)
        if before_commit:
            before_commit(replacement.status())
        replacement.commit()
        return replacement.sink.size
