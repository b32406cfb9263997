"""From a location to a checkpoint as its file has it."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Origin
from ..core.collector import collector_paused
from ..core.errors import BurnstoreError, blame
from ..core.notices import Notices
from ..formats.detection import HEAD, detect, is_safetensors
from ..formats.envelope import history_in
from ..formats.registry import read_format
from ..formats.request import Request
from ..locations.base import Location
from ..pytorch.orientation import orientation_of
from ..streams import gzip
from ..streams.rerun import Rerun, Visited
from ..streams.sources import Source, spool
from ..training.recognition import kind_named
from .job import Job
from .neighbours import Neighbours

_SMALLEST_VISITED = 12 << 20


def read_index(
    location: Location,
    job: Job,
    spool_folder: str | None = None,
    neighbours: Neighbours | None = None,
) -> Checkpoint:
    """Lists what is at the location, and reads no tensor. The caller closes the checkpoint."""
    options, named_kind = job.options, kind_named(location.basename)
    if options.lr_schedule and not job.policy.in_batch:
        named_kind = "scheduler"
    request = Request(
        location,
        job.limits,
        job.schemas,
        options.source_burn,
        options.key,
        spool_folder,
        named_kind,
        notices=Notices(accepted=options.accept),
    )
    try:
        with blame(location.name), collector_paused:
            checkpoint = _read_any(request, job, neighbours or Neighbours(location))
    except BaseException:
        Origin(sources=request.sources).close()
        raise
    origin = replace(
        checkpoint.origin, name=location.name, location=location, sources=request.sources
    )
    orientation, history = checkpoint.orientation, checkpoint.history
    if origin.envelope and not origin.positional:
        history = history_in(origin.envelope, checkpoint.tensors)
    if origin.voucher and not (history or origin.positional):
        orientation = orientation_of(checkpoint.tensors, origin.voucher)
    return replace(
        checkpoint, origin=origin, orientation=orientation, history=history, notices=request.notices
    )


def _read_any(request: Request, job: Job, neighbours: Neighbours) -> Checkpoint:
    if request.location.is_folder() and (folder := request.location.folder()):
        from ..formats.shards import read_folder

        if isinstance(named := neighbours.config.get("transformers_weights"), str):
            request.weights_file = named
        return read_folder(folder, request)
    stored = request.keep(request.location.open(request.spool_folder))
    head = bytes(stored.read(0, HEAD))
    if gzipped := head.startswith(gzip.MAGIC) and not is_safetensors(head):
        format, checkpoint = _read_gzipped(stored, request, job)
    else:
        format = detect(head)
        checkpoint = read_format(format, stored, request)
    own = checkpoint.origin
    origin = replace(
        own, format=own.format or format, gzipped=gzipped, size=own.size or stored.size
    )
    return replace(checkpoint, origin=origin)


def _read_gzipped(stored: Source, request: Request, job: Job) -> tuple[Format, Checkpoint]:
    def inflate() -> Generator[bytes, None, None]:
        threads = job.threads or 1
        return gzip.inflate(stored, request.limits, request.notices, job.progress, threads=threads)

    with closing(inflate()) as chunks:
        head = b""
        while len(head) < HEAD and (chunk := next(chunks, None)) is not None:
            head += chunk
        # Told before inflating the rest, so that an archive or a log is not inflated to its end.
        format = detect(head[:HEAD])
        size = gzip.likely_size(stored)
        visitor = job.policy.visitor if _is_worth_visiting(format, head, size) else None
        if not (visitor or job.policy.reads_in_order) or format is Format.PT:
            chunks_from_start = chain([head], chunks)
            source = spool(chunks_from_start, stored.name, request.spool_folder, job.threads > 0)
            return format, read_format(format, request.keep(source), request)
    while True:
        request.notices = Notices(accepted=job.options.accept)
        stream = inflate, stored.name, size
        request.keep(rerun := Visited(*stream, visitor) if visitor else Rerun(*stream))
        try:
            checkpoint = read_format(format, rerun, request)
        except BurnstoreError:
            if rerun.measure() == size:
                raise
        if rerun.measure() == size:
            return format, checkpoint
        size = rerun.measure()
        rerun.close()


def _is_worth_visiting(format: Format, head: bytes, size: int) -> bool:
    """A small record may be all tiny tensors, for which a call each costs more than it saves."""
    if format is not Format.MSGPACK or size < _SMALLEST_VISITED:
        return False
    from ..formats.msgpack import shows_raw_tensors

    return shows_raw_tensors(head)


def borrow(checkpoint: Checkpoint, accepted: Iterable[str] = ()) -> Checkpoint:
    """Returns a caller's checkpoint with notices of its own, for one passage."""
    return replace(checkpoint, notices=Notices(accepted=accepted))
