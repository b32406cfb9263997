"""Pouring a writer's pieces into an output, reading it back, and giving it its name."""

from contextlib import closing

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..core.notices import Notices
from ..formats.pieces import Piece, is_mostly_computed, pour
from ..locations.base import Draft, Opened
from ..streams.gzip import GzipSink
from ..streams.sinks import BackgroundSink, FileSink, Sink
from ..streams.workers import Workers
from .options import Options


def fill(
    draft: Draft | Sink,
    pieces: list[Piece],
    checkpoint: Checkpoint,
    target: Target,
    options: Options,
    spool_folder: str | None,
) -> int:
    """Writes every byte, checks them if asked, and returns how many there are."""
    sink, threads = draft if isinstance(draft, Sink) else draft.sink, options.threads
    if target.gzipped:
        with Workers[bytes](threads, backlog=threads + 1) as workers:
            compressing = GzipSink(sink, workers, options.gzip_level)
            pour(pieces, compressing, checkpoint.notices, options.progress)
            compressing.finish()
    elif threads and options.quantize:
        from ..quantization.codes import Run, shared_out

        with Workers[list[Run]](threads, backlog=2 * threads) as coders:
            pour(shared_out(pieces, coders), sink, checkpoint.notices, options.progress)
    elif threads and isinstance(sink, FileSink) and is_mostly_computed(pieces):
        with Workers[None](1, backlog=4) as writer:
            background = BackgroundSink(sink, writer)
            pour(pieces, background, checkpoint.notices, options.progress)
            background.finish()
    else:
        pour(pieces, sink, checkpoint.notices, options.progress)
    sink.flush()
    if options.verify and not isinstance(draft, Sink):
        from .readback import verify_output

        with closing(draft.read_back()) as written:
            verify_output(checkpoint, Opened(written), target, options, spool_folder)
    checkpoint.require_unchanged()
    return sink.size


def commit(draft: Draft | Sink, notices: Notices) -> None:
    if not isinstance(draft, Sink):
        for notice in draft.commit():
            notices.add(notice)
