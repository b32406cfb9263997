"""Giving a checkpoint the tree, the ids and the fields that one of Burn's releases expects."""

from collections.abc import Sequence
from dataclasses import replace

from .._codec import give_ids, slot_names
from ..checkpoint import Checkpoint
from ..checkpoint.facts import HISTORY_KEY, KINDS_KEY, Orientation, Target
from ..checkpoint.record import Node, Record, name_contents
from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import CONST, Schema
from ..core.errors import ConversionError, SchemaError, abridged, listing
from ..core.ids import hashed_ids, id_text, id_value
from ..core.limits import Limits
from ..core.messages import Message
from ..core.names import parent_of
from ..core.questions import CHANGED_MODULE, ask_to_accept
from ..releases import DEFAULT_FOR_RECORDS, Release
from ..releases.modules import INSTANCE_NORM_LEVEL
from ..schema.infer import schema_of, tree_of
from .gaps import tell_of_gaps
from .plan import Plan, apply_plan, plan_names
from .raw_names import ask_about_gen, spell_as_declared
from .store_names import plan_record_names, plan_store_names

_STAMPS = {"format", "producer", "version", KINDS_KEY, HISTORY_KEY}
_SALT_BYTES = 256


def with_ids(checkpoint: Checkpoint) -> Checkpoint:
    """Gives an id to each tensor that lacks one, as a record needs.

    Some weights go into the hash: the result repeats, yet two models of one architecture can
    live in one program without sharing ids.
    """
    bare = [name for name, each in checkpoint.items() if each.stored_id is None]
    if not bare:
        return checkpoint
    matrices = (each for each in checkpoint.values() if len(each.shape) > 1 and each.nbytes)
    sample = next(matrices, None) or next(iter(checkpoint.values()))
    salt = b""
    for chunk in sample.data.chunks():
        salt += chunk[: _SALT_BYTES - len(salt)]
        if len(salt) == _SALT_BYTES:
            break
    return _with_these_ids(checkpoint, bare, hashed_ids(salt, map(str.encode, bare)))


def _with_these_ids(checkpoint: Checkpoint, names: list[str], ids: list[int]) -> Checkpoint:
    if not names:
        return checkpoint
    return replace(checkpoint, tensors=give_ids(checkpoint.tensors, names, ids, TensorSnapshot))


def without_rank_zero(checkpoint: Checkpoint) -> Checkpoint:
    scalars = [name for name, tensor in checkpoint.items() if not tensor.shape]
    if not scalars:
        return checkpoint
    checkpoint.notices.reasons.append(f"Burn has no rank 0, so [] became [1]: {listing(scalars)}")
    return checkpoint.with_values(
        tensor if tensor.shape else tensor.replace(shape=(1,)) for tensor in checkpoint.values()
    )


def _with_tree(checkpoint: Checkpoint, tree: Node, schema: Schema | None) -> Checkpoint:
    """Takes a tree whose slots name their tensors, which get the names of their new places."""
    old_names = slot_names(tree)
    name_contents(tree)
    new_names = slot_names(tree)
    plan = Plan()
    if not old_names == new_names == list(checkpoint):
        plan = plan_names(checkpoint, dict(zip(old_names, new_names, strict=True)))
    record = replace(checkpoint.record or Record(tree), item=tree, phantom=None, complete=True)
    return replace(apply_plan(plan, checkpoint), record=record, schema=schema)


def with_current_fields(
    checkpoint: Checkpoint, limits: Limits, schemas: Sequence[Schema] = ()
) -> Checkpoint:
    """Gives today's names and shapes. Only InstanceNorm has moved its tensors since 0.13."""
    kinds, level = checkpoint.module_kinds, f"{INSTANCE_NORM_LEVEL}."
    moving = {
        name: "".join(name.rsplit(level, 1))
        for name in (checkpoint if checkpoint.is_from_record else ())
        if level in name
        if kinds.get(parent_of(parent_of(name))) == "InstanceNorm"
    }
    if not moving:
        return without_rank_zero(checkpoint)
    if not (schemas or checkpoint.schema):
        text = Message(
            "Does {} belong to Burn's InstanceNorm? After 0.13, Burn removed `{}` from the names"
            " of its tensors. If it is a struct of your own, pass the Rust source as {schema}",
            listing(moving),
            INSTANCE_NORM_LEVEL,
        )
        checkpoint.notices.ask(ask_to_accept(CHANGED_MODULE, text))
    if schemas or checkpoint.schema or checkpoint.record:
        from ..schema.fit import best_fit

        candidates = schemas or [checkpoint.schema or schema_of(checkpoint, limits)]
        fit = best_fit(
            candidates, tree_of(checkpoint, limits, candidates), checkpoint, DEFAULT_FOR_RECORDS
        )
        result = _with_tree(checkpoint, fit.require().tree, checkpoint.schema)
        return without_rank_zero(replace(result, module_kinds=fit.kinds))
    plan = plan_names(checkpoint, {name: moving.get(name, name) for name in checkpoint})
    norms = dict.fromkeys(map(parent_of, moving.values()), "InstanceNorm")
    return without_rank_zero(apply_plan(plan, checkpoint).with_kinds(norms))


