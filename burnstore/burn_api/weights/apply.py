"""Taking tensors from a module and giving them to one, be it ours or PyTorch's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ...checkpoint import Checkpoint
from ...checkpoint.lora import find_lora_factors
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import Schema
from ...core.dtypes import DType, burn_shape, holds_elements
from ...core.errors import BurnstoreError, BurnstoreWarning, ConversionError, listing
from ...core.folding import fold_layers
from ...core.names import parent_of, without_raw_prefixes
from ...core.notices import warn
from ...pipeline.memory import from_arrays
from ...pipeline.progress import tracked
from ...releases import DEFAULT_FOR_FLAT, Release
from ...schema.mismatch import Mismatch
from ...streams.sources import Progress
from ...transforms.casts import Caster
from ...transforms.plan import apply_plan, plan_names
from ...transforms.renames import plan_selection
from .adapters import Adapter, ChainAdapter, WholeAdapter, adapt_tensor, module_kind, steps_of
from .filters import PathFilter, passes
from .results import ApplyError, ApplyResult, StoreError

_UNTUNED = "the filter leaves out the LoRA adapters of {tensors}, so the untuned weights are loaded"


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """How to move tensors between a module and a file, and what counts as failure."""

    chosen: PathFilter | None = None
    adapter: Adapter | None = None
    release: Release = DEFAULT_FOR_FLAT
    """The release whose stores name the file's tensors."""
    skip_variants: bool = False
    allow_partial: bool = False
    validate: bool = True
    allow_unused: bool = True
    keeps_dtypes: bool = False
    """Whether values take the module's types, as from a record, rather than keep the file's."""
    progress: Progress | None = None


class Weights:
    """A module as a store sees it. One is made for each save or load."""

    tensors: dict[str, TensorSnapshot]
    """The present values, unread, with their ids and kinds, in field order."""

    def schema(self) -> Schema:
        raise NotImplementedError

    def for_store(self, transfer: Transfer) -> Checkpoint:
        """`tensors`, in their order, under the names that a flat file gives them."""
        raise NotImplementedError

    def for_file(self, checkpoint: Checkpoint) -> Checkpoint:
        """What was collected, as Burn lays it out."""
        return checkpoint

    def for_module(self, checkpoint: Checkpoint, adapter: Adapter | None) -> Checkpoint:
        """A file's tensors, as the module lays them out."""
        raise NotImplementedError

    def stage(self, name: str, tensor: TensorSnapshot) -> Any:
        """Reads a value for `name`, which has its shape and its elements. Changes nothing."""
        raise NotImplementedError

    def commit(self, name: str, staged: Any) -> None:
        """Puts what `stage` returned in its place. Must not fail."""
        raise NotImplementedError


def _stages(adapter: Adapter | None) -> Iterator[WholeAdapter | ChainAdapter]:
    """Each adapter of whole checkpoints, and each run of the others as one chain."""
    for whole, run in groupby(steps_of(adapter), lambda step: isinstance(step, WholeAdapter)):
        steps = list(run)
        yield from steps if whole else [ChainAdapter(*steps)]


