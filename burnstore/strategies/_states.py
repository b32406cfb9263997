"""Training state: what Burn's optimizers and schedulers save."""

from dataclasses import replace

from ..checkpoint import Checkpoint, Scalar, Signed
from ..checkpoint.facts import Format
from ..checkpoint.record import Node
from ..checkpoint.types import Builtin, Items, Schema, Value
from ..core.ids import id_text
from ..releases import DEFAULT_FOR_RECORDS, SCHEDULED_SINCE, Release
from ..releases.modules import OPTIMIZERS
from ..schema.builtins import builtin_type, optimizer_type
from ..schema.schedules import STEP_COUNT, scheduler_type, scheduler_types
from ..training.optimizers import flatten, owners, with_paths
from ._aim import Aim
from ._dice import Dice
from ._edges import ORDINARY, Edge
from ._records import Filling
from ._tensors import draw_float, draw_shape

_LBFGS = "LBFGSState"
_COUNTERS = ("remaining_iters", "current_iter")


def draw_state(dice: Dice, aim: Aim, format: Format, release: Release, edge: Edge) -> Checkpoint:
    """The state of an optimizer or of a scheduler, as `edge` says."""
    if edge.name == "scheduler" and not format.is_record:
        return Checkpoint({}, "scheduler", scalars=_draw_flat_schedule(dice, aim))
    filling = Filling(
        dice, aim, format, release if format.is_record else DEFAULT_FOR_RECORDS, ORDINARY
    )
    if edge.name == "scheduler":
        return _draw_scheduler(filling)
    state = _draw_optimizer(filling)
    if format.is_record:
        return state
    paths = {owner: f"layers.{index}.weight" for index, owner in enumerate(sorted(owners(state)))}
    return with_paths(flatten(replace(state, flat_metadata={})), paths)


def _draw_optimizer(filling: Filling) -> Checkpoint:
    dice, minor = filling.dice, filling.release.minor
    state = dice.pick([name for name in (*OPTIMIZERS, _LBFGS) if builtin_type(name, minor)])
    if state == _LBFGS:  # one state for the whole model
        return filling.checkpoint(filling.node(Builtin(state)), Schema(Builtin(state), state))
    item: dict[str, Node] = {}
    for _ in dice.parts(1, 3):
        owner = id_text(filling.new_id(dice.number(64)))
        # Each tensor of a state has the shape of its parameter.
        [shape] = filling.shapes = [draw_shape(dice, None)]
        item[owner] = {"V1": {f"Rank{len(shape)}": filling.node(Builtin(state))}}
    return filling.checkpoint(item, Schema(optimizer_type(state), state))


def _draw_scheduler(filling: Filling) -> Checkpoint:
    dice, release = filling.dice, filling.release
    # A list of settings is the state of the early releases, and a rate alone that of the later.
    has_settings = release.stores_schedule_settings
    if not dice.chance(3 / 4):
        # Every run has the simplest file, so this one has a rate that no f32 can hold.
        rate = 0.1 ** (1 + dice.below(6))
        item: Node = [rate, 0.9] if has_settings else rate
        return filling.checkpoint(item, Schema(scheduler_type(item), "a scheduler"))
    if release.minor >= SCHEDULED_SINCE["step"] and dice.chance(1 / 4):
        # A step scheduler counts from -1.
        return filling.checkpoint(dice.below(1000) - 1, Schema(STEP_COUNT, "a scheduler"))
    layout = dice.pick(
        [
            each
            for each in scheduler_types(release)
            if (each != Value("f64") if has_settings else not isinstance(each, Items))
        ]
    )
    return filling.checkpoint(filling.node(layout), Schema(layout, "a scheduler"))


def _draw_flat_schedule(dice: Dice, aim: Aim) -> dict[str, Scalar]:
    """The scalars of one scheduler, or of the parts of a composed one."""
    scalars: dict[str, Scalar] = {}
    is_composed = dice.chance(1 / 4)
    for index in dice.parts(1, 3 if is_composed else 1):
        prefix = f"0.{index}" if is_composed else "0"
        match dice.pick((*_COUNTERS, "iter_idx", "step", "previous_lr")):
            case "iter_idx":
                scalars[f"{prefix}.iter_idx"] = Signed(dice.below(1000) - 1)
            case "step":  # Noam's scheduler counts in a float
                scalars[f"{prefix}.step"] = float(dice.number(32))
            case "previous_lr":
                scalars[f"{prefix}.previous_lr"] = draw_float(dice, aim.finite)
            case counter:
                scalars[f"{prefix}.{counter}"] = dice.number(32)
    return scalars
