"""The one way from Burn's layout to PyTorch's, for `--to-pytorch`, `load_into` and the adapters."""

from dataclasses import dataclass, field, replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.recipes import TRANSPOSE, History
from ..checkpoint.types import Schema
from ..core.errors import ConversionError, OptionError, listing
from ..core.messages import Message, Use
from ..core.names import parent_of
from ..core.questions import Question
from ..modules.kinds import NORM
from ..schema.mismatch import compare_tensors
from ..schema.settings import BURNS_ROTARY
from ..transforms.plan import Move, Plan, Term, apply_plan
from ..transforms.store_names import plan_record_names
from .asking import raise_questions
from .by_model import reconstruct_by_model
from .by_plan import reconstruct_by_plan
from .by_structure import Reconstruction, reconstruct_by_structure
from .evidence import Evidence, ModelView
from .live import TorchSchema, torch_model_among
from .orientation import require_orientation
from .plan_file.reading import PlanFile
from .port import Port, Proposer, describe_recipe
from .undoing import find_diverged_copies, undo_recipes

_ROTARY = Message(
    "this model has Burn's RotaryEncoding, which pairs neighbours, and nothing says how the PyTorch"
    " model pairs q and k. If it pairs the halves of a head, as Hugging Face's Llama does, pass the"
    " {plan} of the import, or the original checkpoint as {schema}. If both pair alike, keep them"
)


@dataclass(frozen=True, eq=False)
class PortedSchema(Schema):
    """An imported checkpoint as a schema. It tells the history that Burn does not save again."""

    history: History = field(default_factory=dict)


def export_checkpoint(
    checkpoint: Checkpoint,
    schema: Schema | None,
    evidence: Evidence,
    fuse: bool = False,
    plan: PlanFile | None = None,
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
    has_own_history = checkpoint.history is not None and not plan
    if isinstance(schema, PortedSchema) and not has_own_history:
        checkpoint = replace(checkpoint, history=schema.history)
    if plan:
        found = reconstruct_by_plan(checkpoint, plan, schema, evidence)
        model = None  # the plan has placed every tensor
    elif model:
        found = reconstruct_by_model(checkpoint, model, evidence)
    else:
        _settle_rotary(checkpoint, schema, evidence)
        view = ModelView(checkpoint, evidence, from_torch=False)
        found = reconstruct_by_structure(view, schema, fuse)

    reasons = _explain(checkpoint, found) if evidence.dry_run else []
    if found.doubts:
        doubts = [replace(doubt, choices=()) for doubt in found.doubts]  # a plan is for imports
        raise_questions(Port(Proposer.EQUAL_NAMES, doubts=doubts), checkpoint, reasons)
    if not has_own_history:
        _ask_about_copies(checkpoint, found)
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


def _settle_rotary(checkpoint: Checkpoint, schema: Schema | None, evidence: Evidence) -> None:
    """Asks if q and k may have been reordered, where neither a history nor a model tells."""
    if checkpoint.history is not None:
        return
    if evidence.rotary == "reorder":
        raise OptionError(
            Message("{rotary} needs the size of a head, which a Burn file lacks", rotary="reorder"),
            hint=Message("Pass the original model's folder as {schema}, or the import's {plan}"),
        )
    if schema and BURNS_ROTARY in schema.usage.rotary and not evidence.rotary:
        checkpoint.notices.ask(Question("rotary", _ROTARY, (Use(rotary="keep"),)))


def _ask_about_copies(checkpoint: Checkpoint, found: Reconstruction) -> None:
    """An import fills a tied head with a copy of the token table, and training parts the two."""
    for source, kept, other in find_diverged_copies(checkpoint, found.recipes):
        text = Message(
            "{} and {} were both made from {}, and they differ now. In the {plan}, give one of them"
            " a source of its own; a model that tied the two must then be told not to",
            kept,
            other,
            source,
        )
        is_head = found.recipes[other].steps == (TRANSPOSE,) and not found.recipes[kept].steps
        line = f'"{parent_of(other)}" = {{ from = "lm_head", kind = "Linear" }}'
        checkpoint.notices.ask(Question("copies", text, (line,) if is_head else ()))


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
