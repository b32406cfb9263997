"""From a path, bytes or a file object to a checkpoint, and from `--schema` to schemas."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain

from ..core.checkpoint import Checkpoint
from ..core.errors import SchemaError, blame
from ..core.notices import Notices
from ..formats.catalogue import SHARDS, TORCH, Format, Request
from ..formats.detection import HEAD, detect, is_safetensors
from ..schema.inference import kinds_in_record, schema_of
from ..schema.kinds import declared_kinds, with_kinds
from ..schema.types import Schema
from ..streams import gzip
from ..streams.sources import Input, Progress, Source, is_path, name_of, spool
from ..streams.workers import usable_threads
from .options import Options


class Job:
    """One passage through the pipeline: its options, and what its steps share."""

    def __init__(
        self, options: Options, progress: Progress | None = None, spool_folder: str | None = None
    ) -> None:
        self.options = options
        self.progress = progress
        self.spool_folder = spool_folder

    @property
    def threads(self) -> int:
        """How many threads large work may start. A batch already keeps every core busy."""
        cores = usable_threads()
        return 0 if self.options.in_batch or cores == 1 else cores

    @cached_property
    def schemas(self) -> Sequence[Schema]:
        """The candidate roots of the user's schema: none, one, or several from Rust source."""
        given = self.options.schema
        if given is None:
            return ()
        if isinstance(given, Schema):
            return (given,)
        if isinstance(given, tuple) and given and all(isinstance(one, Schema) for one in given):
            return given
        if hasattr(given, "_burnstore_schema"):
            return (given._burnstore_schema(),)
        if hasattr(given, "named_modules"):
            from ..transforms.pytorch import schema_of_torch

            return (schema_of_torch(given),)
        if is_path(given) and _is_rust(name_of(given)):
            from ..schema.rust import read_rust

            return read_rust(name_of(given), self.options.root)
        if isinstance(given, Checkpoint):
            return (self._schema_of(given),)
        with read(given, Job(Options(limits=self.options.limits))) as checkpoint:
            return (self._schema_of(checkpoint),)

    def _schema_of(self, checkpoint: Checkpoint) -> Schema:
        with blame(checkpoint.path):
            if checkpoint.positional:
                raise SchemaError(
                    "a bincode record has no names, so it cannot serve as a schema",
                    hint="Pass the model's Rust source, or a checkpoint in another format",
                )
            return schema_of(labelled(checkpoint), self.options.limits)


def _is_rust(path: str) -> bool:
    return os.path.isdir(path) or path.lower().endswith((".rs", "cargo.toml"))


def labelled(checkpoint: Checkpoint) -> Checkpoint:
    """Gives the snapshots the module kinds that the file itself shows."""
    if checkpoint.record:
        return with_kinds(checkpoint, kinds_in_record(checkpoint))
    return with_kinds(checkpoint, declared_kinds(checkpoint.metadata))


def _unwrapped(source: Source, request: Request, job: Job) -> tuple[Format, Source]:
    head = bytes(source.read(0, HEAD))
    if not head.startswith(gzip.MAGIC) or is_safetensors(head):
        return detect(head), source
    chunks = gzip.inflate(source, request.limits, request.notices, job.progress)
    first = bytearray()
    for chunk in chunks:
        first += chunk
        if len(first) >= HEAD:
            break
    # Told first, so that an archive or a log is not inflated to its end.
    inner = detect(bytes(first[:HEAD]))
    inflated = spool(
        chain([bytes(first)], chunks), source.name, request.spool_folder, job.threads > 0
    )
    request.resources.append(inflated)
    return replace(inner, name=f"{inner.name}.gz"), inflated


@contextmanager
def collector_paused() -> Iterator[None]:
    """An index is many objects and no cycle, so looking for cycles only doubles its cost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read(given: Input | Source, job: Job) -> Checkpoint:
    """Builds the index. The caller closes the checkpoint."""
    options, path = job.options, name_of(given)
    request = Request(
        options.limits,
        Notices(),
        lambda: job.schemas,
        options.source_burn,
        options.key,
        job.spool_folder,
    )
    try:
        with blame(path), collector_paused():
            if is_path(given) and os.path.isdir(path):
                found, checkpoint = SHARDS, SHARDS.codec.read_folder(path, request)
                size = checkpoint.size
            else:
                source = request.open(given)
                found, plain = _unwrapped(source, request, job)
                checkpoint = found.codec.read(plain, request)
                size = checkpoint.size or source.size
    except BaseException:
        for resource in request.resources:
            resource.close()
        raise
    if options.key is not None and found.module != TORCH.module and not options.in_batch:
        request.notices.add("--key was not used: only a .pt file has entries; use --include")
    result: Checkpoint = replace(
        checkpoint,
        format=checkpoint.format or found.name,
        path=path,
        size=size,
        notices=request.notices,
        resources=request.resources,
    )
    return result
