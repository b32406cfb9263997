"""The questions that a match leaves open."""

from collections.abc import Callable, Iterator, Sequence

from ...core.folding import glob_for_any_layer
from ...core.messages import Use
from ...core.names import glob_matcher
from ...modules.kinds import CONV1D
from ..conventions import Conventions, is_tied
from ..evidence import ModelView
from ..port import BY_PLAN, PARAMETRIZED, Doubt
from .likeness import compare, suits
from .nodes import WEIGHT, Form
from .outcomes import Gap, Link, Outcome
from .pairs import PairMaker
from .roles import HEAD
from .sources import SourceNode, SourceTree
from .targets import TargetNode

PAIR = "pair"
_FUSED = (
    "burnstore does not know how this model orders the rows of this fused layer. Its parts"
    " may follow one another, in either order, or be interleaved head by head"
)
_BY_HEAD = ("query_key_value", "wqkv")
"""Names under which most models keep the q, k and v of each head together."""


def _widths_amiss(links: Sequence[Link]) -> list[Doubt]:
    """A feed-forward's way back must take what its way out gives."""
    widths: dict[str, dict[str, int]] = {}
    for target, source, *_ in links:
        if target.role in ("up", "gate", "down") and source.rank == 2 and target.parent:
            axis = (target.role == "down") != (source.kind == CONV1D)
            widths.setdefault(target.parent.path, {})[target.role] = source.shape[axis]
    return [
        Doubt(
            PAIR,
            "paired by their names, this feed-forward's matrices disagree on its hidden size",
            path,
        )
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


def _doubt_about(gap: Gap, maker: PairMaker, notes: tuple[str, ...]) -> Doubt:
    target = gap.target
    choices = tuple(
        tuple(pair for link in links for pair in maker.pairs(link)) for links in gap.choices
    )
    if gap.cause:
        return Doubt(PAIR, gap.cause, target.path, choices=choices)
    if choices:
        text = "nothing shows whether it is one of these, or whether your model computes it"
    else:
        what = target.kind or target.type_name or ("Vec" if target.form is Form.LIST else "tensor")
        text = (
            f"nothing in the checkpoint fits this {what}, which is right if your model computes it"
        )
    return Doubt(PAIR, text, target.path, (_excuse(target),), choices, notes)


def _excuse(target: TargetNode) -> Use:
    is_tensor = target.path in target.fields.values()
    return Use(allow_missing=glob_for_any_layer(target.path) + ("" if is_tensor else ".*"))


def _doubt_tying(target: TargetNode, table: SourceNode, maker: PairMaker, view: ModelView) -> Doubt:
    """Asks about a head that the checkpoint lacks, where nothing says that it is tied."""
    if is_tied(view.config) is False:
        text = "the checkpoint has no head, and by its config.json the token table is not one"
        return Doubt(PAIR, text, target.path, (_excuse(target),))
    text = "the checkpoint has no head, and nothing shows whether the token table serves as one"
    copy = maker.pairs(Link(target, table, "the head is tied to the token table"))
    return Doubt("tied-head", text, target.path, (_excuse(target),), (copy,))


def _doubt_layouts(links: Sequence[Link], maker: PairMaker) -> Iterator[Doubt]:
    """Asks about each fused layer that is split, unless its family's layout is known."""
    parts_of: dict[str, list[Link]] = {}
    for link in links:
        if link.source.layouts:
            parts_of.setdefault(link.source.path, []).append(link)
    for path, parts in parts_of.items():
        choices = tuple(
            tuple(
                pair
                for link, way in zip(parts, ways, strict=True)
                for pair in maker.pairs(link._replace(source=way))
            )
            for ways in zip(*(link.source.layouts for link in parts), strict=True)
        )
        yield Doubt("fused-rows", _FUSED, path, choices=choices)


def _doubt_fused(link: Link, maker: PairMaker, view: ModelView) -> Doubt | None:
    """Asks about a fused layer that goes whole into a field whose name suggests other rows."""
    target, source = link.target, link.source
    parts = tuple((target.role or "").split())
    if len(parts) < 2 or source.rank != 2 or target.name == source.name or link.reason == BY_PLAN:
        return None
    shape = source.shape[::-1] if source.kind == CONV1D else source.shape
    conventions = Conventions(view.config, source.path)
    known = None if source.is_view else conventions.fused_layout(parts, *shape)
    is_plain = (known.parts, known.groups) == (parts, 1) if known else source.name not in _BY_HEAD
    if is_plain == (target.name not in _BY_HEAD):
        return None
    whole = maker.pairs(link)
    choices = [whole]
    for layout in [known] if known else conventions.usual_layouts(parts, *shape):
        if layout.sorting and layout.parts == parts and source.kind != CONV1D:
            step = f"interleave {layout.runs}" if is_plain else layout.sorting[0]
            choices.append(tuple(pair.with_step(step) for pair in whole))
    text = "the two models may order the rows of this fused layer differently"
    return Doubt("fused-rows", text, target.path, choices=tuple(choices))


def _notes_on(gap: Gap, unused: Sequence[SourceNode], view: ModelView) -> tuple[str, ...]:
    """Says where the checkpoint may keep a weight that it does not have under its own name."""
    notes = []
    for unit in unused:
        name = unit.names[0]
        if PARAMETRIZED.search(name) and gap.target.name in name.split("."):
            notes.append(f"PyTorch computes a weight from {name}: remove that before saving")
    alias = gap.target.fields.get(WEIGHT, "")
    if (stored := view.checkpoint.flat_metadata.get(alias)) in view.checkpoint:
        notes.append(f'the file stores {alias} only once, so add "{alias}" = "{stored}" to a plan')
    return tuple(notes[:2])


def _doubt_rest_of_fused(outcome: Outcome) -> Iterator[Doubt]:
    """A part of a tensor cannot be listed as dropped, so it is asked about."""
    used = {name for link in outcome.links for name in link.source.names}
    for unit in (*outcome.unused, *outcome.strays):
        if not used.isdisjoint(unit.names):
            text = "only some of its rows have a field: add the others, or split it in a plan"
            yield Doubt(PAIR, text, unit.path)


def _doubt_gaps(
    outcome: Outcome, sources: SourceTree, view: ModelView, maker: PairMaker
) -> Iterator[Doubt]:
    buffers = sources.buffers.keys()
    unused = [each for each in (*outcome.unused, *outcome.strays) if not set(each.names) <= buffers]
    may_lack, gaps = glob_matcher(view.evidence.allow_missing), list(outcome.gaps)
    for target in outcome.empty:
        if not _is_excused(target, may_lack) and (found := _candidates(target, unused)):
            gaps.append(Gap(target, found))
    table = sources.tied_head() if gaps else None
    computed = [unit for unit in unused if PARAMETRIZED.search(unit.names[0])]
    for gap in gaps:
        notes = _notes_on(gap, computed, view)
        is_head = gap.target.role == HEAD and not (gap.choices or gap.cause or notes)
        if table and is_head and suits(gap.target, table):
            yield _doubt_tying(gap.target, table, maker, view)
        else:
            yield _doubt_about(gap, maker, notes)


def doubt_outcome(
    outcome: Outcome, sources: SourceTree, view: ModelView, maker: PairMaker
) -> Iterator[Doubt]:
    """Yields a doubt for each field without a pair, and for each convention that is not known."""
    yield from _doubt_gaps(outcome, sources, view, maker)
    yield from _doubt_layouts(outcome.links, maker)
    yield from filter(None, (_doubt_fused(link, maker, view) for link in outcome.links))
    yield from _widths_amiss(outcome.links)
    if not outcome.gaps:
        yield from _doubt_rest_of_fused(outcome)
