"""Pouring a writer's pieces into an output, and reading it back."""

from contextlib import closing

from .._codec import weigh
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..formats.pieces import Piece, is_mostly_computed, pour
from ..locations.base import Draft, Opened
from ..locations.preloaded import in_memory_if_small
from ..streams.direct import past_the_cache
from ..streams.gzip import GzipSink
from ..streams.sinks import BackgroundSink, FileSink, Sink
from ..streams.workers import Workers
from .job import Job


def fill(
    draft: Draft,
    pieces: list[Piece],
    checkpoint: Checkpoint,
    target: Target,
    job: Job,
    spool_folder: str | None,
) -> int:
    """Writes every byte, checks them if asked, and returns how many there are."""
    sink, threads, options = draft.sink, job.threads, job.options
    if target.gzipped:
        with Workers[bytes](threads, backlog=threads + 1) as workers:
            compressing = GzipSink(sink, workers, options.gzip_level)
            pour(pieces, compressing, job.progress)
            compressing.finish()
    elif threads and options.quantize:
        from ..quantization.codes import Run, shared_out

        with Workers[list[Run]](threads, backlog=2 * threads) as coders:
            pour(shared_out(pieces, coders), sink, job.progress)
    else:
        _pour_plainly(pieces, sink, job)
    sink.flush()
    if options.verify:
        from .readback import verify_output

        with closing(draft.read_back()) as written:
            verify_output(
                checkpoint, Opened(in_memory_if_small(written)), target, job, spool_folder
            )
    checkpoint.require_unchanged()
    return sink.size


def _pour_plainly(pieces: list[Piece], sink: Sink, job: Job) -> None:
    size = weigh(pieces)
    is_shared = job.threads and isinstance(sink, FileSink)
    # Reading an output back from the disk costs more than passing the cache saves.
    with past_the_cache(sink, 0 if job.options.verify else size) as direct:
        if is_shared and not direct and is_mostly_computed(pieces, size):
            with Workers[None](1, backlog=4) as writer:
                background = BackgroundSink(sink, writer)
                pour(pieces, background, job.progress)
                background.finish()
        else:
            pour(pieces, direct or sink, job.progress)
