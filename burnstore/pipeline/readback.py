"""`--verify`: holding an output against what was to be written, in all that Burn loads from it."""

from array import array
from collections.abc import Iterator
from dataclasses import replace

from .._codec import Float32, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Target
from ..checkpoint.record import Node, SomeConstant, children_of, name_contents
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.tags import encode_tensor
from ..checkpoint.types import Schema
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, ConversionError, listing
from ..core.payloads import Cast, Comparer
from ..core.questions import HALF_FLOATS
from ..formats.flat import encode_scalar
from ..locations.base import Location
from ..releases import Release
from .index import read_index
from .job import Job
from .options import Options

Fault = tuple[str, str]
"""A place and a cause."""


def verify_output(
    meant: Checkpoint, written: Location, target: Target, job: Job, spool_folder: str | None
) -> None:
    """Raises unless `written` reads back as `meant`, bit for bit."""
    if target.format.has_names:
        # Values are compared bit for bit, so it does not matter what they stand for.
        reading = Job(
            Options(limits=job.limits, accept=(HALF_FLOATS,)), job.policy, progress=job.progress
        )
    else:
        options = Options(limits=job.limits, source_burn=target.release)
        reading = Job(options, job.policy, _types_of(meant), progress=job.progress)
    hint = "Nothing was written. Check the disk and try again, or choose another format"
    try:
        found = read_index(written, reading, spool_folder)
    except BurnstoreError as error:
        cause = f"the output cannot be read back: {error.cause}"
        raise ConversionError(cause, path=written.name, tensor=error.tensor, hint=hint) from None
    with found:
        for place, cause in _faults(meant, found, target):
            cause = f"the output does not read back as it should: {cause}"
            raise ConversionError(cause, path=written.name, tensor=place or None, hint=hint)


def _types_of(meant: Checkpoint) -> tuple[Schema, ...]:
    """Returns the types to read bincode back by, which are those that it was written by."""
    from ..formats.bincode.encoder import schema_to_write

    if meant.origin.positional:
        return ()
    schema = schema_to_write(meant)
    if schema.verbatim:
        return (schema,)
    assert meant.record
    example = meant.record.item
    return (replace(schema, tensors=None, example=example, has_constants=True, release=None),)


def _faults(meant: Checkpoint, found: Checkpoint, target: Target) -> Iterator[Fault]:
    by_order = not target.format.has_names
    if len(found) != len(meant) if by_order else found.keys() != meant.keys():
        yield "", f"it has other tensors: {listing(sorted(found.keys() ^ meant.keys()))}"
        return
    slots = name_contents(meant.record.item).slots if meant.record else ()
    bare = {slot.name for slot in slots if not slot.is_param and meant.kind != "optimizer"}
    comparer = Comparer()
    for name, other in zip(meant, found if by_order else meant, strict=True):
        if meant[name].param_id != found[other].param_id and name not in bare:
            yield name, "its parameter id differs"
        if cause := _fault(meant[name], found[other], target.release, comparer):
            yield name, cause
    if found.orientation is not meant.orientation and meant.orientation is Orientation.PYTORCH:
        yield "", "it is not marked as being in PyTorch's layout"
    if meant.record and found.record and not found.origin.positional:
        yield from _tree_faults(meant.record.item, found.record.item, "")
    elif not target.format.is_record:
        for name in {**meant.scalars, **found.scalars}:
            values = [side.scalars.get(name) for side in (found, meant)]
            if (
                len({repr(value if value is None else encode_scalar(value)) for value in values})
                > 1
            ):
                yield name, f"it is {values[0]}, not {values[1]}"
        for key, text in meant.flat_metadata.items():
            if key.isdigit() and found.flat_metadata.get(key) != text:  # an optimizer's paths
                yield key, "the path of this parameter differs"


def _tree_faults(meant: Node, found: Node, path: str) -> Iterator[Fault]:
    """Where fields, variants, lengths, numbers or strings differ."""
    if type(meant) in (dict, list) and type(found) is type(meant):
        ours, theirs = dict(children_of(meant)), dict(children_of(found))
        if ours.keys() != theirs.keys():
            yield path, f"it has other parts: {listing(map(str, ours.keys() ^ theirs.keys()))}"
        for step in ours.keys() & theirs.keys():
            yield from _tree_faults(ours[step], theirs[step], f"{path}.{step}".lstrip("."))
    elif _value_of(meant, found) != _value_of(found, meant):
        yield path, f"it is {found}, not {meant}"


def _value_of(node: Node, other: Node) -> object:
    """A leaf in a form to compare. A field of type f32 narrows its number."""
    if isinstance(node, Slot):
        return node.is_param
    if isinstance(node, float):
        is_single = isinstance(node, Float32) or isinstance(other, Float32)
        return "NaN" if node != node else array("f", [node])[0] if is_single else node
    return None if isinstance(node, SomeConstant) else node


def _fault(
    meant: TensorSnapshot, found: TensorSnapshot, release: Release, comparer: Comparer
) -> str | None:
    if found.shape != meant.shape:
        return f"its shape is {list(found.shape)}, not {list(meant.shape)}"
    expected, actual = meant.data, found.data
    if found.dtype is not meant.dtype:
        if release.dtype_names:
            return f"its type is {found.dtype}, not {meant.dtype}"
        # Before 0.14 a tensor has no type of its own, and a half float is spelled as its bits.
        if meant.dtype.element == "int":
            is_int = found.dtype.element == "int"
            expected = Cast(expected, meant.dtype, found.dtype if is_int else DType.U16)
    elif meant.dtype is DType.QFLOAT:
        tag, expected = encode_tensor(meant, release)
        found_tag, actual = encode_tensor(found, release)
        if tag != found_tag:
            return "its quantization scheme differs"
    return None if comparer.same_bytes(expected, actual) else "its values are not the same"
