"""An optimizer's state, between a record's map of ids and the flat names of Burn 0.22.

The record readers already give the tensors those names: `<id>.<field path>`, the id in decimal.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from .._codec import Slot
from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.record import RANK, Node, Record, nest, optimizer_state
from ..checkpoint.types import Schema
from ..core.errors import ConversionError, damaged, listing
from ..core.ids import ParamId, id_text, id_value
from ..core.limits import Limits
from ..core.names import Selection
from ..releases import DEFAULT_FOR_RECORDS, Release
from ..schema.infer import Recogniser
from ..transforms.plan import apply_plan
from ..transforms.renames import plan_selection

# Of Adam, AdaGrad, RmsProp and Adan.
_SECOND_MOMENTS = frozenset({"moment_2", "max_moment_2", "sum", "square_avg", "avg", "exp_avg_sq"})


def is_second_moment(name: str) -> bool:
    """Whether a tensor of an optimizer's state holds squared gradients."""
    return name.rpartition(".")[2] in _SECOND_MOMENTS


def owners(checkpoint: Checkpoint) -> set[int]:
    """The ids of the parameters that have state."""
    prefixes = {name.partition(".")[0] for name in [*checkpoint, *checkpoint.scalars]}
    return {int(prefix) for prefix in prefixes if prefix.isascii() and prefix.isdigit()}


def _lengths(node: Node, path: str) -> Iterator[tuple[str, Scalar]]:
    """The length of each list of tensors, without which Burn 0.22 drops a state."""
    if type(node) is dict:
        for field, child in node.items():
            yield from _lengths(child, f"{path}.{field}" if path else field)
    elif type(node) is list and all(isinstance(child, Slot) for child in node):
        yield f"{path}.len", len(node)


def is_lbfgs(checkpoint: Checkpoint) -> bool:
    if checkpoint.kind != "other" or "g_iter" not in checkpoint.scalars:
        return False
    if checkpoint.record:
        return {"history_s", "history_y"}.issubset(checkpoint.record.item)
    return "history_s.len" in checkpoint.scalars


def with_paths(checkpoint: Checkpoint, paths: Mapping[int, str]) -> Checkpoint:
    """Stores each parameter's place in the model, which `paths` has by id."""
    known = {str(owner): paths[owner] for owner in sorted(owners(checkpoint) & paths.keys())}
    return replace(checkpoint, flat_metadata=checkpoint.flat_metadata | known)


def _owners_of(names: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def require_whole_states(checkpoint: Checkpoint, selection: Selection) -> None:
    """Refuses to keep only some of a parameter's tensors, since Burn would start it afresh."""
    kept = set(filter(selection.matcher(), checkpoint)) if selection else checkpoint.keys()
    if partial := _owners_of(kept) & _owners_of(checkpoint.keys() - kept):
        raise ConversionError(
            f"the selection keeps only a part of the state of {listing(sorted(partial))}, from"
            " which Burn cannot resume",
            hint="Select whole parameters, with globs such as 'ID.*', or write .safetensors",
        )


def select(checkpoint: Checkpoint, kept: set[str]) -> Checkpoint:
    """Keeps the state of the parameters that `kept` touches. Counters go with their tensors."""
    staying = _owners_of(kept & checkpoint.keys()) | (_owners_of(kept) - _owners_of(checkpoint))
    counters = {name for name in checkpoint.scalars if _owners_of([name]) <= staying}
    kept = (kept & checkpoint.keys()) | counters
    result = apply_plan(plan_selection(checkpoint, kept), checkpoint)
    gone = set(map(str, owners(checkpoint))) - staying
    result = replace(
        result, flat_metadata={k: v for k, v in result.flat_metadata.items() if k not in gone}
    )
    if checkpoint.record and staying.isdisjoint(_owners_of(checkpoint.keys() - kept)):
        item = {k: v for k, v in checkpoint.record.item.items() if str(id_value(k)) in staying}
        schema = checkpoint.schema and replace(checkpoint.schema, tensors=None, example=None)
        result = replace(result, record=replace(checkpoint.record, item=item), schema=schema)
    return result


def flatten(checkpoint: Checkpoint) -> Checkpoint:
    """Gives the state the scalars that a flat file needs, in place of its tree."""
    if not checkpoint.record:
        return checkpoint
    item, scalars = checkpoint.record.item, dict(checkpoint.scalars)
    if is_lbfgs(checkpoint):
        scalars.update(_lengths(item, ""))
    elif not Recogniser(checkpoint, checkpoint.origin.release or DEFAULT_FOR_RECORDS).optimizer(
        item
    ):
        for owner, entry in item.items():
            scalars.update(_lengths((optimizer_state(entry) or (0, None))[1], str(id_value(owner))))
        checkpoint.notices.add(
            "this is not the state of one of Burn's own optimizers. Keep the field names of its"
            " state type, or else Burn 0.22 silently starts the optimizer afresh"
        )
    origin = replace(checkpoint.origin, envelope=None)
    return replace(checkpoint, scalars=scalars, origin=origin, record=None, schema=None)


def rebuild(checkpoint: Checkpoint, release: Release, limits: Limits) -> Checkpoint:
    """Gives flat state the tree of a record. Only Burn's own states show their options."""
    leaves: dict[str, dict[str, Node]] = {}
    ranks: dict[str, Scalar] = {}
    ids: dict[str, ParamId] = {}
    for name, value in checkpoint.scalars.items():
        prefix, _, field = name.partition(".")
        fields = leaves.setdefault(prefix, {})
        if field == RANK:
            ranks[prefix] = value
        else:
            fields[field] = value
    for name, tensor in checkpoint.items():
        prefix, _, field = name.partition(".")
        leaves.setdefault(prefix, {})[field] = Slot(name, False)
        rank = ranks.setdefault(prefix, len(tensor.shape))
        if (rank or 1) != (len(tensor.shape) or 1):
            cause = f"the state of a parameter of rank {rank} has the shape {list(tensor.shape)}"
            raise damaged(cause, tensor=name)
        if tensor.stored_id is not None and not release.ids_are_numbers:
            ids[prefix] = tensor.stored_id
    layout, item = None, {}
    numbered = {str(owner) for owner in owners(checkpoint) if owner < 1 << 64}
    if leaves.keys() == numbered == ranks.keys() and all(r in range(9) for r in ranks.values()):
        for prefix, fields in leaves.items():
            state = {f"Rank{int(ranks[prefix])}": nest(fields.items(), limits)}
            item[id_text(ids.get(prefix, int(prefix)))] = {"V1": state}
        layout = Recogniser(checkpoint, release, declared={}).optimizer(item)
    if layout is None:
        raise ConversionError(
            "no record can hold this optimizer state: it is incomplete, mixes optimizers, or is"
            " that of an optimizer which Burn 0.21 cannot resume",
            hint="Keep it as a burnpack",
        )
    metadata = {key: text for key, text in checkpoint.flat_metadata.items() if key not in leaves}
    schema = Schema(layout, "the optimizer's state", release=release)
    return replace(
        checkpoint, record=Record(item, complete=False), schema=schema, flat_metadata=metadata
    )


def is_state(checkpoint: Checkpoint) -> bool:
    """Whether a checkpoint is an optimizer's or a scheduler's state."""
    return checkpoint.kind in ("optimizer", "scheduler") or is_lbfgs(checkpoint)
