"""A trace against a port's outputs: the first layer that differs by more than rounding."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.facts import TRACE_KEY
from ..checkpoint.snapshot import TensorSnapshot
from ..core.errors import counted, damaged
from .comparison import Comparison
from .page import Page, figure
from .table import Column

# Between torch and Burn, right layers of MiniLM and SmolLM2 are off by up to 4e-6. An epsilon of
# 1e-5 for 1e-12 puts one off by 1e-5, nearly all of it in the scale.
_ROUNDING = 5e-6
_ROUNDING_PER_LAYER = 1.5e-6
_GROWTH = 4
_MOST_ROUNDING = 2e-4
_SCALE_ROUNDING, _SCALE_SHARE, _FEWEST_FOR_SCALE = 2e-6, 0.8, 256
_ROWS_BEFORE, _ROWS_AFTER = 3, 2


@dataclass(repr=False)
class TraceComparison(Comparison):
    """`tensors` has the layers that both sides hold, in call order."""

    first: str | None = None
    """The first layer that differs."""
    errors: dict[str, float | None] = field(default_factory=dict)
    """Each layer's error as a share of its values. None where the shapes differ."""


def call_order(trace: Checkpoint) -> list[str]:
    try:
        names = json.loads(trace.flat_metadata[TRACE_KEY])
    except (ValueError, RecursionError):
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise damaged(f"the metadata {TRACE_KEY} is not a list of layers", path=trace.origin.name)
    return names


class Deviation(NamedTuple):
    """How far a layer's values are from the trace's, as shares of those."""

    whole: float
    in_scale: float = 0.0
    """The part that one factor for all values explains. Rounding has next to none."""


def measure_deviation(expected: TensorSnapshot, found: TensorSnapshot) -> Deviation:
    """Weighs all rows alike, since one token's values can be a thousand times the others'."""
    import numpy as np

    if not math.prod(expected.shape):
        return Deviation(0.0)
    width = next((size for size in reversed(expected.shape) if size > 1), 1)
    a, b = (each.numpy().astype("f8").reshape(-1, width) for each in (expected, found))
    with np.errstate(all="ignore"):
        alike = ~np.isfinite(a) & ((a == b) | (np.isnan(a) & np.isnan(b)))
        a[alike] = b[alike] = 0
        b -= a
        if not b.any():
            return Deviation(0.0)
        squares = np.einsum("ij,ij->i", a, a)
        if not squares.any():
            return Deviation(math.inf)
        weights = 1 / np.maximum(squares, np.median(squares[squares != 0]))
        total = weights @ squares
        whole = math.sqrt(weights @ np.einsum("ij,ij->i", b, b) / total)
        in_scale = abs(float(weights @ np.einsum("ij,ij->i", a, b) / total))
    return Deviation(whole, in_scale if a.size >= _FEWEST_FOR_SCALE else 0.0)


def is_rounding(deviation: Deviation, inherited: Deviation, layers_between: int) -> bool:
    """Whether f32 arithmetic explains the deviation.

    `inherited` has the largest errors that earlier layers had, and which this one may magnify.
    """
    own = max(_ROUNDING, _ROUNDING_PER_LAYER * math.sqrt(layers_between))
    if not deviation.whole <= min(max(own, _GROWTH * inherited.whole), _MOST_ROUNDING):
        return False
    in_scale = max(_SCALE_ROUNDING * own / _ROUNDING, _GROWTH * inherited.in_scale)
    return deviation.in_scale <= max(in_scale, _SCALE_SHARE * deviation.whole)


def without_ones(shape: Iterable[int]) -> list[int]:
    return [size for size in shape if size != 1]


def draw_trace_comparison(result: TraceComparison, page: Page) -> None:
    rows, count = result.tensors, counted(len(result.tensors), "layer")
    at = next((n for n, each in enumerate(rows) if not each.same), None)
    if not page.is_all:
        rows = [] if at is None else rows[max(at - _ROWS_BEFORE, 0) : at + _ROWS_AFTER + 1]
    remarks = [
        " / ".join(map(str, each.shape)) if result.errors[each.name] is None else "differs"
        for each in rows
    ]
    if rows:
        remarks = ["" if each.same else text for each, text in zip(rows, remarks, strict=True)]
        columns = [
            Column("layer", [each.name for each in rows]),
            Column("relative error", [figure(result.errors[each.name]) for each in rows]),
            Column("max error", [figure(each.max_abs_error) for each in rows]),
            Column("", remarks, False),
        ]
        page.add_table(columns)
    if at is None:
        worst = max(error or 0 for error in result.errors.values())
        page.add_line(
            f"the same: {count}, with a relative error of at most {figure(worst)}", is_whole=True
        )
    else:
        page.add_line(f"the first of {count} that differs: {result.first}", is_whole=True)
