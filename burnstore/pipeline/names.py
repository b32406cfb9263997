"""The steps that select, rename and change layout, in their one order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Usage
from ..checkpoint.types import Schema
from ..core.errors import OptionError, listing
from ..core.names import fold_layers, glob_matcher
from ..pytorch.orientation import require_orientation
from ..schema.fit import Fit, best_fit_for
from ..schema.infer import schema_of, tree_of
from ..schema.mismatch import Mismatch, compare_tensors
from ..training import optimizers
from ..transforms.casts import dequantize
from ..transforms.half import mark_batch_norms
from ..transforms.plan import apply_plan
from ..transforms.renames import plan_renames, plan_selection, rename_all, select_names
from .options import Options
from .weights import require_weights

if TYPE_CHECKING:
    from ..pytorch.evidence import Evidence
    from ..pytorch.port import Port


def change_names(
    checkpoint: Checkpoint, options: Options, guide: Checkpoint | None = None
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Applies those options. Also returns the schemas that describe the result.

    A schema describes the Burn side: the source where it named a bincode record or where the
    result is PyTorch's, and the result otherwise. Renames act on PyTorch's names. `guide` is a
    Burn checkpoint whose structure an import should follow, where there is no other.
    """
    _require_import(options)
    if options.to_pytorch:
        return _rename(_to_pytorch(checkpoint, options), options), ()
    schemas: Sequence[Schema] = () if checkpoint.schema else options.schemas
    result = _select(checkpoint, options)
    require_weights(checkpoint, result, options)
    if options.from_pytorch or options.plan:
        result, schemas = _from_pytorch(checkpoint, _rename(result, options), options, guide)
    elif options.kind:
        from ..pytorch.exporting import declared_kinds

        kinds = declared_kinds(result, _evidence(checkpoint, result, options))
        result = _rename(result.with_kinds(kinds), options)
    else:
        result = _rename(result, options)
    if not (schemas and options.policy.schema_must_fit):
        return result, ()
    fit = _fit(result, schemas, options)
    if options.policy.schema_reaches_state:
        result = replace(result, schema=fit.schema)
    return result.with_kinds(fit.kinds), schemas


def _require_import(options: Options) -> None:
    if options.plan and (options.to_pytorch or options.rotary or options.kind):
        cause = "a plan says all that is done, so --to-pytorch, --rotary and --kind have no part"
        raise OptionError(cause, hint="Drop them, or edit the plan")
    if (options.save_plan or options.rotary) and not (options.from_pytorch or options.plan):
        option = "--save-plan" if options.save_plan else "--rotary"
        if options.policy.options_fit_each_file:
            raise OptionError(f"{option} does nothing alone", hint="Add --from-pytorch")


def _fit(
    checkpoint: Checkpoint,
    schemas: Sequence[Schema],
    options: Options,
    explain: Callable[[Mismatch, Schema], None] | None = None,
) -> Fit:
    tree = tree_of(checkpoint, options.limits, schemas)
    fit = best_fit_for(schemas, tree, checkpoint, options.burn)
    mismatch, may_lack = fit.mismatch, glob_matcher(options.allow_missing)
    if lacking := [name for name in mismatch.missing if may_lack(name)]:
        mismatch.missing = [name for name in mismatch.missing if not may_lack(name)]
        checkpoint.notices.add(
            f"the output lacks {listing(fold_layers(lacking))}, so load it with allow_partial(true)"
        )
    mismatch.add_shapes(checkpoint, fit.schema.tensors or {})
    if mismatch and options.plan:
        mismatch.require_none(fit.schema.origin, "Correct the plan, or pass --allow-missing GLOB")
    if mismatch and explain:
        explain(mismatch, fit.schema)
        hint = "Pass --match to pair modules of other names, or check --schema and --root"
        mismatch.require_none(fit.schema.origin, hint)
    return fit.require()


