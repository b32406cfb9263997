"""Naming tensors without Rust source: after another checkpoint's, or by their positions."""

from collections import Counter, defaultdict, deque
from dataclasses import replace
from math import prod

from ..._codec import Slot
from ...checkpoint import Checkpoint
from ...checkpoint.facts import Orientation, Origin
from ...checkpoint.record import Record, name_contents
from ...checkpoint.snapshot import by_name
from ...checkpoint.types import KnownTensor, Schema, Struct, Tensor, Verbatim
from ...core.dtypes import burn_shape
from ...core.errors import SchemaError, counted, listing
from ...core.ids import id_value
from ...core.messages import Message
from ...schema.fit import best_fit
from ...schema.infer import tree_of
from ...schema.mismatch import Mismatch, compare_names
from ..doubts import SMALLEST_NORMAL, is_all_subnormal
from ..envelope import orientation_in
from ..request import Request
from .decoder import Reading
from .scanner import Scan
from .wire import Stored, Wire, is_spelled

_PASS_SOURCE = Message("Pass the model's Rust source as {schema}, or a checkpoint that Burn wrote")
_SAME_MODEL = Message(
    "Pass the Rust source of the model that saved this file as {schema}, or another checkpoint of"
    " that model"
)


def _position(index: int, stored: Stored) -> str:
    return f"{'param' if stored.param_id else 'tensor'}_{index}"


def _verbatim(scan: Scan, names: list[str], doubt: str | None) -> Verbatim:
    gaps = scan.gaps
    if scan.unaccounted:
        doubt = "some of its bytes are not accounted for, and may be tensors"
    has_ids = (find.stored.param_id is not None for find in scan.finds)
    return Verbatim(scan.release, list(zip(gaps, names, has_ids, strict=False)), gaps[-1], doubt)


def _checkpoint(
    scan: Scan, tensors: list[Stored], names: list[str], request: Request
) -> Checkpoint:
    wire = scan.wire
    if scan.unaccounted:
        places = (f"{length:,} at byte {start:,}" for start, length in scan.unaccounted)
        request.notices.add(
            f"could not account for {counted(scan.unaccounted_bytes, 'byte')} ({listing(places)})."
            " They may be the model's numbers or strings, or the file may be damaged. Read it with"
            " the model's Rust source as the schema to find out"
        )
    is_model = bool(tensors) and all(stored.param_id for stored in tensors)
    return Checkpoint(
        by_name(list(map(wire.snapshot, names, tensors))),
        "model" if is_model else "other",
        origin=Origin(stamp=wire.envelope["version"], release=scan.release, envelope=wire.envelope),
        orientation=orientation_in(wire.envelope) or Orientation.BURN,
    )


def _starts_subnormal(wire: Wire, stored: Stored) -> bool:
    """Looks at a few half floats, so that listing a file does not read all its weights."""
    wire.cursor.offset, bound = stored.start, SMALLEST_NORMAL[stored.dtype]
    return all(wire.cursor.varint() < bound for _ in range(min(prod(stored.shape), 64)))


def _guess(wire: Wire, stored: Stored) -> tuple[Stored, bool]:
    """Before 0.14, the likeliest type of a tensor, and whether another would have these bytes."""
    is_half = stored.tag is None and stored.dtype in SMALLEST_NORMAL
    if is_half and _starts_subnormal(wire, stored) and is_all_subnormal(wire.snapshot("", stored)):
        return wire.retyped(stored, "int") or stored, True
    if stored.tag is not None or stored.dtype.element == "float":
        return stored, stored.tag is None and is_spelled(stored.dtype)
    mask = wire.retyped(stored, "bool")
    return mask or stored, mask is not None


