"""Laying tensors into a schema: the tree that a release expects, and whatever does not fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._codec import Slot
from ..core.dtypes import DType
from ..core.errors import ConversionError, SchemaError, listing
from ..core.record import SOME_CONSTANT, Node
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from .builtins import resolve
from .types import Enum, IdMap, Items, Option, Schema, Struct, Tensor, Type, Value, Vec

_MOST_LINES = 20
# Burn 0.13 kept this module's fields one level down, under this name.
_WRAPPED = {"InstanceNorm": "group_norm"}


@dataclass
class Fit:
    schema: Schema
    tree: Node = None
    """Its slots still carry the names that the tensors came with."""
    placed: dict[str, Tensor] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    misshapen: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """What a record needs and neither the tensors nor the schema tell."""

    @property
    def faults(self) -> int:
        return len(self.missing) + len(self.unused) + len(self.misshapen)

    def lines(self) -> Iterator[str]:
        from difflib import get_close_matches

        for label, names, others in (
            ("missing", self.missing, self.unused),
            ("unused", self.unused, self.missing or list(self.placed)),
        ):
            for name in names[:_MOST_LINES]:
                nearest = get_close_matches(name[:200], others[:2000], 1)
                yield f"{label}: {name}" + (f" (nearest: {nearest[0]})" if nearest else "")
            if len(names) > _MOST_LINES:
                yield f"{label}: {len(names) - _MOST_LINES:,} more"
        yield from (f"misshapen: {line}" for line in self.misshapen[:_MOST_LINES])
        if len(self.misshapen) > _MOST_LINES:
            yield f"misshapen: {len(self.misshapen) - _MOST_LINES:,} more"

    def require(self) -> "Fit":
        if self.faults:
            raise SchemaError(
                f"the tensors do not fit {self.schema.origin}",
                details=self.lines(),
                hint="Check --schema and --root, or use --rename and --exclude",
            )
        return self


def fit(schema: Schema, tree: Node, tensors: Mapping[str, TensorSnapshot], release: Release) -> Fit:
    """`tree` is a record's own, of any release, or one nested from flat names."""
    result = Fit(schema, kinds=dict(schema.kinds))
    result.tree = _Fitter(result, tensors, release).place(schema.root, tree, schema.example, "")
    known = schema.tensors
    result.unused = [
        name
        for name in tensors
        if name not in result.placed or (known is not None and name not in known)
    ]
    if known is not None:
        absent = (name for name in known if name not in tensors)
        result.missing = list(dict.fromkeys([*result.missing, *absent]))
    return result


def best_fit(
    schemas: Sequence[Schema], tree: Node, tensors: Mapping[str, TensorSnapshot], release: Release
) -> Fit:
    """Of several candidate roots, the one that fits, or else the one that comes nearest."""
    fits, refusal = [], None
    for schema in schemas:
        try:
            fits.append(fit(schema, tree, tensors, release))
        except ConversionError as error:
            refusal = error
    if refusal and not fits:
        raise refusal
    whole = [each for each in fits if not each.faults]
    if len(whole) > 1 and len({repr((each.tree, each.kinds)) for each in whole}) > 1:
        raise SchemaError(
            f"several structs fit, differently: {listing(each.schema.origin for each in whole)}",
            hint="Name the top one with --root",
        )
    return min(fits, key=lambda each: each.faults)


def holds_elements(layout: Tensor, dtype: DType) -> bool:
    """GPU backends of 0.17 to 0.20 tag their bools as the integers that hold them."""
    if layout.element == "bool" and dtype in (DType.U8, DType.U32):
        return True
    return layout.element in (None, dtype.element)


def _child(node: Node, step: str | int) -> Node:
    if type(node) is dict:
        return node.get(str(step))
    return node[step] if type(node) is list and isinstance(step, int) and step < len(node) else None


