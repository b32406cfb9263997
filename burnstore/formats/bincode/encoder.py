"""Writing bincode. Burn checks next to nothing on loading, so no byte here is a silent guess."""

from ..._codec import BincodeWriter, Slot
from ...checkpoint import Checkpoint
from ...checkpoint.facts import Format, Target
from ...checkpoint.record import Node, SomeConstant
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.tags import encode_tensor
from ...checkpoint.types import (
    Const,
    EnumType,
    IdMap,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Unit,
    Value,
    Vec,
    Verbatim,
)
from ...core.errors import ConversionError, SchemaError, abridged, listing
from ...core.limits import Limits
from ...core.messages import Message
from ...core.names import names_variant
from ...core.payloads import Payload
from ...core.questions import PLAIN_FIELDS, ask_to_accept
from ...releases import minor_of
from ...schema.builtins import resolve
from ...schema.infer import schema_of
from ...schema.schedules import scheduler_type
from ..detection import is_bincode
from ..envelope import FIELDS, RUST_FLOATS, element_types, envelope_for
from ..numbers import Numbers, Spelled
from ..pieces import Piece
from .states import settle_optimizer
from .values import spell_tag, spell_value, string, tag_layout, varint
from .wire import could_be_id, declarable_floats, is_spelled, untyped_elements

_PASS_SOURCE = Message("Pass the model's Rust source as {schema}")


