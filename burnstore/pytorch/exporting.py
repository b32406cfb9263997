"""The plans that take a checkpoint from one layout to the other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.types import Schema
from ..core.errors import ConversionError
from ..core.names import parent_of
from ..modules.clues import Clues
from ..modules.rules import NORM, NORM_ORDERS
from ..schema.infer import schema_of
from ..schema.mismatch import compare_tensors
from ..schema.settings import NORM_FIRST, setting_at
from ..transforms.plan import Move, Plan, Term, apply_plan, plan_names
from ..transforms.store_names import plan_record_names
from .align import Site, align, usual_sites
from .by_name import is_unusual, order_norms, pair_for_burn
from .by_structure import order_in_history, pair_for_torch
from .evidence import Evidence, require_names
from .live import TorchSchema
from .orientation import require_orientation
from .pairs import Pairing, by_torch_name, into_torch


def declared_kinds(checkpoint: Checkpoint, evidence: Evidence) -> dict[str, str]:
    """What `--kind` says with no change of layout, for `--half` and for the metadata."""
    root, rules = evidence.modules_of(checkpoint)
    findings = ((branch.path, rules.of(branch)) for branch in root.walk())
    return {path: finding.kind for path, finding in findings if finding and finding.kind}


def plan_import(
    checkpoint: Checkpoint, schemas: Sequence[Schema], evidence: Evidence, exact: bool = True
) -> tuple[Plan, Sequence[Schema]]:
    """The plan from PyTorch's layout to Burn's, and the candidate root that it was made for.

    A schema that is not `exact` only guides: the tensors may be more or fewer than it has.
    """
    pairing, schemas = pair_import(checkpoint, schemas, evidence, exact)
    return plan_pairs(pairing), schemas


def pair_import(
    checkpoint: Checkpoint,
    schemas: Sequence[Schema],
    evidence: Evidence,
    exact: bool = True,
    unwrap: bool = False,
) -> tuple[Pairing, Sequence[Schema]]:
    """Pairs tensors by their names. `unwrap` drops wrappers' prefixes although no schema asks."""
    require_orientation(checkpoint, Orientation.PYTORCH, "--from-pytorch")
    schema = None
    if schemas and isinstance(model := schemas[0], TorchSchema):
        checkpoint = checkpoint.with_kinds(model.state.module_kinds)
    root, rules = evidence.modules_of(checkpoint)
    if schemas and not isinstance(schemas[0], TorchSchema):
        sites, schema = align(root, schemas, rules)
    else:
        sites = list(usual_sites(root, rules, unwrap=unwrap))
        if sites[0].branch.prefix:
            checkpoint.notices.add(f"dropped the wrapper's prefix `{sites[0].branch.prefix}`")
    clues = evidence.clues(checkpoint, root, from_torch=True)
    pairing = pair_for_burn(sites, clues, rules, schema, exact)

    def is_first(site: Site) -> bool:
        ours = NORM_ORDERS.get(checkpoint.module_kinds.get(site.branch.path, ""))
        theirs = setting_at(schema, NORM_FIRST, site.prefix[:-1], None)
        return evidence.normalises_first(site.branch.path, [ours, theirs], pairing)

    order_norms(pairing, sites, is_first)
    pairing.settle(root, checkpoint.notices, evidence.dry_run, evidence.strict)
    places = {name: place for place, name in enumerate(checkpoint)}
    pairing.pairs.sort(key=lambda pair: (places[pair.torch.name], pair.torch.part))
    return pairing, [schema] if schema else schemas


def plan_pairs(pairing: Pairing) -> Plan:
    return Plan(
        [pair.into_burn() for pair in pairing.pairs],
        reasons=pairing.lines(),
        orientation=Orientation.BURN,
        kinds=pairing.kinds,
        history={pair.burn: pair.torch for pair in pairing.pairs if is_unusual(pair)},
    )


