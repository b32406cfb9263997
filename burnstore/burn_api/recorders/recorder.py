"""What every recorder does: a thin front on reading, casting and writing."""

from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...checkpoint import Checkpoint
from ...checkpoint.facts import TARGETS
from ...core.dtypes import DType, Precision
from ...core.errors import BurnstoreError, FormatError
from ...core.limits import Limits
from ...core.notices import warn
from ...formats.envelope import make_envelope
from ...formats.registry import for_release
from ...locations import Input, Output, locate
from ...locations.base import Location
from ...pipeline.arguments import parse_options
from ...pipeline.doors import read, write
from ...pipeline.index import read_index
from ...pipeline.job import Job, Policy
from ...pipeline.loaded import LoadedArrays, checkpoint_of
from ...pipeline.memory import in_memory
from ...pipeline.parsers import Globs
from ...pipeline.schemas import read_schemas
from ...transforms.casts import OnOverflow
from ..models import is_ours
from .failures import differences, recording
from .items import as_item, as_record, is_plain, schema_like
from .settings import FullPrecisionSettings, PrecisionSettings


class Recorder:
    """The base of the recorders.

    `settings` is the precision, full by default, and `burn` the release that must read the
    output, 0.21 by default. Records of every release are loaded. `on_overflow` and `accept` are
    those of `convert`.
    """

    _format: ClassVar[str] = ""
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
        on_overflow: OnOverflow = "error",
        accept: Globs | None = None,
    ) -> None:
        given = settings or self._default_settings
        self.settings = given if isinstance(given, type) else type(given)
        if not (issubclass(self.settings, PrecisionSettings) and hasattr(given, "float_elem")):
            raise TypeError(f"expected settings such as HalfPrecisionSettings, not {settings!r}")
        if not self._format:
            raise TypeError(f"{type(self).__name__} is a base: choose the recorder of a format")
        given_keywords = {
            "source_burn": source_burn,
            "limits": limits,
            "burn": burn,
            "gzip_level": gzip_level,
            "sync": sync,
            "on_overflow": on_overflow,
            "accept": accept,
        }
        floats, integers = DType(str(self.settings.float_elem)), DType(str(self.settings.int_elem))
        self._precision = Precision(self.settings.__name__, floats, integers)
        target = replace(TARGETS[self._format], recorder=self._rust_type, precision=self._precision)
        self._target = for_release(target, parse_options(given_keywords).burn)
        self._options = parse_options(given_keywords, to=self._target, overwrite=True)

    def load(self, source: Any, like: Any = None) -> Any:
        """Reads a record into memory, in the settings' types.

        `like` says what the record holds, which bincode needs and the other formats are checked
        against: a `Module` or its class, any other `schema`, or plain data as types or examples,
        such as `numpy.ndarray`. A module's or an optimizer's record is returned as a `Checkpoint`,
        for `load_record`, and anything else as plain data.
        """
        with self.open_record(source, like) as checkpoint:
            holds_data = (
                checkpoint.kind not in ("model", "optimizer") and not checkpoint.origin.positional
            )
            if holds_data if like is None else is_plain(like):
                return as_item(checkpoint, like)
            return in_memory(checkpoint)

    def load_item(self, source: Any, like: Any = None) -> Any:
        """The record's tree as plain data, with its tensors in the types that they were stored."""
        with self.open_record(source, like, convert=False) as checkpoint:
            return as_item(checkpoint, like, convert=False)

    def _locate(self, source: Any) -> Input | Location:
        raise NotImplementedError

    def _job_for(self, like: Any, convert: bool) -> Job:
        """`like` gives the schema. Sizes are checked only on loading into a module."""
        schemas = read_schemas(
            parse_options(
                {"schema": schema_like(like) if is_plain(like) else like},
                limits=self._options.limits,
            )
        )
        if is_ours(like):
            schemas = (replace(schemas[0], tensors=None),)
        precision = self._precision if convert else None
        policy = Policy(schema_reaches_state=True, precision=precision, listener=warn)
        return Job(self._options, policy, schemas)

    @contextmanager
    def open_record(
        self, source: Any, like: Any, convert: bool = True, checked_names: Set[str] | None = None
    ) -> Iterator[Checkpoint]:
        """The record, unread, for `Module`. Whatever fails meanwhile fails as a `RecorderError`."""
        place = locate(self._locate(source))
        ours = make_envelope(self._precision, self._target, self._precision.floats)
        with (
            recording(place.name),
            place.held() as place,
            recording(place.name, lambda: differences(place, ours)),
        ):
            job = self._job_for(like, convert).with_policy(checked_names=checked_names)
            if like is None and not self._target.format.has_names and _is_bare_array(place, job):
                job = self._job_for(np.ndarray, convert)
            with read(place, job, require=self._require_format) as checkpoint:
                yield checkpoint

    def _require_format(self, checkpoint: Checkpoint) -> None:
        if not self._target.has_format_of(checkpoint.origin):
            raise FormatError(
                f"this is in the format {checkpoint.format}, and {type(self).__name__}"
                f" reads {self._format}",
                hint="Use the recorder or store of that format, or burnstore.open",
            )

    def _write(self, item: Any, output: Output | Location, like: Any, convert: bool) -> None:
        place = locate(output)
        with recording(place.name if place.has_name else "<bytes>"):
            is_loaded = isinstance(item, Checkpoint | LoadedArrays)
            checkpoint = checkpoint_of(item, self._options) if is_loaded else as_record(item)
            if checkpoint.record:
                checkpoint = replace(checkpoint, record=replace(checkpoint.record, pretty=None))
            write(checkpoint, place, self._job_for(like, convert))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings.__name__})"


def _is_bare_array(place: Location, job: Job) -> bool:
    """Whether bincode holds just an array, whose schema goes without saying."""
    with (
        suppress(BurnstoreError),
        read_index(place, replace(job, schemas=(schema_like(np.ndarray),))) as found,
    ):
        return found.kind == "other" and len(found) == 1
    return False
