"""Checks on norms: their order within a transformer layer, and scales that are stored less 1."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ...checkpoint.types import Builtin, Schema, Struct
from ...core.folding import globs_covering
from ...core.messages import Message, Use
from ...core.names import join_path, parent_of
from ...core.questions import NORM_OFFSET, NORM_ORDER
from ...modules.families import AFFINE_OFFSET, SCALE_OFFSET, UNSURE, family_of, name_in
from ...modules.kinds import NORM_ORDERS, NORMS, PARAM
from ...modules.tree import Branch
from ...modules.vocabulary import names_norm, read_name
from ...schema.builtins import structs_holding
from ...schema.settings import NORM_FIRST, setting_at
from ...transforms.operations import ADD_NOTHING, ADD_ONE
from ..align import has_tensors
from ..config import normalises_first, offsets_by_keys, offsets_by_likeness
from ..evidence import Evidence, ModelView
from ..fused import layer_names
from ..port import BY_PLAN, Doubt, Pair, Port, Proposer

_ORDER = "Burn uses the norms of a transformer layer in another order if it normalises first"
_LESS_ONE = (
    "this model stores each norm's scale minus 1, and nothing shows whether your Rust code"
    " adds the 1 back. Burn's own norms do not"
)
_PERHAPS_LESS_ONE = (
    "models like this store the scales of some norms minus 1, and nothing shows whether these need"
    " the 1 added"
)
_SUSPECTED = (
    "this model has signs of storing the scale of a norm minus 1, as Gemma does. Add the 1 if"
    " PyTorch's code does, and accept the scales if it does not"
)
_UNLISTED = (
    "burnstore does not know the family {}, and some families store the scale of a norm minus"
    " 1. Add the 1 if PyTorch's code does, and accept the scales if it does not"
)
_WHY_ASKED = {"1": _LESS_ONE, UNSURE: _PERHAPS_LESS_ONE, "0": _SUSPECTED}
_BURNS_NORMS = (Builtin("RmsNorm"), Builtin("LayerNorm"))
_OTHER_TOWER = re.compile(r"(?i)vis(ion|ual)|image|audio|speech|projector")


def decide_norm_order(
    layer: str, told: Iterable[bool | None], evidence: Evidence
) -> tuple[bool, Doubt | None]:
    """Decides whether a transformer layer normalises first. `told` is what each model says."""
    known = {answer for answer in told if answer is not None}
    if evidence.norm_first is None:
        if len(known) == 1:
            return known.pop(), None
        cause = (
            "the two models disagree on that" if known else "nothing shows whether this one does"
        )
        options = (Use(norm_first=True), Use(norm_first=False))
        return False, Doubt(NORM_ORDER, f"{_ORDER}, and {cause}", layer, options)
    if known == {not evidence.norm_first} and NORM_ORDER not in evidence.accept:
        text = Message(
            "{}, and the model says that this one does{}, which contradicts {norm_first}",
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
    scales = {at: pair for at, pair in enumerate(port.pairs) if _is_open_scale(pair, view)}
    if not scales:
        return
    is_accepted = NORM_OFFSET in view.evidence.accept
    suspected = set() if is_accepted else _suspected_offsets(scales.values(), view, schema)
    is_answered = is_accepted or port.proposer is Proposer.PLAN_FILE
    unlisted = None if is_answered or _knows_family(view) else name_in(view.config)
    doubted: dict[str, list[Pair]] = {}
    for index, pair in scales.items():
        module = view.module_holding(pair.sources[0])
        offset = _offset(module, view)
        if offset == "0" and _convention_for(module) not in suspected:
            if unlisted and _is_burns_norm(pair, schema):
                doubted.setdefault(_UNLISTED.format(repr(unlisted)), []).append(pair)
        elif step := _step_for(pair, port.proposer, offset == "1", schema):
            port.pairs[index] = pair.with_step(step)
        else:
            doubted.setdefault(_WHY_ASKED[offset], []).append(pair)
    for text, pairs in doubted.items():
        options: tuple[Use, ...] = ()
        if text not in (_LESS_ONE, _PERHAPS_LESS_ONE):  # the table has nothing against them
            options = (Use(accept=NORM_OFFSET),)
        elif text == _LESS_ONE and not schema and port.proposer is Proposer.EQUAL_NAMES:
            options = _kinds_to_state(pairs, view)
        port.doubts.append(Doubt(NORM_OFFSET, text, options=options, choices=_offsets(pairs)))


def _knows_family(view: ModelView) -> bool:
    """Whether the table lists the model, or a tower that is not for sight or sound."""
    towers = (each.name for each in view.clues.families.listed)
    return bool(family_of(view.config)) or not all(map(_OTHER_TOWER.search, towers))


def _suspected_offsets(scales: Iterable[Pair], view: ModelView, schema: Schema | None) -> set[str]:
    """Returns the sorts of norm that may be stored less 1, although the table does not say so."""
    found = offsets_by_keys(view.config)
    if _knows_family(view):
        return found
    holders = (each for pair in scales if schema for each in structs_holding(schema, pair.name))
    structs = sorted({each.name or "" for each in holders})
    return found | offsets_by_likeness(view.config, view.checkpoint, structs)


def _offsets(scales: list[Pair]) -> tuple[tuple[Pair, ...], ...]:
    return tuple(tuple(pair.with_step(step) for pair in scales) for step in (ADD_ONE, ADD_NOTHING))


def _is_burns_norm(pair: Pair, schema: Schema | None) -> bool:
    holders = structs_holding(schema, pair.name) if schema else []
    return bool(holders) and holders[-1] in _BURNS_NORMS


def _convention_for(norm: Branch) -> str:
    return AFFINE_OFFSET if "bias" in norm.leaves else SCALE_OFFSET


def _offset(norm: Branch, view: ModelView) -> str:
    """Returns what the PyTorch model adds to a norm's scale: "0", "1" or `UNSURE`."""
    convention = _convention_for(norm)
    for family in view.clues.families.listed:
        if family.has(convention):
            # A tower's family speaks only for that tower, and paths do not name families.
            if family is not family_of(view.config) and _OTHER_TOWER.search(norm.path):
                return UNSURE
            return family.look_up(convention, norm.path) or UNSURE
    return "0"


