"""What a conversion says of itself."""

from dataclasses import dataclass, field
from typing import TypedDict

from ..core.messages import printable
from ..core.questions import Question
from ..core.shown import Shown


class QuantizeSummary(TypedDict):
    """What `--quantize` made of one file. Sizes are those of the tensors that it took."""

    scheme: str
    tensors: int
    bytes_before: int
    bytes_after: int
    worst_tensor: str | None
    worst_error: float | None
    """Its root-mean-square error as a share of its values' own. None after a dry run."""
    burn: str
    backends: list[str]
    """Those of that release which were seen to run the scheme."""


@dataclass(frozen=True, repr=False)
class Report(Shown):
    """What became of one source.

    `status` is "converted", or "planned" after a dry run, whose `plan` says what would be
    written. A batch adds "copied", "done" (by an earlier run), "ignored" (no checkpoint) and
    "failed", for which `questions` has what must be answered, if anything.
    """

    source: str
    destination: str | None
    status: str
    tensors: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    seconds: float = 0.0
    notices: list[str] = field(default_factory=list)
    error: str | None = None
    plan: list[str] = field(default_factory=list)
    quantized: QuantizeSummary | None = None
    questions: list[Question] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.notices[:] = map(printable, self.notices)
