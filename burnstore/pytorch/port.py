"""A port, tensor by tensor: what `--match` finds and what a plan file says."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Orientation, Recipe, TorchName
from ..checkpoint.snapshot import TensorSnapshot
from ..core.names import parent_of
from ..modules.rules import burn_kind
from ..transforms.operations import TRANSPOSE, move_of
from ..transforms.plan import Plan
from .pairs import Pairing

NO_PLACE = "the schema has no place for it"
# PyTorch's two spellings of a weight norm's gain and direction.
WEIGHT_NORMS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


@dataclass(frozen=True)
class Entry:
    """One tensor of the result. `steps` leave out the transposition that `kind` implies."""

    name: str
    sources: tuple[str, ...]
    steps: tuple[str, ...] = ()
    kind: str | None = None
    """That of the module that holds it, as `--kind` names it."""
    reason: str = ""

    @property
    def is_turned(self) -> bool:
        return self.kind == "Linear" and self.name.rpartition(".")[2] == "weight"

    @property
    def all_steps(self) -> tuple[str, ...]:
        return (*self.steps, *[TRANSPOSE] * self.is_turned)


@dataclass(frozen=True)
class Question:
    """What only the model's author can say. It is about the field or module `name`, if any."""

    text: str
    name: str | None = None
    choices: tuple[tuple[Entry, ...], ...] = ()
    """Each possible answer, as the entries that it would add."""


@dataclass
class Port:
    entries: list[Entry] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """PyTorch's name, and the reason."""
    questions: list[Question] = field(default_factory=list)

    def plan(self, source: Checkpoint, reasons: Sequence[str] = ()) -> Plan:
        return Plan(
            [move_of(each.name, each.sources, each.all_steps) for each in self.entries],
            reasons=list(reasons),
            orientation=Orientation.BURN,
            kinds={parent_of(e.name): kind for e in self.entries if (kind := burn_kind(e.kind))},
            history={each.name: _remembered(each, source) for each in self.entries},
        )


def _remembered(entry: Entry, source: Checkpoint) -> TorchName:
    recipe = Recipe(tuple((name, source[name].shape) for name in entry.sources), entry.all_steps)
    return TorchName(entry.sources[0], entry.is_turned, fused=True, recipe=recipe)


def split_step(rows: int, part: int, parts: int) -> tuple[str, ...]:
    return (f"split {rows // parts * part} {rows // parts * (part + 1)}",) * (parts > 1)


def port_of(pairing: Pairing, source: Mapping[str, TensorSnapshot]) -> Port:
    """An import by equal names, as a port."""

    def entries() -> Iterator[Entry]:
        for pair in pairing.pairs:
            torch, kind = pair.torch, pair.finding.kind
            steps = split_step(sum(source[torch.name].shape[:1]), torch.part, torch.parts)
            if torch.transposed and not pair.burn.endswith(".weight"):
                steps, kind = (*steps, TRANSPOSE), None
            yield Entry(pair.burn, (torch.name,), steps, kind, pair.finding.reason)

    return Port(list(entries()), dict(pairing.dropped))