def name_by_position(scan: Scan, request: Request) -> Checkpoint:
    guesses = [_guess(scan.wire, find.stored) for find in scan.finds]
    tensors = [stored for stored, _ in guesses]
    names = [_position(index, stored) for index, stored in enumerate(tensors)]
    request.notices.add(
        Message(
            "a bincode record holds no names, so these tensors are named by their positions. For"
            " the real names, pass {schema} with the model's Rust source, or with another"
            " checkpoint of it"
        )
    )
    doubt = None
    if guessed := [name for name, (_, unsure) in zip(names, guesses, strict=True) if unsure]:
        doubt = "before Burn 0.14, half floats, integers and bools look alike"
        request.notices.add(f"{doubt}, so the types of {listing(guessed)} are guesses")
    verbatim = _verbatim(scan, names, doubt)
    layouts = {is_param: Tensor(None, None, is_param) for is_param in (False, True)}
    root = Struct(None, tuple((name, layouts[is_param]) for _, name, is_param in verbatim.tensors))
    checkpoint = _checkpoint(scan, tensors, names, request)
    return replace(
        checkpoint,
        origin=replace(checkpoint.origin, positional=True),
        record=Record({name: Slot(name, is_param) for _, name, is_param in verbatim.tensors}),
        schema=Schema(root, "its positions", verbatim=verbatim),
    )


def _by_id(tensors: list[Stored], known: dict[str, KnownTensor]) -> list[str | None]:
    """Cloned parameters share an id, and are taken in order."""
    names: dict[int | None, deque[str]] = defaultdict(deque)
    for name, tensor in known.items():
        names[tensor.param_id].append(name)
    queues = (names.get(id_value(each.param_id)) if each.param_id else None for each in tensors)
    return [queue.popleft() if queue else None for queue in queues]


def _pair(tensors: list[Stored], schema: Schema) -> tuple[list[str | None], list[object]]:
    """Each tensor's name, and a key that it shares with those that it might be swapped with."""
    known = schema.tensors or {}
    by_id = _by_id(tensors, known)
    in_order: list[str | None] = [*known, *[None] * len(tensors)][: len(tensors)]
    ids_agree = all(name in (None, other) for name, other in zip(by_id, in_order, strict=True))
    if all(by_id) or (any(by_id) and not (schema.in_field_order and ids_agree)):
        return by_id, [stored.param_id for stored in tensors]
    if not schema.in_field_order:
        raise SchemaError(
            f"{schema.origin} shares no parameter id with this file, and does not show the order"
            " of the model's fields, so the tensors cannot be named",
            hint=_PASS_SOURCE,
        )
    return in_order, [name or stored.shape for name, stored in zip(by_id, tensors, strict=True)]


def _check(tensors: list[Stored], names: list[str | None], schema: Schema) -> list[str]:
    known = schema.tensors or {}
    mismatch = compare_names({name for name in names if name}, known)
    for index, (stored, name) in enumerate(zip(tensors, names, strict=True)):
        if name is None:
            found = f"{stored.dtype} {list(stored.shape)}, at byte {stored.start:,}"
            mismatch.unused.append(f"{_position(index, stored)}, {found}")
            continue
        other = known[name]
        is_float = [each.dtype.element == "float" for each in (stored, other)]
        if stored.shape != burn_shape(other.shape) or is_float[0] != is_float[1]:
            mismatch.add_misshapen(
                name, stored.dtype, stored.shape, f"{other.dtype} {list(other.shape)}"
            )
    mismatch.require_none(f"the {len(known):,} of {schema.origin}", _SAME_MODEL)
    return [name for name in names if name is not None]


def _require_alike(checkpoint: Checkpoint, names: list[str], keys: list[object]) -> None:
    """Without an order, tensors that share an id can be named only if it makes no difference."""
    from hashlib import blake2b

    digests: dict[object, bytes] = {}
    for name, key in zip(names, keys, strict=True):
        digest = blake2b()
        for chunk in checkpoint[name].data.chunks():
            digest.update(chunk)
        if digests.setdefault(key, digest.digest()) != digest.digest():
            raise SchemaError(
                "another tensor has the same id but other values, and the schema does not show"
                " which of them comes first",
                tensor=name,
                hint=_PASS_SOURCE,
            )


