"""The one way from Burn's layout to PyTorch's, for `--to-pytorch`, `load_into` and the adapters."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.types import Schema
from ..core.errors import ConversionError, listing
from ..core.messages import Message, Use
from ..modules.kinds import NORM
from ..schema.mismatch import compare_tensors
from ..transforms.plan import Move, Plan, Term, apply_plan
from ..transforms.store_names import plan_record_names
from .asking import raise_questions
from .by_model import reconstruct_by_model
from .by_structure import Reconstruction, reconstruct_by_structure
from .evidence import Evidence, ModelView
from .live import TorchSchema, torch_model_among
from .orientation import require_orientation
from .port import Port, Proposer, describe_recipe
from .undoing import undo_recipes


def export_checkpoint(
    checkpoint: Checkpoint, schema: Schema | None, evidence: Evidence, fuse: bool = False
) -> Checkpoint:
    """Returns the tensors in PyTorch's layout. `schema` is the Burn model's, or the PyTorch one's.

    What a PyTorch model has no place for stays, under a name that is not the model's.
    """
    require_orientation(checkpoint, Orientation.BURN, Use(to_pytorch=True))
    if checkpoint.kind == "optimizer":
        raise ConversionError(
            "optimizer state is keyed by parameter id, so nothing shows its layout",
            hint=Message("Drop {to_pytorch}", to_pytorch=True),
        )
    checkpoint = apply_plan(plan_record_names(checkpoint), checkpoint)
    model = torch_model_among([schema] if schema else [])
    if model:
        found = reconstruct_by_model(checkpoint, model, evidence)
    else:
        view = ModelView(checkpoint, evidence, from_torch=False)
        found = reconstruct_by_structure(view, schema, fuse)

    reasons = _explain(checkpoint, found) if evidence.dry_run else []
    if found.doubts:
        doubts = [replace(doubt, choices=()) for doubt in found.doubts]  # a plan is for imports
        raise_questions(Port(Proposer.EQUAL_NAMES, doubts=doubts), checkpoint, reasons)
    moves, incomplete = undo_recipes(checkpoint, found.recipes)
    if model:
        unplaced = {name for names in incomplete.values() for name in names}
        for name in checkpoint:
            if name in unplaced or name not in found.recipes:
                moves.append(
                    Move(f"{name} (Burn's)" if name in model.state else name, (Term(name),))
                )
    elif incomplete:
        source, parts = next(iter(incomplete.items()))
        raise ConversionError(
            f"it is made of several tensors, and only these are here: {listing(parts)}",
            tensor=source,
            hint="Include the others, or leave these out too",
        )
    result = apply_plan(Plan(moves, None, reasons, Orientation.PYTORCH, _kinds(found)), checkpoint)
    return replace(result, flat_metadata=result.flat_metadata | {"format": "pt"})


def require_fit_for_model(result: Checkpoint, model: TorchSchema, is_partial: bool) -> None:
    """Refuses an export whose tensors are not the model's. A partial one may lack some."""
    mismatch = compare_tensors(result, model.state)
    buffers = model.buffers
    mismatch.missing = [name for name in mismatch.missing if not (is_partial or name in buffers)]
    mismatch.require_none(model.origin, Message("Check the model, or use {exclude}"))


def _explain(checkpoint: Checkpoint, found: Reconstruction) -> list[str]:
    return [
        describe_recipe(name, found.recipes[name], found.findings[name], from_torch=False)
        for name in checkpoint
        if name in found.recipes
    ]


def _kinds(found: Reconstruction) -> dict[str, str]:
    """Returns the kinds by PyTorch's paths, so that importing the result again needs no clues."""
    kinds = {}
    for name, recipe in found.recipes.items():
        path, _, own_field = recipe.sources[0][0].rpartition(".")
        kind = found.findings[name].kind
        if kind and kind != NORM and own_field == "weight" and recipe.plain_form():
            kinds[path] = kind
    return kinds
