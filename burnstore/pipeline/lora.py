"""The steps for LoRA adapters: they are merged, dropped on request, or follow their weights."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.lora import factors_of, find_adapters, without_factors
from ..checkpoint.types import Schema
from ..core.errors import ConversionError, listing
from ..core.names import fold_layers, glob_matcher
from ..core.rearrange import Joined
from ..releases.backends import FIRST_WITH_LORA
from ..transforms.casts import Caster
from ..transforms.plan import apply_plan, plan_names
from ..transforms.renames import rename_all
from .names import change_names
from .options import Options

_WAYS_OUT = (
    "Pass --merge-lora ALPHA to fold them into their weights, with the alpha of their training,"
    " or --exclude '*.lora.[ab]' for the untuned weights"
)


def _refusal(cause: str, weights: Collection[str]) -> ConversionError:
    names = listing(fold_layers(dict.fromkeys(weights)))
    return ConversionError(f"{cause} the LoRA adapters of {names}", hint=_WAYS_OUT)


def settle_adapters(
    checkpoint: Checkpoint, options: Options, target: Target | None
) -> tuple[Checkpoint, Options]:
    """Drops the adapters that are excluded, and merges the rest if asked, or else checks them."""
    if not (adapters := find_adapters(checkpoint)):
        if options.merge_lora is not None:
            checkpoint.notices.add("there is no LoRA adapter to merge")
        return checkpoint, options
    excluded = glob_matcher(options.exclude)
    dropped = [name for name, weight in adapters.items() if all(map(excluded, factors_of(weight)))]
    result = without_factors(checkpoint, dropped)
    if options.merge_lora is not None:
        from ..transforms.merge import merge_adapters

        in_schema = rename_all(result, () if options.to_pytorch else options.rename)
        caster = Caster(result.notices, options.on_overflow)
        result = merge_adapters(result, options.merge_lora, caster, options.schemas, in_schema)
    else:
        result = _require_places(result, options, target)
    return result, _without_spent_globs(options, checkpoint, result)


def _require_places(checkpoint: Checkpoint, options: Options, target: Target | None) -> Checkpoint:
    """Refuses to lose an adapter or to part it from its weight. One that is not chosen goes."""
    adapters, is_chosen = find_adapters(checkpoint), _selection(options)
    if lost := [w for n, w in adapters.items() if w in checkpoint and is_chosen(w) > is_chosen(n)]:
        refusal = _refusal("--include and --exclude keep the weights but leave out", lost)
        if target:
            raise refusal
        checkpoint.notices.add(f"{refusal.cause}; --merge-lora ALPHA folds them in")
    kept = {name: weight for name, weight in adapters.items() if is_chosen(name)}
    if kept and (options.to_pytorch or options.from_pytorch):
        raise _refusal("a change of layout would misplace", kept.values())
    if kept and target and target.format.is_record:
        raise _refusal("a record has no place for", kept.values())
    if kept and target and target.named and target.release.minor < FIRST_WITH_LORA.minor:
        raise _refusal(f"Burn {target.release} would ignore", kept.values())
    new = rename_all([*kept, *kept.values()], options.rename)
    if parted := [w for n, w in kept.items() if new[n] not in (n, new[w] + n.removeprefix(w))]:
        raise _refusal("--rename would misplace", parted)
    return without_factors(checkpoint, adapters.keys() - kept.keys())


def _selection(options: Options) -> Callable[[str], bool]:
    included, excluded = glob_matcher(options.include or ["*"]), glob_matcher(options.exclude)
    return lambda name: included(name) and not excluded(name)


def _without_spent_globs(options: Options, before: Checkpoint, after: Checkpoint) -> Options:
    """Leaves out the globs that named only what is gone, which would be said to match nothing."""

    def unspent(globs: tuple[str, ...]) -> tuple[str, ...]:
        tests = {glob: glob_matcher([glob]) for glob in globs}
        return tuple(
            g for g, test in tests.items() if any(map(test, after)) >= any(map(test, before))
        )

    include = unspent(options.include) or options.include
    return replace(options, include=include, exclude=unspent(options.exclude))


def with_adapters_following(
    checkpoint: Checkpoint,
    step: Callable[[Checkpoint], Checkpoint],
    stays: Callable[[str], bool] = lambda weight: True,
) -> Checkpoint:
    """Runs a step that only selects and renames, with the adapters of weights that stay set aside.

    Each then comes after its weight, under the weight's new name.
    """
    adapters = {n: w for n, w in find_adapters(checkpoint).items() if w in checkpoint and stays(w)}
    if not adapters:
        return step(checkpoint)
    # A payload of its own marks each weight, even one that is tied to another.
    marks = {weight: Joined([checkpoint[weight].data]) for weight in adapters.values()}
    bases = without_factors(checkpoint, adapters)
    marked = (t.replace(data=marks[n]) if n in marks else t for n, t in bases.items())
    result, old_names = step(bases.with_values(marked)), {id(m): n for n, m in marks.items()}
    moved = {old_names[id(t.data)]: n for n, t in result.items() if id(t.data) in old_names}
    if changed := [weight for weight in marks if weight not in moved]:
        raise _refusal("dropping or rearranging the weights would misplace", changed)
    names = {name: moved[weight] + name.removeprefix(weight) for name, weight in adapters.items()}
    factors = apply_plan(plan_names(checkpoint, names), checkpoint)
    if clashes := [name for name in factors if name in result]:
        raise _refusal(f"giving another tensor the name {clashes[0]} would misplace", moved)
    tensors = {}
    for name, tensor in result.items():
        tensors[name] = tensor
        if (old := old_names.get(id(tensor.data))) is not None:
            tensors[name] = tensor.replace(data=checkpoint[old].data)
            tensors |= {each: factors[each] for each in factors_of(name) if each in factors}
    return replace(result, tensors=tensors)


def change_adapted_names(
    checkpoint: Checkpoint, options: Options, guide: Checkpoint | None = None
) -> tuple[Checkpoint, Sequence[Schema]]:
    """`change_names`, for a model that may have adapters, of which a schema says nothing."""
    schemas: Sequence[Schema] = ()

    def step(bases: Checkpoint) -> Checkpoint:
        nonlocal schemas
        live = options if bases is checkpoint else _without_spent_globs(options, checkpoint, bases)
        result, schemas = change_names(bases, live, guide and without_factors(guide))
        return result

    return with_adapters_following(checkpoint, step, _selection(options)), schemas
