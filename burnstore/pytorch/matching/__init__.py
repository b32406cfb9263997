"""The proposer behind `--match`, which pairs a checkpoint's modules with fields of other names.

It is a heuristic, so its port is only a proposal. A second pairing that is as good is a doubt.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from ...checkpoint import Checkpoint
from ...checkpoint.types import Schema
from ...core.errors import listing
from ...core.folding import fold_layers, glob_for_any_layer, globs_covering
from ...core.messages import Message, Use
from ...core.names import glob_matcher
from ...modules.kinds import CONV1D
from ...schema.builtins import unknown_type
from ...schema.mismatch import several_roots
from ..config import Config, is_tied
from ..evidence import ModelView
from ..fused import LAYERS
from ..port import NO_PLACE, Doubt, Port, Proposer
from .likeness import compare
from .nodes import BIAS, WEIGHT, Form
from .outcomes import Gap, Link, Outcome
from .pairs import PairMaker
from .roles import HEAD, TOKENS
from .solver import Solver
from .sources import SourceNode, SourceTree, view_of
from .targets import TargetNode, TargetTree

_PAIR = "pair"


class _Trial:
    """The checkpoint, laid into one candidate root."""

    def __init__(
        self, schema: Schema, sources: SourceTree, may_lack: Callable[[str], bool]
    ) -> None:
        self.schema, self._sources = schema, sources
        self.targets = TargetTree(schema, may_lack)

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome().add(Solver().solve(self.targets.root, self._sources.root))

    @cached_property
    def most_placeable(self) -> int:
        """An upper bound on the layers that fit this root, which is cheap to compute."""
        root = self.targets.root
        ranks = {unit.rank for unit in root.sample}
        takes_any = None in ranks or any(unit.is_bare for unit in root.sample)
        units = self._sources.root.units()
        fitting = sum(len(u.cells) for u in units if u.rank in ranks or (takes_any and u.is_bare))
        # A joined layer takes three, as does a fused one that stays whole.
        is_open = any(each.make_item for each in root.walk())
        return fitting if is_open else min(fitting, 3 * len(root.sample))


def _add_tied_head(sources: SourceTree, config: Config) -> None:
    """Offers the table of tokens as the head that a tied model's file leaves out."""
    units = list(sources.root.units())
    tables = [each for each in units if each.role == TOKENS and each.rank == 2 and each.branch]
    if len(tables) > 1:
        tables = [each for each in tables if "dec" in each.all_words]
    if len(tables) != 1 or not is_tied(config):
        return
    [table] = tables
    if not any(e.rank == 2 and e.shape == table.shape and e.role == HEAD for e in units):
        head = view_of(table, sources.root, HEAD, table.pieces, frozenset())
        head.name = "lm_head"
        sources.root.views.append(head)


def _with_head_bias(outcome: Outcome) -> None:
    """A head of tokens often keeps its bias beside it, where Burn's Linear has it inside."""
    for at, link in enumerate(outcome.links):
        head = link.source
        if head.role != HEAD or head.rank != 2:
            continue
        reason = link.reason if head.cells else "config.json ties the head to the token table"
        biases = [e for e in outcome.unused if e.name == BIAS and e.shape == head.shape[:1]]
        lacks_bias = BIAS in link.target.fields and BIAS not in head.pieces
        if lacks_bias and len(biases) > 1:
            cause = f"its bias could be {' or '.join(e.path for e in biases)}: exclude all but one"
            outcome.gaps.append(Gap(link.target, cause=cause))
        elif lacks_bias and biases:
            outcome.unused.remove(biases[0])
            head = replace(head, pieces=head.pieces | {BIAS: biases[0].pieces[WEIGHT]})
        outcome.links[at] = link._replace(source=head, reason=reason)


def _doubt_tying(outcome: Outcome) -> None:
    """A tied copy stands only if the checkpoint's own head has no matrix left over."""
    rivals = [each for each in outcome.unused if each.rank == 2 and "head" in each.all_words]
    for link in [each for each in outcome.links if rivals and not each.source.cells]:
        outcome.links.remove(link)
        choices = (link, *(link._replace(source=each) for each in rivals))
        cause = "it could be the tied table of tokens, or a layer of the checkpoint's head"
        outcome.gaps.append(Gap(link.target, tuple((each,) for each in choices), cause))


def _widths_amiss(links: Sequence[Link]) -> list[Doubt]:
    """A feed-forward's way back must take what its way out gives."""
    widths: dict[str, dict[str, int]] = {}
    for target, source, *_ in links:
        if target.role in ("up", "gate", "down") and source.rank == 2 and target.parent:
            axis = (target.role == "down") != (source.kind == CONV1D)
            widths.setdefault(target.parent.path, {})[target.role] = source.shape[axis]
    return [
        Doubt(_PAIR, "the widths of the matrices that its names suggest do not chain", path)
        for path, each in widths.items()
        if "down" in each and not set(each.values()) <= {each["down"], 2 * each["down"]}
    ]


def _candidates(target: TargetNode, unused: Sequence[SourceNode]) -> tuple[tuple[Link, ...], ...]:
    """Returns a few links by which a part that stayed empty could have been filled."""
    pairs = ((unit, source) for unit in target.sample for source in unused)
    found = (Link(*pair, "") for pair in pairs if compare(*pair, (1, 1)))
    return tuple((link,) for link, _ in zip(found, range(4), strict=False))


