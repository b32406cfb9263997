"""Whether an optimizer's state has the shapes of a model's parameters."""

from ..checkpoint import Checkpoint
from ..core.dtypes import Shape


def _broadcasts(state: Shape, parameter: Shape) -> bool:
    """A factored state has a size of 1, or fewer axes, where it sums over its parameter."""
    if len(state) != len(parameter):
        return len(state) < len(parameter)
    return all(size in (1, full) for size, full in zip(state, parameter, strict=True))


def misshapen_states(optimizer: Checkpoint, model: Checkpoint) -> list[str]:
    """Describes each parameter whose state, found by its id, cannot be applied to it."""
    parameters = {each.param_id: each for each in model.values() if each.param_id is not None}
    pairs = ((parameters[s.param_id], s) for s in optimizer.values() if s.param_id in parameters)
    lines = (
        f"{own.name} is {list(own.shape)}, its state {list(state.shape)}"
        for own, state in pairs
        if not _broadcasts(state.shape, own.shape)
    )
    return list(dict.fromkeys(lines))
