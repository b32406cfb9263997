"""What a checkpoint holds, as `inspect` tells it."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.lora import find_lora_factors
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Shape
from ..core.shown import Shown
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..pipeline.progress import tracked
from ..quantization.schemes import scheme_in

if TYPE_CHECKING:
    from .statistics import Spread

BINS = 9


@dataclass(slots=True)
class TensorDescription:
    """`scheme` is None unless it is quantized. `adapts` names the weight of a LoRA factor.

    With `stats`, `min`, `max`, `mean` and `std` are of the finite values, and `nan` and `inf` count
    the others. `histogram` estimates, from a sample, how many lie in each ninth of the range.
    """

    name: str
    dtype: DType
    shape: Shape
    param_id: int | None
    nbytes: int
    scheme: str | None = None
    min: float | None = None
    max: float | None = None
    nan: int | None = None
    inf: int | None = None
    adapts: str | None = None
    mean: float | None = None
    std: float | None = None
    histogram: list[int] | None = None


@dataclass(repr=False)
class Description(Shown):
    """`kind` is "model", "optimizer", "scheduler" or "other". `tensors` are in the file's order."""

    format: str | None
    burn_version: str | None
    kind: str
    metadata: dict[str, str]
    scalars: dict[str, Scalar]
    tensors: list[TensorDescription]

    def __post_init__(self) -> None:
        self.source = ""
        """The name of what is described."""
        self.spreads: dict[str, Spread] | None = None
        """With `stats`, what a page needs to show several tensors in one row."""


def _describe(tensor: TensorSnapshot) -> TensorDescription:
    scheme = str(scheme_in(tensor)) if tensor.dtype is DType.QFLOAT else None
    return TensorDescription(
        tensor.name, tensor.dtype, tensor.shape, tensor.param_id, tensor.nbytes, scheme
    )


def describe(checkpoint: Checkpoint) -> Description:
    """Describes a checkpoint by its index, and reads no tensor."""
    entries = list(map(_describe, checkpoint.values()))
    if factors := find_lora_factors(checkpoint):
        for entry in entries:
            entry.adapts = factors.get(entry.name)
    found = Description(
        checkpoint.format,
        checkpoint.burn_version,
        checkpoint.kind,
        checkpoint.metadata,
        checkpoint.scalars,
        entries,
    )
    found.source = checkpoint.origin.name
    return found


def _add_statistics(entry: TensorDescription, tensor: TensorSnapshot) -> "Spread":
    from .statistics import Spread, measure

    spread = Spread()
    if not tensor.dtype.element:  # a type that Burn lacks, which is only listed
        entry.nan = entry.inf = 0
        return spread
    found = measure(tensor, spread)
    entry.min, entry.max, entry.nan, entry.inf = found.min, found.max, found.nan, found.inf
    if found.min is not None and found.max is not None:
        entry.mean, entry.std = spread.mean, spread.deviation
        entry.histogram = list(map(round, spread.histogram(found.min, found.max, BINS)))
    return spread


def describe_file(source: Location | Checkpoint, job: Job, stats: bool) -> Description:
    """With `stats` it reads the data, which takes longer."""
    with read(source, job.with_policy(reads_in_order=True)) as checkpoint:
        found = describe(checkpoint)
        if stats:
            tensors = tracked(checkpoint.values(), "reading", job.progress)
            pairs = zip(found.tensors, tensors, strict=True)
            found.spreads = {entry.name: _add_statistics(entry, each) for entry, each in pairs}
            checkpoint.require_unchanged()
        return found


def _tensor_as_json(tensor: TensorDescription) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": tensor.name,
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "param_id": None if tensor.param_id is None else str(tensor.param_id),
        "nbytes": tensor.nbytes,
    }
    if tensor.scheme:
        entry["scheme"] = tensor.scheme
    if tensor.adapts:
        entry["adapts"] = tensor.adapts
    if tensor.nan is not None:
        entry |= {"min": tensor.min, "max": tensor.max, "nan": tensor.nan, "inf": tensor.inf}
        entry |= {"mean": tensor.mean, "std": tensor.std, "histogram": tensor.histogram}
    return entry


def as_json(description: Description) -> dict[str, Any]:
    """Plain data. An id is text there, since many readers of JSON would round a u64."""
    data = {each.name: getattr(description, each.name) for each in fields(description)}
    return data | {"tensors": list(map(_tensor_as_json, description.tensors))}
