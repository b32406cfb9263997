"""Recipes: how an import made each tensor, which is what an export needs to undo it."""

from collections.abc import Mapping
from typing import NamedTuple

from ..core.dtypes import Shape

TRANSPOSE = "transpose"
MOST_PARTS = 4
"""The most parts into which a plain recipe splits a tensor: an LSTM has four gates."""


class PlainForm(NamedTuple):
    """A recipe that takes one of `parts` equal runs of a tensor's rows, and may transpose it."""

    source: str
    transposed: bool = False
    part: int = 0
    parts: int = 1

    def recipe(self, shape: Shape, fused: bool = False) -> "Recipe":
        """Returns the recipe that makes a tensor of this shape."""
        if self.transposed:
            shape = shape[::-1]
        if self.parts > 1:
            shape = (shape[0] * self.parts, *shape[1:])
        steps = split_steps(shape, self.part, self.parts)
        if self.transposed:
            steps += (TRANSPOSE,)
        return Recipe(((self.source, shape),), steps, fused)


class Recipe(NamedTuple):
    """The names and shapes of a tensor's sources, and the steps of a plan that were taken."""

    sources: tuple[tuple[str, Shape], ...]
    steps: tuple[str, ...]
    fused: bool = False
    """Whether the source lies in a module that PyTorch fuses, such as its LSTM."""

    def plain_form(self) -> PlainForm | None:
        """Returns None if the recipe does more than a change between the two layouts does."""
        (source, shape), *joined = self.sources
        if joined or not shape:
            return None
        transposed = self.steps[-1:] == (TRANSPOSE,)
        splitting = self.steps[:-1] if transposed else self.steps
        if not splitting:
            return PlainForm(source, transposed)
        for parts in range(2, MOST_PARTS + 1):
            for part in range(parts):
                if shape[0] % parts == 0 and splitting == split_steps(shape, part, parts):
                    return PlainForm(source, transposed, part, parts)
        return None


History = Mapping[str, Recipe]
"""The recipe of each imported tensor, except for those that their module's kind implies."""


def split_steps(shape: Shape, part: int, parts: int) -> tuple[str, ...]:
    """Returns the steps that take one of `parts` equal runs of rows. A whole needs none."""
    if parts == 1:
        return ()
    rows = shape[0] // parts
    return (f"split {rows * part} {rows * (part + 1)}",)
