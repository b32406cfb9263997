"""A checkpoint in plain data, as `inspect --json` prints it."""

from dataclasses import asdict
from typing import Any

from ..checkpoint.lora import find_adapters
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType
from ..formats.unreadable import Unreadable
from ..pipeline.doors import read
from ..pipeline.options import Options
from ..quantization.schemes import scheme_in
from ..streams.locations import Location


def _entry(tensor: TensorSnapshot) -> dict[str, Any]:
    entry = {
        "name": tensor.name,
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "param_id": None if tensor.stored_id is None else str(tensor.param_id),
        "nbytes": tensor.nbytes,
    }
    if tensor.dtype is DType.QFLOAT:
        entry["scheme"] = str(scheme_in(tensor))
    return entry


def describe_file(source: Location, options: Options, stats: bool) -> dict[str, Any]:
    with read(source, options.in_order()) as checkpoint:
        entries = list(map(_entry, checkpoint.values()))
        adapters = find_adapters(checkpoint)
        for entry in entries if adapters else ():
            if entry["name"] in adapters:
                entry["adapts"] = adapters[entry["name"]]
        if stats:
            from .statistics import Statistics, measure, tracked

            tensors = tracked(checkpoint.values(), "reading", options.progress)
            for tensor, entry in zip(tensors, entries, strict=True):
                is_read = not isinstance(tensor.data, Unreadable)
                entry |= asdict(measure(tensor) if is_read else Statistics())
        return {
            "format": checkpoint.format,
            "burn_version": checkpoint.burn_version,
            "kind": checkpoint.kind,
            "metadata": checkpoint.metadata,
            "scalars": checkpoint.scalars,
            "tensors": entries,
        }
