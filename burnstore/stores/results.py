"""What became of each tensor in a load."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

from ..core.errors import SchemaError, printable

_MOST_LINES = 20


@dataclass(frozen=True)
class ApplyError:
    """A tensor that was found but cannot be used.

    `kind` is "ShapeMismatch", "DTypeMismatch", "AdapterError" or "LoadError".
    """

    path: str
    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


@dataclass
class ApplyResult:
    """Tensor names, by their fate.

    `applied` were loaded, `skipped` were held back by the filter, `missing` are in the module
    only and `unused` in the file only. `errors` has one `ApplyError` for each that did not fit.
    """

    applied: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    errors: list[ApplyError] = field(default_factory=list)

    def is_success(self) -> bool:
        return not self.errors

    def __str__(self) -> str:
        counts = ", ".join(f"{len(names):,} {fate}" for fate, names in vars(self).items())
        summary = counts.removesuffix("s") if len(self.errors) == 1 else counts
        return "\n".join([summary, *(f"  {printable(line)}" for line in faults_of(self))])


def faults_of(result: ApplyResult) -> Iterator[str]:
    def nearest(name: str) -> str:
        close = get_close_matches(name[:200], result.unused[:2000], 1)
        return f" (nearest: {close[0]})" if close else ""

    errors = [str(error) for error in result.errors]
    for fate, names in (("error", errors), ("missing", result.missing), ("unused", result.unused)):
        for name in names[:_MOST_LINES]:
            yield f"{fate}: {name}{nearest(name) if fate == 'missing' else ''}"
        if len(names) > _MOST_LINES:
            yield f"{fate}: {len(names) - _MOST_LINES:,} more"


class StoreError(SchemaError):
    """Tensors do not fit a module, which is left as it was. `result` says which."""

    result: ApplyResult
