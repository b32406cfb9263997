"""Checks on norms: their order within a transformer layer, and scales that are stored less 1."""

from collections.abc import Iterable
from dataclasses import replace

from ...checkpoint.types import Builtin, Schema, Struct
from ...core.folding import globs_covering
from ...core.messages import Message, Use
from ...core.names import join_path, parent_of
from ...core.questions import NORM_ORDER
from ...modules.kinds import NORM_ORDERS, NORMS, PARAM
from ...modules.vocabulary import names_norm, read_name
from ...schema.builtins import structs_holding
from ...schema.settings import NORM_FIRST, setting_at
from ...transforms.operations import ADD_NOTHING, ADD_ONE
from ..align import has_tensors
from ..config import EVERY_NORM, normalises_first, stores_norms_less_one
from ..evidence import Evidence, ModelView
from ..fused import layer_names
from ..port import Doubt, Pair, Port, Proposer

_ORDER = "Burn uses the norms of a transformer layer in another order if it normalises first"
_LESS_ONE = (
    "this model stores the scale of a norm less 1, and nothing shows whether the Rust code adds"
    " the 1, which Burn's RmsNorm does not"
)


def decide_norm_order(
    layer: str, told: Iterable[bool | None], evidence: Evidence
) -> tuple[bool, Doubt | None]:
    """Decides whether a transformer layer normalises first. `told` is what each model says."""
    known = {answer for answer in told if answer is not None}
    if evidence.norm_first is None:
        if len(known) == 1:
            return known.pop(), None
        cause = (
            "the two models disagree on that" if known else "nothing tells whether this one does"
        )
        options = (Use(norm_first=True), Use(norm_first=False))
        return False, Doubt(NORM_ORDER, f"{_ORDER}, and {cause}", layer, options)
    if known == {not evidence.norm_first} and NORM_ORDER not in evidence.accept:
        text = Message(
            "{}, and the model says that this one does{}, against {norm_first}",
            _ORDER,
            " not" if evidence.norm_first else "",
            norm_first=evidence.norm_first,
        )
        options = (Use(norm_first=not evidence.norm_first), Use(accept=NORM_ORDER))
        return evidence.norm_first, Doubt(NORM_ORDER, text, layer, options)
    return evidence.norm_first, None


def check_norm_order(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Moves the norms of each transformer layer that normalises first to where Burn uses them."""
    norms_of: dict[str, list[Pair]] = {}
    for pair in port.pairs:
        layer, _, module = parent_of(pair.name).rpartition(".")
        if layer in port.unordered_layers and module.startswith("norm_"):
            norms_of.setdefault(layer, []).append(pair)
    moved: dict[str, str] = {}
    for layer, norms in norms_of.items():
        sources = [pair.sources[0] for pair in norms]
        by_class = NORM_ORDERS.get(view.module_holding(parent_of(sources[0])).kind or "")
        in_source = normalises_first(sources, view.config) if by_class is None else by_class
        in_schema = setting_at(schema, NORM_FIRST, layer, None)
        is_first, doubt = decide_norm_order(layer, (in_source, in_schema), view.evidence)
        if doubt:
            port.doubts.append(doubt)
        elif is_first:
            usual, first = (
                layer_names(port.unordered_layers[layer], each) for each in (False, True)
            )
            moved |= {
                join_path(layer, usual[name]): join_path(layer, first[name]) for name in usual
            }
    for index, pair in enumerate(port.pairs):
        path, _, own_field = pair.name.rpartition(".")
        if path in moved:
            port.pairs[index] = replace(pair, name=f"{moved[path]}.{own_field}")


def check_norm_offsets(port: Port, view: ModelView, schema: Schema | None) -> None:
    """Adds 1 to each scale that is stored less 1, unless the Rust code adds it."""
    extent = stores_norms_less_one(view.checkpoint, view.config)
    if not extent:
        return
    doubted = []
    for index, pair in enumerate(port.pairs):
        if not _is_open_scale(pair, view):
            continue
        step = _step_for(pair, port.proposer, extent == EVERY_NORM, schema)
        if step:
            port.pairs[index] = pair.with_step(step)
        else:
            doubted.append(pair)
    if not doubted:
        return
    options: tuple[Use, ...] = ()
    if extent == EVERY_NORM and not schema and port.proposer is Proposer.EQUAL_NAMES:
        paths = {parent_of(pair.sources[0]) for pair in doubted}
        others = (each.path for each in view.root.walk() if each.leaves and each.path not in paths)
        globs = list(globs_covering(sorted(paths), others))
        options = tuple(Use(kind=[(glob, kind) for glob in globs]) for kind in ("RmsNorm", PARAM))
    steps = (ADD_ONE, ADD_NOTHING)
    choices = tuple(tuple(pair.with_step(step) for pair in doubted) for step in steps)
    port.doubts.append(Doubt("norm-offset", _LESS_ONE, options=options, choices=choices))


def _is_open_scale(pair: Pair, view: ModelView) -> bool:
    """Whether this is the only tensor of a norm, and the user has not said what to add to it."""
    module = view.module_holding(pair.sources[0])
    if list(module.leaves) != ["weight"] or module.rank("weight") != 1:
        return False
    if any(step.startswith("add ") for step in pair.steps):
        return False
    return pair.kind in NORMS or (not pair.finding.stated and names_norm(module))


def _step_for(
    pair: Pair, proposer: Proposer, is_every_norm: bool, schema: Schema | None
) -> str | None:
    """Returns the step that a scale needs, or None if that must be asked."""
    if proposer is Proposer.PLAN_FILE:  # whose author may have left the step out on purpose
        return None
    if pair.finding.stated:
        return ADD_ONE if is_every_norm else None
    if schema is None:
        return None
    holders, adding = structs_holding(schema, pair.name), schema.usage.adding_one
    if not holders:
        return None
    owner = holders[-1]
    if len(holders) > 2 and _only_wraps(holders[-2]):
        owner = holders[-2]
    if owner.name in adding:
        return ADD_NOTHING
    return ADD_ONE if is_every_norm and owner == Builtin("RmsNorm") and not adding else None


def _only_wraps(holder: Struct | Builtin) -> bool:
    """Whether a struct holds one layer and is named as a norm, as `GemmaNorm { inner }` is."""
    if not isinstance(holder, Struct) or "norm" not in read_name(holder.name or "").words:
        return False
    return sum(has_tensors(layout, always=False) for _, layout in holder.fields) == 1