def _vouch_for_pairing(
    checkpoint: Checkpoint,
    tensors: list[Stored],
    keys: list[object],
    schema: Schema,
    request: Request,
) -> None:
    """Lists each name that only the order gives, or refuses it if that order is not Burn's."""
    names, shared = list(checkpoint), Counter(keys)
    unsure = [index for index, key in enumerate(keys) if shared[key] > 1]
    pairs = [
        f"{_position(index, tensors[index])} {list(tensors[index].shape)} = {names[index]}"
        for index in unsure
    ]
    if not schema.in_field_order:
        _require_alike(checkpoint, [names[i] for i in unsure], [keys[i] for i in unsure])
    request.notices.reasons += pairs


def _values_in(schema: Schema) -> list[str]:
    """Returns the names of the numbers and strings of the record that serves as the schema."""
    return [name for name, _ in name_contents(schema.example).values] if schema.example else []


def _with_unread(checkpoint: Checkpoint, what: str) -> Checkpoint:
    return replace(checkpoint, origin=replace(checkpoint.origin, unread=what))


def name_after(scan: Scan, schema: Schema, request: Request) -> Checkpoint:
    known, tensors = schema.tensors or {}, [find.stored for find in scan.finds]
    paired, keys = _pair(tensors, schema)
    for index, (stored, name) in enumerate(zip(tensors, paired, strict=True)):
        if name and stored.tag is None and stored.dtype.element != known[name].dtype.element:
            tensors[index] = scan.wire.retyped(stored, known[name].dtype.element) or stored
    names = _check(tensors, paired, schema)
    checkpoint = _checkpoint(scan, tensors, names, request)
    _vouch_for_pairing(checkpoint, tensors, keys, schema, request)
    schema = replace(schema, verbatim=_verbatim(scan, names, None))
    if values := _values_in(schema):
        checkpoint = _with_unread(checkpoint, f"the values {listing(values)}")
    elif scan.unaccounted:
        checkpoint = _with_unread(checkpoint, f"{counted(scan.unaccounted_bytes, 'byte')} of it")
    tree = schema.example or tree_of(checkpoint, request.limits)
    kinds = best_fit([schema], tree, checkpoint, schema.release or scan.release).kinds
    return replace(checkpoint, schema=schema, module_kinds=kinds)


def may_mislead(scan: Scan, schema: Schema, request: Request) -> bool:
    """Whether a scan that suits the schema's shapes might still have misread the file.

    It misses numbers and an id that the program chose, and can take a string for a later dtype.
    """
    known, tensors = schema.tensors or {}, [find.stored for find in scan.finds]
    if scan.release not in scan.wire.releases(request.release)[0] or _values_in(schema):
        return True
    bare = [each.stored_id is None for each in known.values()]
    return [each.param_id is None for each in tensors] != bare and not all(_by_id(tensors, known))


def read_like(wire: Wire, schema: Schema, request: Request) -> Checkpoint | None:
    """Reads by the types that a named record shows, if they tell every byte.

    This finds what a scan does not, such as a tiny tensor with no id. The types are guesses, so
    only the stamped release is tried, and the tensors must pair as a scan's.
    """
    stamped = wire.releases(request.release)[0] if schema.has_constants else []
    readings = (Reading(wire, schema, release) for release in stamped)
    if (reading := next((each for each in readings if not each.failure), None)) is None:
        return None
    checkpoint = reading.checkpoint(request)
    paired, keys = _pair(reading.tensors, schema)
    odd = (name for name, other in zip(checkpoint, paired, strict=True) if name != other)
    mismatch = Mismatch(misshapen=[f"{name} has a different id in the schema" for name in odd])
    mismatch.require_none(schema.origin, _SAME_MODEL)
    _vouch_for_pairing(checkpoint, reading.tensors, keys, schema, request)
    return checkpoint
