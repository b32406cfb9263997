"""Checks on norms: their order within a transformer layer, and scales that are stored less 1."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ...checkpoint.types import Builtin, Schema, Struct
from ...core.folding import globs_covering
from ...core.messages import Message, Use
from ...core.names import join_path, parent_of
from ...core.questions import NORM_OFFSET, NORM_ORDER
from ...modules.families import AFFINE_OFFSET, SCALE_OFFSET, UNSURE
from ...modules.kinds import NORM_ORDERS, NORMS, PARAM
from ...modules.tree import Branch
from ...modules.vocabulary import names_norm, read_name
from ...schema.builtins import structs_holding
from ...schema.settings import NORM_FIRST, setting_at
from ...transforms.operations import ADD_NOTHING, ADD_ONE
from ..align import has_tensors
from ..config import normalises_first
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
_UNLISTED = (
    "burnstore does not know the family {}, and some families store the scale of a norm minus"
    " 1. Add the 1 if PyTorch's code does, and accept the scales if it does not"
)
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
    is_like_gemma = not view.clues.families.listed and any(
        ".pre_feedforward_layernorm." in name for name in view.checkpoint
    )
    is_unlisted = "model_type" in view.config and not view.clues.families.listed
    unlisted: list[Pair] = []
    doubted: dict[bool, list[Pair]] = {}
    for index, pair in enumerate(port.pairs):
        if not _is_open_scale(pair, view):
            continue
        module = view.module_holding(pair.sources[0])
        offset = UNSURE if is_like_gemma and "bias" not in module.leaves else _offset(module, view)
        if offset == "0" and is_unlisted and _is_burns_norm(pair, schema):
            unlisted.append(pair)
        if offset == "0":
            continue
        if step := _step_for(pair, port.proposer, offset == "1", schema):
            port.pairs[index] = pair.with_step(step)
        else:
            doubted.setdefault(offset == "1", []).append(pair)
    for is_certain, pairs in doubted.items():
        by_kind = is_certain and not schema and port.proposer is Proposer.EQUAL_NAMES
        options = _kinds_to_state(pairs, view) if by_kind else ()
        text = _LESS_ONE if is_certain else _PERHAPS_LESS_ONE
        port.doubts.append(Doubt(NORM_OFFSET, text, options=options, choices=_offsets(pairs)))
    is_answered = port.proposer is Proposer.PLAN_FILE or NORM_OFFSET in view.evidence.accept
    if unlisted and not is_answered:
        text = _UNLISTED.format(repr(view.config["model_type"]))
        agreement, choices = Use(accept=NORM_OFFSET), _offsets(unlisted)
        port.doubts.append(Doubt(NORM_OFFSET, text, options=(agreement,), choices=choices))


def _offsets(scales: list[Pair]) -> tuple[tuple[Pair, ...], ...]:
    return tuple(tuple(pair.with_step(step) for pair in scales) for step in (ADD_ONE, ADD_NOTHING))


def _is_burns_norm(pair: Pair, schema: Schema | None) -> bool:
    holders = structs_holding(schema, pair.name) if schema else []
    return bool(holders) and holders[-1] in _BURNS_NORMS


def _offset(norm: Branch, view: ModelView) -> str:
    """Returns what the PyTorch model adds to a norm's scale: "0", "1" or `UNSURE`."""
    convention = AFFINE_OFFSET if "bias" in norm.leaves else SCALE_OFFSET
    for family in view.clues.families.listed:
        if family.has(convention):
            # A tower's family speaks only for that tower, and paths do not name families.
            if family.name != view.config.get("model_type") and _OTHER_TOWER.search(norm.path):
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
    module = view.module_holding(pair.sources[0])
    if module.rank("weight") != 1 or module.leaves.keys() - {"weight", "bias"}:
        return False
    if not pair.sources[0].endswith("weight") or any(s.startswith("add ") for s in pair.steps):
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