def _select(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    if not (options.include or options.exclude):
        return checkpoint
    kept = select_names(checkpoint, options.include, options.exclude)
    if checkpoint.kind == "optimizer":
        return optimizers.select(checkpoint, kept)
    checkpoint = mark_batch_norms(checkpoint) if options.half else checkpoint
    return apply_plan(plan_selection(checkpoint, kept), checkpoint)


def _rename(checkpoint: Checkpoint, options: Options) -> Checkpoint:
    return apply_plan(plan_renames(checkpoint, options.rename, checkpoint.notices), checkpoint)


def _evidence(whole: Checkpoint, selected: Checkpoint, options: Options) -> "Evidence":
    from ..pytorch.evidence import Evidence, config_beside

    names = rename_all(whole, options.rename if options.from_pytorch else ())
    left_out = [whole[old].replace(name=new) for old, new in names.items() if new not in selected]
    config = config_beside(whole.origin.location) if options.from_pytorch else {}
    settings = options.norm_first, options.limits, options.dry_run, options.strict
    return Evidence(
        options.kind, left_out, config, *settings, options.rotary, options.allow_missing
    )


def _from_pytorch(
    whole: Checkpoint, selected: Checkpoint, options: Options, guide: Checkpoint | None
) -> tuple[Checkpoint, Sequence[Schema]]:
    from ..pytorch import importing
    from ..pytorch.exporting import pair_import, plan_pairs
    from ..pytorch.live import TorchSchema
    from ..pytorch.mismatches import explain_import
    from ..pytorch.port import port_of

    schemas: Sequence[Schema] = options.schemas
    exact, evidence = True, _evidence(whole, selected, options)
    if options.plan:
        return _carry_out(importing.saved_port(selected, options.plan), selected, options), schemas
    if options.match:
        port, schema = importing.match_port(selected, schemas, evidence)
        return _carry_out(port, selected, options, schema.origin), [schema]
    if schemas and isinstance(model := schemas[0], TorchSchema):
        if not model.is_mirror:
            hint = "Check --schema, or use --rename and --exclude"
            compare_tensors(selected, model.state).require_none(model.origin, hint)
        if guide or not model.is_mirror:
            selected, schemas = selected.with_kinds(model.state.module_kinds), ()
    if guide and not schemas:
        schemas, exact = [schema_of(guide, options.limits)], False
    unwrap = not options.schemas and whole.origin.format is not None
    pairing, schemas = pair_import(selected, schemas, evidence, exact, unwrap)
    port = port_of(pairing, selected)
    result = apply_plan(plan_pairs(pairing), selected)
    if exact and schemas and options.policy.schema_must_fit:  # the first thing to mend
        _fit(result, schemas, options, partial(explain_import, port, selected, evidence.config))
    if options.rotary == "reorder" or options.save_plan:
        importing.settle_rotary(port, selected, evidence, schemas[0].usage if schemas else Usage())
        selected.notices.reasons.clear()
        return _carry_out(port, selected, options), schemas if exact else ()
    importing.tell_what_is_needed(port, selected, evidence, schemas[0] if schemas else None)
    return result, schemas if exact else ()


def _carry_out(
    port: "Port", source: Checkpoint, options: Options, model: str = "Burn"
) -> Checkpoint:
    from ..pytorch.importing import plan_port, save_port

    if options.save_plan and not options.policy.options_fit_each_file:
        raise OptionError("--save-plan is for one file", hint="Save it first, and pass --plan here")
    if options.save_plan:
        save_port(port, source, options.save_plan, options.overwrite)
    explain = options.match or options.dry_run
    return apply_plan(plan_port(port, source, model, options.save_plan, explain), source)


def _to_pytorch(whole: Checkpoint, options: Options) -> Checkpoint:
    from ..pytorch.exporting import to_pytorch
    from ..pytorch.live import TorchSchema

    require_orientation(whole, Orientation.BURN, "--to-pytorch")
    schema, schemas = whole.schema, options.schemas
    if schemas and isinstance(schemas[0], TorchSchema):
        schema = schemas[0]
    elif schemas and not schema:
        fit = _fit(whole, schemas, options)
        whole, schema = whole.with_kinds(fit.kinds), fit.schema
    elif whole.record and not (schema or whole.origin.positional):
        schema = schema_of(whole, options.limits)
    selected = _select(whole, options)
    require_weights(whole, selected, options)
    if options.dequantize:  # now, because a quantized matrix cannot be transposed
        selected = dequantize(selected)
    return to_pytorch(selected, schema, _evidence(whole, selected, options), options.fuse)
