"""Holding an optimizer's state against the model that it is to be resumed with."""

from collections.abc import Sequence

from ..checkpoint import Checkpoint
from ..core.errors import abridged
from ..core.questions import OPTIMIZER_MODEL, ask_to_accept
from ..training.optimizers import owners
from ..training.shapes import misshapen_states
from .gather import ModelBeside


def ask_if_unpaired(optimizer: Checkpoint, model: ModelBeside) -> None:
    """Asks if the state has ids or shapes that its model lacks. Burn would not say a word."""

    def ask(text: str, details: Sequence[str] = ()) -> None:
        text = f"this optimizer state {text}. Convert it anyway?"
        optimizer.notices.ask(ask_to_accept(OPTIMIZER_MODEL, text, abridged(details, most=5)))

    if model.stranger:
        ask(f"shares no parameter id with {model.stranger}, so a resumed run would ignore it")
    if model.index is None or not (model.is_namesake or model.index.origin.part):
        return
    lacking = owners(optimizer) - {tensor.param_id for tensor in model.index.values()}
    if misshapen := misshapen_states(optimizer, model.index):
        ask(f"has different shapes from {model.name}, so a resumed run would fail", misshapen)
    elif lacking and model.is_namesake:
        ask(
            f"has ids that {model.name} lacks, so a resumed run would ignore some of it",
            [f"no parameter has the id {each}" for each in sorted(lacking)],
        )
