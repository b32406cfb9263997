"""What became of each tensor in a load."""

from dataclasses import dataclass, field

from ...core.errors import MismatchError, abridged
from ...core.messages import printable
from ...schema.mismatch import Mismatch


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
        errors = abridged([f"error: {error}" for error in self.errors], "error:")
        lines = [*errors, *Mismatch(self.missing, self.unused).lines()]
        return "\n".join([summary, *(f"  {printable(line)}" for line in lines)])


class StoreError(MismatchError):
    """Tensors do not fit a module, which is left as it was. `result` says which."""

    result: ApplyResult
