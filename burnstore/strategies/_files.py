"""Valid files of each format and release."""

import io
from dataclasses import dataclass, field, replace
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TARGETS, Format, Target
from ..checkpoint.types import Schema
from ..core.dtypes import DType, burn_shape
from ..core.errors import BurnstoreError, ConversionError, OptionError
from ..locations import locate
from ..pipeline.doors import write
from ..pipeline.job import Job
from ..pipeline.options import Options
from ..releases import DEFAULT_FOR_RECORDS, OLDEST_WRITTEN, RELEASES, Release
from ..schema.infer import schema_of
from ..transforms.trees import for_store
from ._aim import Aim, take_aim
from ._edges import SHAPING, Edge, draw_edge
from ._like import draw_like, require_fit
from ._records import draw_record
from ._schemas import ORIGIN, rust_source
from ._spellings import PACK_ALIGNMENT, PACK_PREFIX, respell
from ._tensors import (
    Choice,
    Shapes,
    chosen,
    draw_checkpoint,
    draw_shape,
    noise_tensor,
    shapes,
    tensors,
)

WRITTEN = {str(r): r for r in reversed(RELEASES.values()) if r.minor >= OLDEST_WRITTEN.minor}
# CBOR spells these floats in 2, 4 and 8 bytes.
_EVERY_SCALAR = (0.5, 1e10, 0.1, -1, -(2**63), 2**64 - 1, True)
Releases = dict[str, list[Release]]
"""The releases to write, for each format's name."""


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
    edge: str | None = None
    """The rare case that the file was drawn to have, such as "wide 4"."""

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """Hypothesis would otherwise print every field, and every field of those."""
        printer.text(repr(self))


def holds(format: Format, release: Release, aim: Aim) -> bool:
    """Whether the release has this format, and the format some of the wanted dtypes."""
    if format.is_burns:
        exists = release.has_records if format.is_record else release.has_burnpack
    else:
        exists = bool(release.dtype_names)
    if format.is_record or aim.schemas or aim.like is not None:
        return exists and bool(aim.precisions(format, release))
    return exists and bool(aim.dtypes_in(format, release))


def releases_to_write(formats: Choice, burn: Choice, aim: Aim) -> Releases:
    """Leaves out what cannot be written, unless that is all of a format that was asked for."""
    wanted = [WRITTEN[each] for each in chosen(burn, WRITTEN, "release")]
    names, releases = chosen(formats, TARGETS, "format"), Releases()
    refusals: dict[str, BurnstoreError] = {}
    for name in names:
        for release in (each for each in wanted if holds(TARGETS[name].format, each, aim)):
            try:
                require_fit(aim, TARGETS[name], release)
            except BurnstoreError as error:
                refusals.setdefault(name, error)
            else:
                releases.setdefault(name, []).append(release)
    for name, refusal in refusals.items():
        if not releases or (formats is not None and name not in releases):
            raise refusal
    if not releases:
        of = f" of {', '.join(map(str, aim.dtypes))}" if aim.dtypes else ""
        raise OptionError(
            f"Burn {burn or 'to date'} has no {', '.join(names)} files{of}",
            hint="Choose another release, format or dtype",
        )
    return releases


def _draw_flat(
    draw: st.DrawFn, aim: Aim, format: Format, release: Release, edge: Edge
) -> Checkpoint:
    dtypes = aim.dtypes_in(format, release)
    shape = shapes(int(format.is_burns)) if aim.shape is None else aim.shape
    if format.is_burns:
        shape = burn_shape(shape) if isinstance(shape, tuple) else shape.map(burn_shape)
    each = tensors(dtypes, shape, burn=str(release), finite=aim.finite)
    counts = (0, 0) if edge.name == "empty" else (1, 5)
    checkpoint = draw_checkpoint(draw, each, release, counts=counts, finite=aim.finite)
    if edge.name == "scalars":
        scalars = {f"edge.{index}": value for index, value in enumerate(_EVERY_SCALAR)}
        return replace(checkpoint, scalars=scalars)
    if edge.name not in (*SHAPING, "name", "many"):
        return checkpoint
    dtype = draw(st.sampled_from([each for each in dtypes if each is not DType.QFLOAT]))
    sides = edge.shape(2, dtype.itemsize) if edge.name in SHAPING else draw_shape(draw, shape)
    names = ["n" * edge.size if edge.name == "name" else "edge"]
    if edge.name == "many":
        names = [f"edge.{index}" for index in range(edge.size - len(checkpoint))]
    # They go first, so that a reader which loses its place in them has more to get wrong.
    added = {
        name: noise_tensor(name, dtype, sides, seed, aim.finite) for seed, name in enumerate(names)
    }
    scalars = {name: value for name, value in checkpoint.scalars.items() if name not in added}
    return replace(checkpoint, tensors=added | checkpoint.tensors, scalars=scalars)


