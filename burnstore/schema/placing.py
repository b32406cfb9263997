"""The walk that lays a tree of tensors into a type."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import UnionType

from .._codec import Slot
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, ConversionError, SchemaError, listing
from ..core.record import SOME_CONSTANT, Node
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from .builtins import builtin_layout, resolve
from .types import (
    CONST,
    Builtin,
    Collapsing,
    Enum,
    IdMap,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Unknown,
    Value,
    Vec,
)

_MOST_LINES = 20
_NO_PLACE = "the schema has no place for these values, which were left out: {}"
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
    assumed: list[str] = field(default_factory=list)
    """Notices for whoever writes `tree` as a record."""
    refusal: BurnstoreError | None = None
    """A type that the schema does not know, or that the release does not have."""
    reach: int = 0
    """How many of the given tensors, or of the modules that hold them, found a place."""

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


def holds_elements(layout: Tensor, dtype: DType) -> bool:
    """GPU backends of 0.17 to 0.20 tag their bools as the integers that hold them."""
    if layout.element == "bool" and dtype in (DType.U8, DType.U32):
        return True
    return layout.element in (None, dtype.element)


def _child(node: Node, step: str | int) -> Node:
    if type(node) is dict:
        # A flat file keeps the prefix of a raw identifier, which a record drops.
        found = node.get(str(step))
        return node.get(f"r#{step}") if found is None else found
    return node[step] if type(node) is list and isinstance(step, int) and step < len(node) else None


def _lacks_indices(node: Node) -> bool:
    return type(node) is dict and not any(map(str.isdigit, node))


def _holds(node: Node, kinds: type | UnionType) -> bool:
    if type(node) in (dict, list):
        return any(_holds(each, kinds) for each in (node.values() if type(node) is dict else node))
    return isinstance(node, kinds)


class Fitter:
    """Walks the schema, the given tree and the schema's own example side by side."""

    def __init__(
        self, result: Fit, tensors: Mapping[str, TensorSnapshot], release: Release
    ) -> None:
        self.result, self.tensors, self.release = result, tensors, release
        self.names_in_schema: dict[str, str] = {}
        self.assumptions: dict[str, list[str]] = {}
        self._is_flat = isinstance(tensors, Checkpoint) and tensors.record is None
        self._needs: dict[int, bool] = {}

    def assume(self, template: str, path: str) -> None:
        self.assumptions.setdefault(template, []).append(path)

    def descend(self, kind: Type, node: Node, example: Node, path: str, step: str | int) -> Node:
        inner = f"{path}.{step}" if path else str(step)
        return self.place(kind, _child(node, step), example and _child(example, step), inner)

    def place(self, layout: Type, node: Node, example: Node, path: str) -> Node:
        if type(layout) is Collapsing and self.release.collapses_constants and _holds(node, Slot):
            # The tensors suit the model, though no record of this release can hold them.
            self.result.undecided.append(
                f"{path}: Burn {self.release} stores nothing for it, as its type does not spell B"
            )
            layout = layout.inner
        try:
            layout = resolve(layout, self.release, path)
        except (ConversionError, SchemaError) as error:
            self.result.refusal = self.result.refusal or error
            self.result.reach += node is not None
            return None
        match layout:
            case Tensor():
                return self.tensor(layout, node, example, path)
            case Struct():
                return self.struct(layout, node, example, path)
            case Option():
                if node is None and (example is None or _holds(example, Slot)):
                    return None
                inner = self.place(layout.inner, node, example, path)
                return SOME_CONSTANT if inner is None else inner
            case Items():
                if layout.form == "tuple" and self._is_flat and _lacks_indices(node):
                    # The stores of Burn 0.19 leave a tuple's index out of names.
                    node = [node if self.needs_tensors(kind) else None for kind in layout.items]
                kinds = enumerate(layout.items)
                return [self.descend(kind, node, example, path, index) for index, kind in kinds]
            case Vec():
                indices = range(self.length(layout, node, example, path))
                return [self.descend(layout.item, node, example, path, index) for index in indices]
            case Enum():
                if (variant := self.variant(layout, node, example, path)) is None:
                    return None
                payload = dict(layout.variants)[variant]
                return {variant: self.descend(payload, node, example, path, variant)}
            case IdMap():
                keys = node if type(node) is dict else ()
                return {key: self.descend(layout.value, node, example, path, key) for key in keys}
            case Value():
                if isinstance(node, int | float | str):
                    return node
                self.result.undecided.append(f"{path}: its value")
            case _ if node is not None and _holds(node, int | float | str):
                self.assume(_NO_PLACE, path)
        return None

    def struct(self, layout: Struct, node: Node, example: Node, path: str) -> Node:
        if layout.builtin and layout.name:
            self.result.kinds[path] = layout.name
            node, example = _rewrapped(layout, node), _rewrapped(layout, example)
        fields = {
            name: self.descend(kind, node, example, path, name) for name, kind in layout.fields
        }
        for name in node if type(node) is dict else ():
            if name.removeprefix("r#") not in fields and _holds(node[name], int | float | str):
                self.assume(_NO_PLACE, f"{path}.{name}".lstrip("."))
        return fields

    def length(self, layout: Vec, node: Node, example: Node, path: str) -> int:
        if type(node) is list and not self._is_flat:
            return len(node)
        if type(example) is not list:
            if node is None and not self.holds_tensors(layout.item):
                self.result.undecided.append(f"{path}: the length of this Vec")
            elif not self.needs_tensors(layout.item):
                self.assume("took each of these Vecs to end with its last tensor: {}", path)
        return max((len(each) for each in (node, example) if type(each) is list), default=0)

    def tensor(self, layout: Tensor, node: Node, example: Node, path: str) -> Slot | None:
        if not isinstance(node, Slot) or node.name in self.result.placed:
            self.result.missing.append(path)
            return None
        tensor = self.tensors[node.name]
        self.result.placed[node.name] = layout
        self.result.reach += 1
        known = None
        if self.result.schema.tensors is not None:
            # Releases differ in where an InstanceNorm keeps its tensors.
            name = example.name if isinstance(example, Slot) else node.name
            self.names_in_schema[node.name] = name
            known = self.result.schema.tensors.get(name)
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
        if layout.default:
            self.assume("no tensor shows these variants, so took Burn's defaults: {}", path)
            return layout.default
        if len(bare) == 1:
            return bare[0]
        if bare:
            self.result.undecided.append(f"{path}: which of {listing(bare)} it is")
        else:
            self.result.missing.append(f"{path} (one of {listing(names)})")
        return None

    def holds_tensors(self, layout: Type) -> bool:
        match layout:
            case Struct(fields=parts) | Enum(variants=parts):
                return any(self.holds_tensors(kind) for _, kind in parts)
            case Items():
                return any(map(self.holds_tensors, layout.items))
            case Option(inner) | Vec(inner) | IdMap(inner) | Collapsing(inner):
                return self.holds_tensors(inner)
            case Builtin():
                return self.holds_tensors(builtin_layout(layout.name, self.release.minor) or CONST)
        return isinstance(layout, Tensor | Unknown)

    def needs_tensors(self, layout: Type) -> bool:
        if id(layout) not in self._needs:
            trial = Fit(self.result.schema)
            Fitter(trial, self.tensors, self.release).place(layout, None, None, "")
            self._needs[id(layout)] = bool(trial.missing or trial.refusal)
        return self._needs[id(layout)]


def _rewrapped(layout: Struct, node: Node) -> Node:
    wrapper = _WRAPPED.get(layout.name or "")
    if wrapper is None or type(node) is not dict:
        return node
    inner = node.get(wrapper, node)
    return {wrapper: inner} if layout.fields[0][0] == wrapper else inner
