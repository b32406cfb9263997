"""Bincode records (`.bin`): five strings, then the fields back to back, with no names or types.

Rust source gives the types to decode one. Failing that, its tensors are found by a scan, and named
after another checkpoint's or by position. Where a scan falls short, that checkpoint may show types.
"""

from ...checkpoint import Checkpoint
from ...checkpoint.record import name_contents
from ...checkpoint.types import Schema
from ...core.errors import FormatError, SchemaError
from ...streams.sources import Source
from ..request import Request
from .decoder import Reading, attempts, misfit, settle
from .scanner import scan
from .states import read_lbfgs, read_optimizer, read_scheduler, with_state_types
from .unnamed import may_mislead, name_after, name_by_position, read_like
from .wire import Wire


def read(source: Source, request: Request) -> Checkpoint:
    wire, schemas = Wire(source, request.limits), request.schemas
    typed = [schema for schema in map(with_state_types, schemas) if schema.has_types]
    if schemas and not typed:
        return _read_after(wire, schemas[0], request)
    readings = attempts(wire, typed, request) if typed else []
    if readings and not readings[0].failure:
        chosen = settle(readings)
        if chosen.schema.features:
            request.notices.reasons.append(chosen.schema.build)
        return chosen.checkpoint(request)
    if (state := _read_state(wire, readings, request)) is not None:
        return state
    if readings:
        raise misfit(readings[0])
    return name_by_position(scan(wire, request), request)


def _read_after(wire: Wire, schema: Schema, request: Request) -> Checkpoint:
    """Reads with another checkpoint as the schema: by a scan, or else by the types it shows."""
    try:
        if (state := _read_state(wire, [], request)) is not None:
            return state
        found = scan(wire, request)
        if not may_mislead(found, schema, request):
            return name_after(found, schema, request)
    except (FormatError, SchemaError):
        if (whole := read_like(wire, schema, request)) is None:
            raise
        return whole
    whole = read_like(wire, schema, request)
    return name_after(found, schema, request) if whole is None else whole


def _shows_scheduler(schema: Schema) -> bool:
    is_tensorless_record = schema.release is not None and not schema.tensors
    return is_tensorless_record and name_contents(schema.example).kind == "scheduler"


def _read_state(wire: Wire, failed: list[Reading], request: Request) -> Checkpoint | None:
    """Reads an optimizer or a scheduler, which needs no schema and may lie beside a model."""
    named = request.named_kind
    state = read_optimizer(wire, request)
    # An optimizer with no state has the bytes of a model cut after an empty first parameter.
    may_be_cut = failed[0].ran_out if failed else bool(request.schemas)
    if state is not None and may_be_cut and not state.tensors:
        state = state if named == "optimizer" else None
    # A scheduler's few bytes could be the stump of a model, which a schema must not let pass.
    if state is None and (named == "scheduler" or all(map(_shows_scheduler, request.schemas))):
        state = read_scheduler(wire, request)
    if state is None and not request.schemas:
        state = read_lbfgs(wire, request)
    return state
