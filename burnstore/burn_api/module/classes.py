"""The classes that users derive their modules from."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import MISSING, Field, field
from functools import partial
from math import prod
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Protocol,
    Self,
    TypeVar,
    dataclass_transform,
    overload,
    runtime_checkable,
)

import numpy as np

from ...checkpoint import Checkpoint
from ...checkpoint.snapshot import TensorSnapshot, by_name
from ...checkpoint.types import Option, Schema, Tensor
from ...core.collector import collector_paused
from ...core.errors import blame, listing
from ...core.notices import warn
from ...locations import PathLike
from ...pipeline.memory import from_arrays, in_memory
from ..weights.adapters import Adapter
from ..weights.apply import Transfer, apply_to, collect
from ..weights.filters import PathFilter
from ..weights.results import ApplyResult
from .fields import Declared, declared_type, specs_of
from .files import load_burnpack, save_burnpack
from .loads import load_record
from .param import Param, new_id
from .survey import Survey, params_in

_Enum = TypeVar("_Enum", bound="Enum")


@runtime_checkable
class _FileRecorder(Protocol):
    def record(self, record: Any, path: PathLike) -> None: ...
    def open_record(
        self, source: Any, like: Any, *, checked_names: Set[str]
    ) -> AbstractContextManager[Checkpoint]: ...
    def file_extension(self) -> str: ...


@runtime_checkable
class _Store(Protocol):
    def collect_from(self, module: Any) -> None: ...
    def apply_to(self, module: Any) -> ApplyResult: ...


def copy_with_new_ids(value: Any) -> Any:
    """A copy whose parameters have ids of their own."""
    value = copy.deepcopy(value)
    for param in params_in(value):
        param.id = new_id()
    return value


def _default(cls: type, name: str) -> Any:
    """A fresh value for each instance, or `MISSING`."""
    owner = next((each for each in cls.__mro__ if name in inspect.get_annotations(each)), object)
    given = vars(owner).get(name, MISSING)
    if isinstance(given, Field):
        if given.default_factory is not MISSING:
            return given.default_factory()
        given = given.default
    return given if given is MISSING else copy_with_new_ids(given)


def _expect(given: object, protocol: type, example: str) -> None:
    if isinstance(given, type) or not isinstance(given, protocol):
        raise TypeError(f"expected {example}, not {given!r}")


@dataclass_transform(field_specifiers=(field,), eq_default=False)
class Module(Declared):
    """Weights, declared with annotated fields in the order of the Rust struct's.

    A field is a module, an `nn.Param`, an `nn.Enum`, or a list, tuple or optional of those.
    Anything else is a constant, whose value Burn does not store. Both the class and an instance
    serve as a `schema`.
    """

    _is_abstract: ClassVar[bool] = True

    def __init__(self, /, *values: Any, **named: Any) -> None:
        cls, fields = type(self), list(specs_of(type(self)))
        if len(values) > len(fields):
            raise TypeError(f"{cls.__name__} has {len(fields)} fields, not {len(values)}")
        given = dict(zip(fields, values, strict=False))
        for name in named:
            if name in given or name not in fields:
                fault = "two values for" if name in given else "no field"
                raise TypeError(
                    f"{cls.__name__} has {fault} {name!r}; it has {listing(fields, 20)}"
                )
        given |= named
        for name in fields:
            value = given[name] if name in given else _default(cls, name)
            if value is not MISSING:
                setattr(self, name, value)
        if cls.__init__ is Module.__init__:  # another __init__ may go on to set the rest
            Survey(self)

    @classmethod
    def _schema_of(cls, given: Any) -> Schema:
        if isinstance(given, type):
            return Schema(declared_type(cls, strict=True), cls.__name__)
        return Survey(given).schema()

    if TYPE_CHECKING:
        # On an enum's class a field is a variant, which makes the enum: `Block.Dense(linear)`.
        @overload
        def __get__(self, instance: None, owner: type[_Enum]) -> Callable[[Self], _Enum]: ...
        @overload
        def __get__(self, instance: object, owner: object) -> Self: ...
        def __get__(self, instance: object, owner: object) -> Any: ...

    else:

        def __setattr__(self, name, value):
            spec = specs_of(type(self)).get(name)
            if spec is None and any(params_in(value)):
                raise TypeError(
                    f"{type(self).__name__} declares no field {name!r}, so its weights would not"
                    " be saved; annotate it in the class"
                )
            inner = spec.inner if isinstance(spec, Option) else spec
            if isinstance(inner, Tensor) and isinstance(value, np.ndarray):
                value = Param(value, getattr(vars(self).get(name), "id", None))
            object.__setattr__(self, name, value)

    def num_params(self) -> int:
        """The number of float elements, running statistics included, as Burn counts them."""
        tensors = Survey(self).tensors.values()
        return sum(prod(tensor.shape) for tensor in tensors if tensor.dtype.element == "float")

    @collector_paused
    def into_record(self) -> Checkpoint:
        """A copy of the weights, with their ids and their tree, for a recorder to write."""
        return in_memory(Survey(self).as_record())

    @collector_paused
    def load_record(self, record: Mapping[str, Any], *, allow_unused: bool = False) -> Self:
        """Takes the record's values, in the module's own types, and its ids. Returns the module.

        Names and shapes must agree exactly; if they do not, the module is left as it was. With
        `allow_unused`, the record may also hold tensors that the module has no place for.
        """
        load_record(Survey(self), record, allow_unused)
        return self

    @collector_paused
    def save_file(self, path: PathLike, recorder: _FileRecorder | None = None) -> None:
        """Writes a burnpack, as Burn 0.22 does, or else the recorder's format, as 0.21 does."""
        if recorder is None:
            return save_burnpack(Survey(self), path)
        _expect(recorder, _FileRecorder, "a file recorder, such as CompactRecorder()")
        recorder.record(self, path)

    @collector_paused
    def load_file(
        self, path: PathLike, recorder: _FileRecorder | None = None, *, allow_unused: bool = False
    ) -> Self:
        """Like `load_record`, straight from the file. Returns the module.

        Without a recorder it loads a burnpack and keeps the file's types, as Burn 0.22 does.
        """
        if recorder is None:
            load_burnpack(Survey(self), path, allow_unused)
            return self
        _expect(recorder, _FileRecorder, "a file recorder, such as CompactRecorder()")
        survey = Survey(self)
        like = None if allow_unused else survey.schema(with_sizes=False)
        with recorder.open_record(path, like, checked_names=survey.tensors.keys()) as record:
            load_record(survey, record, allow_unused)
        return self

    @collector_paused
    def save_into(self, store: _Store) -> None:
        _expect(store, _Store, "a store, such as BurnpackStore.from_file(path)")
        store.collect_from(self)

    @collector_paused
    def load_from(self, store: _Store) -> ApplyResult:
        """Takes the stored values, types and ids. A failure leaves the module as it was."""
        _expect(store, _Store, "a store, such as BurnpackStore.from_file(path)")
        return store.apply_to(self)

    @collector_paused
    def collect(
        self,
        filter: PathFilter | None = None,
        adapter: Adapter | None = None,
        skip_enum_variants: bool = False,
    ) -> list[TensorSnapshot]:
        """A snapshot of each parameter, in field order. Each views the module's own array."""
        transfer = Transfer(chosen=filter, adapter=adapter, skip_variants=skip_enum_variants)
        checkpoint = collect(Survey(self), transfer)
        checkpoint.notices.deliver(warn)
        checkpoint.notices.listener = warn
        return list(checkpoint.hand_over().values())

    @collector_paused
    def apply(
        self,
        snapshots: Iterable[TensorSnapshot] | Mapping[str, TensorSnapshot],
        filter: PathFilter | None = None,
        adapter: Adapter | None = None,
        skip_enum_variants: bool = False,
    ) -> ApplyResult:
        """Loads the snapshots that fit, and reports the others rather than raising."""
        if not isinstance(snapshots, Mapping):
            snapshots = by_name(list(snapshots))
        transfer = Transfer(
            chosen=filter,
            adapter=adapter,
            skip_variants=skip_enum_variants,
            allow_partial=True,
            allow_unused=True,
            validate=False,
        )
        checkpoint = from_arrays(snapshots)
        with blame(checkpoint.origin.name):
            return apply_to(checkpoint, Survey(self), transfer)

    def __repr__(self) -> str:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        parts = [f"{name}={value!r}" for name, value in fields.items()]
        if sum(map(len, parts)) <= 80:
            return f"{type(self).__name__}({', '.join(parts)})"
        lines = "".join(f"\n{part}," for part in parts).replace("\n", "\n    ")
        return f"{type(self).__name__}({lines}\n)"


class _Variants(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or name not in specs_of(cls):  # type: ignore[arg-type]
            raise AttributeError(f"{cls.__name__} has no variant {name!r}")
        return partial(cls, name)


class Enum(Module, metaclass=_Variants):
    """A module that is one of several, each annotated as a field is, in the Rust enum's order.

    Make one as in Rust, `Block.Dense(nn.Linear(4, 4))`, or as `Block(Dense=...)`. `variant` is
    the name, and `value` what it holds.
    """

    _is_abstract: ClassVar[bool] = True
    _is_enum: ClassVar[bool] = True
    if TYPE_CHECKING:
        variant: str
        value: Any

    def __init__(self, variant: str | None = None, value: Any = None, /, **named: Any) -> None:
        chosen = named if variant is None else {variant: value, **named}
        variants = specs_of(type(self))
        if len(chosen) != 1 or not chosen.keys() <= variants.keys():
            raise TypeError(f"a {type(self).__name__} is one of {listing(variants, 20)}")
        [(variant, value)] = chosen.items()
        vars(self).update(variant=variant, value=value)
        Survey(self)

    def __repr__(self) -> str:
        held = "" if self.value is None else repr(self.value)
        return f"{type(self).__name__}.{self.variant}({held})"
