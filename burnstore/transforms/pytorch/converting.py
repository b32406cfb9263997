"""The transforms themselves: a checkpoint in one layout to a checkpoint in the other."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.checkpoint import ORIGINS_KEY, Checkpoint
from ...core.errors import ConversionError, SchemaError, listing
from ...core.limits import Limits
from ...core.notices import Notices
from ...core.snapshot import TensorSnapshot
from ...schema.inference import schema_of
from ...schema.kinds import module_kinds, with_kinds
from ...schema.types import Schema
from ..paths import with_record_names
from .aligning import align, usual_sites
from .clues import Clues
from .exporting import kinds_for_torch, plan_export
from .importing import COLUMNS, is_unusual, plan_import
from .kinds import PARAM, Rules
from .live import TorchSchema
from .moves import (
    Plan,
    by_torch_name,
    decode_origins,
    encode_origins,
    into_burn,
    into_torch,
)
from .tree import Branch, grow

_LEFTOVERS = (
    (
        re.compile(r"(^|\.)(weight_(g|v|orig)|weight\.original[0-9]?)$"),
        "PyTorch computes a weight from these, which were kept as they are; remove the"
        " parametrization before saving to get the weight itself: {tensors}",
    ),
    (
        re.compile(r"(^|\.)state\.[0-9]+\.(exp_avg|momentum_buffer|square_avg)$"),
        "this file holds optimizer state too; pass --key to take the model alone: {tensors}",
    ),
)


@dataclass(frozen=True)
class Evidence:
    """What there is to go by, beside a checkpoint and its schema."""

    rules: Sequence[tuple[str, object]] = ()
    left_out: Sequence[TensorSnapshot] = ()
    """Tensors of the same file that were not selected."""
    config: Mapping[str, Any] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    dry_run: bool = False

    def clues(self, checkpoint: Checkpoint, root: Branch, from_torch: bool) -> Clues:
        if self.left_out:
            root = grow([*self.left_out, *checkpoint.values()], self.limits)
        return Clues(root, from_torch, self.config)


def in_torch_layout(checkpoint: Checkpoint) -> bool:
    """Whether the file says so. A safetensors file need not say either."""
    return checkpoint.metadata.get("format") == "pt"


def in_burn_layout(checkpoint: Checkpoint) -> bool:
    """Whether the file says so, or is one that only a Burn model or a conversion to one gives."""
    labelled = checkpoint.format == "bpk" and any(tensor.kind for tensor in checkpoint.values())
    marked = labelled or bool(checkpoint.envelope) or ORIGINS_KEY in checkpoint.metadata
    return marked and not in_torch_layout(checkpoint)


def _require_names(checkpoint: Checkpoint) -> None:
    if checkpoint.positional:
        raise SchemaError(
            "a bincode record holds no names, and a layout goes by them",
            hint="Pass --schema with the model's Rust source, or with another checkpoint of it",
        )


def _prepared(checkpoint: Checkpoint, evidence: Evidence) -> tuple[Branch, Rules]:
    _require_names(checkpoint)
    root, rules = grow(checkpoint.values(), evidence.limits), Rules(evidence.rules)
    rules.check(root.walk(), checkpoint.notices)
    return root, rules


def with_declared_kinds(checkpoint: Checkpoint, evidence: Evidence) -> Checkpoint:
    """`--kind` with no change of layout: the kinds serve `--half` and go into the metadata."""
    root, rules = _prepared(checkpoint, evidence)
    verdicts = ((branch.path, rules.of(branch)) for branch in root.walk())
    return with_kinds(checkpoint, {path: v.kind for path, v in verdicts if v and v.kind})


def _result(
    source: Checkpoint, tensors: Iterable[TensorSnapshot], plan: Plan, marks: dict[str, str]
) -> Checkpoint:
    result = with_kinds(source.with_names(tensors), plan.kinds)
    kept = {k: v for k, v in result.own_metadata.items() if k not in ("format", ORIGINS_KEY)}
    return replace(result, metadata=kept | marks, decisions=(*source.decisions, *plan.lines()))


def _notice_leftovers(plan: Plan, notices: Notices) -> None:
    for move in plan.moves:
        if move.verdict == COLUMNS:
            notices.tally(
                "left as [out, in], as in the schema, which suits only a Linear with the column"
                " layout: {tensors}",
                move.torch.rpartition(".")[0],
            )
        for pattern, template in _LEFTOVERS if move.verdict.kind == PARAM else ():
            if pattern.search(move.torch):
                notices.tally(template, move.torch)


def from_pytorch(
    checkpoint: Checkpoint, schemas: Sequence[Schema], evidence: Evidence
) -> tuple[Checkpoint, Sequence[Schema]]:
    """Also narrows several candidate roots to the one that the result was made for."""
    if in_burn_layout(checkpoint):
        raise ConversionError("this is in Burn's layout already", hint="Drop --from-pytorch")
    live = schemas[0] if schemas and isinstance(schemas[0], TorchSchema) else None
    if live:
        checkpoint = with_kinds(checkpoint, module_kinds(live.state.values()))
    root, rules = _prepared(checkpoint, evidence)
    if schemas and not live:
        sites, schema = align(root, schemas, rules)
        schemas = [schema]
    else:
        sites, schema = list(usual_sites(root, rules)), None
    plan = plan_import(sites, evidence.clues(checkpoint, root, from_torch=True), rules, schema)
    plan.settle(root, checkpoint.notices, evidence.dry_run)
    _notice_leftovers(plan, checkpoint.notices)
    places = {name: place for place, name in enumerate(checkpoint)}
    plan.moves.sort(key=lambda move: (places[move.torch], move.part))
    origins = {ORIGINS_KEY: encode_origins(filter(is_unusual, plan.moves))}
    return _result(checkpoint, into_burn(plan.moves, checkpoint), plan, origins), schemas


def _exported(
    checkpoint: Checkpoint, plan: Plan, others: Iterable[TensorSnapshot] = ()
) -> Checkpoint:
    places = {name: place for place, name in enumerate(checkpoint)}
    plan.moves.sort(key=lambda move: places[move.burn])
    plan.kinds = kinds_for_torch(plan.moves)
    tensors = [*into_torch(plan.moves, checkpoint), *others]
    return _result(checkpoint, tensors, plan, {"format": "pt"})


def to_pytorch(
    checkpoint: Checkpoint, schema: Schema | None, evidence: Evidence, fuse: bool
) -> Checkpoint:
    """`schema` is the Burn model's, which `checkpoint` fits, or a torch module's."""
    if in_torch_layout(checkpoint):
        raise ConversionError("this is in PyTorch's layout already", hint="Drop --to-pytorch")
    if checkpoint.kind == "optimizer":
        raise ConversionError(
            "optimizer state is keyed by parameter id, so nothing shows its layout",
            hint="Drop --to-pytorch",
        )
    if isinstance(schema, TorchSchema):
        result, missing, unused = for_torch_module(checkpoint, schema, evidence)
        _require_fit(result, schema, missing if not evidence.left_out else [], unused)
        return result
    checkpoint = with_record_names(checkpoint)
    root, rules = _prepared(checkpoint, evidence)
    origins = decode_origins(checkpoint) if ORIGINS_KEY in checkpoint.metadata else None
    clues = evidence.clues(checkpoint, root, from_torch=False)
    plan = plan_export(root, clues, rules, fuse, schema, origins)
    plan.settle(root, checkpoint.notices, evidence.dry_run)
    return _exported(checkpoint, plan)


def for_torch_module(
    checkpoint: Checkpoint, schema: TorchSchema, evidence: Evidence
) -> tuple[Checkpoint, list[str], list[str]]:
    """Plans the way from the module to this file, and takes it backwards.

    Also returns the module's names that the file lacks, and the names of what is left over.
    """
    _require_names(checkpoint)
    checkpoint = with_record_names(checkpoint)
    state = replace(schema.state, notices=checkpoint.notices)
    root, rules = _prepared(state, evidence)
    source = schema_of(checkpoint, evidence.limits)
    sites, _ = align(root, [source], rules)
    plan = plan_import(sites, Clues(root, True, {}), rules, source)
    plan.from_torch, plan.dropped, plan.custom = False, {}, []
    plan.settle(root, checkpoint.notices, evidence.dry_run)
    placed = {site.prefix + name for site in sites for name in (site.fields or {}).values()}
    groups = by_torch_name(plan.moves)
    found = placed & checkpoint.keys()
    missing = {
        name: group for name, group in groups.items() if not {m.burn for m in group} <= found
    }
    plan.moves = [move for move in plan.moves if move.torch not in missing]
    used = {move.burn for move in plan.moves}
    # A leftover must not pass for the module's tensor of the same name.
    unused = [
        tensor.replace(name=f"{name} (Burn's)" if name in state else name, kinds=())
        for name, tensor in checkpoint.items()
        if name not in used
    ]
    return _exported(checkpoint, plan, unused), list(missing), [tensor.name for tensor in unused]


def _require_fit(
    result: Checkpoint, schema: TorchSchema, missing: list[str], unused: list[str]
) -> None:
    misshapen = [
        f"{name} is {list(tensor.shape)}, and the module has {list(wanted.shape)}"
        for name, tensor in result.items()
        if (wanted := schema.state.get(name)) and (wanted.shape or (1,)) != (tensor.shape or (1,))
    ]
    faults = {"missing": missing, "unused": unused, "misshapen": misshapen}
    if any(faults.values()):
        raise SchemaError(
            f"the tensors do not fit {schema.origin}",
            details=(f"{label}: {listing(names, 20)}" for label, names in faults.items() if names),
            hint="Check the module, or use --exclude",
        )
