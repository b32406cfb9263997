"""Giving a half-precision record the types that it had once the Burn that wrote it had loaded it.

A recorder cast every tensor to the backend's types. Burn 0.22 keeps the file's, and mixes none.
"""

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import FLOATS, FULL, DType
from ..core.names import glob_matcher
from ..transforms.casts import Caster
from .job import Job


def widen_as_loaded(checkpoint: Checkpoint, target: Target, job: Job) -> Checkpoint:
    """Widens narrow floats for an upgrade, and narrow integers whenever the floats become wide."""
    options, old = job.options, checkpoint.origin.release
    was_cast = old is not None and (checkpoint.is_from_record or not old.keeps_stored_dtypes)
    is_asked = job.policy.upgrades or options.dtype in (DType.F32, DType.F64)
    if not (is_asked and was_cast) or target.format.is_record or options.to_pytorch:
        return checkpoint
    caster, is_kept = Caster(checkpoint.notices), glob_matcher(options.keep)

    def widen(tensor: TensorSnapshot) -> TensorSnapshot:
        if tensor.dtype.itemsize not in (1, 2) or is_kept(tensor.name):
            return tensor
        if tensor.dtype.element == "int":
            return caster.tensor(tensor, FULL.integers)
        if tensor.dtype in FLOATS and not options.dtype:
            return caster.tensor(tensor, FULL.floats)
        return tensor

    return checkpoint.with_values(map(widen, checkpoint.values()))
