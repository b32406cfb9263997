"""What comes of laying one part of the checkpoint into one part of the schema."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from .sources import SourceNode
from .targets import TargetNode


class Link(NamedTuple):
    target: TargetNode
    source: SourceNode
    reason: str
    is_weak: bool = False
    """Whether no name or role speaks for it."""


class Gap(NamedTuple):
    """A part of the schema that got nothing, and what it might have got."""

    target: TargetNode
    choices: tuple[tuple[Link, ...], ...] = ()
    cause: str | None = None


@dataclass
class Outcome:
    links: list[Link] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    unused: list[SourceNode] = field(default_factory=list)
    empty: list[TargetNode] = field(default_factory=list)
    """Options and Vecs that got nothing, which may be right."""
    strays: list[SourceNode] = field(default_factory=list)
    """What is unused within a repeated layer."""

    @property
    def is_clean(self) -> bool:
        return bool(self.links) and not (self.gaps or self.unused or self.strays)

    @property
    def meaning(self) -> frozenset[tuple[str, SourceNode]]:
        return frozenset((link.target.path, link.source) for link in self.links)

    @property
    def merit(self) -> tuple[bool, int, int, int]:
        """Larger is better."""
        placed = len({cell for link in self.links for cell in link.source.cells})
        return not self.gaps, placed, -len(self.gaps), -sum(link.is_weak for link in self.links)

    def add(self, other: "Outcome") -> Self:
        self.links += other.links
        self.gaps += other.gaps
        self.unused += other.unused
        self.empty += other.empty
        self.strays += other.strays
        return self
