"""`--match`: pairing a checkpoint's modules with a schema's, where their names differ.

It goes by general rules, and where a second pairing is as good it asks rather than guesses.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from ...checkpoint import Checkpoint
from ...checkpoint.types import Schema
from ...core.errors import listing
from ...core.names import fold_layers, glob_matcher
from ...modules.rules import CONV1D
from ...schema.builtins import unknown_type
from ...schema.mismatch import several_roots
from ...schema.settings import NORM_FIRST, setting_at
from ..config import is_tied, normalises_first, stores_norms_less_one
from ..evidence import Evidence
from ..port import NO_PLACE, Entry, Port, Question
from .likeness import compare
from .nodes import BIAS, WEIGHT, Form
from .outcomes import Gap, Link, Outcome
from .pairs import EntryMaker
from .roles import HEAD, TOKENS
from .solver import Solver
from .sources import Source, SourceTree, view_of
from .targets import Target, TargetTree

_NORM_ORDER = (
    "Burn's transformer layer uses its norms in another order if it normalises first, and {}:"
    " pass --norm-first or --no-norm-first"
)
_STRAY = "no field of its layer takes {}: add the field, or leave it out with --exclude or `drop`"


class _Trial:
    """The checkpoint, laid into one candidate root."""

    def __init__(
        self, schema: Schema, sources: SourceTree, evidence: Evidence, shown: bool | None
    ) -> None:
        """`shown` is whether the source's layers normalise first."""
        self.schema, self._sources, self._evidence, self._shown = schema, sources, evidence, shown
        self.open_orders: dict[str, str] = {}
        may_lack = glob_matcher(evidence.allow_missing)
        self.targets = TargetTree(schema, may_lack, self._is_first)

    @cached_property
    def outcome(self) -> Outcome:
        return Outcome().add(Solver().solve(self.targets.root, self._sources.root))

    @cached_property
    def room(self) -> int:
        """The most that it could take, which is cheap to tell."""
        root = self.targets.root
        ranks = {unit.rank for unit in root.sample}
        takes_any = None in ranks or any(unit.is_bare for unit in root.sample)
        units = self._sources.root.units()
        fitting = sum(len(u.cells) for u in units if u.rank in ranks or (takes_any and u.is_bare))
        # A joined layer takes three, as does a fused one that stays whole.
        is_open = any(each.make_item for each in root.walk())
        return fitting if is_open else min(fitting, 3 * len(root.sample))

    def _is_first(self, path: str) -> bool:
        if self._evidence.norm_first is not None:
            return self._evidence.norm_first
        told = setting_at(self.schema, NORM_FIRST, path, None)
        if told is None and self._shown is None:
            self.open_orders[path] = _NORM_ORDER.format("nothing tells whether this one does")
        elif None not in (told, self._shown) and told != self._shown:
            self.open_orders[path] = _NORM_ORDER.format("the two models disagree on that")
        return bool(self._shown if told is None else told)


def _add_tied_head(sources: SourceTree, evidence: Evidence) -> None:
    """Offers the table of tokens as the head that a tied model's file leaves out."""
    units = list(sources.root.units())
    tables = [each for each in units if each.role == TOKENS and each.rank == 2 and each.branch]
    if len(tables) > 1:
        tables = [each for each in tables if "dec" in each.all_words]
    if len(tables) != 1 or not is_tied(evidence.config):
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


def _widths_amiss(links: Sequence[Link]) -> list[Question]:
    """A feed-forward's way back must take what its way out gives."""
    widths: dict[str, dict[str, int]] = {}
    for target, source, *_ in links:
        if target.role in ("up", "gate", "down") and source.rank == 2 and target.parent:
            axis = (target.role == "down") != (source.kind == CONV1D)
            widths.setdefault(target.parent.path, {})[target.role] = source.shape[axis]
    return [
        Question("the widths of the matrices that its names suggest do not chain", path)
        for path, each in widths.items()
        if "down" in each and not set(each.values()) <= {each["down"], 2 * each["down"]}
    ]


def _candidates(target: Target, unused: Sequence[Source]) -> tuple[tuple[Link, ...], ...]:
    """What a part that may stay empty could have taken."""
    pairs = ((unit, source) for unit in target.sample for source in unused)
    found = (Link(*pair, "") for pair in pairs if compare(*pair, (1, 1)))
    return tuple((link,) for link, _ in zip(found, range(4), strict=False))


def _is_excused(target: Target, may_lack: Callable[[str], bool]) -> bool:
    names = (unit.fields.get(WEIGHT, unit.path) for unit in target.sample)
    return may_lack(target.path) or all(map(may_lack, names))


