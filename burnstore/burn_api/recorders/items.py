"""Plain Python data as a record, the way `#[derive(Record)]` treats a struct, and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._codec import Float32, Slot
from ...checkpoint import Checkpoint
from ...checkpoint.record import BARE_TENSOR, Node, SomeConstant, name_contents
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import CONST, Items, Schema, Struct, Tensor, Type, Value, Vec
from ...core.errors import ConversionError
from ...transforms.casts import Caster
from ..module.fields import OPEN, Declared, Spec, declared_type
from ..module.param import Param, held_from
from ..module.survey import Place, Survey

_VALUES: dict[type, str] = {bool: "bool", int: "usize", float: "f64", str: "String"}
_LEAVES: dict[type, Type] = {
    np.ndarray: Tensor(None, None, is_param=False),
    Param: Tensor(None, None),
    **{kind: Value(rust) for kind, rust in _VALUES.items()},
}


def _half_type(like: Any) -> type[np.generic] | None:
    """Tells an f16 or a bf16 scalar, or its class. Serde stores one as a u16 of its bits."""
    kind = like if isinstance(like, type) else type(like)
    is_half = issubclass(kind, np.generic) and kind.__name__ in ("float16", "bfloat16")
    return kind if is_half else None


def _value(value: Any, name: str) -> tuple[Type, Node]:
    """NumPy's scalars name their Rust type. A negative `int` has none, which bincode refuses."""
    if _half_type(value):
        value = value.view(np.uint16)
    if isinstance(value, np.generic) and value.dtype.kind in "iuf":
        rust = f"{value.dtype.kind}{8 * value.dtype.itemsize}"
        return Value(rust), Float32(value) if rust == "f32" else value.item()
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and -(1 << 63) <= value < 0:
        return Value(None), value
    if not isinstance(value, int) or 0 <= value < 1 << 64:
        for kind, rust in _VALUES.items():
            if isinstance(value, kind):
                return Value(rust), value
    raise ConversionError(
        f"a record cannot hold this {type(value).__name__}",
        tensor=name,
        hint="Give modules, arrays, 64-bit numbers, strings, and dicts, lists or tuples of them",
    )


class _ItemSurvey(Survey):
    """Outside a module, numbers and strings are stored by value, and arrays without ids."""

    _in_module = False
    is_typed = True

    def visit(self, spec: Spec, value: Any, place: Place) -> tuple[Type, Node]:
        if self._in_module or spec != OPEN:
            return super().visit(spec, value, place)
        if isinstance(value, Declared):
            self._in_module = True
            visited = super().visit(spec, value, place)
            self._in_module = False
            return visited
        if isinstance(value, Param):
            # A module's tree as plain data does not show which of its fields are options.
            self.is_typed &= not place.name
            return super().visit(spec, value, place if place.name else Place(BARE_TENSOR))
        if isinstance(value, list | tuple):
            sequence = (
                Vec(OPEN) if isinstance(value, list) else Items((OPEN,) * len(value), "tuple")
            )
            return super().visit(sequence, value, place)
        if isinstance(value, Mapping):
            return self._mapping(value, place)
        if value is None:
            return CONST, None
        if isinstance(value, np.generic) or not hasattr(value, "shape"):
            return _value(value, place.name)
        name = place.name or BARE_TENSOR
        if name in self.tensors:
            raise ConversionError("two tensors have this name", tensor=name, hint="Rename one")
        if isinstance(value, TensorSnapshot):
            tensor = value.replace(name=name, stored_id=None)
        else:
            tensor = TensorSnapshot.from_array(name, value)
        tensor.kinds = place.kinds
        self.add(tensor, place.containers)
        return Tensor(tensor.dtype.element, len(tensor.shape), False), Slot(name, False)

    def _mapping(self, value: Mapping[Any, Any], place: Place) -> tuple[Type, Node]:
        layouts, node = {}, {}
        for key, child in value.items():
            if not isinstance(key, str):
                raise ConversionError(
                    f"the key {key!r} is not text", tensor=place.name, hint="Key a dict by strings"
                )
            layouts[key], node[key] = self.visit(OPEN, child, place.down(key))
        return Struct("dict", tuple(layouts.items())), node


def as_record(item: Any) -> Checkpoint:
    """A module or plain data, uncopied."""
    survey = _ItemSurvey(item)
    checkpoint = survey.as_record(with_sizes=False)  # its tensors need not be held to their own
    if isinstance(item, Declared):
        return checkpoint
    kind = "model" if survey.params else "other"
    if survey.is_typed:
        return replace(checkpoint, kind=kind)
    # An optimizer's tree has no Params, so this is a model's.
    return replace(checkpoint, kind=name_contents(survey.tree).kind, schema=None)


def is_plain(like: object) -> bool:
    """Whether `like` describes plain data, rather than a module or a schema's source."""
    if isinstance(like, type):
        return not issubclass(like, Declared)
    plain = (dict, list, tuple, int, float, np.ndarray, np.generic, Param)
    return isinstance(like, plain)


def schema_like(like: Any) -> Schema:
    """From types or examples, such as `{"step": int, "moments": [np.ndarray], "model": Model}`."""

    def layout(like: Any) -> Type:
        if isinstance(like, type) and issubclass(like, Declared):
            return declared_type(like, strict=True)
        if isinstance(like, type) and issubclass(like, np.generic):
            return _value(like(0), "")[0]
        if isinstance(like, type):
            if (leaf := next((_LEAVES[k] for k in _LEAVES if issubclass(like, k)), None)) is None:
                raise TypeError(f"a record cannot be loaded as a {like.__name__}")
            return leaf
        if isinstance(like, dict):
            return Struct("dict", tuple((key, layout(each)) for key, each in like.items()))
        if isinstance(like, list) and len(like) == 1:
            return Vec(layout(like[0]))
        if isinstance(like, list | tuple):
            return Items(tuple(map(layout, like)), "vec" if isinstance(like, list) else "tuple")
        return _ItemSurvey(like).schema().root

    return Schema(layout(like), "the given type")


def as_item(checkpoint: Checkpoint, like: Any = None, convert: bool = True) -> Any:
    """The record's tree as dicts and lists. To `convert`, an array in `like` gives its type."""

    def plain(node: Node, like: Any) -> Any:
        if isinstance(node, dict):
            examples = like if isinstance(like, dict) else {}
            return {key: plain(child, examples.get(key)) for key, child in node.items()}
        if isinstance(node, list):
            given = like if isinstance(like, list | tuple) and like else [None]
            items = [plain(child, given[n % len(given)]) for n, child in enumerate(node)]
            return tuple(items) if isinstance(like, tuple) else items
        if (half := _half_type(like)) and type(node) is int:
            return np.uint16(node).view(half)
        if not isinstance(node, Slot):
            return None if isinstance(node, SomeConstant) else node
        tensor = checkpoint[node.name]
        if convert and isinstance(like, np.ndarray | Param) and tensor.dtype.itemsize:
            dtype = TensorSnapshot.from_array(node.name, like).dtype
            tensor = Caster(checkpoint.notices, ways_out="Give a wider example").tensor(
                tensor, dtype
            )
        if node.is_param:
            return Param.holding(held_from(tensor), tensor.stored_id)
        return tensor.numpy()

    assert checkpoint.record
    item = plain(checkpoint.record.item, like)
    checkpoint.require_unchanged()
    return item
