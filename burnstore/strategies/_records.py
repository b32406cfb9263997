"""Records: a model's tree, filled in as one of Burn's recorders would."""

import uuid
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from .._codec import Float32, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.record import SOME_CONSTANT, Node, Record, name_contents
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import Enum, IdMap, Items, Option, Schema, Struct, Tensor, Type, Value, Vec
from ..core.dtypes import DOUBLE, FULL, HALF, DType
from ..core.errors import OptionError
from ..core.ids import ParamId, id_text
from ..formats.envelope import make_envelope, record_checkpoint
from ..keywords import parse_options
from ..pipeline.schemas import with_schemas
from ..releases import DEFAULT_FOR_RECORDS, Release
from ..schema.builtins import resolve
from ._schemas import schemas
from ._tensors import PARAM_IDS, TEXT, arrays, dtypes_of, shapes, tensors, written_release

_VALUES: dict[str | None, st.SearchStrategy[Any]] = {
    "bool": st.booleans(),
    "String": TEXT,
    "f32": st.floats(width=32, allow_nan=False, allow_infinity=False).map(Float32),
    "f64": st.floats(allow_nan=False, allow_infinity=False),
}
_ANY_INTEGER = st.integers(0, 127)


class _Filling:
    def __init__(self, draw: st.DrawFn, release: Release, finite: bool, quantized: bool) -> None:
        self.draw, self.release, self.finite = draw, release, finite
        self.precision = draw(st.sampled_from((FULL, HALF, DOUBLE)))
        self.quantizes = quantized and DType.QFLOAT in dtypes_of(release) and draw(st.booleans())
        self.tensors: list[tuple[Slot, TensorSnapshot]] = []
        self.ids: set[int] = set()

    def node(self, layout: Type) -> Node:
        draw = self.draw
        match layout := resolve(layout, self.release):
            case Tensor():
                return self.slot(layout)
            case Struct():
                return {name: self.node(kind) for name, kind in layout.fields}
            case Enum():
                name, kind = draw(st.sampled_from(layout.variants))
                return {name: self.node(kind)}
            case Option() if draw(st.booleans()):
                inner = self.node(layout.inner)
                return SOME_CONSTANT if inner is None else inner
            case Vec():
                return [self.node(layout.item) for _ in range(draw(st.integers(0, 2)))]
            case Items():
                return [self.node(kind) for kind in layout.items]
            case IdMap():
                owners = [id_text(self.new_id()) for _ in range(draw(st.integers(0, 2)))]
                return {owner: self.node(layout.value) for owner in owners}
            case Value():
                return draw(_VALUES.get(layout.rust, _ANY_INTEGER))
        return None

    def new_id(self) -> ParamId:
        number = self.draw(PARAM_IDS)
        while number in self.ids:
            number = (number + 1) % 2**64
        self.ids.add(number)
        if self.release.ids_are_numbers:
            return number
        return str(uuid.UUID(int=number, version=4))

    def slot(self, layout: Tensor) -> Slot:
        dtype = {"int": self.precision.integers, "bool": DType.BOOL}.get(
            layout.element or "", self.precision.floats
        )
        shape = shapes(layout.rank, layout.rank) if layout.rank else shapes()
        if (
            self.quantizes
            and layout.is_param
            and dtype.element == "float"
            and self.draw(st.booleans())
        ):
            tensor = self.draw(tensors(DType.QFLOAT, shape, burn=str(self.release)))
        else:
            array = self.draw(arrays(dtype, shape, finite=self.finite))
            tensor = TensorSnapshot.from_array("", array)
        slot = Slot("", layout.is_param)
        self.tensors.append(
            (slot, tensor.replace(stored_id=self.new_id()) if layout.is_param else tensor)
        )
        return slot


def resolved_schema(given: Any, root: str | None) -> Schema | None:
    """The likeliest root of what the option `schema` takes. Only its types count, not its sizes."""
    candidates = with_schemas(parse_options({"schema": given, "root": root})).schemas
    return replace(candidates[0], tensors=None, example=None) if candidates else None


@st.composite
def _records(
    draw: st.DrawFn, schema: Schema | None, burn: str, finite: bool, quantized: bool
) -> Checkpoint:
    schema, release = schema or draw(schemas(burn=burn)), written_release(burn)
    filling = _Filling(draw, release, finite, quantized)
    record = Record(filling.node(schema.root))
    contents = name_contents(record.item)
    named = [tensor.replace(name=slot.name) for slot, tensor in filling.tensors]
    target = Target(Format.MSGPACK, release)
    envelope = make_envelope(filling.precision, target, filling.precision.floats)
    checkpoint = record_checkpoint(envelope, record, contents, named, release)
    return replace(checkpoint, metadata=dict(envelope), schema=replace(schema, example=record.item))


def records(
    schema: Any = None,
    *,
    root: str | None = None,
    burn: str = str(DEFAULT_FOR_RECORDS),
    finite: bool = False,
    quantized: bool = False,
) -> st.SearchStrategy[Checkpoint]:
    """Checkpoints with a record's tree, in each precision: of `schema`, or of generated models."""
    release = written_release(burn)
    if not release.has_records:
        raise OptionError(f"Burn {release} has no records", hint="Use `checkpoints`")
    return _records(resolved_schema(schema, root), burn, finite, quantized)
