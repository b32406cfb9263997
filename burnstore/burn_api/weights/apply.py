"""Taking tensors from a module and giving them to one, be it ours or PyTorch's."""

from collections.abc import Iterable, Iterator, Mapping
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
from .filters import PathFilter, containers_shown, passes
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
    has_allow_partial: bool = True
    """Whether the caller takes that keyword, so that an error may suggest it."""
    allow_unused: bool = False
    passes_over_modules: bool = False
    """Whether the file may have a whole module that the model lacks, such as a pooler."""
    filters_last: bool = False
    """Whether, on saving, the filter sees the names that the adapter gave."""
    keeps_dtypes: bool = False
    """Whether values take the module's types, as from a record, rather than keep the file's."""
    progress: Progress | None = None


class Weights:
    """A module as a store sees it. One is made for each save or load."""

    tensors: dict[str, TensorSnapshot]
    """The present values, unread, with their ids and kinds, in field order."""

    def containers_of(self, name: str) -> str:
        """What holds one of `tensors`, as Burn tells a predicate."""
        return containers_shown(self.tensors[name])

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

    def read_ahead(self, tensors: dict[str, TensorSnapshot]) -> None:
        """Hears of all that will be staged, in case it is quicker to read them together."""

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


def _filtered(
    checkpoint: Checkpoint, chosen: PathFilter | None, containers: Mapping[str, str]
) -> Checkpoint:
    """`containers` are by name. A tensor that an adapter has renamed has those of its siblings."""
    if chosen is None:
        return checkpoint
    by_parent = {parent_of(name): text for name, text in containers.items()}
    kept = {
        name
        for name, tensor in checkpoint.items()
        if passes(chosen, name, by_parent.get(parent_of(name)) or containers_shown(tensor))
    }
    return apply_plan(plan_selection(checkpoint, kept), checkpoint)


def collect(weights: Weights, transfer: Transfer) -> Checkpoint:
    """The module's tensors for a file."""
    checkpoint = weights.for_store(transfer)
    containers = {}
    if transfer.chosen is not None:
        places = zip(weights.tensors, checkpoint, strict=True)
        containers = {name: weights.containers_of(own) for own, name in places}
    if not transfer.filters_last:
        checkpoint = _filtered(checkpoint, transfer.chosen, containers)
    checkpoint = weights.for_file(checkpoint)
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
    if transfer.filters_last:
        checkpoint = _filtered(checkpoint, transfer.chosen, containers)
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
    if not stages and checkpoint.keys() == wanted:
        return dict(checkpoint.tensors)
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


def _stem(step: str) -> str | None:
    """Returns a numbered step without its number, as "conv" for "conv3" and "" for "3"."""
    return stem if (stem := step.rstrip("0123456789")) != step else None


def _within_model(names: Iterable[str], model: Iterable[str]) -> list[str]:
    """Returns the names that are a further tensor or layer of a module that the model has."""
    children: dict[str, set[str]] = {}
    for name in model:
        while name:
            name, _, step = name.rpartition(".")
            children.setdefault(name, set()).add(step)
    stems = {path: set(map(_stem, steps)) - {None} for path, steps in children.items()}
    found = []
    for name in names:
        path, _, step = name.rpartition(".")
        is_field = path in children
        while path and path not in children:
            path, _, step = path.rpartition(".")
        if is_field or step.isdigit() or _stem(step) in stems.get(path, ()):
            found.append(name)
    return found


def _lost_weights(
    unused: Mapping[str, TensorSnapshot], model: Iterable[str], transfer: Transfer
) -> list[str]:
    """Returns the tensors without a place that show the module to be another than the file's."""
    if transfer.allow_unused or not unused:
        return []
    names = [
        name
        for name, tensor in unused.items()
        if passes(transfer.chosen, name, containers_shown(tensor))
    ]
    if not transfer.passes_over_modules:
        return names
    # Integers and bools are counters and masks, which a module makes for itself.
    return _within_model((n for n in names if unused[n].dtype.element == "float"), model)


