"""The proposer behind `--match`, which pairs a checkpoint's modules with fields of other names.

It is a heuristic, so its port is only a proposal. A second pairing that is as good is a doubt.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from ...checkpoint.facts import Format
from ...checkpoint.types import Schema
from ...core.errors import ConversionError
from ...core.messages import Message
from ...core.names import glob_matcher
from ...schema.builtins import unknown_type
from ...schema.mismatch import several_roots
from ..conventions import is_tied
from ..evidence import ModelView
from ..fused import LAYERS
from ..plan_file.reading import Settled
from ..port import BY_PLAN, NO_PLACE, Doubt, Port, Proposer
from .doubts import PAIR, doubt_outcome
from .likeness import as_pointwise, compare, squeezed, suits
from .nodes import BIAS, WEIGHT, Form
from .outcomes import Gap, Link, Outcome
from .pairs import PairMaker
from .roles import HEAD
from .settled import Remainder, set_aside
from .solver import Solver
from .sources import SourceNode, SourceTree
from .targets import TargetNode, TargetTree, TooManyFields


class _Trial:
    """The checkpoint, laid into one candidate root."""

    def __init__(
        self, schema: Schema, sources: SourceTree, view: ModelView, settled: Settled | None
    ) -> None:
        self.schema, self.sources = schema, sources
        may_lack = glob_matcher(view.evidence.allow_missing)
        self.targets = TargetTree(schema, may_lack, len(view.checkpoint))
        self._solver = Solver(keeps_order=view.checkpoint.origin.format is Format.PT)
        self._rest = set_aside(settled, self.targets, sources) if settled else Remainder([], [])

    @cached_property
    def outcome(self) -> Outcome:
        outcome, roots = Outcome(), (self.targets.root, self.sources.root)
        for target, source in self._rest.blocks:
            found = self._solver.solve(target, source)
            if target.form is Form.UNIT and found.gaps and (told := _as_told(target, source)):
                found = Outcome([told])
            outcome.add(found)
            if target.form is Form.UNIT and found.links:
                outcome.links[-1] = found.links[-1]._replace(reason=BY_PLAN, is_weak=False)
        outcome.add(self._solver.solve(*roots))
        for gap in [each for each in outcome.gaps if not (each.choices or each.cause)]:
            if link := _copy_for(gap.target, self._rest.used):
                outcome.gaps.remove(gap)
                outcome.links.append(link)
        return outcome

    @cached_property
    def most_placeable(self) -> int:
        """An upper bound on the layers that fit this root, which is cheap to compute."""
        root = self.targets.root
        if self._rest.blocks:
            return len(self.outcome.links) * 3
        ranks = {unit.rank for unit in root.sample}
        takes_any = None in ranks or any(unit.is_bare for unit in root.sample)
        units = self.sources.root.units()
        fitting = sum(len(u.cells) for u in units if u.rank in ranks or (takes_any and u.is_bare))
        # A joined layer takes three, as does a fused one that stays whole.
        is_open = any(each.make_item for each in root.walk())
        return fitting if is_open else min(fitting, 3 * len(root.sample))


def _as_told(target: TargetNode, source: SourceNode) -> Link | None:
    """Links two layers that a plan pairs, whatever their names and roles say."""
    is_possible = source.form is Form.UNIT and (
        suits(target, source) or as_pointwise(target, source)
    )
    return Link(target, source, BY_PLAN) if is_possible else None


def _copy_for(target: TargetNode, used: Sequence[SourceNode]) -> Link | None:
    """Returns the best link to a layer that the plan uses already, if its name speaks for it."""
    found = [(likeness, each) for each in used if (likeness := compare(target, each, (1, 1)))]
    top = max((likeness.score for likeness, _ in found), default=0)
    best = [
        Link(target, each, why.reason) for why, each in found if why.is_named and why.score == top
    ]
    return best[0] if len(best) == 1 and target.form is Form.UNIT else None


def _read_sources(view: ModelView) -> SourceTree:
    sources = SourceTree(view.root, view.clues, view.config)
    if is_tied(view.config) and (head := sources.tied_head()):
        sources.root.views.append(head)
    return sources


def _trials(view: ModelView, schemas: Sequence[Schema], settled: Settled | None) -> list[_Trial]:
    """Passes over the roots that are far too large, or that lack what the plan fills."""
    sources, trials, errors = _read_sources(view), [], []
    for schema in schemas:
        try:
            trials.append(
                _Trial(schema, _read_sources(view) if settled else sources, view, settled)
            )
        except (TooManyFields, ConversionError) as error:
            errors.append(error)
    if not trials:
        raise errors[0]
    return trials


def _with_head_bias(outcome: Outcome) -> None:
    """A head of tokens often keeps its bias beside it, where Burn's Linear has it inside."""
    for at, link in enumerate(outcome.links):
        head = link.source
        if head.role != HEAD or head.rank != 2:
            continue
        reason = link.reason if head.cells else "config.json ties the head to the token table"
        biases = [
            each
            for each in outcome.unused
            if BIAS in each.words and each.is_bare and squeezed(each.shape, 1) == head.shape[:1]
        ]
        lacks_bias = BIAS in link.target.fields and BIAS not in head.pieces
        if lacks_bias and len(biases) > 1:
            cause = f"its bias could be {' or '.join(e.path for e in biases)}: exclude all but one"
            outcome.gaps.append(Gap(link.target, cause=cause))
        elif lacks_bias and biases:
            outcome.unused.remove(biases[0])
            bias = biases[0].pieces[WEIGHT]
            if len(bias.shape) > 1:
                bias = bias._replace(steps=(f"reshape {head.shape[0]}",))
            head = replace(head, pieces=head.pieces | {BIAS: bias})
        outcome.links[at] = link._replace(source=head, reason=reason)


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


