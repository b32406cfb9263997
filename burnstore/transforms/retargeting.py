"""Making a checkpoint into what one of Burn's releases expects."""

from collections.abc import Sequence
from dataclasses import replace

from .._codec import Slot
from ..core.checkpoint import KINDS_KEY, ORIGINS_KEY, Checkpoint
from ..core.dtypes import FLOATS, DType
from ..core.errors import ConversionError, SchemaError, listing
from ..core.ids import hashed_id, id_text, id_value
from ..core.limits import Limits
from ..core.record import Node, Record, name_contents
from ..core.releases import DEFAULT_FOR_RECORDS
from ..core.snapshot import TensorSnapshot
from ..formats.catalogue import Target
from ..formats.envelope import element_types, envelope_for
from ..schema.fitting import Fit, best_fit
from ..schema.inference import schema_of, tree_of
from ..schema.kinds import with_kinds
from ..schema.types import Schema
from .casting import cast_tensor
from .paths import with_record_names, with_store_names

_OLD_INSTANCE_NORM = ("InstanceNorm", "GroupNorm")
_STAMPS = {"format", "producer", "version", KINDS_KEY, ORIGINS_KEY}
_SALT_BYTES = 256


def with_ids(checkpoint: Checkpoint) -> Checkpoint:
    """Gives an id to each tensor that lacks one, as a record needs.

    Some weights go into the hash: the result repeats, yet two models of one architecture can
    live in one program without sharing ids.
    """
    if all(tensor.stored_id is not None for tensor in checkpoint.values()):
        return checkpoint
    matrices = (each for each in checkpoint.values() if len(each.shape) > 1 and each.nbytes)
    sample = next(matrices, None) or next(iter(checkpoint.values()))
    salt = b""
    for chunk in sample.chunks():
        salt += chunk[: _SALT_BYTES - len(salt)]
        if len(salt) == _SALT_BYTES:
            break
    return checkpoint.with_values(
        tensor.replace(stored_id=hashed_id(salt + name.encode()))
        if tensor.stored_id is None
        else tensor
        for name, tensor in checkpoint.items()
    )


def without_rank_zero(checkpoint: Checkpoint) -> Checkpoint:
    scalars = [name for name, tensor in checkpoint.items() if not tensor.shape]
    if not scalars:
        return checkpoint
    checkpoint.notices.add(f"Burn has no rank 0, so shape [] became [1]: {listing(scalars)}")
    return checkpoint.with_values(
        tensor if tensor.shape else tensor.replace(shape=(1,)) for tensor in checkpoint.values()
    )


def _with_tree(checkpoint: Checkpoint, tree: Node, schema: Schema | None) -> Checkpoint:
    """The tree's slots name their tensors, which now take the names of their new places."""

    def slots_in(node: Node) -> list[Slot]:
        if isinstance(node, dict | list):
            children = node.values() if isinstance(node, dict) else node
            return [slot for child in children for slot in slots_in(child)]
        return [node] if isinstance(node, Slot) else []

    old_names = [slot.name for slot in slots_in(tree)]
    tensors = {
        slot.name: checkpoint[old] if old == slot.name else checkpoint[old].replace(name=slot.name)
        for old, slot in zip(old_names, name_contents(tree).slots, strict=True)
    }
    old = checkpoint.record
    record = replace(old, item=tree, phantom=None) if old else Record(tree)
    return replace(checkpoint, tensors=tensors, record=record, schema=schema)


def with_current_fields(
    checkpoint: Checkpoint, limits: Limits, schemas: Sequence[Schema] = ()
) -> Checkpoint:
    """Today's names and shapes. Only InstanceNorm has moved its tensors since 0.13."""
    moving = [tensor for tensor in checkpoint.values() if tensor.kinds[-2:] == _OLD_INSTANCE_NORM]
    if moving and checkpoint.envelope:
        checkpoint = _with_instance_norms_flat(checkpoint, moving, schemas, limits)
    return without_rank_zero(checkpoint)


