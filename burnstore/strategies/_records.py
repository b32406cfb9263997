"""Records: a model's tree, filled in as one of Burn's recorders would."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st

from .._codec import Float32, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..checkpoint.record import SOME_CONSTANT, Node, Record, name_contents
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import (
    CONST,
    EnumType,
    IdMap,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Value,
    Vec,
)
from ..core.dtypes import DType, burn_shape
from ..core.errors import OptionError
from ..core.ids import ParamId, id_text
from ..formats.envelope import make_envelope, record_checkpoint
from ..releases import DEFAULT_FOR_RECORDS, Release
from ..releases.modules import WIDTHS
from ..schema.builtins import resolve
from ._aim import Aim, take_aim
from ._edges import NAMING, ORDINARY, SHAPING, Edge, draw_edge
from ._like import draw_like, require_fit
from ._schemas import ORIGIN, draw_model
from ._tensors import (
    PARAM_IDS,
    TEXT,
    Choice,
    Shape,
    Shapes,
    draw_array,
    draw_shape,
    noise_tensor,
    shapes,
    tensors,
    written_release,
)

_VALUES: dict[str | None, st.SearchStrategy[Any]] = {
    "bool": st.booleans(),
    "String": TEXT,
    "f32": st.floats(width=32, allow_nan=False, allow_infinity=False).map(Float32),
    "f64": st.floats(allow_nan=False, allow_infinity=False),
}
_ANY_INTEGER = st.integers(0, 127)


@dataclass
class _Width:
    """A size that several tensors of one built-in share. The first of them settles it."""

    size: int | None = None
    is_nested: bool = False
    """Whether it reaches into the built-in's own modules, where it may be squared."""


def _widths_by_field(layout: Struct, given: Sequence[_Width]) -> dict[str, list[_Width]]:
    """For each field of a built-in, the widths of its module or of its leading dimensions."""
    name = layout.name or ""
    if layout.builtin and name.startswith("ConvTranspose"):
        return {"weight": [_Width(), outputs := _Width()], "bias": [outputs]}
    if not layout.builtin or name not in WIDTHS:
        return {}
    letters, ways = WIDTHS[name]
    parts = [part.split(":") for part in ways.partition("|")[0].split()]
    is_nested = any(kind for _, kind, _ in parts)
    widths = defaultdict(lambda: _Width(None, is_nested), zip(letters, given, strict=False))
    return {field: [widths[letter] for letter in used] for field, _, used in parts}


def _agreeing(shape: Shape, widths: Sequence[_Width]) -> Shape:
    sides = list(shape)
    for axis, width in enumerate(widths[: len(sides)]):
        sides[axis] = width.size = sides[axis] if width.size is None else width.size
    return tuple(sides)


