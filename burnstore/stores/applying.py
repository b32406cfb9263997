"""Taking tensors from a module and giving them to one, whatever kind of module it is."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, BurnstoreWarning
from ..core.identifiers import without_raw_prefixes
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from ..schema.kinds import parent_of
from ..schema.types import Schema
from ..transforms.casting import cast_tensor
from .adapters import Adapter, ChainAdapter, module_kind, noticing, steps_of
from .paths import PathFilter, by_unique_name, passes
from .results import ApplyError, ApplyResult, StoreError, faults_of

# GPU backends, and safetensors written from them, tag bools as these.
_BOOL_STORES = (DType.U8, DType.U32)


class Weights:
    """A module as a store sees it. One is made for each save or load."""

    tensors: Mapping[str, TensorSnapshot]
    """The present values, unread, with their ids and kinds, in field order."""

    def schema(self) -> Schema:
        raise NotImplementedError

    def stored_name(self, name: str, omitted: Collection[str]) -> str:
        """The name in a flat file, less the steps that are `omitted`: "variant" or "tuple"."""
        return name

    def for_file(self, checkpoint: Checkpoint) -> Checkpoint:
        """What was collected, as Burn lays it out."""
        return checkpoint

    def for_module(self, checkpoint: Checkpoint, adapter: Adapter | None) -> Checkpoint:
        """A file's tensors, as the module lays them out."""
        return checkpoint

    def stage(self, name: str, tensor: TensorSnapshot) -> Any:
        """Reads a value for `name`, which has its shape and kind of element. Changes nothing."""
        raise NotImplementedError

    def commit(self, name: str, staged: Any) -> None:
        """Puts what `stage` returned in its place. Must not fail."""
        raise NotImplementedError


def weights_of(module: Any) -> Weights:
    weights: Weights
    if hasattr(module, "_burnstore_weights") and not isinstance(module, type):
        weights = module._burnstore_weights()
    elif hasattr(module, "named_modules"):
        from ..pytorch import TorchWeights

        weights = TorchWeights(module)
    else:
        raise TypeError(f"expected an instance of a burnstore or torch module, not {module!r}")
    return weights


def _stages(adapter: Adapter | None) -> Iterable[Any]:
    """Each adapter of whole checkpoints, and each run of the others as one chain."""
    for whole, run in groupby(steps_of(adapter), lambda step: hasattr(step, "adapt_checkpoint")):
        steps = list(run)
        yield from steps if whole else [ChainAdapter(*steps)]


def _adapted(adapter: Adapter, tensor: TensorSnapshot) -> TensorSnapshot:
    result = adapter.adapt(tensor)
    if not isinstance(result, TensorSnapshot):
        raise TypeError(f"an adapter returned a {type(result).__name__}, not a TensorSnapshot")
    return result


def omitted_steps(skip_enum_variants: bool, release: Release | None = None) -> frozenset[str]:
    skips_indices = bool(release and release.has_burnpack and not release.counts_in_tuples)
    return frozenset(["variant"] * skip_enum_variants + ["tuple"] * skips_indices)


def _shown(weights: Weights, omitted: Collection[str]) -> dict[str, TensorSnapshot]:
    """Under each of the module's own names, the tensor with the name that a file gives it."""
    shown = {}
    for name, tensor in weights.tensors.items():
        stored = weights.stored_name(name, omitted)
        shown[name] = tensor if stored == name else tensor.replace(name=stored)
    by_unique_name(shown.values())
    return shown


