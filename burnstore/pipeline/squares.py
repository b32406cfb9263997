"""Telling whether a user has transposed a square matrix, which its shape cannot show."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from ..checkpoint.snapshot import TensorSnapshot
from ..core.arrays import Array, Strided
from ..core.payloads import InMemory
from ..transforms.like import is_reversed

_MOST_SQUARES = 256  # a model that has more repeats its layers
_SIDE = 8
_FARTHEST_ALIKE = 1e-3  # a cast to bf16 moves a sample by a thousandth of this
_ROUNDING = 1e-14


def _sample(square: Any) -> Array:
    """Returns a grid of a matrix's elements. That of its transpose is the grid's transpose."""
    step = -(-len(square) // _SIDE)
    return np.array(square[::step, ::step])


def sample_squares(
    tensors: Mapping[str, TensorSnapshot], values: Mapping[str, Any]
) -> dict[str, Array]:
    """Samples each square matrix of `tensors` from the array or snapshot of that name."""
    squares = (
        name
        for name, each in tensors.items()
        if len(shape := each.shape) == 2 and shape[0] == shape[1] > 1
    )
    return {name: _sample(values[name]) for name in islice(squares, _MOST_SQUARES)}


def _distance(first: Array, second: Array) -> float:
    """Returns 1 minus the cosine, which a scale or a cast leaves near 0. It is NaN for zeros."""
    one, other = (
        np.nan_to_num(each.astype(float), posinf=0, neginf=0).ravel() for each in (first, second)
    )
    with np.errstate(all="ignore"):
        return float(1 - one @ other / np.sqrt((one @ one) * (other @ other)))


def is_turned(new: TensorSnapshot, old: TensorSnapshot, before: Array | None) -> bool:
    """Whether an array is the transpose of an earlier matrix. `before` is that one's sample."""
    if len(new.shape) != 2 or not new.shape[0] == new.shape[1] > 1 or new.shape != old.shape:
        return is_reversed(new, old)
    is_view = type(new.data) is Strided
    if before is None or not (is_view or type(new.data) is InMemory):
        return is_view
    now = _sample(new.view())
    if np.array_equal(now, before):
        return is_view and np.array_equal(before, before.T)
    as_it_was, as_turned = _distance(now, before), _distance(now, before.T)
    if as_turned + _ROUNDING < min(_FARTHEST_ALIKE, as_it_was / 4):
        return True
    return is_view and as_turned < as_it_was
