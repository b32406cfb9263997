"""How much a file may ask for before it is refused."""

from dataclasses import dataclass, fields
from operator import index
from typing import SupportsIndex

from .errors import LimitError, OptionError
from .messages import Message

_BOUNDLESS = 1 << 56  # more than any file holds, and safe to multiply in a kernel

PLAUSIBLE_RATIO = 100
"""How many times its stored size a file may expand before `inflated_bytes` starts to count."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on untrusted files. Each default lies far above what real checkpoints need."""

    depth: int = 200
    """Levels of nesting."""
    rank: int = 32
    """Dimensions of one tensor."""
    tensors: int = 1_000_000
    values: int = 2_000_000
    """Constants, numbers and containers in a record, beyond 64 for each of its tensors."""
    header_bytes: int = 256 << 20
    """A header's size, or that of all the names and strings in a record."""
    inflated_bytes: int = (1 << 30) + (1 << 26)
    """Inflated size, beyond 100 times the compressed bytes read so far."""

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            if not isinstance(given, (int, SupportsIndex)) or index(given) < 0:
                raise OptionError(
                    f"the limit `{field.name}` is {given!r}", hint="Give a whole number, 0 or more"
                )
            object.__setattr__(self, field.name, min(index(given), _BOUNDLESS))

    def exceeded(
        self, name: str, cause: str, *, tensor: str | None = None, offset: int | None = None
    ) -> LimitError:
        return LimitError(
            f"{cause} (the limit `{name}` is {getattr(self, name):,})",
            tensor=tensor,
            offset=offset,
            hint=Message("If you trust the file, pass {limits}", limits=f"{name}=N"),
        )

    def check(self, name: str, amount: int, what: str, tensor: str | None = None) -> None:
        if amount > getattr(self, name):
            raise self.exceeded(name, f"{amount:,} {what} are too many", tensor=tensor)
