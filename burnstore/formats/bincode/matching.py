"""Naming the tensors that a scan found: after another checkpoint's, or by their positions."""

from collections import Counter, defaultdict, deque
from dataclasses import replace

from ..._codec import Slot
from ...core.checkpoint import Checkpoint
from ...core.errors import SchemaError, counted, listing
from ...core.ids import id_value
from ...core.record import Record
from ...schema.fitting import fit
from ...schema.inference import tree_of
from ...schema.kinds import with_kinds
from ...schema.types import KnownTensor, Schema, Struct, Tensor, Verbatim
from ..catalogue import Request
from ..indexing import by_name
from .scanning import Scan
from .wire import Stored, Wire, is_spelled

_MOST_LINES = 20
_MOST_PAIRS = 40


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
            f"could not account for {counted(scan.unaccounted_bytes, 'byte')} ({listing(places)}):"
            " numbers or strings that only the Rust source tells apart, or else damage"
        )
    is_model = bool(tensors) and all(stored.param_id for stored in tensors)
    return Checkpoint(
        by_name(list(map(wire.snapshot, names, tensors))),
        burn_version=wire.envelope["version"],
        kind="model" if is_model else "other",
        metadata=dict(wire.envelope),
        release=scan.release,
        envelope=wire.envelope,
    )


def _guess(wire: Wire, stored: Stored) -> tuple[Stored, bool]:
    """Before 0.14, the likeliest type of a tensor, and whether another would have these bytes."""
    if stored.tag is not None or stored.dtype.element == "float":
        return stored, stored.tag is None and is_spelled(stored.dtype)
    mask = wire.retyped(stored, "bool")
    return mask or stored, mask is not None


def positional(scan: Scan, request: Request) -> Checkpoint:
    guesses = [_guess(scan.wire, find.stored) for find in scan.finds]
    tensors = [stored for stored, _ in guesses]
    names = [_position(index, stored) for index, stored in enumerate(tensors)]
    request.notices.add(
        "a bincode record holds no names, so these are positions; for the real ones, pass --schema"
        " (schema=) with the model's Rust source, or with another checkpoint of it"
    )
    doubt = None
    if guessed := [name for name, (_, unsure) in zip(names, guesses, strict=True) if unsure]:
        doubt = "before Burn 0.14, half floats, integers and bools look alike"
        request.notices.add(f"{doubt}, so the types of {listing(guessed)} are guesses")
    verbatim = _verbatim(scan, names, doubt)
    layouts = {is_param: Tensor(None, None, is_param) for is_param in (False, True)}
    root = Struct(None, tuple((name, layouts[is_param]) for _, name, is_param in verbatim.tensors))
    return replace(
        _checkpoint(scan, tensors, names, request),
        positional=True,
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
            f"{schema.origin} shares no parameter id with this file, and keeps no field order",
            hint="Pass the model's Rust source, a named record or a burnpack as --schema",
        )
    return in_order, [name or stored.shape for name, stored in zip(by_id, tensors, strict=True)]


def _check(tensors: list[Stored], names: list[str | None], schema: Schema) -> list[str]:
    known, faults = schema.tensors or {}, []
    for index, (stored, name) in enumerate(zip(tensors, names, strict=True)):
        found = f"{stored.dtype} {list(stored.shape)}"
        if name is None:
            faults.append(f"unused: {_position(index, stored)}, {found}, at byte {stored.start:,}")
            continue
        other = known[name]
        is_float = [each.dtype.element == "float" for each in (stored, other)]
        if stored.shape != (other.shape or (1,)) or is_float[0] != is_float[1]:
            expected = f"{other.dtype} {list(other.shape)}"
            faults.append(f"misshapen: {name} is {found}, and the schema has {expected}")
    paired = set(names)
    faults += (f"missing: {name}" for name in known if name not in paired)
    if faults:
        rest = [f"and {len(faults) - _MOST_LINES:,} more"] * (len(faults) > _MOST_LINES)
        raise SchemaError(
            f"the {counted(len(tensors), 'tensor')} here do not fit the {len(known):,} of"
            f" {schema.origin}",
            details=faults[:_MOST_LINES] + rest,
            hint="Pass a checkpoint of this very model as --schema, or its Rust source",
        )
    return [name for name in names if name is not None]


def _require_alike(checkpoint: Checkpoint, names: list[str], keys: list[object]) -> None:
    """Without an order, tensors that share an id can be named only if it makes no difference."""
    from hashlib import blake2b

    digests: dict[object, bytes] = {}
    for name, key in zip(names, keys, strict=True):
        digest = blake2b()
        for chunk in checkpoint[name].chunks():
            digest.update(chunk)
        if digests.setdefault(key, digest.digest()) != digest.digest():
            raise SchemaError(
                "different tensors share this one's id, and the schema keeps no field order",
                tensor=name,
                hint="Pass the model's Rust source, a named record or a burnpack as --schema",
            )


def matched(scan: Scan, schema: Schema, request: Request) -> Checkpoint:
    known, tensors = schema.tensors or {}, [find.stored for find in scan.finds]
    paired, keys = _pair(tensors, schema)
    for index, (stored, name) in enumerate(zip(tensors, paired, strict=True)):
        if name and stored.tag is None and stored.dtype.element != known[name].dtype.element:
            tensors[index] = scan.wire.retyped(stored, known[name].dtype.element) or stored
    names = _check(tensors, paired, schema)
    checkpoint = _checkpoint(scan, tensors, names, request)
    shared = Counter(keys)
    unsure = [index for index, key in enumerate(keys) if shared[key] > 1]
    pairs = [
        f"{_position(index, tensors[index])} {list(tensors[index].shape)} = {names[index]}"
        for index in unsure
    ]
    if not schema.in_field_order:
        _require_alike(checkpoint, [names[i] for i in unsure], [keys[i] for i in unsure])
    elif pairs:
        request.notices.add(
            f"took the names of {schema.origin} in order, which cannot tell two swapped fields of"
            f" one shape. Check this pairing: {listing(pairs, _MOST_PAIRS)}"
            + (" (--dry-run lists all)" if len(pairs) > _MOST_PAIRS else "")
        )
    schema = replace(schema, verbatim=_verbatim(scan, names, None))
    checkpoint = replace(checkpoint, schema=schema, decisions=tuple(pairs))
    tree = schema.example or tree_of(checkpoint, request.limits)
    return with_kinds(
        checkpoint, fit(schema, tree, checkpoint, schema.release or scan.release).kinds
    )