def _question(gap: Gap, maker: EntryMaker, has_tokens: bool) -> Question:
    target = gap.target
    choices: list[tuple[Entry, ...]] = []
    for links in gap.choices:
        choices.append(tuple(entry for link in links for entry in maker.readings(link)[0][0]))
    steps = ("*" if step.isdigit() else step for step in target.path.split("."))
    is_whole = target.path in target.fields.values()
    option = f"--allow-missing '{'.'.join(steps)}{'' if is_whole else '.*'}'"
    if gap.cause:
        text = gap.cause
    elif choices:
        text = f"nothing shows that it is one of these; if it is none, pass {option}"
    else:
        what = target.kind or target.type_name or ("Vec" if target.form is Form.LIST else "tensor")
        text = f"nothing in the checkpoint fits this {what}; if the model makes it, pass {option}"
    if target.role == HEAD and has_tokens and not gap.cause:
        text = f"if this head is tied to the token table, give it that in a plan. Else {text}"
    return Question(text, target.path, tuple(choices))


def _best(trials: list[_Trial]) -> _Trial:
    """The root that takes most. Another that takes as much, otherwise, leaves it to the user."""
    most, tried = 0, []
    for trial in sorted(trials, key=lambda each: -each.room):
        if trial.room >= most:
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


def match_modules(
    checkpoint: Checkpoint, schemas: Sequence[Schema], evidence: Evidence
) -> tuple[Port, Schema]:
    """The port into the candidate root that suits best, with whatever stays open."""
    root, rules = evidence.modules_of(checkpoint)
    clues = evidence.clues(checkpoint, root, from_torch=True)
    sources = SourceTree(root, clues, evidence.config)
    _add_tied_head(sources, evidence)
    shown = normalises_first(checkpoint, evidence.config)
    trial = _best([_Trial(schema, sources, evidence, shown) for schema in schemas])
    outcome, port = trial.outcome, Port()
    if trial.targets.unknown and not outcome.is_clean:
        raise unknown_type(trial.targets.unknown[0])
    _with_head_bias(outcome)
    _doubt_tying(outcome)
    maker = EntryMaker(
        trial.schema, clues, rules, stores_norms_less_one(checkpoint, evidence.config)
    )
    unproven = {link for link in outcome.links if link.is_weak or link.target.role_is_guessed}
    if unproven and not evidence.strict:
        names = listing(fold_layers(link.target.path for link in outcome.links if link in unproven))
        checkpoint.notices.add(f"only order or elimination paired {names}; --strict refuses that")
    for link in outcome.links:
        if isinstance(made := maker.entries(link), Question):
            port.questions.append(made)
        elif evidence.strict and link in unproven:
            text = "no name or shape proves this pair, and --strict was given"
            port.questions.append(Question(text, link.target.path, (tuple(made),)))
        else:
            port.entries += made
    unused, strays = (
        [unit for unit in units if not set(unit.names) <= sources.buffers.keys()]
        for units in (outcome.unused, outcome.strays)
    )
    gaps = [
        Gap(each, found) for each in outcome.empty if (found := _candidates(each, unused + strays))
    ]
    has_tokens = any(link.source.role == TOKENS for link in outcome.links)
    may_lack = glob_matcher(evidence.allow_missing)
    gaps = [gap for gap in gaps if not _is_excused(gap.target, may_lack)]
    port.questions += (_question(gap, maker, has_tokens) for gap in outcome.gaps + gaps)
    port.questions += _widths_amiss(outcome.links)
    paths = {each.path for link in outcome.links for each in link.target.lineage}
    port.questions += (Question(t, path) for path, t in trial.open_orders.items() if path in paths)
    if not outcome.links and not port.questions:
        port.questions.append(Question("nothing in the checkpoint fits this model"))
    used = {name for link in outcome.links for name in link.source.names}
    strays += (unit for unit in unused if not used.isdisjoint(unit.names))
    # A crate that lacks a BatchNorm may have folded it into the convolution before it.
    holders = {link.source.parent for link in outcome.links}
    strays += (unit for unit in unused if unit.kind == "BatchNorm" and unit.parent in holders)
    if strays and not outcome.gaps:
        names = listing(fold_layers(each.path for each in strays))
        port.questions.append(Question(_STRAY.format(names)))
    offered = {n for each in port.questions for one in each.choices for e in one for n in e.sources}
    undecided = used | offered | {name for unit in strays for name in unit.names}
    port.dropped = {
        name: sources.buffers.get(name, NO_PLACE) for name in checkpoint if name not in undecided
    }
    return port, trial.schema
