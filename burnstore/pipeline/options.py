"""Every option, checked once. Each flag of the command line is a field of the same name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.dtypes import DType, float_type
from ..core.errors import OptionError
from ..core.limits import Limits
from ..core.releases import OLDEST_WRITTEN, Release, parse_release
from ..transforms.casting import OVERFLOW_POLICIES
from ..transforms.naming import Rename, compile_rename
from ..transforms.schedulers import parse_kind

READING = frozenset({"schema", "root", "source_burn", "key", "limits"})
CHANGING = frozenset(
    {"dtype", "half", "keep", "on_overflow", "dequantize", "optimizer_dtype"}
    | {"include", "exclude", "rename", "from_pytorch", "to_pytorch", "kind", "fuse"}
)
WRITING = frozenset({"burn", "lr_schedule", "gzip_level", "overwrite", "dry_run", "verify", "sync"})


@dataclass(frozen=True)
class Options:
    schema: Any = None
    root: str | None = None
    source_burn: Release | None = None
    key: str | None = None
    limits: Limits = field(default_factory=Limits)

    dtype: DType | None = None
    half: bool = False
    keep: tuple[str, ...] = ()
    on_overflow: str = "error"
    dequantize: bool = False
    optimizer_dtype: DType | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rename: tuple[Rename, ...] = ()
    from_pytorch: bool = False
    to_pytorch: bool = False
    kind: tuple[tuple[str, str], ...] = ()
    fuse: bool = False

    burn: Release | None = None
    lr_schedule: str | None = None
    gzip_level: int | None = None
    overwrite: bool = False
    dry_run: bool = False
    verify: bool = False
    sync: bool = True

    in_batch: bool = False
    """Not the user's to set. In a batch, `dtype` never narrows optimizer state."""

    def __post_init__(self) -> None:
        for wrong, cause, hint in (
            (
                self.on_overflow not in OVERFLOW_POLICIES,
                f"{self.on_overflow!r} is no value of --on-overflow",
                "Use error, inf or clamp",
            ),
            (
                self.gzip_level not in (None, *range(10)),
                f"{self.gzip_level!r} is no value of --gzip-level",
                "Use 0 to 9",
            ),
            (self.half and self.dtype, "--half and --dtype contradict each other", "Pass one"),
            (
                self.from_pytorch and self.to_pytorch,
                "--from-pytorch and --to-pytorch contradict each other",
                "Pass one",
            ),
            (self.fuse and not self.to_pytorch, "--fuse does nothing alone", "Add --to-pytorch"),
            (self.root and self.schema is None, "--root does nothing alone", "Add --schema"),
            (not isinstance(self.limits, Limits), "limits is not a Limits", "Pass Limits(...)"),
        ):
            if wrong:
                raise OptionError(cause, hint=hint)


def _globs(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _pairs(given: Any) -> tuple[tuple[Any, Any], ...]:
    """Takes a mapping, a list of pairs, or one pair."""
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    if pairs and not isinstance(pairs[0], tuple | list):
        pairs = [pairs]
    if any(len(pair) != 2 for pair in pairs):
        raise OptionError(
            f"{given!r} is not a list of pairs", hint="Pass a dict or a list of pairs"
        )
    return tuple((first, second) for first, second in pairs)


_PARSERS: dict[str, Any] = {
    "dtype": float_type,
    "optimizer_dtype": float_type,
    "keep": _globs,
    "include": _globs,
    "exclude": _globs,
    "kind": _pairs,
    "rename": lambda given: tuple(compile_rename(*pair) for pair in _pairs(given)),
    "lr_schedule": parse_kind,
    "source_burn": parse_release,
    "burn": lambda given: parse_release(given, OLDEST_WRITTEN.minor),
}


def parse_options(
    given: Mapping[str, Any], allowed: frozenset[str] = READING | CHANGING | WRITING
) -> Options:
    """`None` stands for the default."""
    if unknown := sorted(given.keys() - allowed):
        raise TypeError(f"unexpected keyword {unknown[0]!r}; expected {', '.join(sorted(allowed))}")
    return Options(
        **{
            name: _PARSERS[name](value) if name in _PARSERS else value
            for name, value in given.items()
            if value is not None
        }
    )
