"""Bincode records (`.bin`): five strings, then the fields back to back, with no names or types.

Rust source gives the types to decode one. Failing that, its tensors are found by a scan, and named
after another checkpoint's or by position.
"""

from collections.abc import Mapping

from ...checkpoint import Checkpoint
from ...checkpoint.record import Node
from ...checkpoint.snapshot import TensorSnapshot
from ...checkpoint.types import IdMap, KnownTensor, Schema
from ...core.ids import ParamId
from ...streams.sources import Source
from ...training.recognition import kind_named
from ..request import Request
from .decoder import attempts, depends_on_features, misfit, settle
from .scanner import is_findable, scan
from .states import read_lbfgs, read_optimizer, read_scheduler
from .unnamed import name_after, name_by_position
from .wire import Wire


def read(source: Source, request: Request) -> Checkpoint:
    wire, schemas = Wire(source, request.limits), request.schemas
    named = kind_named(request.location.basename)
    typed = [schema for schema in schemas if schema.has_types]
    readings = attempts(wire, typed, request) if typed else []
    if readings and not readings[0].failure:
        chosen = settle(readings)
        if depends_on_features(chosen, typed):
            request.notices.add(chosen.schema.assumption)
        return chosen.checkpoint(request)
    if schemas and not typed and (same := _with_own_ids(wire, schemas[0], request)) is not None:
        return same
    # A scheduler's few bytes could be the stump of a model, which a schema must not let pass.
    may_be_scheduler = not schemas or named == "scheduler"
    state = read_optimizer(wire, request)
    # An optimizer with no state has the bytes of a model cut after an empty first parameter.
    if state is not None and readings and readings[0].ran_out and not state.tensors:
        state = state if named == "optimizer" else None
    if state is None and may_be_scheduler:
        state = read_scheduler(wire, request)
    if state is None and not schemas:
        state = read_lbfgs(wire, request)
    if state is not None:
        return state
    if readings:
        raise misfit(readings[0])
    found = scan(wire, request)
    return name_after(found, schemas[0], request) if schemas else name_by_position(found, request)


def _with_own_ids(wire: Wire, schema: Schema, request: Request) -> Checkpoint | None:
    """Reads a file whose ids no scan finds, by the types that a named record of it shows.

    To 0.14 an id can be any text. Those types are guesses, so every id must be where the record
    has it.
    """
    if not schema.has_constants:
        return None
    ids = _ids(schema, schema.tensors or {}, schema.example)
    if all(is_findable(each) for _, each in ids):
        return None
    readings = attempts(wire, [schema], request)
    if readings[0].failure:
        return None
    found = (chosen := settle(readings)).checkpoint(request)
    return found if _ids(schema, found, chosen.tree) == ids else None


def _ids(
    schema: Schema, tensors: Mapping[str, KnownTensor | TensorSnapshot], tree: Node
) -> set[tuple[str, ParamId | None]]:
    """Each id with its place. An optimizer's entry has one even if it holds no tensor."""
    keys = tree if isinstance(schema.root, IdMap) else ()
    return {*((name, each.stored_id) for name, each in tensors.items()), *((k, k) for k in keys)}
