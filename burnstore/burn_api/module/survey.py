"""One walk over an instance, which finds its parameters, its schema and its record's tree."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from ..._codec import Slot
from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation, Origin
from ...checkpoint.record import SOME_CONSTANT, Node, Record
from ...checkpoint.snapshot import Kinds, TensorSnapshot
from ...checkpoint.types import (
    CONST,
    Builtin,
    Collapsing,
    EnumType,
    Items,
    Option,
    Schema,
    Struct,
    Tensor,
    Type,
    Vec,
)
from ...core.arrays import Array
from ...core.collector import collector_paused
from ...core.errors import BurnstoreError, ConversionError
from ...core.ids import ParamId
from ...core.names import has_keywords, with_raw_prefixes
from ...pipeline.memory import read_small
from ...schema.infer import known_tensors
from ...schema.settings import COLUMNS, NORM_FIRST
from ...transforms.plan import apply_plan, plan_names
from ...transforms.store_names import store_names
from ..weights.adapters import Adapter, may_transpose
from ..weights.apply import Transfer, Weights
from .fields import OPEN, Declared, Open, Spec, as_field, declared_type, has_backend, specs_of
from .param import Held, Param, held_from

_PLAIN_CONSTANTS = frozenset({bool, int, float, str, type(None)})
Containers = tuple[str, ...]
"""Each level of a path as Burn's visitor is told of it, such as "Struct:Linear" or "Vec"."""


