"""Averages checkpoints of one model, holding about one tensor in memory at a time.

python examples/average.py epoch-8.bpk epoch-9.bpk epoch-10.bpk average.bpk
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import burnstore
from burnstore import TensorSnapshot


def mean_of(tensors: Sequence[TensorSnapshot]) -> Any:
    total = np.zeros(tensors[0].shape, np.float64)
    for tensor in tensors:
        total += tensor.numpy()
    total /= len(tensors)
    return total.astype(tensors[0].numpy_dtype)


def average(sources: Sequence[str], destination: str) -> None:
    with ExitStack() as stack:
        checkpoints = [stack.enter_context(burnstore.open(source)) for source in sources]
        shapes = [{name: tensor.shape for name, tensor in each.items()} for each in checkpoints]
        if any(each != shapes[0] for each in shapes):
            raise SystemExit("these are not checkpoints of one model; see `burnstore diff`")

        # Counters and masks have no useful mean, so they stay as the last checkpoint has them.
        last = checkpoints[-1]
        tensors = dict(last)
        for name, tensor in last.items():
            if tensor.dtype in ("f64", "f32", "f16", "bf16", "qfloat"):
                mean = partial(mean_of, [each[name] for each in checkpoints])
                tensors[name] = TensorSnapshot.from_closure(
                    name, tensor.numpy_dtype, tensor.shape, mean
                )
        # Nothing has been read yet: `save` calls each function as it comes to that tensor.
        burnstore.save(tensors, destination, like=last)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        raise SystemExit(__doc__)
    average(sys.argv[1:-1], sys.argv[-1])
