"""All that a passage through the pipeline goes by, apart from its source."""

from collections.abc import Set
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

from ..checkpoint.types import Schema
from ..core.dtypes import Precision
from ..core.frozen import frozen
from ..core.limits import Limits
from ..core.notices import Listener
from ..locations import locate
from ..locations.base import Address, Location
from ..streams.rerun import Visitor
from ..streams.sources import Progress
from ..streams.workers import usable_threads
from .options import Options

if TYPE_CHECKING:
    from ..pytorch.peft import LoraSettings
    from ..pytorch.plan_file.reading import PlanFile
    from .crates import NearbyCrates


@frozen
class Policy:
    """What a front decides on its user's behalf."""

    in_batch: bool = False
    """Whether one set of options serves many files, while every core is busy with one.

    Some options must then go unused, and those for a model leave training state alone.
    """
    upgrades: bool = False
    """Whether each of Burn's own files is to load as it did, and all else is to come along."""
    crates: "NearbyCrates | None" = None
    """Where a record that lacks names finds them, if it is to look beyond the user's schema."""
    part: str | None = None
    """The part of a combined record to take, where a batch writes each to a file of its own."""
    schema_reaches_state: bool = False
    """Whether the schema describes whatever the record holds, rather than a model."""
    schema_must_fit: bool = True
    """False where the schema only helps to read, and the front then fits the tensors itself."""
    checked_names: Set[str] | None = None
    """The tensors whose shapes and types the front checks. A source of just these needs no fit."""
    may_change_layout: bool = False
    """Whether the front, or its user, may import the checkpoint after the steps have run."""
    shows_no_values: bool = False
    """Whether only names and shapes are shown, so that no convention for values is in question."""
    irrelevant_questions: tuple[str, ...] = ()
    """The names of questions whose answers would not change what the front shows."""
    answered_lines: tuple[str, ...] = ()
    """The answers that a check is trying, as far as they are lines of a plan."""
    dequantizes: bool = False
    """Whether quantized tensors become floats although the user did not ask."""
    reads_in_order: bool = False
    """Whether each tensor is read at most once, in order, so that gzip needs no spool."""
    visitor: Visitor | None = None
    """Shown the tensors of a large `.mpk.gz` in the one pass that indexes it."""
    precision: Precision | None = None
    """A recorder's element types, which come before every other change."""
    listener: Listener | None = None
    """Hears the notices when a door closes. Without one, they stay for a report."""


@frozen
class AdapterFiles:
    """A PEFT adapter. Its tensors may be large, so they are opened with each source."""

    weights: Address
    settings: "LoraSettings"


@frozen
class Job:
    """The user's options, the front's policy, and the inputs that all sources of a run share."""

    options: Options = field(default_factory=Options)
    policy: Policy = field(default_factory=Policy)
    schemas: tuple[Schema, ...] = ()
    """The candidate roots of the schema: one, or several from Rust source."""
    plan: "PlanFile | None" = None
    progress: Progress | None = None
    adapter: AdapterFiles | None = None

    @property
    def limits(self) -> Limits:
        return self.options.limits

    @property
    def threads(self) -> int:
        """How many threads large work may start."""
        cores = 1 if self.policy.in_batch else usable_threads()
        return cores if cores > 1 else 0

    @property
    def changes_layout(self) -> bool:
        return bool(self.options.asks_for_port or self.options.to_pytorch or self.plan)

    @property
    def dequantizes(self) -> bool:
        return self.options.dequantize or self.policy.dequantizes

    def locate(self, given: object) -> Location:
        return locate(given, self.options.storage_options)

    def with_policy(self, **changes: Any) -> "Job":
        return replace(self, policy=replace(self.policy, **changes))
