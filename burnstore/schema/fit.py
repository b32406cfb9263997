"""Laying tensors into a schema: the tree that a release expects, and whatever does not fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import UnionType

from .._codec import Slot
from ..checkpoint import Checkpoint
from ..checkpoint.record import SOME_CONSTANT, Node, leaves_of
from ..checkpoint.types import (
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
    Unseen,
    Value,
    Vec,
)
from ..core.dtypes import burn_shape, holds_elements
from ..core.errors import BurnstoreError, ConversionError, SchemaError, listing
from ..releases import Release
from ..releases.modules import INSTANCE_NORM_LEVEL
from .builtins import builtin_type, resolve, unknown_type
from .mismatch import Mismatch, only_reading

_NO_PLACE = "the schema has no place for these values, which were left out: {}"


@dataclass
class Fit:
    schema: Schema
    tree: Node = None
    """Its slots still carry the names that the tensors came with."""
    placed: dict[str, Tensor] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    mismatch: Mismatch = field(default_factory=Mismatch)
    undecided: list[str] = field(default_factory=list)
    """What a record needs and neither the tensors nor the schema tell."""
    assumed: list[str] = field(default_factory=list)
    """Notices for whoever writes `tree` as a record."""
    refusal: BurnstoreError | None = None
    """A type that the schema does not know, or that the release does not have."""
    unseen: dict[str, Unseen] = field(default_factory=dict)
    """Unknown types in whose place the checkpoint has no tensor, by path."""
    reach: int = 0
    """How many of the given tensors, or of the modules that hold them, found a place."""

    def require(self) -> "Fit":
        hint = "Check --schema and --root, or use --rename and --exclude"
        self.mismatch.require_none(self.schema.origin, hint)
        return self


def best_fit(schemas: Sequence[Schema], tree: Node, tensors: Checkpoint, release: Release) -> Fit:
    """Of the candidate roots, the one that fits, or else the one that comes nearest.

    `tree` is a record's own, of any release, or one nested from flat names.
    """
    fits: list[Fit] = []
    for fallback in (False, True):
        tier = (schema for schema in schemas if schema.fallback == fallback)
        fits += (_attempt(schema, tree, tensors, release) for schema in tier)
        if whole := [(each.schema, each) for each in fits if not (each.mismatch or each.refusal)]:
            return only_reading(whole, lambda each: (each.tree, each.kinds))[1]
    # With nothing placed, a small struct is no nearer for lacking less.
    nearest = min(fits, key=lambda each: (-each.reach, len(each.mismatch) if each.reach else 0))
    if nearest.refusal:
        raise nearest.refusal
    return nearest


def _attempt(schema: Schema, tree: Node, tensors: Checkpoint, release: Release) -> Fit:
    result = Fit(schema, kinds=dict(schema.kinds))
    fitter = _Fitter(result, tensors, release)
    result.tree = fitter.place(schema.root, tree, schema.example, "")
    known, names = schema.tensors, fitter.names_in_schema
    result.mismatch.unused = [
        name
        for name in tensors
        if name not in result.placed or (known is not None and names[name] not in known)
    ]
    if known is not None:
        present = {*tensors, *names.values()}
        absent = (name for name in known if name not in present)
        result.mismatch.missing = list(dict.fromkeys([*result.mismatch.missing, *absent]))
    result.assumed = [
        template.format(listing(paths)) for template, paths in fitter.assumptions.items()
    ]
    if schema.features:
        result.assumed.append(schema.assumption)
    return result


def _child(node: Node, step: str | int) -> Node:
    if type(node) is dict:
        # A flat file keeps the prefix of a raw identifier, which a record drops.
        found = node.get(str(step))
        return node.get(f"r#{step}") if found is None else found
    return node[step] if type(node) is list and isinstance(step, int) and step < len(node) else None


def _lacks_indices(node: Node) -> bool:
    return type(node) is dict and not any(map(str.isdigit, node))


def _holds(node: Node, types: type | UnionType) -> bool:
    return any(isinstance(leaf, types) for leaf in leaves_of(node))


class _Fitter:
    """Walks the schema, the given tree and the schema's own example side by side."""

    def __init__(self, result: Fit, tensors: Checkpoint, release: Release) -> None:
        self.result, self.tensors, self.release = result, tensors, release
        self.names_in_schema: dict[str, str] = {}
        self.assumptions: dict[str, list[str]] = {}
        self._is_flat = tensors.record is None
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
            if isinstance(layout, Unseen):
                if _holds(node, Slot):
                    raise unknown_type(layout)
                self.result.unseen[path] = layout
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
                if layout.form in ("tuple", "uniform") and self._is_flat and _lacks_indices(node):
                    # The stores of Burn 0.19 leave a tuple's index out of names.
                    node = [node if self.needs_tensors(kind) else None for kind in layout.items]
                parts = enumerate(layout.items)
                return [self.descend(kind, node, example, path, index) for index, kind in parts]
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
            node, example = _rewrap(layout, node), _rewrap(layout, example)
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
            self.result.mismatch.missing.append(path)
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
        shape = burn_shape(tensor.shape)
        if known and burn_shape(known.shape) != shape:
            expected = str(list(known.shape))
        elif layout.rank is not None and (layout.rank or 1) != len(shape):
            expected = f"rank {layout.rank}"
        elif not holds_elements(layout.element, tensor.dtype):
            expected = f"{layout.element} elements"
        else:
            return Slot(node.name, layout.is_param)
        self.result.mismatch.add_misshapen(path, tensor.dtype, tensor.shape, expected)
        return None

    def variant(self, layout: Enum, node: Node, example: Node, path: str) -> str | None:
        names = [name for name, _ in layout.variants]
        for given in (node, example):
            if type(given) is dict and len(given) == 1 and next(iter(given)) in names:
                return str(next(iter(given)))
        if node is not None:
            shown = listing(map(str, node)) if type(node) is dict else "no variant"
            self.result.mismatch.misshapen.append(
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
            self.result.mismatch.missing.append(f"{path} (one of {listing(names)})")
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
                return self.holds_tensors(builtin_type(layout.name, self.release.minor) or CONST)
        return isinstance(layout, Tensor | Unknown)

    def needs_tensors(self, layout: Type) -> bool:
        if id(layout) not in self._needs:
            trial = Fit(self.result.schema)
            _Fitter(trial, self.tensors, self.release).place(layout, None, None, "")
            self._needs[id(layout)] = bool(trial.mismatch.missing or trial.refusal)
        return self._needs[id(layout)]


def _rewrap(layout: Struct, node: Node) -> Node:
    """Adds or removes the level that an InstanceNorm has in only some releases."""
    if layout.name != "InstanceNorm" or type(node) is not dict:
        return node
    inner = node.get(INSTANCE_NORM_LEVEL, node)
    return {INSTANCE_NORM_LEVEL: inner} if layout.fields[0][0] == INSTANCE_NORM_LEVEL else inner
