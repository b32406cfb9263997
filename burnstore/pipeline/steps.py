"""Every change that the options and the target ask for, in its one order."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..checkpoint.lora import find_adapters, without_factors
from ..checkpoint.record import name_contents
from ..core.dtypes import FLOATS, DType
from ..core.errors import SchemaError, listing
from ..core.names import glob_matcher
from ..formats.envelope import with_declared_types
from ..formats.unreadable import require_readable
from ..training import optimizers
from ..transforms.casts import cast_floats, cast_to_precision, dequantize
from ..transforms.half import narrowed_by_default
from ..transforms.like import take_place_of
from ..transforms.renames import notice_idle_globs, rename_all
from ..transforms.trees import for_record, for_store
from .extras import with_declared_layout, with_extras
from .lora import change_adapted_names, settle_adapters, with_adapters_following
from .options import Options
from .quantizing import quantize, require_quantizable
from .state import is_state, options_for_state, retarget_state, with_constant_schedule


def run_steps(
    checkpoint: Checkpoint,
    options: Options,
    target: Target | None = None,
    like: Checkpoint | None = None,
) -> Checkpoint:
    """Merges adapters, then changes names, the tree and types.

    Without a `target`, the result goes to no file.
    """
    to_record = target is not None and target.format.is_record
    checkpoint = with_declared_layout(checkpoint, options)
    if not is_state(checkpoint):
        checkpoint, options = settle_adapters(checkpoint, options, target)
    if options.policy.precision:
        checkpoint = cast_to_precision(checkpoint, options.policy.precision)
    if like is not None and _describes_source(like, checkpoint, options):
        checkpoint, like = take_place_of(like, checkpoint), None
    if like is not None and options.from_pytorch is None and not options.to_pytorch:
        sides = checkpoint.orientation, like.orientation
        options = replace(options, from_pytorch=sides == (Orientation.PYTORCH, Orientation.BURN))
    if to_record:
        checkpoint = with_constant_schedule(checkpoint, options)
    if holds_state := is_state(checkpoint):
        if options.quantize and options.policy.options_fit_each_file:
            checkpoint.notices.add("--quantize leaves training state as it is")
        checkpoint = retarget_state(checkpoint, target, options) if target else checkpoint
        options = options_for_state(checkpoint, options)
    if target and options.quantize:
        require_quantizable(options, target)
    if target:
        _check_source(checkpoint, target, options)
    checkpoint, schemas = change_adapted_names(checkpoint, options, like)
    if like is not None:
        checkpoint = take_place_of(like, checkpoint)
    if target is None:
        return _change_types(checkpoint, options, holds_state)
    require_readable(checkpoint.values())
    checkpoint = with_extras(checkpoint, options, target)
    if to_record:
        if holds_state and not checkpoint.record:
            checkpoint = optimizers.rebuild(checkpoint, target.release, options.limits)
        checkpoint = for_record(checkpoint, target, schemas, options.limits)
        checkpoint = _change_types(checkpoint, options, holds_state, target)
        return checkpoint if target.release.dtype_names else with_declared_types(checkpoint, target)
    checkpoint = _change_types(checkpoint, options, holds_state, target)
    if target.format is Format.BURNPACK or (target.named and not options.to_pytorch):
        step = partial(for_store, release=target.release, schemas=schemas, limits=options.limits)
        checkpoint = with_adapters_following(checkpoint, step)
    return replace(checkpoint, record=None)


def _describes_source(like: Checkpoint, source: Checkpoint, options: Options) -> bool:
    """Whether `like` has the layout and the names of the source, rather than of the result."""
    if is_state(like):
        return True
    if options.from_pytorch or options.to_pytorch:
        return (like.orientation is Orientation.PYTORCH) != options.to_pytorch
    if source.orientation is Orientation.PYTORCH:
        return False
    included, excluded = glob_matcher(options.include or ["*"]), glob_matcher(options.exclude)
    result = rename_all((n for n in source if included(n) and not excluded(n)), options.rename)
    return len(like.keys() ^ source.keys()) < len(like.keys() ^ set(result.values()))


def _check_source(checkpoint: Checkpoint, target: Target, options: Options) -> None:
    """Refuses, or tells, what the target will make of the source as it stands."""
    if checkpoint.origin.positional and target.format.has_names:
        raise SchemaError(
            f"a bincode record holds no names, and Burn loads a .{target.label} by name",
            hint="Pass --schema with the model's Rust source, or with another checkpoint of it",
        )
    if checkpoint.record and checkpoint.kind == "other" and not target.format.is_record:
        values = name_contents(checkpoint.record.item).values
        if strings := [name for name, value in values if isinstance(value, str)]:
            checkpoint.notices.add(f"only a record can hold the strings {listing(strings)}")
    unasked = target.format.is_burns and options.from_pytorch is None and not options.to_pytorch
    if unasked and not options.plan and checkpoint.orientation is Orientation.PYTORCH:
        checkpoint.notices.add(
            "these weights keep PyTorch's names and layout; pass --from-pytorch to get Burn's"
        )


def _change_types(
    checkpoint: Checkpoint, options: Options, holds_state: bool, target: Target | None = None
) -> Checkpoint:
    if options.dequantize:
        checkpoint = dequantize(checkpoint)
    if options.dtype or options.half or options.quantize:
        notice_idle_globs(checkpoint, "--keep", options.keep)
    if options.quantize and target:
        checkpoint = quantize(checkpoint, options, target.release)
        options = options.without("keep")  # it has named what stays a float, which is still cast
    if not (options.dtype or options.half):
        return checkpoint
    dtype, kept = options.dtype or DType.F16, glob_matcher(options.keep)
    chosen: Container[str] = checkpoint.tensors
    if options.half:
        # A schema says nothing of PyTorch's fused modules.
        complete = not options.to_pytorch and any(each.has_constants for each in options.schemas)
        chosen = narrowed_by_default(without_factors(checkpoint), kinds_complete=complete)
    elif holds_state and not (options.policy.model_options_reach_state or options.optimizer_dtype):
        # Only widened: f16 and bf16 each lose values of the other.
        chosen = {name for name, each in checkpoint.items() if each.dtype.itemsize < dtype.itemsize}
    # Burn computes an adapted weight in the type of its factors, so they go as it goes.
    adapters = find_adapters(checkpoint)

    def is_cast(name: str) -> bool:
        weight = adapters.get(name, name)
        leads = weight in checkpoint and checkpoint[weight].dtype in FLOATS
        return (weight in chosen or not leads) and not (kept(name) or kept(weight))

    return cast_floats(checkpoint, dtype, options.on_overflow, is_cast)
