"""Adapters change tensors on their way between a module and a store."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Protocol, Self, runtime_checkable

from ...checkpoint import Checkpoint
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import Schema
from ...core.dtypes import FLOATS, DType, FloatType, float_type
from ...core.errors import OptionError, listing
from ...core.notices import Notices, warn
from ...core.questions import UNDERFLOW
from ...pipeline.arguments import parse_options
from ...pipeline.parsers import Globs
from ...transforms.casts import Caster, OnOverflow, parse_on_overflow, refuse_underflow
from ...transforms.half import HALF_PRECISION_KINDS


@runtime_checkable
class Adapter(Protocol):
    def adapt(self, snapshot: TensorSnapshot, /) -> TensorSnapshot: ...


@runtime_checkable
class WholeAdapter(Protocol):
    def adapt_checkpoint(self, checkpoint: Checkpoint, schema: Schema, /) -> Mapping[str, Any]: ...


@runtime_checkable
class _KnowsNames(Protocol):
    def get_alternative_param_name(self, name: str, kind: str, /) -> str | None: ...


def module_kind(snapshot: TensorSnapshot) -> str | None:
    """The nearest module that holds the tensor, passing over lists and tuples."""
    return next(filter(None, reversed(snapshot.kinds)), None)


class ModuleAdapter:
    """The base of adapters. Any object that has `adapt` will do; this class adds `chain`.

    An adapter that joins or splits tensors also has `adapt_checkpoint(checkpoint, schema)`,
    which returns a mapping of names to snapshots or arrays. A store then calls that alone.
    """

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        """Returns the snapshot or another. `snapshot.kinds` names the modules that hold it."""
        raise NotImplementedError

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        """The field to look for in the file when the field `name` of a `kind` is not there."""
        return None

    def chain(self, following: Adapter) -> "ChainAdapter":
        return ChainAdapter(self, following)


def steps_of(adapter: Adapter | None) -> list[Any]:
    """The adapters of a chain, in order."""
    if isinstance(adapter, ChainAdapter):
        return list(adapter.adapters)
    if isinstance(adapter, type) or not isinstance(adapter, Adapter | None):
        raise TypeError(f"{adapter!r} is not an adapter: give an instance that has `adapt`")
    return [] if adapter is None else [adapter]


class ChainAdapter(ModuleAdapter):
    """Applies adapters in order."""

    def __init__(self, *adapters: Adapter) -> None:
        self.adapters = tuple(step for adapter in adapters for step in steps_of(adapter))

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        for adapter in self.adapters:
            snapshot = adapter.adapt(snapshot)
        return snapshot

    def get_alternative_param_name(self, name: str, kind: str) -> str | None:
        found = None
        for adapter in self.adapters:
            if isinstance(adapter, _KnowsNames):
                found = adapter.get_alternative_param_name(found or name, kind) or found
        return found


class IdentityAdapter(ModuleAdapter):
    """Changes nothing."""

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        return snapshot


def _ignore(name: str, dtype: DType, error: float) -> None:
    pass


class _CastingAdapter(ModuleAdapter):
    def __init__(self, *, on_overflow: OnOverflow = "error", accept: Globs = ()) -> None:
        """The keywords are those of `convert`."""
        self._accepted = parse_options({"accept": accept}).accept
        self._on_overflow = parse_on_overflow(on_overflow or "error")

    def _type_for(self, snapshot: TensorSnapshot) -> DType:
        raise NotImplementedError

    def _cast(self, snapshot: TensorSnapshot, notices: Notices) -> TensorSnapshot:
        ways_out = 'Leave this tensor wider, or give the adapter on_overflow="clamp" or "inf"'
        on_underflow = _ignore if UNDERFLOW in self._accepted else refuse_underflow
        caster = Caster(notices, self._on_overflow, ways_out, on_underflow)
        return caster.tensor(snapshot, self._type_for(snapshot))

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        return self._cast(snapshot, Notices(warn))


def adapt_tensor(chain: ChainAdapter, tensor: TensorSnapshot, notices: Notices) -> TensorSnapshot:
    """Runs a chain, so that the casts of one save or load share their notices."""
    for step in chain.adapters:
        if isinstance(step, _CastingAdapter) and type(step).adapt is _CastingAdapter.adapt:
            tensor = step._cast(tensor, notices)
        elif not isinstance(tensor := step.adapt(tensor), TensorSnapshot):
            raise TypeError(f"an adapter returned a {type(tensor).__name__}, not a TensorSnapshot")
    return tensor


def may_transpose(adapter: Adapter | None) -> bool:
    return not all(
        isinstance(step, _CastingAdapter | IdentityAdapter) for step in steps_of(adapter)
    )


class FloatCastAdapter(_CastingAdapter):
    """Casts every float tensor to one type. Integer, bool and quantized tensors pass."""

    def __init__(
        self, dtype: FloatType, *, on_overflow: OnOverflow = "error", accept: Globs = ()
    ) -> None:
        super().__init__(on_overflow=on_overflow, accept=accept)
        self.dtype = float_type(dtype)

    @classmethod
    def to(cls, dtype: FloatType) -> Self:
        return cls(dtype)

    def _type_for(self, snapshot: TensorSnapshot) -> DType:
        return self.dtype if snapshot.dtype in FLOATS else snapshot.dtype


def _kind_called(module: str | type) -> str:
    """Takes a class, its name, or Burn's spelling of that, "Struct:Linear"."""
    return module.__name__ if isinstance(module, type) else module.rpartition(":")[2]


class HalfPrecisionAdapter(_CastingAdapter):
    """Turns f32 to f16 and f16 to f32 in the kinds of module that `modules` names.

    One instance therefore serves for saving and for loading. BatchNorm is not covered by default.
    """

    modules: frozenset[str] = HALF_PRECISION_KINDS

    def with_module(self, module: str | type) -> Self:
        """A new adapter that also covers this kind, which may be a `Module` of your own."""
        return self._covering(self.modules | {_kind_called(module)})

    def without_module(self, module: str | type) -> Self:
        """A new adapter that leaves this kind alone."""
        kind = _kind_called(module)
        if kind not in self.modules:
            raise OptionError(
                f"the adapter does not cover {kind!r}, so it cannot be left out",
                hint=f"Name one of {listing(sorted(self.modules), 30)}",
            )
        return self._covering(self.modules - {kind})

    def _covering(self, modules: frozenset[str]) -> Self:
        adapter = copy(self)
        adapter.modules = modules
        return adapter

    def _type_for(self, snapshot: TensorSnapshot) -> DType:
        other = {DType.F32: DType.F16, DType.F16: DType.F32}.get(snapshot.dtype)
        return other if other and module_kind(snapshot) in self.modules else snapshot.dtype
