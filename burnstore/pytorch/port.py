"""A port: how each of Burn's tensors is made from PyTorch's, and what is still in doubt."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation
from ..checkpoint.recipes import TRANSPOSE, Recipe
from ..checkpoint.snapshot import TensorSnapshot
from ..core.frozen import frozen_with_slots
from ..core.messages import Message, Use
from ..core.names import parent_of
from ..modules.kinds import NORM, PARAM, Finding, burn_kind, torch_fields
from ..modules.vocabulary import hints_at_table
from ..transforms.operations import ADD_NOTHING, move_of
from ..transforms.plan import Plan
from .fused import kinds_of_parts

NO_PLACE = "the schema has no place for it"
BY_PLAN = "the plan says so"
OWN_STRUCT = Finding(PARAM, "the schema has it in a struct of your own")
NO_KIND = Finding(None, "")

PARAMETRIZED = re.compile(r"(^|\.)(weight_orig|weight\.original)$")
"""Finds the name of a tensor from which a parametrization computes the real weight."""

# PyTorch's two spellings of a weight norm's gain and direction.
WEIGHT_NORMS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


@frozen_with_slots
class Pair:
    """One of Burn's tensors, and the PyTorch tensors that it is made from."""

    name: str
    sources: tuple[str, ...]
    steps: tuple[str, ...] = ()
    """The operations of a plan, without the transposition that the module's kind implies."""
    finding: Finding = NO_KIND
    """The kind of the module that holds the tensor."""
    reason: str = ""
    """Why these tensors were paired, where their names differ."""
    is_guess: bool = False
    """Whether only order or elimination paired them."""

    @property
    def kind(self) -> str | None:
        return self.finding.kind

    @property
    def all_steps(self) -> tuple[str, ...]:
        is_linear_weight = self.kind == "Linear" and self.name.rpartition(".")[2] == "weight"
        return (*self.steps, TRANSPOSE) if is_linear_weight else self.steps

    def with_step(self, step: str) -> "Pair":
        return replace(self, steps=(*self.steps, step))

    def with_kind(self, kind: str) -> "Pair":
        """Returns the pair as it is if the user states that its module is of this kind."""
        stated = Finding(kind, self.finding.reason, stated=True)
        is_bare_matrix = self.name.rpartition(".")[2] not in ("weight", "bias")
        if kind == "Linear" and is_bare_matrix:
            return replace(self.with_step(TRANSPOSE), finding=replace(stated, kind=None))
        return replace(self, finding=stated)

    def recipe(self, source: Mapping[str, TensorSnapshot], fused: bool = False) -> Recipe:
        shapes = tuple((name, source[name].shape) for name in self.sources)
        return Recipe(shapes, tuple(step for step in self.all_steps if step != ADD_NOTHING), fused)


@dataclass(frozen=True)
class Doubt:
    """Something about a port that only the model's author can say. It becomes a `Question`."""

    name: str
    text: str
    subject: str | None = None
    """The Burn module that it concerns. Doubts that differ only in its layer are asked once."""
    options: tuple[Use, ...] = ()
    """The answers that are options."""
    choices: tuple[tuple[Pair, ...], ...] = ()
    """The answers that are lines of a plan, each as the pairs that it would make."""
    details: tuple[str, ...] = ()


class Proposer(Enum):
    EQUAL_NAMES = auto()
    MATCHING = auto()
    PLAN_FILE = auto()


@dataclass
class Port:
    proposer: Proposer
    pairs: list[Pair] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """PyTorch's name of each tensor that is left out, and the reason."""
    doubts: list[Doubt] = field(default_factory=list)
    unordered_layers: dict[str, str] = field(default_factory=dict)
    """The path and kind of each of Burn's transformer layers whose norms were paired by number."""

    def fused_kinds(self) -> dict[str, str]:
        """Returns the kinds of the Burn modules that PyTorch's fused ones were taken apart into."""
        return kinds_of_parts({pair.name: pair.sources[0] for pair in self.pairs})

    def plan(self, source: Checkpoint, reasons: Sequence[str] = ()) -> Plan:
        """Returns the plan that carries the port out. It does not depend on who proposed."""
        places = {name: place for place, name in enumerate(source)}
        pairs = sorted(self.pairs, key=lambda pair: (places[pair.sources[0]], _first_row(pair)))
        fused = self.fused_kinds()
        kinds, history = dict(fused), {}
        for pair in pairs:
            if kind := burn_kind(pair.kind):
                kinds[parent_of(pair.name)] = kind
            is_fused = bool(fused) and _lies_within(pair.name, fused)
            if is_fused or not _is_implied_by_kind(pair, source):
                history[pair.name] = pair.recipe(source, is_fused)
        return Plan(
            [move_of(pair.name, pair.sources, pair.all_steps) for pair in pairs],
            reasons=list(reasons),
            orientation=Orientation.BURN,
            kinds=kinds,
            history=history,
        )


def _first_row(pair: Pair) -> int:
    for step in pair.steps:
        if step.startswith("split "):
            return int(step.split()[1])
    return 0


def _lies_within(name: str, modules: Container[str]) -> bool:
    while name:
        if (name := parent_of(name)) in modules:
            return True
    return False


def _is_implied_by_kind(pair: Pair, source: Checkpoint) -> bool:
    """Whether an export can work out the recipe from the module's kind, so that none is stored."""
    torch_path, _, torch_field = pair.sources[0].rpartition(".")
    path, _, own_field = pair.name.rpartition(".")
    if torch_path != path or pair.sources[1:] or not source[pair.sources[0]].shape:
        return False
    if pair.steps.count(ADD_NOTHING) < len(pair.steps):
        return False
    kind = pair.kind
    if kind == "Embedding" and not hints_at_table(path):  # a record would not show that
        return False
    if kind != "Linear" and burn_kind(kind) in (None, "Linear"):
        # No kind is stored for it, or not this one, so an export would judge it by its name.
        return own_field == torch_field and own_field not in ("weight", "gamma", "beta", "alpha")
    return torch_fields(kind).get(own_field, own_field) == torch_field


def describe_recipe(name: str, recipe: Recipe, finding: Finding, from_torch: bool) -> str:
    """Says in a line of a dry run what becomes of one tensor, and why."""
    torch_name = " + ".join(source for source, _ in recipe.sources)
    plain = recipe.plain_form()
    if plain and plain.parts > 1:
        torch_name += f" (part {plain.part + 1} of {plain.parts})"
    old, new = (torch_name, name) if from_torch else (name, torch_name)
    if not plain and recipe.steps:
        action = ", ".join(recipe.steps) + ("" if from_torch else " undone")
    elif plain and plain.transposed:
        action = "transposed"
    else:
        action = "kept" if old == new else "renamed"
    kind = {None: "undecided" if finding.choices else PARAM, NORM: "a norm"}.get(
        finding.kind, finding.kind
    )
    names = old if old == new else f"{old} -> {new}"
    return Message("{}: {}, {} ({})", names, kind, action, finding.reason)