class _Fitter:
    """Walks the schema, the given tree and the schema's own example side by side."""

    def __init__(
        self, result: Fit, tensors: Mapping[str, TensorSnapshot], release: Release
    ) -> None:
        self.result, self.tensors, self.release = result, tensors, release

    def place(self, layout: Type, node: Node, example: Node, path: str) -> Node:
        layout = resolve(layout, self.release, path)

        def descend(kind: Type, step: str | int) -> Node:
            inner = f"{path}.{step}" if path else str(step)
            return self.place(kind, _child(node, step), _child(example, step), inner)

        match layout:
            case Tensor():
                return self.tensor(layout, node, path)
            case Struct():
                if layout.builtin and layout.name:
                    self.result.kinds[path] = layout.name
                    node, example = _rewrapped(layout, node), _rewrapped(layout, example)
                return {name: descend(kind, name) for name, kind in layout.fields}
            case Option():
                if node is None and (example is None or self.holds_tensors(layout.inner)):
                    return None
                inner = self.place(layout.inner, node, example, path)
                return SOME_CONSTANT if inner is None else inner
            case Items():
                return [descend(kind, index) for index, kind in enumerate(layout.items)]
            case Vec():
                lengths = [len(each) for each in (node, example) if type(each) is list]
                if not lengths and not self.holds_tensors(layout.item):
                    self.result.undecided.append(f"{path}: the length of this Vec")
                return [descend(layout.item, index) for index in range(max(lengths, default=0))]
            case Enum():
                variant = self.variant(layout, node, example, path)
                return variant and {variant: descend(dict(layout.variants)[variant], variant)}
            case IdMap():
                return {key: descend(layout.value, key) for key in node or () if type(node) is dict}
            case Value():
                if not isinstance(node, int | float | str):
                    self.result.undecided.append(f"{path}: its value")
                    return None
                return node
        return None

    def tensor(self, layout: Tensor, node: Node, path: str) -> Slot | None:
        if not isinstance(node, Slot):
            self.result.missing.append(path)
            return None
        tensor = self.tensors[node.name]
        self.result.placed[node.name] = layout
        known = (self.result.schema.tensors or {}).get(node.name)
        shape = tensor.shape or (1,)  # Burn has no rank 0
        if known and (known.shape or (1,)) != shape:
            expected = str(list(known.shape))
        elif layout.rank is not None and (layout.rank or 1) != len(shape):
            expected = f"rank {layout.rank}"
        elif not holds_elements(layout, tensor.dtype):
            expected = f"{layout.element} elements"
        else:
            return Slot(node.name, layout.is_param)
        self.result.misshapen.append(
            f"{path} is {tensor.dtype} {list(tensor.shape)}, and the schema has {expected}"
        )
        return None

    def variant(self, layout: Enum, node: Node, example: Node, path: str) -> str | None:
        names = [name for name, _ in layout.variants]
        for given in (node, example):
            if type(given) is dict and len(given) == 1 and next(iter(given)) in names:
                return str(next(iter(given)))
        if node is not None:
            shown = listing(map(str, node)) if type(node) is dict else "no variant"
            self.result.misshapen.append(
                f"{path} has {shown}, and {layout.name} in Burn {self.release} has {listing(names)}"
            )
            return None
        bare = [name for name, kind in layout.variants if not self.needs_tensors(kind)]
        if layout.default or len(bare) == 1:
            return layout.default or bare[0]
        if bare:
            self.result.undecided.append(f"{path}: which of {listing(bare)} it is")
        else:
            self.result.missing.append(f"{path} (one of {listing(names)})")
        return None

    def holds_tensors(self, layout: Type) -> bool:
        match layout := resolve(layout, self.release):
            case Struct(fields=parts) | Enum(variants=parts):
                return any(self.holds_tensors(kind) for _, kind in parts)
            case Items():
                return any(map(self.holds_tensors, layout.items))
            case Option(inner) | Vec(inner) | IdMap(inner):
                return self.holds_tensors(inner)
        return isinstance(layout, Tensor)

    def needs_tensors(self, layout: Type) -> bool:
        trial = Fit(self.result.schema)
        _Fitter(trial, self.tensors, self.release).place(layout, None, None, "")
        return bool(trial.missing)


def _rewrapped(layout: Struct, node: Node) -> Node:
    wrapper = _WRAPPED.get(layout.name or "")
    if wrapper is None or type(node) is not dict:
        return node
    inner = node.get(wrapper, node)
    return {wrapper: inner} if layout.fields[0][0] == wrapper else inner
