"""A checkpoint in plain data, as `inspect --json` prints it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import blame
from ..core.snapshot import TensorSnapshot
from ..streams.sources import Input, Progress
from .changing import change
from .options import Options
from .reading import Job, read


def _entry(tensor: TensorSnapshot) -> dict[str, Any]:
    entry = {
        "name": tensor.name,
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "param_id": None if tensor.stored_id is None else str(tensor.param_id),
        "nbytes": tensor.nbytes,
    }
    if tensor.dtype is DType.QFLOAT:
        from ..core.quantization import scheme_of

        entry["scheme"] = scheme_of(tensor)
    return entry


def _with_statistics(checkpoint: Checkpoint, progress: Progress | None) -> Iterator[dict[str, Any]]:
    from ..core.statistics import measure

    total, done = sum(tensor.nbytes for tensor in checkpoint.values()), 0
    for tensor in checkpoint.values():
        yield _entry(tensor) | asdict(measure(tensor))
        done += tensor.nbytes
        if progress:
            progress("reading", done, total)


def describe_file(
    source: Input, options: Options, stats: bool, progress: Progress | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The description, and the notices."""
    job = Job(options, progress)
    with read(source, job) as opened, blame(opened.path):
        checkpoint = change(opened, job, with_kinds_known=False)
        entries = (
            _with_statistics(checkpoint, progress) if stats else map(_entry, checkpoint.values())
        )
        description = {
            "format": checkpoint.format,
            "burn_version": checkpoint.burn_version,
            "kind": checkpoint.kind,
            "metadata": checkpoint.metadata,
            "scalars": checkpoint.scalars,
            "tensors": list(entries),
        }
    return description, list(checkpoint.notices)
