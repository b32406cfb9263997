"""Valid files of each format and release."""

import io
from dataclasses import dataclass, field
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TARGETS, Format
from ..checkpoint.types import Schema
from ..core.dtypes import DType
from ..core.errors import ConversionError, OptionError
from ..pipeline.doors import write
from ..pipeline.options import Options
from ..releases import DEFAULT_FOR_RECORDS, OLDEST_WRITTEN, RELEASES, Release
from ..streams.locations import locate
from ..transforms.trees import for_store
from ._records import records, resolved_schema
from ._schemas import ORIGIN, rust_source
from ._tensors import Choice, checkpoints, chosen, dtypes_of, shapes

_WRITTEN = {str(r): r for r in reversed(RELEASES.values()) if r.minor >= OLDEST_WRITTEN.minor}


@dataclass(frozen=True)
class File:
    """The bytes of a valid file, with what it holds."""

    format: str
    burn: str
    data: bytes
    checkpoint: Checkpoint = field(repr=False)
    """What was written, in memory."""
    schema: Schema | None = field(repr=False)
    """A record's model, for `burnstore.load(file.data, schema=file.schema)`."""
    rust: str | None
    """The source of that model, if it was generated. Its top struct is `Model`."""

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """Hypothesis would otherwise print every field, and every field of those."""
        printer.text(repr(self))


def _holds(format: Format, release: Release) -> bool:
    if not format.is_burns:
        return bool(release.dtype_names)
    return release.has_records if format.is_record else release.has_burnpack


def _contents(
    format: Format, release: Release, schema: Schema | None
) -> st.SearchStrategy[Checkpoint]:
    burn = str(release)
    if format.is_record:
        # Before 0.14, JSON spells each float as a number.
        finite = format is Format.JSON and not release.dtype_names
        return records(schema, burn=burn, finite=finite, quantized=True)
    if schema:
        return records(schema, burn=burn if release.has_records else str(DEFAULT_FOR_RECORDS))
    if not format.is_burns:
        # Burn's own reader of safetensors refuses u16.
        dtypes = [each for each in dtypes_of(release) if each not in (DType.U16, DType.QFLOAT)]
        return checkpoints(dtypes, shapes(0), burn=burn)
    return checkpoints(burn=burn)


@st.composite
def _files(draw: st.DrawFn, releases: dict[str, list[str]], schema: Schema | None) -> File:
    target = TARGETS[draw(st.sampled_from(list(releases)))]
    format, release = target.format, _WRITTEN[draw(st.sampled_from(releases[target.label]))]
    checkpoint, output = draw(_contents(format, release, schema)), io.BytesIO()
    options = Options(to=target, burn=release if format.is_burns else None)
    try:
        write(checkpoint, locate(output), options)
    except ConversionError:
        if schema is None:
            raise
        reject()  # the names of a tuple's items can clash in a burnpack for 0.19
    if schema and format is Format.BURNPACK:  # stores spell some names in their own way
        checkpoint = for_store(checkpoint, release, (), options.limits)
    model = checkpoint.schema if format.is_record else None
    rust = rust_source(model) if model and model.origin == ORIGIN else None
    return File(target.label, str(release), output.getvalue(), checkpoint, model, rust)


def files(
    formats: Choice = None, burn: Choice = None, *, schema: Any = None, root: str | None = None
) -> st.SearchStrategy[File]:
    """Files in any of `formats`, for any of the releases `burn`, of `schema` or of any model."""
    wanted = chosen(burn, _WRITTEN, "release")
    releases = {
        name: holding
        for name in chosen(formats, TARGETS, "format")
        if (holding := [each for each in wanted if _holds(TARGETS[name].format, _WRITTEN[each])])
    }
    if not releases:
        raise OptionError(f"Burn {burn} has no {formats} files", hint="Choose another release")
    return _files(releases, resolved_schema(schema, root))
