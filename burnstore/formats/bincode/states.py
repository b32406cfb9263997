"""Optimizer and scheduler records, which their bytes alone give away."""

import re
from itertools import islice

from ...checkpoint import Checkpoint
from ...checkpoint.record import Node, optimizer_state
from ...checkpoint.types import Builtin, Schema
from ...core.errors import SchemaError, counted
from ...core.messages import Message, Use
from ...core.questions import Question
from ...releases import SCHEDULED_SINCE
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
    if not others or max(signs := _sample(first.checkpoint(request)), default=0) >= 0x80:
        return first.checkpoint(request)
    chosen, other = (
        (others[0], first) if len(signs.replace(b"\0", b"")) >= 16 else (first, others[0])
    )
    request.notices.add(
        Message(
            "took this for {}, though {} would look the same; if it is that, pass {}, and"
            " {schema} with any Rust source",
            chosen.schema.origin,
            other.schema.origin,
            _root_for(other.schema.origin.removesuffix("State")),
        )
    )
    return chosen.checkpoint(request)


def _sample(checkpoint: Checkpoint) -> bytes:
    """The byte with the sign, of some elements of some tensors."""
    signs = b""
    for tensor in islice(checkpoint.values(), 8):
        width = tensor.dtype.itemsize or 1
        signs += b"".join(
            bytes(chunk[width - 1 : 4096 : width]) for chunk in islice(tensor.data.chunks(), 1)
        )
    return signs


def _root_for(optimizer: str) -> Use:
    return Use(root=f"HashMap<ParamId, AdaptorRecord<{optimizer}, B>>")


def require_known_optimizer(item: Node, inferred: Schema) -> None:
    """Refuses a state that may be Muon's or SGD's. They differ by one byte, and by no name."""
    states = [optimizer_state(entry) or (0, {}) for entry in item.values()]
    if (
        inferred.root == optimizer_type("SgdState")
        and (inferred.release is None or builtin_type("MuonState", inferred.release.minor))
        and states
        and all(rank == 2 and state.get("momentum") for rank, state in states)
    ):
        text = Message("Which optimizer is it? Also pass {schema} with any Rust source")
        raise SchemaError(
            "this is the state of SGD or of Muon, and bincode needs to know which",
            questions=[Question("root", text, (_root_for("Sgd"), _root_for("Muon")))],
        )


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
    request.notices.add(
        f"took the {counted(chosen.end - wire.start, 'byte')} after the metadata for a scheduler's"
        " state; a model that was cut short there would look the same"
    )
    if (
        type(count := chosen.tree) is int
        and count >> 32 == 0
        and release.minor >= SCHEDULED_SINCE["step"]
    ):
        request.notices.add(f"for a step scheduler, {count} spells {(count >> 1) ^ -(count & 1)}")
    return chosen.checkpoint(request)
