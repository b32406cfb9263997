"""Tensors grouped into the modules that their names show."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ..checkpoint.snapshot import TensorSnapshot
from ..checkpoint.types import KnownTensor
from ..core.dtypes import Shape
from ..core.frozen import frozen_with_slots
from ..core.limits import Limits


@frozen_with_slots
class Leaf:
    """A tensor, or one of `parts` equal runs of its rows."""

    tensor: TensorSnapshot
    part: int = 0
    parts: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.tensor.shape
        return shape if self.parts == 1 else (shape[0] // self.parts, *shape[1:])


@dataclass(eq=False, slots=True)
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

    @property
    def bias_axis(self) -> int | None:
        """The one axis of its matrix that its bias is as long as."""
        return bias_axis(self.shape("weight"), self.shape("bias"))

    def at(self, path: str) -> "Branch":
        """Returns the module at a path below this one, or an empty module if there is none."""
        branch = self
        if not path:
            return branch
        for step in path.split("."):
            branch = branch.children.get(step) or Branch(f"{branch.prefix}{step}.")
        return branch

    def walk(self) -> Iterator["Branch"]:
        waiting = [self]
        while waiting:
            yield (branch := waiting.pop())
            waiting += reversed(branch.children.values())


def grow_tree(
    tensors: Iterable[TensorSnapshot], kinds: Mapping[str, str], limits: Limits
) -> Branch:
    """Builds the tree of modules that hold the tensors, each with its kind where that is known."""
    root = Branch("", kind=kinds.get(""))
    branch, last_prefix = root, ""
    for tensor in tensors:
        field = tensor.name.rpartition(".")[2]
        prefix = tensor.name.removesuffix(field)
        if prefix != last_prefix:  # neighbours mostly share their module
            branch, last_prefix, steps = root, prefix, prefix.split(".")[:-1]
            limits.check("depth", len(steps), "levels of nesting", tensor.name)
            for step in steps:
                if step not in branch.children:
                    path = branch.prefix + step
                    branch.children[step] = Branch(f"{path}.", {}, {}, kinds.get(path), branch)
                branch = branch.children[step]
        branch.leaves[field] = Leaf(tensor)
    return root


def bias_axis(weight: Shape | None, bias: Shape | None) -> int | None:
    """Returns the one axis of a matrix that its bias is as long as. A square matrix has none."""
    if weight and bias and len(weight) == 2 and len(bias) == 1 and weight.count(bias[0]) == 1:
        return weight.index(bias[0])
    return None


def bias_axes(tensors: Mapping[str, TensorSnapshot] | Mapping[str, KnownTensor]) -> dict[str, int]:
    """Returns the `bias_axis` of each weight that has one."""
    axes = {}
    for name, weight in tensors.items():
        if name.endswith("weight") and (bias := tensors.get(f"{name[:-6]}bias")):
            axis = bias_axis(weight.shape, bias.shape)
            if axis is not None:
                axes[name] = axis
    return axes