class _BincodeWriter(BincodeWriter):
    def __init__(self, checkpoint: Checkpoint, target: Target, schema: Schema) -> None:
        super().__init__(checkpoint.tensors)
        self.checkpoint, self.release, self.schema = checkpoint, target.release, schema
        self.lacking: list[str] = []
        self.builtins: dict[str, None] = {}
        self.unset_options: list[str] = []
        self.plain_fields: list[str] = []
        self._envelope, origin = envelope_for(checkpoint, target), checkpoint.origin
        self._keeps_release = (origin.format, origin.release) == (Format.BINCODE, self.release)
        tells_options = checkpoint.record and checkpoint.record.tells_options
        self._resets_options = not (self.release.dtype_names or tells_options)
        self._tags = tag_layout(self.release)

    def envelope(self) -> None:
        envelope = self._envelope
        # The reader holds the tensors to this.
        allowed = declarable_floats({tensor.dtype for tensor in self.checkpoint.values()})
        if element_types(envelope)[0] not in allowed:
            envelope["float"] = RUST_FLOATS[allowed[0]]
        if not is_bincode(string(envelope["float"]) + string(envelope["int"])):
            floats, integers = element_types(envelope)
            envelope |= {"float": RUST_FLOATS[floats], "int": str(integers)}
        # Only the stamp tells the layout, which another format showed by itself.
        if minor_of(envelope["version"].strip()) != self.release.minor and not self._keeps_release:
            envelope["version"] = self.release.stamp
        for field in FIELDS:
            self.literal(string(envelope[field]))

    def check_id(self, text: str, place: str) -> None:
        if not could_be_id(text):
            raise ConversionError(
                f"the id {text[:40]!r} is not one that Burn makes, so a .bin that held it could"
                " not be read",
                tensor=place,
                hint="The source is probably damaged. To keep its tensors, write a .bpk",
            )

    def frame(self, tensor: TensorSnapshot) -> tuple[bytes, Payload | Spelled, bytes]:
        """Returns the bytes before a tensor's data, that data, and the bytes after it."""
        data: Payload | Spelled = tensor.data
        if self.release.dtype_names:
            named_tag, data = encode_tensor(tensor, self.release)
            count, tag = data.nbytes, self._tag(named_tag, tensor.name)
        else:
            self._require_declared(tensor)
            count, tag = tensor.nbytes // tensor.dtype.itemsize, b""
            if is_spelled(tensor.dtype):
                data = Spelled(Numbers("varint", tensor.dtype, tensor.name), tensor.data)
        after = b"".join([varint(len(tensor.shape)), *map(varint, tensor.shape), tag])
        return varint(count), data, after

    def _require_declared(self, tensor: TensorSnapshot) -> None:
        """A named record spells each number, so it can hold integers that its metadata denies."""
        declared = untyped_elements(self._envelope)["int"]
        if tensor.dtype.element == "int" and tensor.dtype is not declared:
            raise ConversionError(
                f"its values are {tensor.dtype}, but this bincode record can hold only {declared}"
                " integers",
                tensor=tensor.name,
                hint=Message("Write a .bpk, or pass {burn} or later", burn="0.14"),
            )

    def _tag(self, tag: object, name: str) -> bytes:
        try:
            return spell_tag(tag, self._tags)
        except (ValueError, TypeError, KeyError):
            raise ConversionError(
                f"Burn {self.release} has no dtype {tag}",
                tensor=name,
                hint=Message("Choose another release with {burn}"),
            ) from None

    def verbatim(self, kept: Verbatim) -> None:
        if kept.doubt and self.checkpoint.recast:
            raise SchemaError(f"cannot cast this record: {kept.doubt}", hint=_PASS_SOURCE)
        for gap, name, is_param in kept.tensors:
            self.literal(gap)
            self.tensor(name, is_param)
        self.literal(kept.tail)

    def lacks(self, path: str, what: str) -> None:
        self.lacking.append(Message("{}: {}", path or "the top level", what))

    def spell(self, layout: Type, node: Node, path: str) -> None:
        if type(layout) is Tensor and isinstance(node, Slot):  # most are, and need no resolving
            return self.tensor(node.name, layout.is_param)
        dot = f"{path}." if path else ""
        match layout := resolve(layout, self.release, path):
            case Const() if node is None or isinstance(node, SomeConstant):
                self.literal(b"\0" * self.release.constants_take_a_byte)
            case Unit():
                pass
            case Tensor() if isinstance(node, Slot):
                self.tensor(node.name, layout.is_param)
            case Option() if node is None:
                # To 0.13, loading None empties an Option, and Some leaves it as it is.
                if self._resets_options and isinstance(resolve(layout.inner, self.release), Const):
                    self.literal(b"\1" + b"\0" * self.release.constants_take_a_byte)
                else:
                    self.literal(b"\0")
                    if isinstance(layout.inner, Vec) and isinstance(layout.inner.item, Const):
                        self.unset_options.append(path)
            case Option():
                self.literal(b"\1")
                self.spell(layout.inner, None if isinstance(node, SomeConstant) else node, path)
            case Struct() if type(node) is dict and len(node) == len(layout.fields):
                self._vouch_for(layout, path)
                for name, kind in layout.fields:
                    self.spell(kind, node.get(name), dot + name)
            case Items() if type(node) is list and len(node) == len(layout.items):
                if layout.form is None:
                    self.lacks(path, "whether this is a Vec, an array or a tuple")
                self.literal(varint(len(node)) * layout.is_counted(self.release))
                for index, kind in enumerate(layout.items):
                    self.spell(kind, node[index], f"{dot}{index}")
            case Vec() if type(node) is list:
                is_counted = layout.array is None or self.release.arrays_are_counted
                self.literal(varint(len(node)) * is_counted)
                for index, item in enumerate(node):
                    self.spell(layout.item, item, f"{dot}{index}")
            case EnumType() if type(node) is dict and node.keys() & dict(layout.variants):
                for index, (name, kind) in enumerate(layout.variants):
                    if name in node:
                        self.literal(varint(index))
                        self.spell(kind, node[name], dot + name)
            case IdMap() if type(node) is dict:
                self.literal(varint(len(node)))
                for key, entry in node.items():
                    self.param_id(key, path)
                    self.spell(layout.value, entry, dot + key)
            case Value(rust=None):
                if isinstance(node, bool | str):
                    self.spell(Value("bool" if isinstance(node, bool) else "String"), node, path)
                else:
                    self.lacks(path, "the type of this number")
            case Value(rust=str(rust)):
                if (spelled := spell_value(node, rust)) is None:
                    raise ConversionError(
                        f"{node!r} is not a valid {rust}",
                        tensor=path,
                        hint=Message("Check {schema} and {root}"),
                    )
                self.literal(spelled)
            case _:
                self.lacks(
                    path,
                    Message(
                        "its type, which differs from that in Burn {}; choose another release with"
                        " {burn}",
                        self.release,
                    ),
                )

    def _vouch_for(self, layout: Struct, path: str) -> None:
        """Notes what a struct that was only seen in a file leaves open."""
        if layout.builtin and layout.name:
            self.builtins[layout.name] = None
        elif not self.schema.has_constants:
            self.lacks(path, "the order of its fields, and which fields it has besides tensors")
        elif layout.name is None:
            names = [name for name, _ in layout.fields]
            if len(names) == 1 and names_variant(names[0]):
                self.lacks(path, f"the index of the variant {names[0]}")
            if len(names) > 1 and not self.schema.in_field_order:
                self.lacks(path, "the order of its fields, since some tool has sorted the keys")
            empty = [name for name, kind in layout.fields if isinstance(kind, Const)]
            held = (name for name, kind in layout.fields if not isinstance(kind, Const | Option))
            self.plain_fields += (f"{path}.{name}".lstrip(".") for name in held)
            seen_in = self.schema.release or self.release
            if empty and seen_in.collapses_constants and not self.release.collapses_constants:
                self.lacks(path, f"whether {listing(empty)} are arrays, tuples or Vecs")
            elif empty and not self.release.constants_take_a_byte:
                self.lacks(path, f"whether {listing(empty)} are constants or Options")
            else:
                self.unset_options += (f"{path}.{name}".lstrip(".") for name in empty)

    def ask_about_assumptions(self) -> None:
        """Asks about all that a named record hides, unless the types were read from bincode."""
        checkpoint, doubts = self.checkpoint, []
        if self.builtins and not self.schema.has_types and checkpoint.kind != "optimizer":
            doubts.append(f"these are Burn's own modules, and not yours: {listing(self.builtins)}")
        if self.plain_fields:
            doubts.append(f"none of these is an Option: {listing(self.plain_fields)}")
        if doubts and not (self._keeps_release and checkpoint.record and checkpoint.schema):
            text = Message(
                "A .bin depends on the model's Rust types, and if one is wrong, Burn may load"
                " wrong values without an error. Pass the Rust source as {schema}, or confirm"
                " that:"
            )
            checkpoint.notices.ask(ask_to_accept(PLAIN_FIELDS, text, doubts))
        if self.unset_options and self._resets_options:
            checkpoint.notices.add(
                f"Burn {self.release} will load None into any Option among"
                f" {listing(self.unset_options)}, because the source does not show whether it was"
                " set. If it was, set it again after loading"
            )