def params_in(value: object) -> Iterator[Param[Any]]:
    """Every parameter that can be reached, whether or not it is declared."""
    if type(value) in _PLAIN_CONSTANTS:
        return
    if isinstance(value, Param):
        yield value
    elif isinstance(value, Declared):
        yield from params_in(vars(value))
    elif isinstance(value, list | tuple | set | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from params_in(item)


def _spec_shown_by(value: object) -> Spec:
    if isinstance(value, Param):
        return Tensor(None, None)
    if isinstance(value, Declared):
        return type(value)
    if isinstance(value, list):
        return Vec(OPEN)
    return Items((OPEN,) * len(value), "uniform") if isinstance(value, tuple) else CONST


class Place(NamedTuple):
    """A path into a module, with the kind of each level on it."""

    name: str = ""
    kinds: Kinds = ()
    containers: Containers = ()

    def down(self, key: str | int, container: str = "Struct") -> "Place":
        name = f"{self.name}.{key}" if self.name else str(key)
        return Place(name, (*self.kinds, None), (*self.containers, container))


class _ClassFacts(NamedTuple):
    """What is the same for each instance of a module's class."""

    kind: str
    container: str
    specs: dict[str, Spec]
    is_enum: bool
    has_backend: bool
    builtin: Builtin | None
    elements: dict[str, str | None]
    """The fields that are declared as a parameter, optional or not, and the elements of each."""
    collapsing: list[str]
    """The fields whose types do not mention the backend."""


def _facts_of(cls: Any) -> _ClassFacts:
    """The class keeps them, as each module is surveyed when it is made."""
    if "_facts" not in vars(cls):
        cls._facts = _work_out_facts(cls)
    facts: _ClassFacts = cls._facts
    return facts


def _work_out_facts(cls: type[Declared]) -> _ClassFacts:
    specs, kind = specs_of(cls), cls._builtin or cls.__name__
    inner = {name: spec.inner if isinstance(spec, Option) else spec for name, spec in specs.items()}
    return _ClassFacts(
        kind,
        f"{'Enum' if cls._is_enum else 'Struct'}:{kind}",
        specs,
        cls._is_enum,
        has_backend(cls),
        Builtin(kind) if cls._builtin else None,
        {name: spec.element for name, spec in inner.items() if isinstance(spec, Tensor)},
        [name for name, spec in specs.items() if not has_backend(spec)],
    )


class Survey(Weights):
    """A module's parameters, schema and tree. Raises TypeError for a value of the wrong type."""

    def __init__(self, root: object) -> None:
        self.tensors: dict[str, TensorSnapshot] = {}
        self.params: dict[str, Param[Any]] = {}
        self.variants: dict[str, str] = {}
        self._containers: dict[str, Containers] = {}
        self._kinds: dict[str, str] = {}
        self._settings: dict[tuple[str, str], bool | None] = {}
        self._staged: dict[int, tuple[str, Held]] = {}
        self._has_twins = True
        self._read_ahead: dict[str, Array | None] = {}
        self._facts: dict[type, _ClassFacts] = {}
        self._type_if_absent = cache(partial(declared_type, strict=False))
        self._origin = type(root).__name__
        with collector_paused:
            self._root, self.tree = self.visit(OPEN, root, Place())

    def visit(self, spec: Spec, value: Any, place: Place) -> tuple[Type, Node]:
        if isinstance(spec, type):
            return self._module(spec, value, *place)
        match spec:
            case Option() if value is None:
                return self._type_if_absent(spec), None
            case Option(inner):
                layout, node = self.visit(inner, value, place)
                return Option(layout), SOME_CONSTANT if node is None else node
            case Items() | Vec():
                return self._sequence(spec, value, place)
            case Open():
                return self.visit(_spec_shown_by(value), value, place)
            case Collapsing(inner):
                layout, node = self.visit(inner, value, place)
                return Collapsing(layout), node
            case Tensor(element):
                if not isinstance(value, Param):
                    raise self._wrong(place.name, "an nn.Param", value)
                tensor = self._add_param(value, element, *place)
                return Tensor(tensor.dtype.element, len(tensor.shape)), Slot(place.name, True)
        if any(params_in(value)):
            raise self._wrong(place.name, "a constant, whose weights would not be saved", value)
        return CONST, None

    def add(self, tensor: TensorSnapshot, containers: Containers) -> None:
        self.tensors[tensor.name], self._containers[tensor.name] = tensor, containers

    def _add_param(
        self,
        param: Param[Any],
        element: str | None,
        name: str,
        kinds: Kinds,
        containers: Containers,
    ) -> TensorSnapshot:
        tensor = self.tensors[name] = param._snapshot(name, kinds)
        self.params[name], self._containers[name] = param, containers
        if element and element != tensor.dtype.element:
            raise self._wrong(name, f"a Param of {element} elements", param)
        return tensor

    def containers_of(self, name: str) -> str:
        return ".".join(self._containers[name])

    def _wrong(self, name: str, expected: str, value: object) -> TypeError:
        found = repr(value) if isinstance(value, Param | None) else f"a {type(value).__name__}"
        return TypeError(f"{self._origin}.{name} is declared as {expected}, but is {found}")

    def _sequence(self, spec: Vec | Items, value: Any, place: Place) -> tuple[Type, Node]:
        if not isinstance(value, list | tuple):
            raise self._wrong(place.name, "a list" if isinstance(spec, Vec) else "a tuple", value)
        specs = spec.items if isinstance(spec, Items) else (spec.item,) * len(value)
        if len(specs) != len(value):
            raise self._wrong(place.name, f"{len(specs)} items, not {len(value)}", value)
        form = spec.form if isinstance(spec, Items) else "vec"
        if _PLAIN_CONSTANTS.issuperset(map(type, value)) and specs.count(CONST) == len(specs):
            return Items(specs, form), [None] * len(specs)  # such as a convolution's stride
        container = {"vec": "Vec", "tuple": "Tuple"}.get(form or "", "Array")
        visited = [
            self.visit(each, value[n], place.down(n, container)) for n, each in enumerate(specs)
        ]
        return Items(tuple(layout for layout, _ in visited), form), [node for _, node in visited]

    def _module(
        self, declared: Any, module: Any, here: str, kinds: Kinds, containers: Containers
    ) -> tuple[Type, Node]:
        """Takes a `Place` in its parts, as making one for each module would double the time."""
        if not isinstance(module, declared):
            raise self._wrong(here, f"a {declared.__name__}", module)
        cls: Any = type(module)
        if cls not in self._facts:
            self._facts[cls] = _facts_of(cls)
        kind, container, specs, is_enum, is_stored, builtin, elements, collapsing = self._facts[cls]
        values = {module.variant: module.value} if is_enum else module.__dict__
        prefix = f"{here}." if here else ""
        kinds += (kind,)
        containers += (container,)
        layouts: dict[str, Type] = {}
        node: dict[str, Node] = {}
        for name in values if is_enum else specs:
            if name not in values:
                raise TypeError(f"{cls.__name__} has no value for its field {name!r}")
            path, value, spec = prefix + name, values[name], specs[name]
            # Most fields are a built-in's parameters, whose layouts go without saying.
            if builtin and name in elements and isinstance(value, Param):
                self._add_param(value, elements[name], path, kinds, containers)
                node[name] = Slot(path, True)
            elif spec is CONST and type(value) in _PLAIN_CONSTANTS:
                layouts[name], node[name] = CONST, None
            elif isinstance(spec, type):
                layouts[name], node[name] = self._module(spec, value, path, kinds, containers)
            else:
                layouts[name], node[name] = self.visit(spec, value, Place(path, kinds, containers))
        if not is_stored:
            return builtin or CONST, None
        if is_enum:
            self.variants[here] = module.variant
        elif builtin:
            self._kinds[here] = kind
            if values.get("layout") == "col":
                self._settings[COLUMNS, here] = True
            if values.get("norm_first") is not None:
                self._settings[NORM_FIRST, here] = bool(values["norm_first"])
        if builtin:
            return builtin, node
        if is_enum:
            absent = {name: self._type_if_absent(spec) for name, spec in specs.items()}
            return EnumType(kind, tuple((absent | layouts).items())), node
        for name in collapsing:
            layouts[name] = as_field(specs[name], layouts[name])
        return Struct(kind, tuple(layouts.items())), node

    def schema(self, with_sizes: bool = True) -> Schema:
        known, kinds = known_tensors(self.tensors) if with_sizes else None, dict(self._kinds)
        return Schema(
            self._root, self._origin, known, example=self.tree, kinds=kinds, settings=self._settings
        )

    def _checkpoint(self) -> Checkpoint:
        origin = Origin("<record>")
        return Checkpoint(
            self.tensors, origin=origin, orientation=Orientation.BURN, module_kinds=self._kinds
        )

    def as_record(self, with_sizes: bool = True) -> Checkpoint:
        """A checkpoint with the module's tree and schema, whose tensors are the module's memory."""
        return replace(
            self._checkpoint(),
            record=Record(self.tree, tells_options=True),
            schema=self.schema(with_sizes),
        )

    def for_store(self, transfer: Transfer) -> Checkpoint:
        checkpoint = self._checkpoint()
        if transfer.skip_variants or not transfer.release.counts_in_tuples:
            names = store_names(self._root, self.tree, transfer.release, transfer.skip_variants)
        elif not any(has_keywords(facts.specs) for facts in self._facts.values()):
            return checkpoint
        else:
            names = {name: with_raw_prefixes(name) for name in checkpoint}
        return apply_plan(plan_names(checkpoint, names), checkpoint)

    def for_module(self, checkpoint: Checkpoint, adapter: Adapter | None) -> Checkpoint:
        if checkpoint.orientation is Orientation.PYTORCH and not may_transpose(adapter):
            from ..weights.torch_adapters import PyTorchToBurnAdapter

            return PyTorchToBurnAdapter().adapt_checkpoint(checkpoint, self.schema())
        return checkpoint

    def read_ahead(self, tensors: dict[str, TensorSnapshot]) -> None:
        self._has_twins = len(set(map(id, self.params.values()))) < len(self.params)
        with suppress(BurnstoreError):  # `stage` meets it again, and can name the tensor
            self._read_ahead = read_small(tensors)

    def stage(self, name: str, tensor: TensorSnapshot) -> tuple[Held, ParamId | None]:
        held: Held | None = self._read_ahead.get(name)
        if held is None:
            held = held_from(tensor)
        if self._has_twins:
            self._require_as_twin(name, held)
        return held, tensor.stored_id

    def _require_as_twin(self, name: str, held: Held) -> None:
        twin, other = self._staged.setdefault(id(self.params[name]), (name, held))
        if twin != name and _contents(other) != _contents(held):
            raise ConversionError(
                f"it is the same Param as {twin}, but their stored values differ",
                tensor=name,
                hint="Give each field a Param of its own",
            )

    def commit(self, name: str, staged: tuple[Held, ParamId | None]) -> None:
        param, (held, stored_id) = self.params[name], staged
        param._held = held
        if stored_id is not None:
            param._id = stored_id


def _contents(held: Held) -> object:
    tensor = Param.holding(held)._snapshot("")
    return tensor.dtype, tensor.data.read()
