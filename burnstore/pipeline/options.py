"""All that one passage through the pipeline is told: the user's options, checked, and a policy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import Target
from ..checkpoint.types import Schema
from ..core.dtypes import DType, Precision
from ..core.errors import OptionError
from ..core.limits import Limits
from ..core.notices import Listener
from ..locations import locate
from ..locations.base import Location
from ..releases import Release
from ..streams.rerun import Visitor
from ..streams.sources import Progress
from ..streams.workers import usable_threads
from ..transforms.renames import Rename


@dataclass(frozen=True)
class Policy:
    """What a front decides on its user's behalf."""

    threaded: bool = True
    """Whether large work may use every core."""
    options_fit_each_file: bool = True
    """False where one set of options serves many files, so that some must go unused."""
    model_options_reach_state: bool = True
    """Whether selecting, renaming and narrowing also apply to optimizer state."""
    schema_reaches_state: bool = False
    """Whether the schema describes whatever the record holds, rather than a model."""
    schema_must_fit: bool = True
    """False where the schema only helps to read, and the front then fits the tensors itself."""
    reads_in_order: bool = False
    """Whether each tensor is read at most once, in order, so that gzip needs no spool."""
    visitor: Visitor | None = None
    """Shown the tensors of a large `.mpk.gz` in the one pass that indexes it."""
    precision: Precision | None = None
    """A recorder's element types, which come before every other change."""


@dataclass(frozen=True)
class Options:
    """Each keyword of the library, and so each flag, is a field of the same name."""

    schema: Location | Checkpoint | tuple[Schema, ...] | None = None
    more_rust: tuple[Location, ...] = ()
    """Further Rust source, where `schema` was given several times."""
    root: str | None = None
    source_burn: Release | None = None
    key: str | None = None
    limits: Limits = field(default_factory=Limits)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rename: tuple[Rename, ...] = ()
    from_pytorch: bool | None = None
    to_pytorch: bool = False
    kind: tuple[tuple[str, object], ...] = ()
    fuse: bool = False
    norm_first: bool | None = None
    strict: bool = False
    match: bool = False
    rotary: str | None = None
    allow_missing: tuple[str, ...] = ()
    plan: Location | None = None
    save_plan: Location | None = None
    merge_lora: float | None = None
    dtype: DType | None = None
    half: bool = False
    keep: tuple[str, ...] = ()
    on_overflow: str = "error"
    dequantize: bool = False
    optimizer_dtype: DType | None = None
    quantize: str | None = None
    block: int | None = None

    to: Target | None = None
    burn: Release | None = None
    like: Location | Checkpoint | None = None
    metadata: Mapping[str, str | None] = field(default_factory=dict)
    """None removes a key."""
    scalars: Mapping[str, Scalar] = field(default_factory=dict)
    lr_schedule: str | None = None
    gzip_level: int | None = None
    overwrite: bool = False
    dry_run: bool = False
    verify: bool = False
    sync: bool = True
    copy_others: bool = False
    skip: tuple[str, ...] = ()

    policy: Policy = field(default_factory=Policy)
    progress: Progress | None = None
    listener: Listener | None = None
    """Hears the notices when a door closes. Without one, they stay for a report."""

    def __post_init__(self) -> None:
        for wrong, cause, hint in (
            (self.half and self.dtype, "--half and --dtype contradict each other", "Pass one"),
            (
                self.from_pytorch and self.to_pytorch,
                "--from-pytorch and --to-pytorch contradict each other",
                "Pass one",
            ),
            (self.fuse and not self.to_pytorch, "--fuse does nothing alone", "Add --to-pytorch"),
            (
                self.match and not (self.from_pytorch and self.schema is not None),
                "--match does nothing alone",
                "Add --from-pytorch and --schema",
            ),
            (self.match and self.plan, "--match and --plan contradict each other", "Pass one"),
            (
                self.block is not None and not self.quantize,
                "--block does nothing alone",
                "Add --quantize",
            ),
            (self.root and self.schema is None, "--root does nothing alone", "Add --schema"),
        ):
            if wrong:
                raise OptionError(cause, hint=hint)

    @property
    def schemas(self) -> tuple[Schema, ...]:
        """The candidate roots of the schema, once a door has read it."""
        return self.schema if isinstance(self.schema, tuple) else ()

    @property
    def threads(self) -> int:
        """How many threads large work may start."""
        cores = usable_threads() if self.policy.threaded else 1
        return cores if cores > 1 else 0

    def locate(self, given: object) -> Location:
        return locate(given, self.storage_options)

    def in_order(self, visitor: Visitor | None = None) -> "Options":
        """These options, for a front that reads each tensor at most once and in order."""
        return replace(self, policy=replace(self.policy, reads_in_order=True, visitor=visitor))

    def without(self, *names: str) -> "Options":
        """These options with some back at their defaults."""
        return replace(self, **{name: getattr(Options, name) for name in names})


NAME_OPTIONS = ("include", "exclude", "rename", "from_pytorch", "to_pytorch", "kind", "fuse")
MODEL_OPTIONS = ("match", "plan", "save_plan", "merge_lora", "quantize", "block")
"""Those that never reach training state."""
TYPE_OPTIONS = ("dtype", "half", "keep", "on_overflow", "dequantize", "optimizer_dtype")


KindRules = Mapping[str, str | type] | Iterable[tuple[str, str | type]] | tuple[str, str | type]


def parse_flag(name: str, given: object) -> bool:
    if given not in (True, False, None):
        raise OptionError(f"{given!r} is no value of {name}", hint="Use True or False")
    return bool(given)


def parse_pairs(given: Any) -> tuple[tuple[Any, Any], ...]:
    """Takes a mapping, a list of pairs, or one pair."""
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    if pairs and not isinstance(pairs[0], tuple | list):
        pairs = [pairs]
    if isinstance(given, str) or any(len(pair) != 2 for pair in pairs):
        raise OptionError(
            f"{given!r} is not a list of pairs", hint="Pass a dict or a list of pairs"
        )
    return tuple((first, second) for first, second in pairs)