def collect(
    weights: Weights,
    chosen: PathFilter | None = None,
    adapter: Adapter | None = None,
    omitted: Collection[str] = (),
) -> Checkpoint:
    """The filter sees the module's names, before any adapter changes them."""
    tensors = _shown(weights, omitted).values()
    checkpoint = Checkpoint(by_unique_name(each for each in tensors if passes(chosen, each)))
    checkpoint = weights.for_file(checkpoint)
    with noticing(checkpoint.notices):
        for stage in _stages(adapter):
            if hasattr(stage, "adapt_checkpoint"):
                checkpoint = stage.adapt_checkpoint(checkpoint, weights.schema())
            else:
                adapted = by_unique_name(_adapted(stage, each) for each in checkpoint.values())
                checkpoint = replace(checkpoint, tensors=adapted)
    return checkpoint


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How to load, and what counts as failure."""

    chosen: PathFilter | None = None
    adapter: Adapter | None = None
    omitted: Collection[str] = ()
    allow_partial: bool = False
    validate: bool = True
    allow_unused: bool = True
    keeps_dtypes: bool = False
    """Whether values take the module's types, as from a record, rather than keep the file's."""


def _matched(
    checkpoint: Checkpoint, targets: Mapping[str, TensorSnapshot], chain: ChainAdapter
) -> dict[str, TensorSnapshot]:
    """Gives each tensor the name and the kinds of its place in the module, if it has one."""
    places = {target.name: target for target in targets.values() if target.name in checkpoint}
    others = {without_raw_prefixes(name): name for name in checkpoint if name not in places}
    for own_name, target in targets.items():
        if not others or target.name in places:
            continue
        path, dot, field = without_raw_prefixes(target.name).rpartition(".")
        other = chain.get_alternative_param_name(field, module_kind(target) or "")
        for name in (f"{path}{dot}{field}", own_name, other and f"{path}{dot}{other}"):
            if name in others:
                places[others.pop(name)] = target
                break
    return by_unique_name(
        tensor.replace(name=places[name].name, kinds=places[name].kinds)
        if name in places
        else tensor
        for name, tensor in checkpoint.items()
    )


def _through_adapters(
    checkpoint: Checkpoint,
    weights: Weights,
    targets: Mapping[str, TensorSnapshot],
    adapter: Adapter | None,
    errors: list[ApplyError],
) -> dict[str, TensorSnapshot]:
    stages = list(_stages(adapter))
    wanted = {target.name for target in targets.values()}
    kinds = {parent_of(target.name): target.kinds for target in targets.values()}
    for stage in stages:
        if hasattr(stage, "adapt_checkpoint"):
            checkpoint = stage.adapt_checkpoint(checkpoint, weights.schema())
            continue
        tensors = _matched(checkpoint, targets, stage)
        for name, tensor in list(tensors.items()):
            if name not in wanted:
                if stage is stages[-1]:
                    continue
                # A later adapter may yet find it a place.
                tensor = tensor.replace(kinds=kinds.get(parent_of(name), tensor.kinds))
            try:
                tensors[name] = _adapted(stage, tensor).replace(name=name)
            except BurnstoreWarning:
                raise
            except Exception as error:
                message = f"the adapter raised {type(error).__name__}: {error}"
                errors.append(ApplyError(name, "AdapterError", message))
                del tensors[name]
        checkpoint = replace(checkpoint, tensors=tensors)
    return _matched(checkpoint, targets, ChainAdapter())


def _misfit(tensor: TensorSnapshot, target: TensorSnapshot) -> ApplyError | None:
    if (tensor.shape or (1,)) != (target.shape or (1,)):  # Burn has no rank 0
        message = f"the module has the shape {list(target.shape)}, found {list(tensor.shape)}"
        return ApplyError(target.name, "ShapeMismatch", message)
    if tensor.dtype.element != target.dtype.element and not (
        target.dtype is DType.BOOL and tensor.dtype in _BOOL_STORES
    ):
        message = f"the module has {target.dtype} elements, found {tensor.dtype}"
        return ApplyError(target.name, "DTypeMismatch", message)
    return None


def _require(result: ApplyResult, loading: Loading, path: str) -> None:
    if loading.validate and result.errors:
        hint = "Check the module's sizes, and whether the tensors need an adapter"
    elif not loading.allow_unused and (result.missing or result.unused):
        hint = "Build the module as the one that was saved, or use `apply` to load a part"
    elif result.missing and not loading.allow_partial:
        hint = "Remap the names, or pass allow_partial=True to load the rest"
    else:
        return
    error = StoreError(
        "the tensors do not fit the module", path=path, details=faults_of(result), hint=hint
    )
    error.result = replace(result, applied=[])
    raise error


def apply(checkpoint: Checkpoint, weights: Weights, loading: Loading) -> ApplyResult:
    """Reads every value before it assigns the first, so that an exception changes nothing."""
    checkpoint = weights.for_module(checkpoint, loading.adapter)
    result, notices = ApplyResult(), checkpoint.notices
    targets = _shown(weights, loading.omitted)
    with noticing(notices):
        found = _through_adapters(checkpoint, weights, targets, loading.adapter, result.errors)
    failed, fitting = {error.path for error in result.errors}, {}
    for name, target in targets.items():
        tensor = found.pop(target.name, None)
        if tensor is None:
            if target.name not in failed:
                result.missing.append(target.name)
        elif not passes(loading.chosen, target):
            result.skipped.append(target.name)
        elif misfit := _misfit(tensor, target):
            result.errors.append(misfit)
        else:
            quantized = DType.QFLOAT in (tensor.dtype, target.dtype)
            if target.dtype is DType.BOOL or (loading.keeps_dtypes and not quantized):
                tensor = cast_tensor(tensor, target.dtype, notices, "inf")
            fitting[name] = tensor.replace(shape=target.shape)
    result.unused = sorted(found)
    result.missing.sort()
    result.skipped.sort()
    _require(result, loading, checkpoint.path)

    staged = {}
    for name, tensor in fitting.items():
        try:
            staged[name] = weights.stage(name, tensor)
        except BurnstoreError as error:
            if loading.validate:
                raise
            result.errors.append(ApplyError(targets[name].name, "LoadError", error.cause))
    checkpoint.require_unchanged()
    notices.warn()  # first, since a warning may be an exception
    for name, value in staged.items():
        weights.commit(name, value)
        result.applied.append(targets[name].name)
    return result