def _with_instance_norms_flat(
    checkpoint: Checkpoint, moving: list[TensorSnapshot], schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    if not (schemas or checkpoint.schema):
        checkpoint.notices.add(
            f"took {listing(tensor.name for tensor in moving)} for an InstanceNorm's, and dropped"
            " the level `group_norm` as Burn did after 0.13; if it is your own, pass --schema"
        )
        if not checkpoint.record:
            moved = {tensor.name: _one_level_up(tensor) for tensor in moving}
            return checkpoint.with_names(moved.get(name, each) for name, each in checkpoint.items())
    candidates = schemas or [checkpoint.schema or schema_of(checkpoint, limits)]
    tree = tree_of(checkpoint, limits)
    result = best_fit(candidates, tree, checkpoint, DEFAULT_FOR_RECORDS).require()
    plain = checkpoint.with_values(tensor.replace(kinds=()) for tensor in checkpoint.values())
    return with_kinds(_with_tree(plain, result.tree, checkpoint.schema), result.kinds)


def _one_level_up(tensor: TensorSnapshot) -> TensorSnapshot:
    steps = tensor.name.split(".")
    return tensor.replace(name=".".join(steps[:-2] + steps[-1:]), kinds=tensor.kinds[:-1])


def for_store(
    checkpoint: Checkpoint, target: Target, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    """Gives the names and the shapes that the stores of `target`'s release look for."""
    checkpoint = with_current_fields(checkpoint, limits, schemas)
    if checkpoint.kind != "model" or not target.release.has_burnpack:
        return checkpoint
    return with_store_names(checkpoint, target.release, schemas, limits)


def with_record_tree(
    checkpoint: Checkpoint, target: Target, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    """Gives the tree and the ids that `target` needs, neither of which depends on a cast."""
    checkpoint = with_record_names(without_rank_zero(with_ids(checkpoint)))
    if schemas or not (checkpoint.record and target.keeps_layout):
        checkpoint = _laid_out(checkpoint, target, schemas, limits)
    if not target.keeps_layout and target.release.ids_are_numbers:
        checkpoint = _with_numbered_ids(checkpoint)
    if lost := checkpoint.own_metadata.keys() - _STAMPS:
        checkpoint.notices.add(f"a record has no place for the metadata {listing(sorted(lost))}")
    return checkpoint


def with_envelope(checkpoint: Checkpoint, target: Target) -> Checkpoint:
    """Gives the envelope, and before 0.14 the element types that it declares."""
    envelope = envelope_for(checkpoint, target)
    if not target.release.dtype_names:
        checkpoint = _untyped(checkpoint, envelope, target)
    return replace(checkpoint, envelope=envelope)


def _laid_out(
    checkpoint: Checkpoint, target: Target, schemas: Sequence[Schema], limits: Limits
) -> Checkpoint:
    if schemas or checkpoint.schema:
        candidates, tree = schemas or [checkpoint.schema], tree_of(checkpoint, limits)
    else:
        candidates = [schema_of(checkpoint, limits, with_sizes=False)]
        tree = candidates[0].example
    result = best_fit(candidates, tree, checkpoint, target.release)
    if result.faults and not schemas:
        raise ConversionError(
            f"Burn {target.release} cannot hold this model",
            details=result.lines(),
            hint="Choose another release with --burn",
        )
    if result.require().undecided:
        raise SchemaError(
            "a record needs what neither the tensors nor the schema tell",
            details=result.undecided[:20],
            hint="Pass a record of the same model as --schema",
        )
    _notice_gaps(checkpoint, result, target)
    # Only bincode is written by types; an inferred schema would pin a second tree.
    schema = result.schema if target.format.module == "bincode" else None
    tree = result.tree
    del result, candidates
    return _with_tree(checkpoint, tree, schema)


def _notice_gaps(checkpoint: Checkpoint, result: Fit, target: Target) -> None:
    for text in result.assumed:
        checkpoint.notices.add(text)
    seen = result.schema.release
    if not result.schema.has_constants and target.format.module != "bincode":
        checkpoint.notices.add(
            "the record was made by nesting names on their dots, so it may lack constants that"
            " Burn needs; pass the model's Rust source as --schema to fill them in"
        )
    elif seen and seen.collapses_constants and not target.release.collapses_constants:
        checkpoint.notices.add(
            "if a module of your own has an array, tuple or Vec of constants, Burn"
            f" {target.release} needs their number, which 0.21 does not store; pass its Rust"
            " source as --schema"
        )


def _with_numbered_ids(checkpoint: Checkpoint) -> Checkpoint:
    """Burn would hash a UUID in its own way, and a model must agree with its optimizer."""
    assert checkpoint.record
    record = checkpoint.record
    if checkpoint.kind == "optimizer" and checkpoint.envelope and type(record.item) is dict:
        item = {id_text(id_value(owner)): state for owner, state in record.item.items()}
        checkpoint = replace(checkpoint, record=replace(record, item=item))
    return checkpoint.with_values(
        tensor.replace(stored_id=tensor.param_id) if type(tensor.stored_id) is str else tensor
        for tensor in checkpoint.values()
    )


def _untyped(checkpoint: Checkpoint, envelope: dict[str, str], target: Target) -> Checkpoint:
    """Before 0.14 a tensor does not name its type, so each must have the envelope's."""
    floats, integers = element_types(envelope)
    tensors = []
    for name, tensor in checkpoint.items():
        foreign_bf16 = tensor.dtype is DType.BF16 and (checkpoint.recast or not target.keeps_layout)
        if tensor.dtype is DType.QFLOAT:
            cause, hint = "has no quantized tensors", "Pass --dequantize"
        elif foreign_bf16:
            cause, hint = "has no recorder for bf16", "Pass --dtype f32"
        elif tensor.dtype in FLOATS and tensor.dtype is not floats:
            cause, hint = f"cannot mix {tensor.dtype} with {floats}", "Pass --dtype, without --keep"
        else:
            unchanged = target.keeps_layout and not checkpoint.recast
            if tensor.dtype.element == "int" and tensor.dtype is not integers and not unchanged:
                checkpoint.notices.tally(
                    f"Burn {target.release} stores every integer as {integers}: cast {{tensors}}",
                    name,
                )
                tensor = cast_tensor(tensor, integers, checkpoint.notices)
            tensors.append(tensor)
            continue
        raise ConversionError(
            f"Burn {target.release} {cause}", tensor=name, hint=f"{hint}, or choose a later --burn"
        )
    return checkpoint.with_values(tensors)
