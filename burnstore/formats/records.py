"""What every spelling of a record shares: from its tree to a checkpoint."""

from ..core.checkpoint import Checkpoint, Scalar
from ..core.errors import damaged
from ..core.record import Contents, Record
from ..core.releases import Release
from ..core.snapshot import TensorSnapshot
from .indexing import by_name


def record_checkpoint(
    envelope: dict[str, str],
    record: Record,
    contents: Contents,
    tensors: list[TensorSnapshot],
    release: Release,
) -> Checkpoint:
    scalars: dict[str, Scalar] = {}
    for name, value in contents.values:
        if name in scalars:
            raise damaged("two values have this name", tensor=name)
        if not isinstance(value, str):
            scalars[name] = float(value) if isinstance(value, float) else value
    return Checkpoint(
        by_name(tensors),
        burn_version=envelope["version"],
        kind=contents.kind,
        metadata=dict(envelope),
        scalars=scalars,
        release=release,
        record=record,
        envelope=envelope,
    )
