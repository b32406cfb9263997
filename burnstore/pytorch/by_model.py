"""Working out the recipes of Burn's tensors from the PyTorch model that is to receive them."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.recipes import PlainForm, Recipe
from ..modules.kinds import CONV1D, Finding
from ..schema.infer import schema_of
from .by_name import propose_by_name
from .by_structure import REMEMBERED, Reconstruction
from .checks import check_layout, check_port
from .evidence import Evidence, ModelView, require_names
from .live import TorchSchema
from .port import Pair

_DISPUTED = Finding(
    None, "the file's history and the PyTorch model disagree on its layout", ("Linear", CONV1D)
)


def reconstruct_by_model(
    checkpoint: Checkpoint, model: TorchSchema, evidence: Evidence
) -> Reconstruction:
    """Imports the model into the checkpoint's structure, on paper, where history does not tell.

    A tensor for which the model has no place gets no recipe.
    """
    require_names(checkpoint)
    state = replace(model.state, notices=checkpoint.notices)
    view = ModelView(state, evidence, from_torch=True)
    schema = schema_of(checkpoint, evidence.limits)
    port, _ = propose_by_name(view, [schema])

    # Rows that were moved must go back, even if the model then has no place for them.
    remembered = {
        name: recipe
        for name, recipe in (checkpoint.history or {}).items()
        if name in checkpoint and (recipe.sources[0][0] in state or not recipe.plain_form())
    }
    claimed = {source for recipe in remembered.values() for source, _ in recipe.sources}
    pairs = []
    for pair in port.pairs:
        if pair.name not in checkpoint:
            continue
        if pair.name not in remembered:
            if pair.sources[0] not in claimed:
                pairs.append(pair)
        elif overruling := _overrule(remembered[pair.name], pair, state):
            del remembered[pair.name]
            pairs.append(overruling)
    port.pairs = pairs
    if checkpoint.history is None and (view.config or evidence.rotary):
        # Burn saves no history, so an import may have reordered rows or added to norms.
        check_port(port, view, schema, keeps_conventions=False)
    else:
        check_layout(port, view, schema)

    result = Reconstruction(remembered, dict.fromkeys(remembered, REMEMBERED), port.doubts)
    for pair in port.pairs:
        recipe = pair.recipe(state)
        plain = recipe.plain_form() or PlainForm(pair.sources[0])
        shape = checkpoint[pair.name].shape
        if recipe.steps and not recipe.plain_form():
            result.recipes[pair.name] = recipe
        # A tensor of the wrong shape is passed on, for the caller to report.
        elif len(shape) == 2 or not plain.transposed:
            result.recipes[pair.name] = plain.recipe(shape or (1,) * (plain.parts > 1))
        else:
            result.recipes[pair.name] = PlainForm(plain.source).recipe(shape)
        result.findings[pair.name] = pair.finding
    return result


def _overrule(remembered: Recipe, pair: Pair, state: Checkpoint) -> Pair | None:
    """Returns the pair if the model stores this tensor transposed from its origin."""
    origin, own = remembered.plain_form(), pair.recipe(state).plain_form()
    if not (origin and own) or origin._replace(transposed=not origin.transposed) != own:
        return None
    if pair.finding.stated or len(set(state[own.source].shape)) > 1:
        return pair
    return None if pair.kind is None else replace(pair, finding=_DISPUTED)
