"""Laying tensors into a schema: the tree that a release expects, and whatever does not fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from types import UnionType

from .._codec import Placer, Slot
from ..checkpoint import Checkpoint
from ..checkpoint.kinds import kinds_holding
from ..checkpoint.record import SOME_CONSTANT, Node
from ..checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    EnumType,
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
from ..core.dtypes import holds_elements
from ..core.errors import BurnstoreError, ConversionError, SchemaError, listing
from ..core.folding import exact_glob
from ..core.messages import Message, Use
from ..core.names import join_path, parent_of
from ..core.questions import DEFAULTS, LOST_VALUES, Question, ask_to_accept
from ..releases import DEFAULT_FOR_FLAT, DEFAULT_FOR_RECORDS, Release
from ..releases.modules import INSTANCE_NORM_LEVEL, WIDTHS
from .builtins import builtin_type, resolve, unknown_type
from .mismatch import Mismatch, only_reading
from .roots import likeliest_root
from .shapes import Misshapen, impossible_shapes

_VEC_ENDS = "these Vecs have no further items after the last one that holds a tensor"
_DEFAULT_VARIANTS = "these activations are Burn's defaults"
_RECURRENT = ("Lstm", "Gru", "Rnn")
_ACTIVATION = re.compile(r"(?:\w+::)*ActivationConfig::(\w+)(?:\(.*\))?")
_VOCABULARY = (Tensor, Option, Builtin, Struct, CONST, SOME_CONSTANT)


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
    questions: list[Question] = field(default_factory=list)
    """What must be answered before `tree` is written as a record."""
    rivals: list[Schema] = field(default_factory=list)
    """Other roots that fit as well, and would give another record."""
    refusal: BurnstoreError | None = None
    """A type that the schema does not know, or that the release does not have."""
    unseen: dict[str, Unseen] = field(default_factory=dict)
    """Unknown types in whose place the checkpoint has no tensor, by path."""
    reach: int = 0
    """How many of the given tensors, or of the modules that hold them, found a place."""
    strays: int = 0
    """How many fields only the given record has, or only the schema's own structs."""

    def require(self) -> "Fit":
        hint = Message("Check {schema} and {root}, or use {rename} and {exclude}")
        self.mismatch.require_none(self.schema.origin, hint)
        return self


def best_fit(schemas: Sequence[Schema], tree: Node, tensors: Checkpoint, release: Release) -> Fit:
    """Of the candidate roots, the one that fits, or else the one that comes nearest.

    `tree` is a record's own, of any release, or one nested from flat names.
    """
    fits: dict[Schema, Fit] = {}
    tops = {top.removeprefix("r#") for top in _holders(tree)} if len(schemas) > 1 else set()
    for fallback in (False, True):
        tier = (each for each in schemas if each.fallback == fallback and _has_fields(each, tops))
        fits |= {schema: _attempt(schema, tree, tensors, release) for schema in tier}
        if whole := [each for each in fits.values() if not (each.mismatch or each.refusal)]:
            return _choose(whole, tensors)
    schemas = sorted(schemas, key=lambda each: each.fallback)
    tried = [fits.get(each) or _attempt(each, tree, tensors, release) for each in schemas]
    nearest = tried[likeliest_root(schemas, tensors, [(t.reach, len(t.mismatch)) for t in tried])]
    if nearest.refusal:
        raise nearest.refusal
    return nearest


def best_fit_for(
    schemas: Sequence[Schema], tree: Node, tensors: Checkpoint, reader: Release | None
) -> Fit:
    """Holds tensors against the model as their own release has it, or else as a later `reader`.

    In Burn 0.22 an Lstm may lack its forget gate.
    """
    own = tensors.origin.release or DEFAULT_FOR_RECORDS
    fit = best_fit(schemas, tree, tensors, own)
    reader = reader or fit.schema.written_for or DEFAULT_FOR_FLAT
    if fit.mismatch and reader.minor > own.minor:
        later = best_fit(schemas, tree, tensors, reader)
        return fit if later.mismatch else later
    return fit


def _holders(tree: Node) -> list[str]:
    return [name for name, node in tree.items() if _holds(node, Slot)] if type(tree) is dict else []


def _has_fields(schema: Schema, names: set[str]) -> bool:
    """A quick test, so that a crate's every struct is not walked to its leaves."""
    return not isinstance(schema.root, Struct) or names <= dict(schema.root.fields).keys()


def _choose(whole: list[Fit], tensors: Checkpoint) -> Fit:
    """Roots that differ only in their constants give the same file, unless that is a record."""
    if tensors.record:
        whole = [each for each in whole if not each.strays] or whole
    pairs = [(each.schema, each) for each in whole]
    _, chosen = only_reading(pairs, lambda each: kinds_holding(tensors, each.kinds))
    chosen.rivals = [each.schema for each in whole if not _same_tree(each, chosen)]
    for layout in dict.fromkeys(chosen.unseen.values()):
        paths = listing(path for path, each in chosen.unseen.items() if each == layout)
        unknown = f"{layout.place}: {layout.cause}"
        tensors.notices.reasons.append(f"{unknown}, and the source has no tensor under {paths}")
        chosen.undecided.append(f"{paths}: what it stores ({unknown})")
    return chosen


