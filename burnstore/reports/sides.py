"""Opening two checkpoints so that their tensors have the same names and layout."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Orientation, Target
from ..core.dtypes import DType
from ..core.errors import BurnstoreError, ConversionError, SchemaError, blame, listing
from ..core.names import glob_matcher, with_raw_prefixes
from ..core.notices import Notices
from ..locations.base import Location
from ..pipeline.index import read_index
from ..pipeline.options import Options, Policy
from ..pipeline.schemas import with_schemas
from ..pipeline.steps import run_steps
from ..training import optimizers
from ..transforms.plan import apply_plan
from ..transforms.renames import plan_selection, rename_all
from ..transforms.store_names import plan_record_names
from ..transforms.trees import with_current_fields, without_rank_zero


def _changes_layout(options: Options) -> bool:
    return bool(options.from_pytorch or options.to_pytorch or options.plan)


def _changes_names(options: Options) -> bool:
    return _changes_layout(options) or bool(options.rename) or options.merge_lora is not None


def _source_side(sides: list[Checkpoint], options: Options) -> int:
    """The first, unless only the second can have the layout that the options start from."""
    done = Orientation.PYTORCH if options.to_pytorch else Orientation.BURN
    is_done = [side.orientation is done for side in sides]
    return int(bool(options.from_pytorch or options.to_pytorch) and is_done == [True, False])


def _convert(source: Checkpoint, result: Checkpoint, options: Options) -> Checkpoint:
    """The source as `convert` would give it in the format of `result`."""
    release, target = result.origin.release, None
    if options.from_pytorch and release and result.origin.format is Format.BURNPACK:
        target = Target(Format.BURNPACK, release)
    policy = Policy(schema_must_fit=_changes_layout(options))
    # A quantized matrix cannot be transposed, so an export of one was dequantized.
    dequantize = options.to_pytorch and all(t.dtype is not DType.QFLOAT for t in result.values())
    with blame(source.origin.name):
        return run_steps(source, replace(options, policy=policy, dequantize=dequantize), target)


def _select(side: Checkpoint, kept: set[str]) -> Checkpoint:
    if side.kind == "optimizer":
        return optimizers.select(side, kept)
    return apply_plan(plan_selection(side, kept), side)


def _without_unselected(
    result: Checkpoint, source: Checkpoint, converted: Checkpoint, options: Options
) -> Checkpoint:
    """The result less what became of the tensors that the globs leave out of the source."""
    chosen, refused = glob_matcher(options.include or ["*"]), glob_matcher(options.exclude)
    unselected = (n for n in [*source, *source.scalars] if refused(n) or not chosen(n))
    left_out = set(rename_all(unselected, options.rename).values())
    with suppress(BurnstoreError):  # they may have been left out because they cannot be converted
        quiet = replace(source, notices=Notices())
        left_out.update(_convert(quiet, result, options.without("include", "exclude")))
    left_out -= {*converted, *converted.scalars}
    return _select(result, {*result, *result.scalars} - left_out)


def _select_both(sides: list[Checkpoint], options: Options) -> list[Checkpoint]:
    """Both sides by the same globs, which may leave one of them empty."""
    chosen, refused = glob_matcher(options.include or ["*"]), glob_matcher(options.exclude)
    names = dict.fromkeys(name for side in sides for name in (*side, *side.scalars))
    spellings = {name: (name, with_raw_prefixes(name)) for name in names}
    kept = {
        n for n, both in spellings.items() if any(map(chosen, both)) and not any(map(refused, both))
    }
    if names and not kept:
        raise ConversionError(
            "--include and --exclude leave nothing to compare",
            hint=f"A glob must cover a whole name, such as {listing(names, 3)}",
        )
    for option, globs in (("--include", options.include), ("--exclude", options.exclude)):
        for glob in globs:
            if not any(map(glob_matcher([glob]), chain(*spellings.values()))):
                sides[0].notices.add(f"{option} '{glob}' matches no tensor")
    return [_select(side, kept) for side in sides]


def open_both(
    first: Location, second: Location, options: Options, stack: ExitStack
) -> list[Checkpoint]:
    """Both sides, under common names. Bincode without a schema takes the other side's."""
    options = with_schemas(options)
    is_converted, is_selected = _changes_names(options), options.include or options.exclude
    reading = replace(options, policy=Policy(options_fit_each_file=not is_converted))
    places = [stack.enter_context(each.held()) for each in (first, second)]
    sides = [stack.enter_context(read_index(place, reading)) for place in places]

    def take_names(own: int) -> None:
        if sides[own].origin.positional and not sides[1 - own].origin.positional:
            try:
                named = with_schemas(Options(schema=sides[1 - own], limits=options.limits))
                index = read_index(places[own], replace(reading, schema=named.schema))
                sides[own] = stack.enter_context(index)
            except SchemaError as error:
                error.hint = "Pass --schema with the Rust source of this bincode record's model"
                raise

    own = _source_side(sides, options)
    if not is_converted:
        take_names(own)
    elif sides[own].origin.positional:
        raise SchemaError(
            "a bincode record holds no names to change",
            path=sides[own].origin.name,
            hint="Pass --schema with the Rust source of its model",
        )
    source = sides[own]
    if is_converted:
        sides[own] = _convert(source, sides[1 - own], options)
    take_names(1 - own)
    if is_converted and is_selected:
        sides[1 - own] = _without_unselected(sides[1 - own], source, sides[own], options)
    if len({side.origin.release is None for side in sides}) > 1:  # one is in no format of Burn's
        sides = list(map(without_rank_zero, sides))
    if len({side.origin.envelope is None for side in sides}) > 1:
        # A record and the flat file made from it name a few tensors differently.
        current = [with_current_fields(side, options.limits) for side in sides]
        current = [apply_plan(plan_record_names(side), side) for side in current]
        sides = max(current, sides, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
    return _select_both(sides, options) if is_selected and not is_converted else sides