def _adapt_whole(stage: WholeAdapter, checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
    result = from_arrays(stage.adapt_checkpoint(checkpoint, weights.schema()))
    return replace(result, origin=checkpoint.origin, notices=checkpoint.notices)


def collect(weights: Weights, transfer: Transfer) -> Checkpoint:
    """The module's tensors for a file. The filter sees their names before any adapter does."""
    checkpoint = weights.for_store(transfer)
    kept = {name for name, tensor in checkpoint.items() if passes(transfer.chosen, tensor)}
    checkpoint = weights.for_file(apply_plan(plan_selection(checkpoint, kept), checkpoint))
    for stage in _stages(transfer.adapter):
        if isinstance(stage, WholeAdapter):
            checkpoint = _adapt_whole(stage, checkpoint, weights)
            continue
        tensors = {
            n: adapt_tensor(stage, each, checkpoint.notices) for n, each in checkpoint.items()
        }
        checkpoint = replace(checkpoint, tensors=tensors)
        checkpoint = apply_plan(
            plan_names(checkpoint, {n: t.name for n, t in tensors.items()}), checkpoint
        )
    return checkpoint


def _place(
    checkpoint: Checkpoint, targets: Mapping[str, TensorSnapshot], chain: ChainAdapter
) -> Checkpoint:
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
    names = {name: places[name].name if name in places else name for name in checkpoint}
    placed = apply_plan(plan_names(checkpoint, names), checkpoint)
    labelled = {t.name: placed[t.name].replace(kinds=t.kinds) for t in places.values()}
    return replace(placed, tensors=placed.tensors | labelled)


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
        if isinstance(stage, WholeAdapter):
            checkpoint = _adapt_whole(stage, checkpoint, weights)
            continue
        checkpoint = _place(checkpoint, targets, stage)
        for name, tensor in list(checkpoint.items()):
            if name not in wanted:
                if stage is stages[-1]:
                    continue
                # A later adapter may yet find it a place.
                tensor = tensor.replace(kinds=kinds.get(parent_of(name), tensor.kinds))
            try:
                checkpoint.tensors[name] = adapt_tensor(stage, tensor, checkpoint.notices).replace(
                    name=name
                )
            except BurnstoreWarning:
                raise
            except Exception as error:
                message = f"the adapter raised {type(error).__name__}: {error}"
                errors.append(ApplyError(name, "AdapterError", message))
                del checkpoint.tensors[name]
    return _place(checkpoint, targets, ChainAdapter()).tensors


def _misfit(tensor: TensorSnapshot, target: TensorSnapshot) -> ApplyError | None:
    if burn_shape(tensor.shape) != burn_shape(target.shape):
        message = f"the module has the shape {list(target.shape)}, found {list(tensor.shape)}"
        return ApplyError(target.name, "ShapeMismatch", message)
    if not holds_elements(target.dtype.element, tensor.dtype):
        message = f"the module has {target.dtype} elements, found {tensor.dtype}"
        return ApplyError(target.name, "DTypeMismatch", message)
    return None


def _require(result: ApplyResult, transfer: Transfer, path: str) -> None:
    if transfer.validate and result.errors:
        hint = "Check the module's sizes, and whether the tensors need an adapter"
    elif result.missing and transfer.keeps_dtypes:
        hint = "Build the module as the one that was saved, or use `apply` to load a part"
    elif result.unused and not transfer.allow_unused:
        hint = "Build the module as the one that was saved, or pass allow_unused=True"
    elif result.missing and not transfer.allow_partial:
        hint = "Remap the names, or pass allow_partial=True to load the rest"
    else:
        return
    lines = Mismatch(result.missing, result.unused, list(map(str, result.errors))).lines()
    error = StoreError("the tensors do not fit the module", path=path, details=lines, hint=hint)
    error.result = replace(result, applied=[])
    raise error


def _require_no_adapters(checkpoint: Checkpoint, weights: Weights, transfer: Transfer) -> None:
    """A module here cannot hold a LoRA adapter, and without it a weight is the untuned one."""
    adapters = find_lora_factors(checkpoint)
    chosen = {n: weight for n, weight in adapters.items() if passes(transfer.chosen, checkpoint[n])}
    if lost := {weight: None for name, weight in chosen.items() if name not in weights.tensors}:
        raise ConversionError(
            f"the module has no place for the LoRA adapters of {listing(fold_layers(lost))}",
            path=checkpoint.origin.name,
            hint="Give the store, `open` or `load_into` merge_lora=ALPHA, to fold them into"
            " their weights",
        )
    for weight in (weight for name, weight in adapters.items() if name not in chosen):
        if weight in checkpoint and passes(transfer.chosen, checkpoint[weight]):
            checkpoint.notices.tally(_UNTUNED, weight)


def apply_to(checkpoint: Checkpoint, weights: Weights, transfer: Transfer) -> ApplyResult:
    """Loads the tensors into the module. All are read first, so that a failure changes nothing."""
    _require_no_adapters(checkpoint, weights, transfer)
    checkpoint = weights.for_module(checkpoint, transfer.adapter)
    result, notices = ApplyResult(), checkpoint.notices
    targets = dict(zip(weights.tensors, weights.for_store(transfer).values(), strict=True))
    found = _through_adapters(checkpoint, weights, targets, transfer.adapter, result.errors)
    failed, fitting = {error.path for error in result.errors}, {}
    for name, target in targets.items():
        tensor = found.pop(target.name, None)
        if tensor is None:
            if target.name not in failed:
                result.missing.append(target.name)
        elif not passes(transfer.chosen, target):
            result.skipped.append(target.name)
        elif misfit := _misfit(tensor, target):
            result.errors.append(misfit)
        else:
            quantized = DType.QFLOAT in (tensor.dtype, target.dtype)
            if target.dtype is DType.BOOL or (transfer.keeps_dtypes and not quantized):
                tensor = Caster(notices, "inf").tensor(tensor, target.dtype)
            fitting[name] = tensor.replace(shape=target.shape)
    result.unused = sorted(found)
    result.missing.sort()
    result.skipped.sort()
    _require(result, transfer, checkpoint.origin.name)

    staged = {}
    tensors = tracked(fitting.values(), "reading", transfer.progress)
    for name, tensor in zip(fitting, tensors, strict=True):
        try:
            staged[name] = weights.stage(name, tensor)
        except BurnstoreError as error:
            if transfer.validate:
                raise
            result.errors.append(ApplyError(targets[name].name, "LoadError", error.cause))
    checkpoint.require_unchanged()
    notices.deliver(warn)  # first, since a warning may be an exception
    for name, value in staged.items():
        weights.commit(name, value)
        result.applied.append(targets[name].name)
    return result
