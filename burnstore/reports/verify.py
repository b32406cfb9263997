"""Reading a file to its last byte, for damage, NaN and infinity."""

import math
from collections.abc import Callable, Iterator

from .._codec import SmallReader, faulty_types
from ..checkpoint import Checkpoint
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..core.errors import damaged
from ..core.payloads import SMALL, InMemory, Span
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.gather import find_model
from ..pipeline.job import Job
from ..pipeline.neighbours import Neighbours
from ..pipeline.progress import tracked
from .verdict import Verdict as Verdict


class _FirstPass:
    """Looks at bytes while their record is indexed, under every type, as theirs is named after."""

    def __init__(self) -> None:
        self._faulty: dict[int, tuple[str, ...]] = {}

    def visit(self, span: Span) -> None:
        self._faulty[span.offset] = tuple(set[str]().union(*map(faulty_types, span.chunks())))

    def clears(self, tensor: TensorSnapshot) -> bool:
        data = tensor.data
        if not self._faulty or type(data) is not Span or tensor.dtype is DType.QFLOAT:
            return False
        return data.offset in self._faulty and str(tensor.dtype) not in self._faulty[data.offset]


def verify_file(source: Location | Checkpoint, job: Job) -> Verdict:
    """Counts what is not finite, and raises for damage, a gzip's wrong checksum included."""
    first_pass = _FirstPass()
    with read(source, job.with_policy(reads_in_order=True, visitor=first_pass.visit)) as checkpoint:
        return verify_checkpoint(checkpoint, job, first_pass.clears)


def verify_checkpoint(
    checkpoint: Checkpoint,
    job: Job,
    is_cleared: Callable[[TensorSnapshot], bool] = lambda tensor: False,
) -> Verdict:
    """Reads each tensor of an open checkpoint, unless it is known to be sound."""
    verdict = Verdict(checkpoint.origin.name, "ok", len(checkpoint), checkpoint.origin.size)
    doubtful = [tensor for tensor in checkpoint.values() if not is_cleared(tensor)]
    reader = SmallReader(Span, InMemory, SMALL)
    for tensor in tracked(doubtful, "reading", job.progress):
        if not reader.shows_sound(tensor.data, tensor.dtype):
            _count_faults(tensor, verdict)
    for name, value in checkpoint.scalars.items():
        if not math.isfinite(value):
            (verdict.nan if math.isnan(value) else verdict.inf)[name] = 1
    checkpoint.require_unchanged()
    verdict.notices = [*checkpoint.notices, *_refusals_by_burn(checkpoint)]
    if verdict.nan or verdict.inf:
        verdict.status = "non-finite"
        verdict.layers = _layers_of([*verdict.nan, *verdict.inf], checkpoint, job)
    return verdict


def _count_faults(tensor: TensorSnapshot, verdict: Verdict) -> None:
    tensor = tensor.dequantize()
    for chunk in tensor.data.chunks():
        if str(tensor.dtype) not in faulty_types(chunk):
            continue
        if tensor.dtype is DType.BOOL:
            raise damaged("it holds a bool that is neither 0 nor 1", tensor=tensor.name)
        from .statistics import measure  # which imports NumPy

        count = len(chunk) // tensor.dtype.itemsize
        found = measure(tensor.replace(shape=(count,), data=InMemory(chunk)))
        for counts, more in ((verdict.nan, found.nan), (verdict.inf, found.inf)):
            if more:
                counts[tensor.name] = counts.get(tensor.name, 0) + more


def _refusals_by_burn(checkpoint: Checkpoint) -> Iterator[str]:
    origin, reasons = checkpoint.origin, checkpoint.notices.beyond_burn
    if not (origin.format and origin.format.is_burns):
        return
    if origin.gzipped and not origin.format.is_record:
        reasons = {"it is a burnpack inside gzip": None}
    for reason in reasons:
        yield f"Burn cannot load this file, as {reason}; convert it, and Burn will load the output"


def _layers_of(names: list[str], checkpoint: Checkpoint, job: Job) -> dict[str, str]:
    """Finds the parameter that each tensor of an optimizer belongs to, by the id in its name."""
    if checkpoint.kind != "optimizer":
        return {}
    paths = checkpoint.flat_metadata
    if not paths.keys() >= {name.partition(".")[0] for name in names}:
        neighbours = Neighbours(checkpoint.origin.location, crates=job.policy.crates)
        if model := find_model(checkpoint, job, neighbours).index:
            paths = {str(tensor.param_id): name for name, tensor in model.items()} | paths
    return {name: paths[owner] for name in names if (owner := name.partition(".")[0]) in paths}