def schema_to_write(checkpoint: Checkpoint) -> Schema:
    """The types that the record is spelled by."""
    schema = checkpoint.schema
    if checkpoint.kind == "scheduler" and checkpoint.record and not (schema and schema.has_types):
        return Schema(scheduler_type(checkpoint.record.item), "a scheduler")
    schema = schema or schema_of(checkpoint, Limits())
    if checkpoint.record and not schema.has_types and isinstance(schema.root, IdMap):
        return settle_optimizer(checkpoint.record.item, schema, checkpoint.notices)
    return schema


def write(checkpoint: Checkpoint, target: Target) -> list[Piece]:
    assert checkpoint.record
    schema = schema_to_write(checkpoint)
    writer, kept = _BincodeWriter(checkpoint, target, schema), schema.verbatim
    writer.envelope()
    same_names = kept and {name for _, name, _ in kept.tensors} == checkpoint.keys()
    if kept and same_names and kept.release == target.release:
        writer.verbatim(kept)
        return writer.finish()
    if checkpoint.origin.positional:
        raise SchemaError(
            "without a schema, a .bin can be rewritten only with the same tensors, and for the"
            " release that wrote it",
            hint=_PASS_SOURCE,
        )
    writer.spell(schema.root, checkpoint.record.item, "")
    if writer.lacking:
        raise SchemaError(
            "a .bin depends on the model's Rust types, and these facts are not known",
            details=abridged(writer.lacking),
            hint=Message("{}, or write .mpk", _PASS_SOURCE),
        )
    writer.ask_about_assumptions()
    if target.keeps_release:
        writer.literal(checkpoint.record.trailer)
    return writer.finish()
