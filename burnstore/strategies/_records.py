"""Records: a model's tree, filled in as one of Burn's recorders would."""

import struct
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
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
from ._dice import Dice, strategy_of
from ._edges import NAMING, ORDINARY, SHAPING, TAGGING, Edge, draw_edge
from ._like import draw_like, require_fit
from ._schemas import ORIGIN, draw_model
from ._tensors import (
    Choice,
    Shape,
    Shapes,
    draw_float,
    draw_plain,
    draw_quantized,
    draw_shape,
    noise_tensor,
    written_release,
)


def _draw_value(dice: Dice, rust: str | None) -> Node:
    match rust:
        case "bool":
            return dice.chance()
        case "String":
            return dice.text()
        case "f32":
            [value] = struct.unpack("<f", dice.number(32).to_bytes(4, "little"))
            return Float32(value if isfinite(value) else 0)
        case "f64":
            return draw_float(dice, finite=True)
        case "usize" | "u64" | "u32":
            return dice.number(32)
    return dice.below(128)  # which every integer type holds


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


class Filling:
    """Draws the values of one record."""

    def __init__(self, dice: Dice, aim: Aim, format: Format, release: Release, edge: Edge) -> None:
        self.dice, self.release, self.finite = dice, release, aim.finite
        self.edge = edge
        """It goes to the first place that can have it, and is ORDINARY from then on."""
        precisions = aim.precisions(format, release)
        if edge.name == "flex32":
            precisions = [each for each in precisions if each.floats is DType.F32]
        self.precision = precision = dice.pick(precisions)
        self.dtypes = {"float": precision.floats, "int": precision.integers, "bool": DType.BOOL}
        held = aim.dtypes_in(format, release)
        self.plain_elements = [element for element, each in self.dtypes.items() if each in held]
        self.quantizes = DType.QFLOAT in held and (
            "float" not in self.plain_elements or (edge.name not in TAGGING and dice.chance())
        )
        # A model's types fix each rank, so the caller's shapes are drawn before the model is.
        count = 0 if aim.shape is None else dice.pick((1, 2, 3, 4))
        self.shapes = [burn_shape(draw_shape(dice, aim.shape)) for _ in range(count)]
        self.tensors: list[tuple[Slot, TensorSnapshot]] = []
        self.ids: set[int] = set()

    def model(self) -> Schema:
        """A generated model, whose first field is a place for the edge."""
        elements = dict.fromkeys(["float"] * self.quantizes + self.plain_elements)
        ranks = [len(shape) for shape in self.shapes]
        root = draw_model(self.dice, self.release, list(elements), ranks)
        if self.edge.name in (*SHAPING, *NAMING, *TAGGING):
            name = "n" * self.edge.size if self.edge.name == "name" else "edge"
            element = self.dice.pick(self.plain_elements)
            if self.edge.name in TAGGING:
                element = TAGGING[self.edge.name][0].element
            place: Type = Tensor(element, [*ranks, 2][0])
            if self.edge.name == "many":
                place = Vec(place)
            elif self.edge.name == "hole":
                place = Items((CONST, place), "tuple")
            root = Struct(root.name, ((name, place), *root.fields))
        return Schema(root, ORIGIN)

    def node(self, layout: Type, widths: Sequence[_Width] = ()) -> Node:
        dice = self.dice
        match layout := resolve(layout, self.release):
            case Tensor():
                return self.slot(layout, widths)
            case Struct():
                shared = _widths_by_field(layout, widths)
                return {name: self.node(kind, shared.get(name, ())) for name, kind in layout.fields}
            case EnumType():
                name, kind = dice.pick(layout.variants)
                return {name: self.node(kind)}
            case Option() if dice.chance():
                inner = self.node(layout.inner, widths)
                return SOME_CONSTANT if inner is None else inner
            case Vec(Tensor() as item) if self.edge.name == "many":
                count, self.edge = self.edge.size, ORDINARY
                shape = self.shape(item.rank)
                return [self.noise_slot(item, shape) for _ in range(count)]
            case Vec():
                count = dice.pick((1, 2, 0))
                return [self.node(layout.item, widths) for _ in range(count)]
            case Items():
                return [self.node(kind) for kind in layout.items]
            case IdMap():
                owners = [id_text(self.new_id(dice.number(64))) for _ in dice.parts(0, 2)]
                return {owner: self.node(layout.value) for owner in owners}
            case Value():
                return _draw_value(dice, layout.rust)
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
            return draw_shape(self.dice, None, rank or 1, rank or 4)
        fitting = [shape for shape in self.shapes if len(shape) == rank]
        shape = self.dice.pick(fitting or self.shapes)
        return ((1,) * rank + shape)[-rank:] if rank else shape

    def slot(self, layout: Tensor, widths: Sequence[_Width]) -> Slot:
        dtype = self.dtypes[layout.element or "float"]
        # A built-in's other tensors repeat the edge's side, and they must still fit in memory.
        has_room = all(w.size is None and not (w.is_nested or self.edge.size >> 32) for w in widths)
        if self.edge.name in SHAPING and has_room:
            shape, self.edge = self.edge.shape(layout.rank or 2, dtype.itemsize), ORDINARY
            return self.noise_slot(layout, _agreeing(shape, widths))
        self.dice.start_part()
        number, shape = self.dice.number(64), _agreeing(self.shape(layout.rank), widths)
        if (
            self.quantizes
            and layout.is_param
            and dtype.element == "float"
            and ("float" not in self.plain_elements or self.dice.chance())
        ):
            tensor = draw_quantized(self.dice, shape, self.release, self.finite)
        else:
            tensor = draw_plain(self.dice, dtype, shape, self.finite)
        return self.place(layout, tensor, number)

    def noise_slot(self, layout: Tensor, shape: Shape) -> Slot:
        """A tensor that costs no choices."""
        dtype, seed = self.dtypes[layout.element or "float"], len(self.tensors)
        return self.place(layout, noise_tensor("", dtype, shape, seed, self.finite), seed)

    def place(self, layout: Tensor, tensor: TensorSnapshot, number: int) -> Slot:
        slot = Slot("", layout.is_param)
        stored_id = self.new_id(number) if layout.is_param else None
        self.tensors.append((slot, tensor.replace(stored_id=stored_id)))
        return slot

    def checkpoint(self, item: Node, schema: Schema) -> Checkpoint:
        """The record whose tree is `item`, which holds every tensor that was drawn."""
        contents, named = name_contents(item), []
        for slot, tensor in self.tensors:
            stored_id = contents.owners.get(slot.name, tensor.stored_id)
            named.append(tensor.replace(name=slot.name, stored_id=stored_id))
        target = Target(Format.MSGPACK, self.release)
        envelope = make_envelope(self.precision, target, self.precision.floats)
        checkpoint = record_checkpoint(envelope, Record(item), contents, named, self.release)
        return replace(checkpoint, flat_metadata=envelope, schema=replace(schema, example=item))


def draw_record(dice: Dice, aim: Aim, format: Format, release: Release, edge: Edge) -> Checkpoint:
    """A record of `release`, with only the dtypes that `format` can hold."""
    filling = Filling(dice, aim, format, release, edge)
    schema = aim.schema or filling.model()
    return filling.checkpoint(filling.node(schema.root), schema)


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
    allowed = [each for each in aim.edges(target, release) if each.name in SHAPING | NAMING]

    def draw(dice: Dice) -> Checkpoint:
        if aim.like is not None:
            return draw_like(dice, aim, target, release)
        return draw_record(dice, aim, target.format, release, draw_edge(dice, allowed))

    return strategy_of("records", draw)