def _is_excused(target: TargetNode, may_lack: Callable[[str], bool]) -> bool:
    names = (unit.fields.get(WEIGHT, unit.path) for unit in target.sample)
    return may_lack(target.path) or all(map(may_lack, names))


def _best(trials: list[_Trial]) -> _Trial:
    """Chooses the root that takes most. If another takes as much, differently, it asks."""
    most, tried = 0, []
    for trial in sorted(trials, key=lambda each: -each.most_placeable):
        if trial.most_placeable >= most:
            most = max(most, trial.outcome.merit[1])
            tried.append(trial)
    trials = sorted(tried, key=trials.index)
    best = max(
        trials,
        key=lambda each: (
            each.outcome.merit[1],
            each.outcome.merit[0],
            not each.schema.fallback,
            each.outcome.merit[2],
        ),
    )
    rivals = [
        each
        for each in trials
        if each.outcome.merit[:2] == best.outcome.merit[:2] and not each.outcome.gaps
        if each.schema.fallback == best.schema.fallback and each.outcome.links
    ]
    if any(each.outcome.meaning != best.outcome.meaning for each in rivals):
        raise several_roots(each.schema for each in rivals)
    return best


def _doubt_about(gap: Gap, maker: PairMaker, has_tokens: bool) -> Doubt:
    target = gap.target
    choices = tuple(
        tuple(pair for link in links for pair in maker.pairs(link)) for links in gap.choices
    )
    if gap.cause:
        return Doubt(_PAIR, gap.cause, target.path, choices=choices)
    if choices:
        text = "nothing shows that it is one of these, or that the model makes it"
    else:
        what = target.kind or target.type_name or ("Vec" if target.form is Form.LIST else "tensor")
        text = f"nothing in the checkpoint fits this {what}, which is right if the model makes it"
    if target.role == HEAD and has_tokens:
        text = f"if this head is tied to the token table, give it that in a plan. Else {text}"
    is_tensor = target.path in target.fields.values()
    pattern = glob_for_any_layer(target.path) + ("" if is_tensor else ".*")
    return Doubt(_PAIR, text, target.path, (Use(allow_missing=pattern),), choices)


def _doubt_strays(strays: Sequence[SourceNode], checkpoint: Checkpoint) -> Doubt:
    names = dict.fromkeys(name for unit in strays for name in unit.names)
    globs = globs_covering(names, (name for name in checkpoint if name not in names))
    paths = listing(fold_layers(unit.path for unit in strays))
    text = f"no field of its layer takes {paths}: add the field, or leave it out"
    return Doubt(_PAIR, text, options=(Use(exclude=list(globs)),))


def _strays_of(outcome: Outcome, unused: list[SourceNode]) -> list[SourceNode]:
    """Returns the unused layers whose loss would change what the used ones compute."""
    used = {name for link in outcome.links for name in link.source.names}
    holders = {link.source.parent for link in outcome.links}
    # A crate that lacks a BatchNorm may have folded it into the convolution before it.
    return [
        unit
        for unit in unused
        if not used.isdisjoint(unit.names) or (unit.kind == "BatchNorm" and unit.parent in holders)
    ]


def propose_by_matching(view: ModelView, schemas: Sequence[Schema]) -> tuple[Port, Schema]:
    """Returns the port into the candidate root that suits best, with whatever stays open."""
    sources = SourceTree(view.root, view.clues, view.config)
    _add_tied_head(sources, view.config)
    may_lack = glob_matcher(view.evidence.allow_missing)
    trial = _best([_Trial(schema, sources, may_lack) for schema in schemas])
    outcome, port = trial.outcome, Port(Proposer.MATCHING)
    if trial.targets.unknown and not outcome.is_clean:
        raise unknown_type(trial.targets.unknown[0])
    _with_head_bias(outcome)
    _doubt_tying(outcome)

    maker = PairMaker(trial.schema, view)
    for link in outcome.links:
        pairs = maker.pairs(link)
        if view.evidence.strict and pairs[0].is_guess:
            text = Message("no name or shape proves this pair, and {strict} was given", strict=True)
            port.doubts.append(Doubt(_PAIR, text, link.target.path, choices=(pairs,)))
        else:
            port.pairs += pairs
        layers = (node for node in link.target.lineage if node.kind in LAYERS)
        port.unordered_layers |= {node.path: str(node.kind) for node in layers}

    unused, strays = (
        [unit for unit in units if not set(unit.names) <= sources.buffers.keys()]
        for units in (outcome.unused, outcome.strays)
    )
    gaps = list(outcome.gaps)
    for target in outcome.empty:
        if not _is_excused(target, may_lack) and (found := _candidates(target, unused + strays)):
            gaps.append(Gap(target, found))
    has_tokens = any(link.source.role == TOKENS for link in outcome.links)
    port.doubts += (_doubt_about(gap, maker, has_tokens) for gap in gaps)
    port.doubts += _widths_amiss(outcome.links)
    if not outcome.links and not port.doubts:
        port.doubts.append(Doubt(_PAIR, "nothing in the checkpoint fits this model"))
    strays += _strays_of(outcome, unused)
    if strays and not outcome.gaps:
        port.doubts.append(_doubt_strays(strays, view.checkpoint))

    offered = (pair for doubt in port.doubts for pairs in doubt.choices for pair in pairs)
    spoken_for = {name for pair in chain(port.pairs, offered) for name in pair.sources}
    spoken_for.update(name for unit in strays for name in unit.names)
    port.dropped = {
        name: sources.buffers.get(name, NO_PLACE)
        for name in view.checkpoint
        if name not in spoken_for
    }
    return port, trial.schema