def _plan_of(pairing: Pairing, checkpoint: Checkpoint, others: Iterable[Move] = ()) -> Plan:
    places = {name: place for place, name in enumerate(checkpoint)}
    pairing.pairs.sort(key=lambda pair: places[pair.burn])
    moves = [into_torch(name, group) for name, group in by_torch_name(pairing.pairs).items()]
    # By PyTorch's paths, so that the way back needs no clues.
    kinds = {
        parent_of(pair.torch.name): kind
        for pair in pairing.pairs
        if (kind := pair.finding.kind)
        and kind != NORM
        and pair.torch.name.split(".")[-1] == "weight"
    }
    return Plan([*moves, *others], None, pairing.lines(), Orientation.PYTORCH, kinds)


def to_pytorch(
    checkpoint: Checkpoint, schema: Schema | None, evidence: Evidence, fuse: bool
) -> Checkpoint:
    """The tensors in PyTorch's layout. `schema` is the Burn model's, or the PyTorch model's."""
    require_orientation(checkpoint, Orientation.BURN, "--to-pytorch")
    if checkpoint.kind == "optimizer":
        raise ConversionError(
            "optimizer state is keyed by parameter id, so nothing shows its layout",
            hint="Drop --to-pytorch",
        )
    is_port = any(entry.recipe for entry in (checkpoint.history or {}).values())
    if is_port and (fuse or isinstance(schema, TorchSchema)):
        result = _undo_port(checkpoint, evidence)
        if not isinstance(schema, TorchSchema):
            return result
    elif not isinstance(schema, TorchSchema):
        if is_port:
            checkpoint.notices.add(
                "these keep the names and the order of rows that their plan gave them; --fuse"
                " undoes the plan"
            )
        checkpoint = apply_plan(plan_record_names(checkpoint), checkpoint)
        pairing = pair_for_torch(checkpoint, schema, evidence, fuse)
        return apply_plan(_plan_of(pairing, checkpoint), checkpoint)
    else:
        result = for_torch_model(checkpoint, schema, evidence)
    mismatch = compare_tensors(result, schema.state)
    mismatch.missing = [
        n for n in mismatch.missing if not (evidence.left_out or n in schema.buffers)
    ]
    mismatch.require_none(schema.origin, "Check the model, or use --exclude")
    return result


def _undo_port(checkpoint: Checkpoint, evidence: Evidence) -> Checkpoint:
    """A tensor that its plan did not make goes the usual way."""
    from .undoing import undoing_moves

    moves, undone = undoing_moves(checkpoint)
    rest = apply_plan(
        plan_names(checkpoint, {n: n for n in checkpoint if n not in undone}), checkpoint
    )
    pairing = pair_for_torch(rest, None, evidence, fuse=True)
    return apply_plan(_plan_of(pairing, rest, moves), checkpoint)


def for_torch_model(checkpoint: Checkpoint, model: TorchSchema, evidence: Evidence) -> Checkpoint:
    """The tensors as that PyTorch model has them, by taking the way from it to this file backwards.

    What the model has no place for stays, under a name that is not the model's.
    """
    require_names(checkpoint)
    checkpoint = apply_plan(plan_record_names(checkpoint), checkpoint)
    state = replace(model.state, notices=checkpoint.notices)
    root, rules = evidence.modules_of(state)
    source = schema_of(checkpoint, evidence.limits)
    sites, _ = align(root, [source], rules)
    paired = pair_for_burn(sites, Clues(root, True, {}), rules, source)
    pairing = replace(paired, from_torch=False, dropped={}, custom=[])

    def is_first(site: Site) -> bool:
        if (imported := order_in_history(checkpoint.history, site.prefix)) is not None:
            return imported
        told = NORM_ORDERS.get(state.module_kinds.get(site.branch.path, ""))
        return evidence.normalises_first(site.branch.path, [told], pairing)

    order_norms(pairing, sites, is_first)
    pairing.settle(root, checkpoint.notices, evidence.dry_run, evidence.strict)
    placed = {site.prefix + name for site in sites for name in (site.fields or {}).values()}
    groups, found = by_torch_name(pairing.pairs).values(), placed & checkpoint.keys()
    pairing.pairs = [p for group in groups if {p.burn for p in group} <= found for p in group]
    used = {pair.burn for pair in pairing.pairs}
    others = (
        Move(f"{n} (Burn's)" if n in state else n, (Term(n),)) for n in checkpoint if n not in used
    )
    return apply_plan(_plan_of(pairing, checkpoint, others), checkpoint)