def _kinds_to_state(scales: list[Pair], view: ModelView) -> tuple[Use, Use]:
    """Returns the rules that make these norms Burn's own, and those that leave them alone."""
    paths = {parent_of(pair.sources[0]) for pair in scales}
    others = (each.path for each in view.root.walk() if each.leaves and each.path not in paths)
    globs = globs_covering(sorted(paths), others)
    own = [
        (glob, "LayerNorm" if "bias" in view.root.at(first).leaves else "RmsNorm")
        for glob, (first, *_) in globs.items()
    ]
    return Use(kind=own), Use(kind=[(glob, PARAM) for glob in globs])


def _is_open_scale(pair: Pair, view: ModelView) -> bool:
    """Whether this is the scale of a norm, and the user has not said what to add to it."""
    if not pair.sources[0].endswith("weight") or any(s.startswith("add ") for s in pair.steps):
        return False
    module = view.module_holding(pair.sources[0])
    if module.rank("weight") != 1 or module.leaves.keys() - {"weight", "bias"}:
        return False
    return pair.kind in NORMS or (not pair.finding.stated and names_norm(module))


def _step_for(
    pair: Pair, proposer: Proposer, is_certain: bool, schema: Schema | None
) -> str | None:
    """Returns the step that a scale needs, or None if that must be asked."""
    # The author of a plan's line may have left the step out on purpose.
    if proposer is Proposer.PLAN_FILE or (pair.reason == BY_PLAN and pair.finding.stated):
        return None
    if pair.finding.stated:
        return ADD_ONE if is_certain else None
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
    return ADD_ONE if is_certain and owner in _BURNS_NORMS and not adding else None


def _only_wraps(holder: Struct | Builtin) -> bool:
    """Whether a struct holds one layer and is named as a norm, as `GemmaNorm { inner }` is."""
    if not isinstance(holder, Struct) or "norm" not in read_name(holder.name or "").words:
        return False
    return sum(has_tensors(layout, always=False) for _, layout in holder.fields) == 1
