"""A training checkpoint, which holds an optimizer's state beside the model to import."""

import re

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format
from ..core.errors import unanswered
from ..core.folding import exact_glob
from ..core.messages import Use
from ..core.questions import Question

# What the optimizers of torch.optim keep for each parameter.
_STATE = re.compile(
    r"(|.*\.)state\.[0-9]+\.(step|exp_avg|exp_avg_sq|momentum_buffer|square_avg|sum|row_var)"
)


def require_model_alone(source: Checkpoint, key: str | None) -> None:
    """Asks which entry is the model, if some are an optimizer's. `key` is the one chosen so far."""
    optimizers = {match[1] for match in map(_STATE.fullmatch, source) if match}
    if not optimizers:
        return
    prefixes = tuple(f"{prefix}state." for prefix in sorted(optimizers))
    others = [name for name in source if not name.startswith(prefixes)]
    answers: list[Use] = []
    if source.origin.format is Format.PT:
        holders = {prefix.partition(".")[0] for prefix in prefixes}
        entries = dict.fromkeys(name.partition(".")[0] for name in others if "." in name)
        above = "" if key is None else f"{key}."
        answers += (Use(key=above + entry) for entry in entries if entry not in holders)
    if others:
        answers.append(Use(exclude=[f"{exact_glob(prefix)}*" for prefix in prefixes]))
    text = (
        f"this holds an optimizer's state ({prefixes[0]}*), which Burn cannot resume from. Which"
        " part is the model?"
    )
    raise unanswered([Question("key", text, (*answers, Use(from_pytorch=False)))])