class _Filling:
    def __init__(
        self, draw: st.DrawFn, aim: Aim, format: Format, release: Release, edge: Edge
    ) -> None:
        self.draw, self.release, self.finite = draw, release, aim.finite
        self.edge = edge
        """It goes to the first place that can have it, and is ORDINARY from then on."""
        self.precision = precision = draw(st.sampled_from(aim.precisions(format, release)))
        self.dtypes = {"float": precision.floats, "int": precision.integers, "bool": DType.BOOL}
        held = aim.dtypes_in(format, release)
        self.plain_elements = [element for element, each in self.dtypes.items() if each in held]
        self.quantizes = DType.QFLOAT in held and (
            "float" not in self.plain_elements or draw(st.booleans())
        )
        # A model's types fix each rank, so the caller's shapes are drawn before the model is.
        count = 0 if aim.shape is None else draw(st.integers(1, 4))
        self.shapes = [burn_shape(draw_shape(draw, aim.shape)) for _ in range(count)]
        self.tensors: list[tuple[Slot, TensorSnapshot]] = []
        self.ids: set[int] = set()

    def model(self) -> Schema:
        """A generated model, whose first field is a place for the edge."""
        elements = dict.fromkeys(["float"] * self.quantizes + self.plain_elements)
        ranks = [len(shape) for shape in self.shapes]
        root = draw_model(self.draw, self.release, list(elements), ranks)
        if self.edge.name in SHAPING | NAMING:
            name = "n" * self.edge.size if self.edge.name == "name" else "edge"
            place: Type = Tensor(self.draw(st.sampled_from(self.plain_elements)), [*ranks, 2][0])
            if self.edge.name == "many":
                place = Vec(place)
            elif self.edge.name == "hole":
                place = Items((CONST, place), "tuple")
            root = Struct(root.name, ((name, place), *root.fields))
        return Schema(root, ORIGIN)

    def node(self, layout: Type, widths: Sequence[_Width] = ()) -> Node:
        draw = self.draw
        match layout := resolve(layout, self.release):
            case Tensor():
                return self.slot(layout, widths)
            case Struct():
                shared = _widths_by_field(layout, widths)
                return {name: self.node(kind, shared.get(name, ())) for name, kind in layout.fields}
            case EnumType():
                name, kind = draw(st.sampled_from(layout.variants))
                return {name: self.node(kind)}
            case Option() if draw(st.booleans()):
                inner = self.node(layout.inner, widths)
                return SOME_CONSTANT if inner is None else inner
            case Vec(Tensor() as item) if self.edge.name == "many":
                count, self.edge = self.edge.size, ORDINARY
                shape = self.shape(item.rank)
                return [self.noise_slot(item, shape) for _ in range(count)]
            case Vec():
                count = draw(st.sampled_from((1, 2, 0)))
                return [self.node(layout.item, widths) for _ in range(count)]
            case Items():
                return [self.node(kind) for kind in layout.items]
            case IdMap():
                owners = [id_text(self.new_id(n)) for n in draw(st.lists(PARAM_IDS, max_size=2))]
                return {owner: self.node(layout.value) for owner in owners}
            case Value():
                return draw(_VALUES.get(layout.rust, _ANY_INTEGER))
        return None

    def new_id(self, number: int) -> ParamId:
        while number in self.ids:
            number = (number + 1) % 2**64
        self.ids.add(number)
        if self.release.ids_are_numbers:
            return number
        return str(uuid.UUID(int=number, version=4))

    def shape(self, rank: int | None) -> Shape:
        """One of the caller's shapes, cut or padded in front if none has the rank."""
        if not self.shapes:
            return self.draw(shapes(rank, rank) if rank else shapes())
        fitting = [shape for shape in self.shapes if len(shape) == rank]
        shape = self.draw(st.sampled_from(fitting or self.shapes))
        return ((1,) * rank + shape)[-rank:] if rank else shape

    def slot(self, layout: Tensor, widths: Sequence[_Width]) -> Slot:
        dtype = self.dtypes[layout.element or "float"]
        # A built-in's other tensors repeat the edge's side, and they must still fit in memory.
        has_room = all(w.size is None and not (w.is_nested or self.edge.size >> 32) for w in widths)
        if self.edge.name in SHAPING and has_room:
            shape, self.edge = self.edge.shape(layout.rank or 2, dtype.itemsize), ORDINARY
            return self.noise_slot(layout, _agreeing(shape, widths))
        shape = _agreeing(self.shape(layout.rank), widths)
        if (
            self.quantizes
            and layout.is_param
            and dtype.element == "float"
            and ("float" not in self.plain_elements or self.draw(st.booleans()))
        ):
            burn = str(self.release)
            tensor = self.draw(tensors(DType.QFLOAT, shape, burn=burn, finite=self.finite))
        else:
            tensor = TensorSnapshot.from_array("", draw_array(self.draw, dtype, shape, self.finite))
        return self.place(layout, tensor, self.draw(PARAM_IDS))

    def noise_slot(self, layout: Tensor, shape: Shape) -> Slot:
        """A tensor that costs Hypothesis no choices."""
        dtype, seed = self.dtypes[layout.element or "float"], len(self.tensors)
        return self.place(layout, noise_tensor("", dtype, shape, seed, self.finite), seed)

    def place(self, layout: Tensor, tensor: TensorSnapshot, number: int) -> Slot:
        slot = Slot("", layout.is_param)
        stored_id = self.new_id(number) if layout.is_param else None
        self.tensors.append((slot, tensor.replace(stored_id=stored_id)))
        return slot


def draw_record(
    draw: st.DrawFn, aim: Aim, format: Format, release: Release, edge: Edge
) -> Checkpoint:
    """A record of `release`, with only the dtypes that `format` can hold."""
    filling = _Filling(draw, aim, format, release, edge)
    schema = aim.schema or filling.model()
    record = Record(filling.node(schema.root))
    contents = name_contents(record.item)
    named = [tensor.replace(name=slot.name) for slot, tensor in filling.tensors]
    target = Target(Format.MSGPACK, release)
    envelope = make_envelope(filling.precision, target, filling.precision.floats)
    checkpoint = record_checkpoint(envelope, record, contents, named, release)
    return replace(
        checkpoint, flat_metadata=dict(envelope), schema=replace(schema, example=record.item)
    )


@st.composite
def _records(draw: st.DrawFn, aim: Aim, target: Target) -> Checkpoint:
    if aim.like is not None:
        return draw_like(draw, aim, target, target.release)
    edges = [each for each in aim.edges(target, target.release) if each.name in SHAPING | NAMING]
    return draw_record(draw, aim, target.format, target.release, draw_edge(draw, edges))


def records(
    schema: Any = None,
    *,
    root: str | None = None,
    burn: str = str(DEFAULT_FOR_RECORDS),
    finite: bool = False,
    quantized: bool = False,
    dtypes: Choice = None,
    shape: Shapes = None,
    like: Any = None,
    edges: Choice = None,
) -> st.SearchStrategy[Checkpoint]:
    """Checkpoints with a record's tree, in each precision: of `schema`, or of generated models.

    `dtypes`, `shape`, `like` and `edges` are those of `files`.
    """
    release = written_release(burn)
    if not release.has_records:
        raise OptionError(f"Burn {release} has no records", hint="Use `checkpoints`")
    aim = take_aim(
        schema=schema,
        root=root,
        dtypes=dtypes,
        shape=shape,
        finite=finite,
        quantized=quantized,
        like=like,
        edges=edges,
    )
    target = Target(Format.MSGPACK, release)
    if not aim.precisions(target.format, release):
        cause = f"Burn {release} has no records of {', '.join(map(str, aim.dtypes or ()))}"
        raise OptionError(cause, hint="Choose a later release, or other dtypes")
    require_fit(aim, target, release)
    return _records(aim, target)