def propose_by_matching(
    view: ModelView, schemas: Sequence[Schema], settled: Settled | None = None
) -> tuple[Port, Schema]:
    """Returns the port into the candidate root that suits best, with whatever stays open.

    What a plan has `settled` stays as it is.
    """
    trial = _best(_trials(view, schemas, settled))
    outcome, fixed = trial.outcome, settled.port if settled else Port(Proposer.PLAN_FILE)
    if trial.targets.unknown and not outcome.is_clean:
        raise unknown_type(trial.targets.unknown[0])
    _with_head_bias(outcome)

    port, maker = Port(Proposer.MATCHING, list(fixed.pairs)), PairMaker(trial.schema, view)
    made = {pair.name for pair in fixed.pairs}
    for link in outcome.links:
        pairs = tuple(pair for pair in maker.pairs(link) if pair.name not in made)
        if view.evidence.strict and any(pair.is_guess for pair in pairs):
            text = Message("no name or shape proves this pair, and {strict} was given", strict=True)
            port.doubts.append(Doubt(PAIR, text, link.target.path, choices=(pairs,)))
        else:
            port.pairs += pairs
        layers = (node for node in link.target.lineage if node.kind in LAYERS)
        if link.reason != BY_PLAN:
            port.unordered_layers |= {node.path: str(node.kind) for node in layers}
    port.doubts += doubt_outcome(outcome, trial.sources, view, maker)
    if not (port.pairs or port.doubts):
        port.doubts.append(Doubt(PAIR, "nothing in the checkpoint fits this model"))

    offered = (pair for doubt in port.doubts for pairs in doubt.choices for pair in pairs)
    spoken_for = {name for pair in chain(port.pairs, offered) for name in pair.sources}
    reasons = trial.sources.buffers | fixed.dropped
    port.dropped = {
        name: reasons.get(name, NO_PLACE) for name in view.checkpoint if name not in spoken_for
    }
    return port, trial.schema