def for_store(
    checkpoint: Checkpoint, release: Release, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    """Gives the names and the shapes that the stores of `release` look for."""
    checkpoint = with_current_fields(checkpoint, limits, schemas)
    if checkpoint.kind != "model" or not release.has_burnpack:
        return checkpoint
    declaring = schemas or [*filter(None, [checkpoint.schema])]
    ask_about_gen(checkpoint, declaring)
    checkpoint = apply_plan(plan_store_names(checkpoint, release, schemas, limits), checkpoint)
    if not any(schema.raw_fields for schema in declaring):
        return checkpoint
    return apply_plan(plan_names(checkpoint, spell_as_declared(checkpoint, declaring)), checkpoint)


def for_record(
    checkpoint: Checkpoint, target: Target, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    """Gives the tree and the ids that `target` needs, neither of which depends on a cast."""
    checkpoint = without_rank_zero(with_ids(checkpoint))
    checkpoint = apply_plan(plan_record_names(checkpoint), checkpoint)
    if schemas or not (checkpoint.record and checkpoint.record.complete and target.keeps_release):
        checkpoint = _lay_out(checkpoint, target, schemas, limits)
    if not target.keeps_release and target.release.ids_are_numbers:
        checkpoint = _with_numbered_ids(checkpoint)
    return checkpoint


def metadata_beyond_records(checkpoint: Checkpoint) -> list[str]:
    """Returns the keys of the user's own metadata, for which a record has no place."""
    return sorted(checkpoint.flat_metadata.keys() - _STAMPS)


def _lay_out(
    checkpoint: Checkpoint, target: Target, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    from ..schema.fit import best_fit

    if candidates := schemas or [*filter(None, [checkpoint.schema])]:
        tree = tree_of(checkpoint, limits, candidates)
    elif target.format.has_names and not (checkpoint.record or checkpoint.module_kinds):
        return _nested(checkpoint, target, limits)
    else:
        candidates = [schema_of(checkpoint, limits, with_sizes=False, release=target.release)]
        tree = candidates[0].example
    result = best_fit(candidates, tree, checkpoint, target.release)
    if result.mismatch and not schemas:
        raise ConversionError(
            f"Burn {target.release} cannot hold this model",
            details=result.mismatch.lines(),
            hint=Message("Choose another release with {burn}"),
        )
    if result.require().rivals:
        from ..schema.mismatch import several_roots

        raise several_roots([result.schema, *result.rivals])
    if result.undecided:
        raise SchemaError(
            "a record must store these facts, and neither the tensors nor the schema show them",
            details=abridged(result.undecided),
            hint=Message("Pass a record of the same model as {schema}"),
        )
    checkpoint.notices.ask(*result.questions)
    if result.schema.features:
        checkpoint.notices.reasons.append(result.schema.build)
    tell_of_gaps(checkpoint, result.tree, result.schema, target, bool(schemas))
    # Only bincode is written by types; an inferred schema would pin a second tree.
    schema = None if target.format.has_names else result.schema
    tree = result.tree
    del result, candidates
    checkpoint = _with_tree(checkpoint, tree, schema)
    return checkpoint if schemas else _marked_unordered(checkpoint)


def _nested(checkpoint: Checkpoint, target: Target, limits: Limits) -> Checkpoint:
    """Lays out tensors of which only the names are known, so that there is nothing to fit."""
    tree = tree_of(checkpoint, limits)
    bare = Schema(CONST, checkpoint.origin.name, has_constants=False)
    tell_of_gaps(checkpoint, tree, bare, target, is_users_schema=False)
    return _marked_unordered(_with_tree(checkpoint, tree, None))


def _marked_unordered(checkpoint: Checkpoint) -> Checkpoint:
    """Notes in a new record that its fields are in PyTorch's order, if they are."""
    if _is_from_pytorch(checkpoint) and checkpoint.record and not checkpoint.is_from_record:
        return replace(checkpoint, record=replace(checkpoint.record, reordered=True))
    return checkpoint


def _is_from_pytorch(checkpoint: Checkpoint) -> bool:
    return checkpoint.history is not None or checkpoint.orientation is Orientation.PYTORCH


def _with_numbered_ids(checkpoint: Checkpoint) -> Checkpoint:
    """Turns UUIDs into numbers, so that a model agrees with its optimizer. Burn's hash may not."""
    assert checkpoint.record
    record = checkpoint.record
    if checkpoint.kind == "optimizer" and checkpoint.is_from_record and type(record.item) is dict:
        item = {id_text(id_value(owner)): state for owner, state in record.item.items()}
        checkpoint = replace(checkpoint, record=replace(record, item=item))
    texts = {n: t.stored_id for n, t in checkpoint.items() if type(t.stored_id) is str}
    return _with_these_ids(checkpoint, list(texts), list(map(id_value, texts.values())))
