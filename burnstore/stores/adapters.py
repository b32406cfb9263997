"""Adapters change tensors on their way between a module and a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any, Protocol, Self

from ..core.dtypes import FLOATS, DType, float_type
from ..core.errors import OptionError, listing
from ..core.notices import Notices
from ..core.snapshot import TensorSnapshot
from ..pipeline.options import parse_options
from ..transforms.casting import cast_tensor
from ..transforms.half import HALF_PRECISION_KINDS

_notices: ContextVar[Notices | None] = ContextVar("notices", default=None)


@contextmanager
def noticing(notices: Notices) -> Iterator[None]:
    """Lets the casts of one save or load share one notice, though `adapt` takes only a tensor."""
    token = _notices.set(notices)
    try:
        yield
    finally:
        _notices.reset(token)


class Adapter(Protocol):
    def adapt(self, snapshot: TensorSnapshot, /) -> TensorSnapshot: ...


def module_kind(snapshot: TensorSnapshot) -> str | None:
    """The nearest module that holds the tensor, passing over lists and tuples."""
    return next(filter(None, reversed(snapshot.kinds)), None)


class ModuleAdapter:
    """The base of adapters. Any object that has `adapt` will do; this class adds `chain`.

    An adapter that joins or splits tensors also has `adapt_checkpoint(checkpoint, schema)`,
    which returns a `Checkpoint`. A store then calls that alone, with the module's `Schema`.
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
    if isinstance(adapter, type) or not (adapter is None or hasattr(adapter, "adapt")):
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
            if hasattr(adapter, "get_alternative_param_name"):
                found = adapter.get_alternative_param_name(found or name, kind) or found
        return found


class IdentityAdapter(ModuleAdapter):
    """Changes nothing."""

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        return snapshot


class _CastingAdapter(ModuleAdapter):
    def __init__(self, *, on_overflow: str = "inf") -> None:
        self._on_overflow = parse_options({"on_overflow": on_overflow}).on_overflow

    def _cast(self, snapshot: TensorSnapshot, dtype: DType) -> TensorSnapshot:
        notices = _notices.get()
        if notices is None:
            notices = Notices()
            notices.warn(from_now_on=True)
        return cast_tensor(snapshot, dtype, notices, self._on_overflow)


class FloatCastAdapter(_CastingAdapter):
    """Casts every float tensor to one type. Integer, bool and quantized tensors pass."""

    def __init__(self, dtype: object, *, on_overflow: str = "inf") -> None:
        super().__init__(on_overflow=on_overflow)
        self.dtype = float_type(dtype)

    @classmethod
    def to(cls, dtype: object) -> Self:
        return cls(dtype)

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        return self._cast(snapshot, self.dtype) if snapshot.dtype in FLOATS else snapshot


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

    def adapt(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        dtype = {DType.F32: DType.F16, DType.F16: DType.F32}.get(snapshot.dtype)
        if dtype is None or module_kind(snapshot) not in self.modules:
            return snapshot
        return self._cast(snapshot, dtype)
