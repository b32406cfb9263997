"""Tensors grouped into the modules that their names show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...core.limits import Limits
from ...core.snapshot import TensorSnapshot


@dataclass(frozen=True)
class Leaf:
    """A tensor, or one of `parts` equal runs of its rows."""

    tensor: TensorSnapshot
    part: int = 0
    parts: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.tensor.shape
        return shape if self.parts == 1 else (shape[0] // self.parts, *shape[1:])


@dataclass(eq=False)
class Branch:
    """A module. `prefix` is its path with the final dot, and empty for the root."""

    prefix: str
    leaves: dict[str, Leaf] = field(default_factory=dict)
    children: dict[str, "Branch"] = field(default_factory=dict)
    kind: str | None = None
    """What the file, a schema or a live module says that it is."""
    parent: "Branch | None" = None
    derived: bool = False
    """Whether it is Burn's form of a module that PyTorch arranges otherwise."""

    @property
    def path(self) -> str:
        return self.prefix[:-1]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def shape(self, field: str) -> tuple[int, ...] | None:
        return self.leaves[field].shape if field in self.leaves else None

    def rank(self, field: str) -> int | None:
        return len(self.leaves[field].shape) if field in self.leaves else None

    def walk(self) -> Iterator["Branch"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def is_index(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10


def grow(tensors: Iterable[TensorSnapshot], limits: Limits) -> Branch:
    root = Branch("")
    for tensor in tensors:
        *steps, field = tensor.name.split(".")
        limits.check("depth", len(steps), "levels of nesting", tensor.name)
        trail = [root]
        for step in steps:
            branch = trail[-1]
            if step not in branch.children:
                branch.children[step] = Branch(f"{branch.prefix}{step}.", parent=branch)
            trail.append(branch.children[step])
        trail[-1].leaves[field] = Leaf(tensor)
        for branch, kind in zip(reversed(trail), reversed(tensor.kinds), strict=False):
            branch.kind = branch.kind or kind
    return root
