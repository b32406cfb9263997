"""What `verify` finds."""

from dataclasses import dataclass, field

from ..core.shown import Shown


@dataclass(repr=False)
class Verdict(Shown):
    """`status` is "ok", "non-finite", "failed" or "ignored". `nan` and `inf` count by name."""

    path: str
    status: str
    tensors: int = 0
    bytes_read: int = 0
    nan: dict[str, int] = field(default_factory=dict)
    inf: dict[str, int] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    error: str | None = None