def _require(
    result: ApplyResult, lost: list[str], chosen: int, transfer: Transfer, path: str
) -> None:
    if transfer.validate and result.errors:
        hint = "Check the module's sizes, and whether the tensors need an adapter"
    elif result.missing and not transfer.has_allow_partial:
        hint = "Build the module as the one that was saved, or use `apply` to load a part"
    elif result.missing and not transfer.allow_partial:
        hint = "Remap the names, or pass allow_partial=True to load the rest"
    elif lost:
        hint = "Build the module as the one that was saved, or pass allow_unused=True"
    elif result.skipped and not chosen and transfer.passes_over_modules:
        hint = "The filter passes no tensor; it sees names such as " + result.skipped[0]
    else:
        return
    lines = Mismatch(result.missing, result.unused, list(map(str, result.errors))).lines()
    error = StoreError("the tensors do not fit the module", path=path, details=lines, hint=hint)
    error.result = replace(result, applied=[])
    raise error


def _require_no_adapters(checkpoint: Checkpoint, weights: Weights, transfer: Transfer) -> None:
    """A module here cannot hold a LoRA adapter, and without it a weight is the untuned one."""
    adapters = find_lora_factors(checkpoint)

    def is_chosen(name: str) -> bool:
        return passes(transfer.chosen, name, containers_shown(checkpoint[name]))

    chosen = {name: weight for name, weight in adapters.items() if is_chosen(name)}
    if lost := {weight: None for name, weight in chosen.items() if name not in weights.tensors}:
        raise ConversionError(
            f"the module has no place for the LoRA adapters of {listing(fold_layers(lost))}",
            path=checkpoint.origin.name,
            hint="Give the store, `open` or `load_into` merge_lora=ALPHA, to fold them into"
            " their weights",
        )
    for weight in (weight for name, weight in adapters.items() if name not in chosen):
        if weight in checkpoint and is_chosen(weight):
            checkpoint.notices.tally(_UNTUNED, weight)


def apply_to(checkpoint: Checkpoint, weights: Weights, transfer: Transfer) -> ApplyResult:
    """Loads the tensors into the module. All are read first, so that a failure changes nothing."""
    _require_no_adapters(checkpoint, weights, transfer)
    checkpoint = weights.for_module(checkpoint, transfer.adapter)
    result, notices = ApplyResult(), checkpoint.notices
    targets = dict(zip(weights.tensors, weights.for_store(transfer).values(), strict=True))
    found = _through_adapters(checkpoint, weights, targets, transfer.adapter, result.errors)
    caster = Caster(notices, ways_out="Widen the module")
    failed, fitting = {error.path for error in result.errors}, {}
    for name, target in targets.items():
        tensor = found.pop(target.name, None)
        if tensor is None:
            if target.name not in failed:
                result.missing.append(target.name)
        elif transfer.chosen and not passes(
            transfer.chosen, target.name, weights.containers_of(name)
        ):
            result.skipped.append(target.name)
        elif tensor.dtype is target.dtype and tensor.shape == target.shape:
            fitting[name] = tensor
        elif misfit := _misfit(tensor, target):
            result.errors.append(misfit)
        else:
            quantized = tensor.dtype is DType.QFLOAT or target.dtype is DType.QFLOAT
            if target.dtype is DType.BOOL or (transfer.keeps_dtypes and not quantized):
                tensor = caster.tensor(tensor, target.dtype)
            is_shaped = tensor.shape == target.shape
            fitting[name] = tensor if is_shaped else tensor.replace(shape=target.shape)
    result.unused = sorted(found)
    result.missing.sort()
    result.skipped.sort()
    lost = _lost_weights(found, (target.name for target in targets.values()), transfer)
    _require(result, lost, len(fitting), transfer, checkpoint.origin.name)

    staged = {}
    weights.read_ahead(fitting)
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
