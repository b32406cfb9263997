"""Valid files of each format and release."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TARGETS, Format, Target
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Schema
from ..core.dtypes import DType, Shape, burn_shape
from ..core.errors import BurnstoreError, ConversionError, OptionError
from ..core.limits import Limits
from ..formats.pieces import pour
from ..formats.registry import write_format
from ..locations import locate
from ..pipeline.doors import write
from ..pipeline.job import Job
from ..pipeline.options import Options
from ..releases import DEFAULT_FOR_RECORDS, OLDEST_WRITTEN, RELEASES, Release
from ..schema.infer import schema_of
from ..streams.gzip import GzipSink
from ..streams.sinks import StreamSink
from ..streams.workers import Workers
from ..transforms.trees import for_store
from ._aim import Aim, take_aim
from ._dice import Dice, strategy_of
from ._documents import PACK_ALIGNMENT, PACK_PREFIX
from ._edges import SHAPING, STATES, TAGGING, Edge, draw_edge
from ._like import draw_like, require_fit
from ._records import draw_record
from ._schemas import ORIGIN, rust_source
from ._spellings import respell
from ._states import draw_state
from ._tensors import (
    Choice,
    Shapes,
    chosen,
    draw_checkpoint,
    draw_shape,
    draw_tensor,
    noise_tensor,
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
    wanted = [WRITTEN[each] for each in chosen(None if burn == "all" else burn, WRITTEN, "release")]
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


def _draw_flat(dice: Dice, aim: Aim, format: Format, release: Release, edge: Edge) -> Checkpoint:
    dtypes = aim.dtypes_in(format, release)

    def shape() -> Shape:
        sides = draw_shape(dice, aim.shape, least_rank=int(format.is_burns))
        return burn_shape(sides) if format.is_burns else sides

    def each(dice: Dice) -> TensorSnapshot:
        return draw_tensor(dice, dtypes, shape(), release, aim.finite)

    counts = (0, 0) if edge.name == "empty" else (1, 5)
    checkpoint = draw_checkpoint(dice, each, release, counts=counts, finite=aim.finite)
    if edge.name == "scalars":
        scalars = {f"edge.{index}": value for index, value in enumerate(_EVERY_SCALAR)}
        return replace(checkpoint, scalars=scalars)
    if edge.name not in (*SHAPING, *TAGGING, "name", "many"):
        return checkpoint
    dice.start_part()
    plain = [dtype for dtype in dtypes if dtype is not DType.QFLOAT]
    dtype = TAGGING[edge.name][0] if edge.name in TAGGING else dice.pick(plain)
    sides = edge.shape(2, dtype.itemsize) if edge.name in SHAPING else shape()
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
    dice: Dice, aim: Aim, target: Target, release: Release, edge: Edge
) -> Checkpoint:
    format = target.format
    if aim.like is not None:
        return draw_like(dice, aim, target, release)
    if format is Format.JSON and not release.dtype_names:  # each float is spelled as a number
        aim = replace(aim, finite=True)
    if edge.name in STATES:
        return draw_state(dice, aim, format, release, edge)
    if format.is_record:
        return draw_record(dice, aim, format, release, edge)
    if not aim.schemas:
        return _draw_flat(dice, aim, format, release, edge)
    # A record's quantized tensors are spelled for its own release.
    aim = replace(aim, quantized=False)
    return draw_record(
        dice, aim, format, release if release.has_records else DEFAULT_FOR_RECORDS, edge
    )


def _with_tag(checkpoint: Checkpoint, dtype: DType, tag: Any) -> Checkpoint:
    return checkpoint.with_values(
        tensor.replace(tag=tag) if tensor.dtype is dtype else tensor
        for tensor in checkpoint.values()
    )


@cache
def _job_for(label: str, release: Release) -> Job:
    return Job(Options(to=TARGETS[label], burn=release if TARGETS[label].format.is_burns else None))


def _converted(checkpoint: Checkpoint, target: Target, release: Release) -> bytes:
    """The bytes of a caller's model, which the pipeline fits to the format and the release."""
    write(checkpoint, locate(output := io.BytesIO()), _job_for(target.label, release))
    return output.getvalue()


def _written(checkpoint: Checkpoint, target: Target, release: Release) -> bytes:
    """The bytes of a checkpoint that was drawn for this format and release, so needs no step."""
    pieces = write_format(checkpoint, replace(target, release=release, named=True))
    plain = StreamSink(output := io.BytesIO(), "a generated file")
    sink = GzipSink(plain, Workers(0, 0), None) if target.gzipped else plain
    pour(pieces, sink, None)
    if isinstance(sink, GzipSink):
        sink.finish()
    plain.flush()
    return output.getvalue()


def _with_header_ending_at(
    remainder: int, checkpoint: Checkpoint, spell: Callable[[Checkpoint], bytes]
) -> Checkpoint:
    """Adds metadata until the burnpack's header ends so far past a multiple of the alignment."""

    def filled(length: int) -> Checkpoint:
        # From 256 to 511, the filler's own length always takes two bytes.
        filler = {"filler": "x" * (PACK_ALIGNMENT + length % PACK_ALIGNMENT)}
        return replace(checkpoint, flat_metadata=checkpoint.flat_metadata | filler)

    *_, length = PACK_PREFIX.unpack_from(spell(filled(0)))
    return filled(remainder - PACK_PREFIX.size - length)


def _draw_file(dice: Dice, aim: Aim, target: Target, release: Release, edge: Edge) -> File:
    format, is_callers = target.format, aim.schemas or aim.like is not None
    spell = partial(_converted if is_callers else _written, target=target, release=release)
    checkpoint = _draw_contents(dice, aim, target, release, edge)
    if edge.name in TAGGING:
        checkpoint = _with_tag(checkpoint, *TAGGING[edge.name])
    if edge.name == "padding":
        checkpoint = _with_header_ending_at(edge.size, checkpoint, spell)
    data = respell(spell(checkpoint), target, release, edge)
    if checkpoint.record and format is Format.BURNPACK:  # stores spell some names in their own way
        checkpoint = for_store(checkpoint, release, (), Limits())
    model = checkpoint.schema if format.is_record else None
    if format.is_record and aim.like is not None and not aim.schemas:
        model = schema_of(checkpoint, Limits())
    rust = rust_source(model) if model and model.origin == ORIGIN else None
    label = str(edge) if edge.name else None
    return File(target.label, str(release), data, checkpoint, model, rust, label)


def file_drawer(releases: Releases, aim: Aim, edge: Edge | None = None) -> Callable[[Dice], File]:
    """A function that draws a file. Each has `edge`, if one is given.

    It raises ConversionError where the values drawn for the caller's own types cannot be written:
    the names of a tuple's items can clash in a burnpack for 0.19.
    """
    labels = list(releases)
    edges_for = cache(lambda label, release: aim.edges(TARGETS[label], release))

    def draw(dice: Dice) -> File:
        release = dice.pick(releases[label := dice.pick(labels)])
        its_edge = draw_edge(dice, edges_for(label, release)) if edge is None else edge
        return _draw_file(dice, aim, TARGETS[label], release, its_edge)

    return draw


def aimed_files(releases: Releases, aim: Aim, edge: Edge | None = None) -> st.SearchStrategy[File]:
    draw = file_drawer(releases, aim, edge)

    def draw_or_reject(dice: Dice) -> File:
        try:
            return draw(dice)
        except ConversionError:
            if not aim.schemas:
                raise
            reject()

    return strategy_of("files", draw_or_reject)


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
    names and shapes. One file in three has one of `edges`: a rare size or spelling, a GPU
    backend's dtype, or training state.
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