def _same_tree(one: Fit, other: Fit) -> bool:
    return one is other or repr(one.tree) == repr(other.tree)


def _attempt(schema: Schema, tree: Node, tensors: Checkpoint, release: Release) -> Fit:
    result = Fit(schema, kinds=dict(schema.kinds))
    fitter = _Fitter(result, tensors, release)
    result.tree = fitter.place(schema.root, tree, schema.example, "")
    known, names = schema.tensors, fitter.names_in_schema
    result.reach += len(result.placed)
    if known is not None or len(result.placed) < len(tensors):
        result.mismatch.unused = [
            name
            for name in tensors
            if name not in result.placed or (known is not None and names[name] not in known)
        ]
    if known is not None:
        present = {*tensors, *names.values()}
        dropped = tuple(fitter.dropped)
        absent = (name for name in known if name not in present and not name.startswith(dropped))
        result.mismatch.missing = list(dict.fromkeys([*result.mismatch.missing, *absent]))
    result.questions = list(fitter.questions())
    return result


def _holds(node: Node, types: type | UnionType) -> bool:
    if type(node) not in (dict, list):
        return isinstance(node, types)
    for child in node.values() if type(node) is dict else node:
        if child is not None and _holds(child, types):
            return True
    return False


class _Fitter(Placer):
    """Places all that is no tensor and no constant. The kernel calls back for each such part."""

    holds_elements = staticmethod(holds_elements)

    def __init__(self, result: Fit, tensors: Checkpoint, release: Release) -> None:
        super().__init__(result, tensors.tensors, _VOCABULARY)
        self.result, self.tensors, self.release = result, tensors, release
        self.assumptions: dict[str, list[str]] = {}
        self.homeless: list[str] = []
        """The paths of numbers and strings for which the schema has no place."""
        self.dropped: list[str] = []
        """The prefixes of the parts that a built-in may lack, and does."""
        self._is_flat = tensors.record is None
        self._in_builtin = False
        # Shapes are left alone where the schema has its own, or is what the file was read by.
        schema = result.schema
        self._checks_shapes = (
            schema.has_types and schema.tensors is None and schema is not tensors.schema
        )
        self._needs: dict[int, bool] = {}
        self._possible: set[tuple[object, ...]] = set()

    def assume(self, claim: str, path: str) -> None:
        self.assumptions.setdefault(claim, []).append(path)

    def questions(self) -> Iterator[Question]:
        if self.assumptions:
            text: str = Message(
                "A record also stores fields that hold no tensor, and the source does not show"
                " those. Pass a record of the same model as {schema}, or confirm that:"
            )
            claims = (f"{claim}: {listing(paths)}" for claim, paths in self.assumptions.items())
            yield ask_to_accept(DEFAULTS, text, claims)
        if self.homeless:
            scalars = self.tensors.scalars
            globs = [exact_glob(path) + ("" if path in scalars else ".*") for path in self.homeless]
            text = f"The schema has no place for {listing(self.homeless)}. Leave that out?"
            answer = Use(exclude=globs) if self._is_flat else Use(accept=LOST_VALUES)
            yield Question(LOST_VALUES, text, (answer,))

    def place_other(self, layout: Type, node: Node, example: Node, path: str) -> Node:
        if type(layout) is Collapsing and self.release.collapses_constants and _holds(node, Slot):
            # The tensors suit the model, though no record of this release can hold them.
            self.result.undecided.append(
                f"{path}: Burn {self.release} stores nothing for this field, because its type does"
                " not mention the backend B"
            )
            layout = layout.inner
        try:
            if isinstance(layout, Unseen):
                if _holds(node, Slot):
                    raise unknown_type(layout)
                self.result.unseen[path] = layout
            given, layout = layout, resolve(layout, self.release, path)
        except (ConversionError, SchemaError) as error:
            self.result.refusal = self.result.refusal or error
            self.result.reach += node is not None
            return None
        if type(given) is Builtin:
            self.builtins[given.name] = layout
        match layout:
            case Tensor():  # from inside a Collapsing
                return self.place(layout, node, example, path)
            case Struct():
                return self.struct(layout, node, example, path)
            case Option():
                is_part = self._in_builtin and getattr(layout.inner, "name", "") in WIDTHS
                if is_part and not _holds(node, Slot):
                    self.dropped.append(f"{path}.")
                    return None
                if node is None and (example is None or _holds(example, Slot)):
                    return None
                inner = self.place(layout.inner, node, example, path)
                return SOME_CONSTANT if inner is None else inner
            case Items():
                return self.place_items(layout.items, node, example, path)
            case Vec():
                length = self.length(layout, node, example, path)
                return self.place_items(repeat(layout.item, length), node, example, path)
            case EnumType():
                if (variant := self.variant(layout, node, example, path)) is None:
                    return None
                payload = dict(layout.variants)[variant]
                return self.place_fields([(variant, payload)], node, example, path)
            case IdMap():
                keys = node if type(node) is dict else ()
                return self.place_fields(zip(keys, repeat(layout.value)), node, example, path)
            case Value():
                if isinstance(node, int | float | str):
                    return node
                self.result.undecided.append(f"{path}: its value")
            case _ if node is not None and _holds(node, int | float | str):
                self.homeless.append(path)
        return None

    def struct(self, layout: Struct, node: Node, example: Node, path: str) -> Node:
        if layout.builtin and layout.name:
            self.result.kinds[path] = layout.name
        if layout.builtin and layout.name == "InstanceNorm":
            node, example = _rewrap(layout, node), _rewrap(layout, example)
        was_in_builtin, self._in_builtin = self._in_builtin, self._in_builtin or layout.builtin
        fields = self.place_fields(layout.fields, node, example, path)
        self._in_builtin = was_in_builtin
        if not layout.builtin and type(node) is dict and not self._is_flat:
            self.result.strays += len(node.keys() ^ fields.keys())
        elif layout.builtin and self._checks_shapes and not was_in_builtin:
            for tensor, wanted in self.impossible_shapes(layout.name or "", fields):
                shape = f"{wanted}, to match the rest of its {layout.name}"
                self.result.mismatch.add_misshapen(tensor.name, tensor.dtype, tensor.shape, shape)
        if type(node) is dict and node.keys() != fields.keys():
            for name in node:
                if name.removeprefix("r#") not in fields and _holds(node[name], int | float | str):
                    self.homeless.append(f"{path}.{name}".lstrip("."))
        return fields

    def impossible_shapes(self, kind: str, fields: dict[str, Node]) -> list[Misshapen]:
        """Judges each set of shapes once, as a model repeats its layers."""
        tensors = self.tensors.tensors
        shapes = [tensors[n.name].shape if type(n) is Slot else type(n) for n in fields.values()]
        if (kind, *shapes) in self._possible:
            return []
        faults = impossible_shapes(kind, fields, tensors)
        if not (faults or dict in shapes or list in shapes):
            self._possible.add((kind, *shapes))
        return faults

    def length(self, layout: Vec, node: Node, example: Node, path: str) -> int:
        if type(node) is list and not self._is_flat:
            return len(node)
        if type(example) is not list:
            if node is None and not self.holds_tensors(layout.item):
                self.result.undecided.append(f"{path}: the length of this Vec")
            elif not self.needs_tensors(layout.item):
                self.assume(_VEC_ENDS, path)
        return max((len(each) for each in (node, example) if type(each) is list), default=0)

    def variant(self, layout: EnumType, node: Node, example: Node, path: str) -> str | None:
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
            return self.activation(layout.default, bare, path)
        if len(bare) == 1:
            return bare[0]
        if bare:
            self.result.undecided.append(f"{path}: which of {listing(bare)} it is")
        else:
            self.result.mismatch.missing.append(f"{path} (one of {listing(names)})")
        return None

    def activation(self, default: str, choices: list[str], path: str) -> str | None:
        """Returns a recurrent layer's activation, which has no tensors, as its config sets it."""
        schema, setting = self.result.schema, path.rpartition(".")[2]
        if not schema.has_types:
            # A record lacks it only if its release had no choice.
            if self._is_flat and not self._is_pytorchs_gated_layer(parent_of(path)):
                self.assume(_DEFAULT_VARIANTS, path)
            return default
        calls = [call for call in schema.config_calls if call.module.endswith(_RECURRENT)]
        codes = {call.settings.get(setting, f"ActivationConfig::{default}") for call in calls}
        variants = {named[1] if (named := _ACTIVATION.fullmatch(code)) else "" for code in codes}
        if len(variants) <= 1 and variants <= set(choices):
            return next(iter(variants), default)
        places = listing(call.place for call in calls if setting in call.settings)
        self.result.undecided.append(f"{path}: which activation it is, as set at {places}")
        return None

    def _is_pytorchs_gated_layer(self, path: str) -> bool:
        """Whether it was imported from an LSTM or a GRU, whose activations are Burn's defaults."""
        history = self.tensors.history or {}
        weights = (f"{gate}.hidden_transform.weight" for gate in ("cell_gate", "new_gate"))
        recipes = (history.get(join_path(path, weight)) for weight in weights)
        return any(recipe and recipe.fused for recipe in recipes)

    def holds_tensors(self, layout: Type) -> bool:
        match layout:
            case Struct(fields=parts) | EnumType(variants=parts):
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
    if type(node) is not dict:
        return node
    inner = node.get(INSTANCE_NORM_LEVEL, node)
    return {INSTANCE_NORM_LEVEL: inner} if layout.fields[0][0] == INSTANCE_NORM_LEVEL else inner
