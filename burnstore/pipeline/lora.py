"""The steps for LoRA adapters: they are merged, dropped on request, or follow their weights."""

from collections.abc import Callable, Collection
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.lora import factors_of, find_lora_factors, without_factors
from ..core.errors import ConversionError, listing
from ..core.folding import fold_layers
from ..core.messages import Message, Placeholder
from ..core.names import Selection, glob_matcher
from ..releases.backends import FIRST_WITH_LORA
from ..transforms.casts import Caster, refuse_underflow
from ..transforms.renames import rename_all
from .job import Job
from .options import Options

_WAYS_OUT = Message(
    "Pass {merge_lora} to fold them into their weights, with the alpha of their training, or"
    " {exclude} for the untuned weights",
    merge_lora=Placeholder("ALPHA"),
    exclude="*.lora.[ab]",
)


def _refusal(cause: str, weights: Collection[str]) -> ConversionError:
    names = listing(fold_layers(dict.fromkeys(weights)))
    return ConversionError(Message("{} the LoRA adapters of {}", cause, names), hint=_WAYS_OUT)


def settle_lora(
    checkpoint: Checkpoint, job: Job, selection: Selection, target: Target | None
) -> Checkpoint:
    """Drops the adapters that are excluded, and merges the rest if asked, or else checks them."""
    options = job.options
    if not (factors := find_lora_factors(checkpoint)):
        if options.merge_lora is not None:
            checkpoint.notices.idle["merge_lora"] = "there is no LoRA adapter to merge"
        return checkpoint
    excluded = glob_matcher(selection.exclude)
    dropped = [name for name, weight in factors.items() if all(map(excluded, factors_of(weight)))]
    result = without_factors(checkpoint, dropped)
    if options.merge_lora is None:
        return _require_places(result, options, selection, target)
    from ..transforms.merge import merge_lora

    in_schema = rename_all(result, () if options.to_pytorch else options.rename)
    caster = Caster(result.notices, options.on_overflow, on_underflow=refuse_underflow)
    return merge_lora(result, options.merge_lora, caster, job.schemas, in_schema, options.dtype)


def _require_places(
    checkpoint: Checkpoint, options: Options, selection: Selection, target: Target | None
) -> Checkpoint:
    """Refuses to lose an adapter or to part it from its weight. One that is not chosen goes."""
    factors, is_chosen = find_lora_factors(checkpoint), selection.matcher()
    untuned = [
        weight
        for factor, weight in factors.items()
        if weight in checkpoint and is_chosen(weight) and not is_chosen(factor)
    ]
    if untuned:
        refusal = _refusal(
            Message("{include} and {exclude} keep the weights but leave out"), untuned
        )
        if target:
            raise refusal
        checkpoint.notices.add(
            Message(
                "{}; {merge_lora} folds them in", refusal.cause, merge_lora=Placeholder("ALPHA")
            )
        )
    kept = {factor: weight for factor, weight in factors.items() if is_chosen(factor)}
    if kept and (options.to_pytorch or options.from_pytorch):
        raise _refusal("a change of layout would misplace", kept.values())
    if kept and target and target.format.is_record:
        raise _refusal("a record has no place for", kept.values())
    if kept and target and target.named and target.release.minor < FIRST_WITH_LORA.minor:
        raise _refusal(f"Burn {target.release} would ignore", kept.values())
    new = rename_all([*kept, *kept.values()], options.rename)
    parted = [
        weight
        for factor, weight in kept.items()
        if new[factor] not in (factor, new[weight] + factor.removeprefix(weight))
    ]
    if parted:
        raise _refusal(Message("{rename} would misplace"), parted)
    return without_factors(checkpoint, factors.keys() - kept.keys())


def rename_with_lora(
    checkpoint: Checkpoint,
    step: Callable[[Checkpoint], Checkpoint],
    stays: Callable[[str], bool] = lambda weight: True,
) -> Checkpoint:
    """Runs a step that selects and renames the weights, and moves each LoRA factor with its weight.

    The step does not see the factors of the weights for which `stays` is true.
    """
    factors = {
        factor: weight
        for factor, weight in find_lora_factors(checkpoint).items()
        if weight in checkpoint and stays(weight)
    }
    if not factors:
        return step(checkpoint)
    weights = {weight: weight for weight in factors.values()}
    result = step(replace(without_factors(checkpoint, factors), followed=weights))
    new_names = {old: new for new, old in result.followed.items()}
    if changed := [weight for weight in weights if weight not in new_names]:
        raise _refusal("dropping or rearranging the weights would misplace", changed)
    tensors = {}
    for name, tensor in result.items():
        tensors[name] = tensor
        if name not in result.followed:
            continue
        for old, new in zip(factors_of(result.followed[name]), factors_of(name), strict=True):
            if old in factors and new in result:
                raise _refusal(f"giving another tensor the name {new} would misplace", weights)
            if old in factors:
                tensors[new] = checkpoint[old].replace(name=new)
    return replace(result, tensors=tensors, followed={})
