"""What a checkpoint holds, as `inspect` tells it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..checkpoint import Scalar
from ..checkpoint.lora import find_lora_factors
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Shape
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..pipeline.progress import tracked
from ..quantization.schemes import scheme_in

if TYPE_CHECKING:
    from .statistics import Spread


@dataclass(slots=True)
class TensorDescription:
    """`scheme` is None unless it is quantized. `adapts` names the weight of a LoRA factor.

    With `stats`, `min` and `max` are of the finite values, and `nan` and `inf` count the others.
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


@dataclass
class Description:
    """`kind` is "model", "optimizer", "scheduler" or "other". `tensors` are in the file's order."""

    format: str | None
    burn_version: str | None
    kind: str
    metadata: dict[str, str]
    scalars: dict[str, Scalar]
    tensors: list[TensorDescription] = field(repr=False)


def _describe(tensor: TensorSnapshot) -> TensorDescription:
    scheme = str(scheme_in(tensor)) if tensor.dtype is DType.QFLOAT else None
    return TensorDescription(
        tensor.name, tensor.dtype, tensor.shape, tensor.param_id, tensor.nbytes, scheme
    )


def describe_file(
    source: Location, job: Job, stats: bool, spreads: "dict[str, Spread] | None" = None
) -> Description:
    """With `stats` it reads the data, and then also fills `spreads`, which takes longer."""
    with read(source, job.with_policy(reads_in_order=True)) as checkpoint:
        entries = list(map(_describe, checkpoint.values()))
        if factors := find_lora_factors(checkpoint):
            for entry in entries:
                entry.adapts = factors.get(entry.name)
        if stats:
            from .statistics import Spread, measure

            tensors = tracked(checkpoint.values(), "reading", job.progress)
            for tensor, entry in zip(tensors, entries, strict=True):
                spread = None if spreads is None else spreads.setdefault(entry.name, Spread())
                if not tensor.dtype.element:  # a type that Burn lacks, which is only listed
                    entry.nan = entry.inf = 0
                    continue
                found = measure(tensor, spread)
                entry.min, entry.max = found.min, found.max
                entry.nan, entry.inf = found.nan, found.inf
            checkpoint.require_unchanged()
        return Description(
            checkpoint.format,
            checkpoint.burn_version,
            checkpoint.kind,
            checkpoint.metadata,
            checkpoint.scalars,
            entries,
        )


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
    return entry


def as_json(description: Description) -> dict[str, Any]:
    """Plain data. An id is text there, since many readers of JSON would round a u64."""
    return vars(description) | {"tensors": list(map(_tensor_as_json, description.tensors))}
