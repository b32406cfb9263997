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
    layers: dict[str, str] = field(default_factory=dict)
    """For an optimizer, the path of the parameter that each of those names is the state of."""

    def is_faulty(self, name: str) -> bool:
        return name in self.nan or name in self.inf

    def label_of(self, name: str) -> str:
        """Names an optimizer's tensor by its parameter's path, in place of the id."""
        return f"{self.layers[name]} ({name.partition('.')[2]})" if name in self.layers else name
