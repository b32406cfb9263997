"""Reading a file to its last byte, for damage, NaN and infinity."""

import math

from .._codec import faulty_types
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..core.errors import damaged
from ..core.payloads import Span
from ..locations.base import Location
from ..pipeline.doors import read
from ..pipeline.job import Job
from ..pipeline.progress import tracked
from .statistics import measure
from .verdict import Verdict as Verdict


class _FirstPass:
    """Looks at bytes while their record is indexed, under every type, as theirs is named after."""

    def __init__(self) -> None:
        self._faulty: dict[int, tuple[str, ...]] = {}

    def visit(self, span: Span) -> None:
        self._faulty[span.offset] = tuple(set[str]().union(*map(faulty_types, span.chunks())))

    def clears(self, tensor: TensorSnapshot) -> bool:
        data = tensor.data
        if type(data) is not Span or tensor.dtype is DType.QFLOAT:
            return False
        return data.offset in self._faulty and str(tensor.dtype) not in self._faulty[data.offset]


def verify_file(source: Location, job: Job) -> Verdict:
    """Counts what is not finite, and raises for damage, a gzip's wrong checksum included."""
    first_pass = _FirstPass()
    with read(source, job.with_policy(reads_in_order=True, visitor=first_pass.visit)) as checkpoint:
        verdict = Verdict(source.name, "ok", len(checkpoint), checkpoint.origin.size)
        doubtful = [tensor for tensor in checkpoint.values() if not first_pass.clears(tensor)]
        for tensor in tracked(doubtful, "reading", job.progress):
            name, found = tensor.name, measure(tensor)
            if tensor.dtype is DType.BOOL and (found.max or 0) > 1:
                raise damaged("it holds a bool that is neither 0 nor 1", tensor=name)
            if found.nan:
                verdict.nan[name] = found.nan
            if found.inf:
                verdict.inf[name] = found.inf
        for name, value in checkpoint.scalars.items():
            if not math.isfinite(value):
                (verdict.nan if math.isnan(value) else verdict.inf)[name] = 1
        checkpoint.require_unchanged()
    verdict.notices = list(checkpoint.notices)
    if verdict.nan or verdict.inf:
        verdict.status = "non-finite"
    return verdict
