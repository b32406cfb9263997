"""From a checkpoint to arrays, and from arrays to a checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import _codec
from ..core.arrays import Array, bytes_of, numpy_dtype, over
from ..core.checkpoint import Checkpoint, Scalar
from ..core.dtypes import NUMPY_NAMES, DType
from ..core.errors import ConversionError, OptionError, SchemaError, listing
from ..core.notices import Notices
from ..core.payloads import Span
from ..core.snapshot import TensorSnapshot
from ..streams.workers import Workers

_SMALL = 16 << 10
_SLICE = 8 << 20


def _reads(tensor: TensorSnapshot, array: Array) -> Iterator[Callable[[], None]]:
    data, out = tensor.data, bytes_of(array)
    assert isinstance(data, Span)
    for start in range(0, data.nbytes, _SLICE):
        yield partial(data.source.read_into, data.offset + start, out[start : start + _SLICE])


def load_arrays(checkpoint: Checkpoint, threads: int = 0) -> dict[str, Array]:
    """An array for each tensor, so that keeping one does not pin the memory of the others."""
    dtypes = {dtype: numpy_dtype(dtype) for dtype in NUMPY_NAMES if dtype is not DType.BF16}
    arrays, others = _codec.read_small(checkpoint.tensors, Span, _SMALL, np.empty, dtypes)
    if sum(tensor.nbytes for tensor in others) <= _SLICE:
        threads = 0
    with Workers[None](threads, backlog=4 * threads) as workers:
        for tensor in others:
            if not isinstance(tensor.data, Span) or tensor.dtype is DType.QFLOAT:
                arrays[tensor.name] = tensor.numpy()
                continue
            array = over(_codec.allocate(tensor.nbytes), tensor.dtype, tensor.shape)
            arrays[tensor.name] = array
            for read in _reads(tensor, array):
                workers.submit(read)
        list(workers.drain())
    checkpoint.require_unchanged()
    return arrays


def _snapshot(name: object, value: object) -> TensorSnapshot:
    if not isinstance(name, str) or not (
        name.isascii() or name.encode(errors="ignore").decode() == name
    ):
        raise ConversionError(f"the name {name!r} is not text", hint="Key the arrays by strings")
    if isinstance(value, TensorSnapshot):
        return value if value.name == name else value.replace(name=name, kinds=())
    return TensorSnapshot.from_array(name, value)


def from_arrays(arrays: Mapping[str, Any]) -> Checkpoint:
    if isinstance(arrays, Checkpoint):
        return replace(arrays, notices=Notices())
    if not isinstance(arrays, Mapping):
        raise TypeError(f"expected a mapping of names to arrays, not a {type(arrays).__name__}")
    return Checkpoint({name: _snapshot(name, value) for name, value in arrays.items()})


def modelled_on(given: Checkpoint, model: Checkpoint) -> Checkpoint:
    """The values of `given` with the ids, the order, the tree and the metadata of `model`."""

    def adopted(old: TensorSnapshot) -> TensorSnapshot:
        new = given[old.name]
        tag = new.tag or (old.tag if old.dtype is new.dtype else None)
        return new.replace(stored_id=old.stored_id, kinds=old.kinds, tag=tag)

    tensors = [adopted(old) for name, old in model.items() if name in given]
    added = [tensor for name, tensor in given.items() if name not in model]
    # The model's file is not read again, and may be the very one that is about to be replaced.
    model = replace(model, path=given.path, resources=given.resources, notices=given.notices)
    if len(tensors) == len(model) and not added:
        return model.with_values(tensors)
    if model.record:
        missing = [name for name in model if name not in given]
        sides = (("missing", missing), ("unused", [tensor.name for tensor in added]))
        raise SchemaError(
            "the arrays are not those of the record given as `like`",
            details=(f"{side}: {listing(names)}" for side, names in sides if names),
            hint="Give every tensor of that record, or drop `like`",
        )
    return model.with_names([*tensors, *added])


def _scalar(name: str, value: Any) -> Scalar:
    number = value.item() if hasattr(value, "item") else value
    if isinstance(name, str) and (
        isinstance(number, float) or (isinstance(number, int) and -(1 << 63) <= number < 1 << 64)
    ):
        return number
    raise OptionError(f"the scalar {name!r} is {value!r}", hint="Give a float, bool or 64-bit int")


def with_extras(
    checkpoint: Checkpoint,
    metadata: Mapping[str, str] | None,
    scalars: Mapping[str, Scalar] | None,
    for_record: bool,
) -> Checkpoint:
    if not (metadata or scalars):
        return checkpoint
    if checkpoint.envelope and for_record:
        raise OptionError(
            "a record's own tree has no place for further metadata or scalars",
            hint="Write .bpk or .safetensors",
        )
    return replace(
        checkpoint,
        metadata={**checkpoint.own_metadata, **(metadata or {})},
        scalars=checkpoint.scalars | {k: _scalar(k, v) for k, v in (scalars or {}).items()},
    )
