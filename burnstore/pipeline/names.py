"""The steps that select, rename and change layout, in their one order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.types import Schema
from ..pytorch.orientation import require_orientation
from ..schema.fit import Fit, best_fit_for
from ..schema.infer import schema_of, tree_of
from ..schema.mismatch import compare_tensors
from ..training import optimizers
from ..transforms.casts import dequantize
from ..transforms.half import mark_batch_norms
from ..transforms.plan import apply_plan
from ..transforms.renames import plan_renames, plan_selection, rename_all, select_names
from .options import Options
from .weights import require_weights

if TYPE_CHECKING:
    from ..pytorch.evidence import Evidence


def change_names(
    checkpoint: Checkpoint, options: Options, guide: Checkpoint | None = None
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Applies those options. Also returns the schemas that describe the result.

    A schema describes the Burn side: the source where it named a bincode record or where the
    result is PyTorch's, and the result otherwise. Renames act on PyTorch's names. `guide` is a
    Burn checkpoint whose structure an import should follow, where there is no other.
    """
    if options.to_pytorch:
        return _rename(_to_pytorch(checkpoint, options), options), ()
    schemas: Sequence[Schema] = () if checkpoint.schema else options.schemas
    result = _select(checkpoint, options)
    require_weights(checkpoint, result, options)
    if options.from_pytorch:
        result, schemas = _from_pytorch(checkpoint, _rename(result, options), options, guide)
    elif options.kind:
        from ..pytorch.plans import declared_kinds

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


def _fit(checkpoint: Checkpoint, schemas: Sequence[Schema], options: Options) -> Fit:
    tree = tree_of(checkpoint, options.limits)
    return best_fit_for(schemas, tree, checkpoint, options.burn).require()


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
    return Evidence(options.kind, left_out, config, *settings)


def _from_pytorch(
    whole: Checkpoint, selected: Checkpoint, options: Options, guide: Checkpoint | None
) -> tuple[Checkpoint, Sequence[Schema]]:
    from ..pytorch.live import TorchSchema
    from ..pytorch.plans import plan_import

    schemas: Sequence[Schema] = options.schemas
    exact = True
    if schemas and isinstance(model := schemas[0], TorchSchema):
        if not model.is_mirror:
            hint = "Check --schema, or use --rename and --exclude"
            compare_tensors(selected, model.state).require_none(model.origin, hint)
        if guide or not model.is_mirror:
            selected, schemas = selected.with_kinds(model.state.module_kinds), ()
    if guide and not schemas:
        schemas, exact = [schema_of(guide, options.limits)], False
    plan, schemas = plan_import(selected, schemas, _evidence(whole, selected, options), exact)
    return apply_plan(plan, selected), schemas if exact else ()


def _to_pytorch(whole: Checkpoint, options: Options) -> Checkpoint:
    from ..pytorch.live import TorchSchema
    from ..pytorch.plans import to_pytorch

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