def _draw_contents(
    draw: st.DrawFn, aim: Aim, target: Target, release: Release, edge: Edge
) -> Checkpoint:
    format = target.format
    if aim.like is not None:
        return draw_like(draw, aim, target, release)
    if format is Format.JSON and not release.dtype_names:  # each float is spelled as a number
        aim = replace(aim, finite=True)
    if format.is_record:
        return draw_record(draw, aim, format, release, edge)
    if not aim.schemas:
        return _draw_flat(draw, aim, format, release, edge)
    # A record's quantized tensors are spelled for its own release.
    aim = replace(aim, quantized=False)
    return draw_record(
        draw, aim, format, release if release.has_records else DEFAULT_FOR_RECORDS, edge
    )


def _written(checkpoint: Checkpoint, options: Options) -> bytes:
    write(checkpoint, locate(output := io.BytesIO()), Job(options))
    return output.getvalue()


def _with_header_ending_at(remainder: int, checkpoint: Checkpoint, options: Options) -> Checkpoint:
    """Adds metadata until the burnpack's header ends so far past a multiple of the alignment."""

    def filled(length: int) -> Checkpoint:
        # From 256 to 511, the filler's own length always takes two bytes.
        filler = {"filler": "x" * (PACK_ALIGNMENT + length % PACK_ALIGNMENT)}
        return replace(checkpoint, flat_metadata=checkpoint.flat_metadata | filler)

    *_, length = PACK_PREFIX.unpack_from(_written(filled(0), options))
    return filled(remainder - PACK_PREFIX.size - length)


def _draw_file(draw: st.DrawFn, releases: Releases, aim: Aim, edge: Edge | None) -> File:
    target = TARGETS[draw(st.sampled_from(list(releases)))]
    format, release = target.format, draw(st.sampled_from(releases[target.label]))
    edge = draw_edge(draw, aim.edges(target, release)) if edge is None else edge
    checkpoint = _draw_contents(draw, aim, target, release, edge)
    options = Options(to=target, burn=release if format.is_burns else None)
    try:
        if edge.name == "padding":
            checkpoint = _with_header_ending_at(edge.size, checkpoint, options)
        data = respell(_written(checkpoint, options), target, release, edge)
    except ConversionError:
        if not aim.schemas:
            raise
        reject()  # the names of a tuple's items can clash in a burnpack for 0.19
    if checkpoint.record and format is Format.BURNPACK:  # stores spell some names in their own way
        checkpoint = for_store(checkpoint, release, (), options.limits)
    model = checkpoint.schema if format.is_record else None
    if format.is_record and aim.like is not None and not aim.schemas:
        model = schema_of(checkpoint, options.limits)
    rust = rust_source(model) if model and model.origin == ORIGIN else None
    label = str(edge) if edge.name else None
    return File(target.label, str(release), data, checkpoint, model, rust, label)


def aimed_files(releases: Releases, aim: Aim, edge: Edge | None = None) -> st.SearchStrategy[File]:
    """Each has `edge`, if one is given."""

    @st.composite
    def files(draw: st.DrawFn) -> File:  # with no arguments, which Hypothesis would print in full
        return _draw_file(draw, releases, aim, edge)

    return files()


def files(
    formats: Choice = None,
    burn: Choice = None,
    *,
    schema: Any = None,
    root: str | None = None,
    dtypes: Choice = None,
    shape: Shapes = None,
    finite: bool = False,
    like: Any = None,
    edges: Choice = None,
) -> st.SearchStrategy[File]:
    """Files in any of `formats`, for any of the releases `burn`, of `schema` or of any model.

    `dtypes`, `shape` and `finite` hold the tensors to those; `like` gives them another model's
    names and shapes. One file in five has one of `edges`: a rare size, or a rare spelling.
    """
    aim = take_aim(
        schema=schema,
        root=root,
        dtypes=dtypes,
        shape=shape,
        finite=finite,
        quantized=True,
        like=like,
        edges=edges,
    )
    return aimed_files(releases_to_write(formats, burn, aim), aim)
