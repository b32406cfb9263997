"""What every recorder does: a thin front on reading, casting and writing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, FormatError
from ..core.limits import Limits
from ..core.releases import DEFAULT_FOR_RECORDS
from ..formats.catalogue import FORMATS, Target
from ..formats.envelope import Precision, make_envelope
from ..module.records import in_memory
from ..pipeline.loading import from_arrays
from ..pipeline.options import parse_options
from ..pipeline.reading import Job, labelled, read
from ..pipeline.writing import Output, check_release, prepare, write
from ..schema.fitting import best_fit
from ..schema.types import Schema
from ..streams.sources import Input, name_of
from .errors import differences, recording
from .items import as_item, as_record, is_plain, schema_like
from .settings import FullPrecisionSettings, PrecisionSettings, converted


class Recorder:
    """The base of the recorders.

    `settings` is the precision, full by default, and `burn` the release that must read the
    output, 0.21 by default. Records of every release are loaded.
    """

    _format: ClassVar[str]
    _rust_type: ClassVar[str | None] = None
    """The recorder that a record names, if not the usual one of the format."""
    _default_settings: ClassVar[type[PrecisionSettings]] = FullPrecisionSettings

    def __init__(
        self,
        settings: type[PrecisionSettings] | PrecisionSettings | None = None,
        *,
        burn: str | None = None,
        source_burn: str | None = None,
        gzip_level: int | None = None,
        sync: bool = True,
        limits: Limits | None = None,
    ) -> None:
        given = settings or self._default_settings
        self.settings = given if isinstance(given, type) else type(given)
        if not (issubclass(self.settings, PrecisionSettings) and hasattr(given, "float_elem")):
            raise TypeError(f"expected settings such as HalfPrecisionSettings, not {settings!r}")
        if not hasattr(self, "_format"):
            raise TypeError(f"{type(self).__name__} is a base: choose the recorder of a format")
        options = {"burn": burn, "source_burn": source_burn, "gzip_level": gzip_level}
        self._options = parse_options(options | {"sync": sync, "limits": limits, "overwrite": True})
        chosen, release = FORMATS[self._format], self._options.burn or DEFAULT_FOR_RECORDS
        check_release(chosen, release)
        self._target = Target(chosen, release, recorder=self._rust_type)

    def load(self, source: Any, like: Any = None) -> Any:
        """Reads a record into memory, in the settings' types.

        `like` says what the record holds, which bincode needs and the other formats are checked
        against: a `Module` or its class, any other `schema`, or plain data as types or examples,
        such as `numpy.ndarray`. A module's or an optimizer's record is returned as a `Checkpoint`,
        for `load_record`, and anything else as plain data.
        """
        with self._opened(source, like) as checkpoint:
            holds_data = checkpoint.kind not in ("model", "optimizer") and not checkpoint.positional
            if holds_data if like is None else is_plain(like):
                return as_item(checkpoint, like)
            return in_memory(checkpoint)

    def load_item(self, source: Any, like: Any = None) -> Any:
        """The record's tree as plain data, with its tensors in the types that they were stored."""
        with self._opened(source, like, convert=False) as checkpoint:
            return as_item(checkpoint)

    def _located(self, source: Any) -> Input:
        raise NotImplementedError

    def _envelope(self) -> dict[str, str]:
        floats, integers = DType(self.settings.float_elem), DType(self.settings.int_elem)
        precision = Precision(self.settings.__name__, floats, integers)
        return make_envelope(precision, self._target, floats)

    def _schemas(self, like: Any) -> tuple[Schema, ...] | None:
        if is_plain(like):
            return (schema_like(like),)
        # Sizes are checked on loading into the module, under the names of today's Burn.
        schemas = Job(replace(self._options, schema=like)).schemas
        is_module = hasattr(like, "_burnstore_schema")
        return tuple(replace(each, tensors=None) if is_module else each for each in schemas) or None

    @contextmanager
    def _opened(self, source: Any, like: Any, convert: bool = True) -> Iterator[Checkpoint]:
        """The record, unread. Whatever fails while it is open fails as a `RecorderError`."""
        source = self._located(source)
        with recording(name_of(source), lambda: differences(source, self._envelope())):
            job = Job(replace(self._options, schema=self._schemas(like)))
            with _read(source, job) as checkpoint:
                if checkpoint.format != self._format:
                    raise FormatError(
                        f"this is in the format {checkpoint.format}, and {type(self).__name__}"
                        f" reads {self._format}",
                        hint="Use the recorder or store of that format, or burnstore.open",
                    )
                if job.schemas and not checkpoint.schema:
                    checkpoint = _checked(checkpoint, job)
                checkpoint = labelled(checkpoint)
                yield converted(checkpoint, self.settings) if convert else checkpoint

    def _write(self, item: Any, output: Output, path: str, like: Any, convert: bool) -> None:
        with recording(path):
            checkpoint = from_arrays(item) if isinstance(item, Checkpoint) else as_record(item)
            if checkpoint.record and not checkpoint.envelope:
                # A tree made in Python lacks nothing that this format and release would show.
                checkpoint = replace(checkpoint, format=self._format, release=self._target.release)
            if convert:
                checkpoint = converted(checkpoint, self.settings)
            checkpoint = replace(
                checkpoint,
                path=checkpoint.path if checkpoint.resources else path,
                metadata=checkpoint.own_metadata,
                envelope=self._envelope(),
                recast=checkpoint.recast and convert,
                record=checkpoint.record and replace(checkpoint.record, pretty=None),
            )
            job = Job(replace(self._options, schema=self._schemas(like)))
            prepared = prepare(checkpoint, self._target, job)
            write(replace(prepared, envelope=self._envelope()), output, self._target, job)
        checkpoint.notices.warn()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings.__name__})"


def _read(source: Input, job: Job) -> Checkpoint:
    """Bincode needs a schema, but that of a bare array goes without saying."""
    checkpoint = read(source, job)
    if not checkpoint.positional or any(each.stored_id for each in checkpoint.values()):
        return checkpoint
    with suppress(BurnstoreError):
        bare = read(source, Job(replace(job.options, schema=schema_like(np.ndarray))))
        checkpoint.close()
        return bare
    return checkpoint


def _checked(checkpoint: Checkpoint, job: Job) -> Checkpoint:
    assert checkpoint.record and checkpoint.release
    fit = best_fit(job.schemas, checkpoint.record.item, checkpoint, checkpoint.release)
    return replace(checkpoint, schema=fit.require().schema)
