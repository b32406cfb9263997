"""Optimizer and scheduler records, which their bytes alone give away."""

import re
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...checkpoint.record import Node, optimizer_state
from ...checkpoint.types import Builtin, Schema
from ...core.errors import counted
from ...core.messages import Use
from ...core.notices import Notices
from ...core.questions import OPTIMIZER_READINGS, SCHEDULER, Question, ask_to_accept
from ...releases.modules import OPTIMIZERS
from ...schema.builtins import builtin_type, optimizer_type
from ...schema.schedules import scheduler_types
from ..request import Request
from .decoder import Reading, attempts, settle
from .scanner import CUT_ID
from .wire import ID, Wire

# A count, then the first entry: an id, the variant V1 and a rank.
_OPTIMIZER = re.compile(rb"(?s)(?:[\x01-\xfa]|\xfb..|\xfc....)(?:%b)\x00[\x00-\x08]" % ID)
_STATES = [Schema(optimizer_type(name), name) for name in OPTIMIZERS]
_LBFGS = Schema(Builtin("LBFGSState"), "LBFGSState")
_LONGEST_SCHEDULER = 4096


def with_state_types(schema: Schema) -> Schema:
    """A named record of one of Burn's optimizers tells which, and so tells every type."""
    if schema.has_types:
        return schema
    return next((each for each in _STATES if each.root == schema.root), schema)


def read_optimizer(wire: Wire, request: Request) -> Checkpoint | None:
    if not _OPTIMIZER.match(wire.source.read(wire.start, 64)):
        return None
    readings = attempts(wire, _STATES, request)
    if readings[0].failure:
        if readings[0].left_over:  # one field of a larger record
            return None
        raise readings[0].error()
    states = dict.fromkeys(each.schema for each in readings)
    first, *others = (settle([each for each in readings if each.schema is s]) for s in states)
    # SGD's `Some(velocity)` has the bytes of AdaGrad's first step, but squares are not negative.
    if not others or _has_negative_value(first.checkpoint(request)):
        return first.checkpoint(request)
    fitting = {each.schema.origin: each for each in (first, *others)}
    configured = {f"{call.module}State" for each in request.schemas for call in each.config_calls}
    if len(in_source := fitting.keys() & configured) == 1:
        return fitting[in_source.pop()].checkpoint(request)
    return fitting[_choose_optimizer(list(fitting), request.notices)].checkpoint(request)


def _has_negative_value(checkpoint: Checkpoint) -> bool:
    for tensor in checkpoint.values():
        width = tensor.dtype.itemsize or 1
        # The sign is the top bit of an element's last byte.
        if not all(bytes(chunk)[width - 1 :: width].isascii() for chunk in tensor.data.chunks()):
            return True
    return False


def _choose_optimizer(states: list[str], notices: Notices) -> str:
    """Returns the state that the user named. Otherwise asks, and goes on with the first."""
    names = [name for name, state in OPTIMIZER_READINGS.items() if state in states]
    if named := [name for name in names if name in notices.accepted]:
        return OPTIMIZER_READINGS[named[0]]
    choices = " or ".join(state.removesuffix("State") for state in states)
    text = f"This may be the state of {choices}, and a .bin stores each differently. Which is it?"
    notices.ask(Question("optimizer", text, tuple(Use(accept=name) for name in names)))
    return states[0]


def settle_optimizer(item: Node, inferred: Schema, notices: Notices) -> Schema:
    """Asks about a state that may be Muon's or SGD's. They differ by one byte, and by no name."""
    states = [optimizer_state(entry) or (0, {}) for entry in item.values()]
    if (
        inferred.root == optimizer_type("SgdState")
        and (inferred.release is None or builtin_type("MuonState", inferred.release.minor))
        and states
        and all(rank == 2 and state.get("momentum") for rank, state in states)
    ):
        state = _choose_optimizer(["SgdState", "MuonState"], notices)
        return replace(inferred, root=optimizer_type(state))
    return inferred


def read_lbfgs(wire: Wire, request: Request) -> Checkpoint | None:
    release = next(each for tier in wire.releases(request.release) for each in tier)
    reading = Reading(wire, _LBFGS, release)
    return None if reading.failure or not reading.tensors else reading.checkpoint(request)


def _is_plausible(node: Node) -> bool:
    """Any eight bytes are an f64, but few are a learning rate."""
    if isinstance(node, dict | list):
        return all(map(_is_plausible, node.values() if isinstance(node, dict) else node))
    return not isinstance(node, float) or node == 0 or 1e-100 < abs(node) < 1e6


def read_scheduler(wire: Wire, request: Request) -> Checkpoint | None:
    if wire.source.size - wire.start > _LONGEST_SCHEDULER:
        return None
    if CUT_ID.search(wire.source.read(wire.start, _LONGEST_SCHEDULER)):
        return None
    release = next(each for tier in wire.releases(request.release) for each in tier)
    readings = [
        Reading(wire, Schema(each, "a scheduler"), release) for each in scheduler_types(release)
    ]
    fitting = [each for each in readings if not each.failure and _is_plausible(each.tree)]
    if not fitting:
        return None
    chosen = max(fitting, key=lambda each: each.end)  # a step of 10 is no line feed
    if request.named_kind != "scheduler":
        text = (
            f"The {counted(chosen.end - wire.start, 'byte')} after the metadata may be a"
            " scheduler's state, or a model that was cut short. Is it a scheduler?"
        )
        request.notices.ask(ask_to_accept(SCHEDULER, text))
    return chosen.checkpoint(request)
