"""Notices about what Burn will do with an output."""

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Format, Target
from ..core.dtypes import DType
from ..formats.pieces import Piece
from .options import Options


def advise(checkpoint: Checkpoint, pieces: list[Piece], target: Target, options: Options) -> None:
    """Adds a notice for each surprise that the reader of `pieces` would have."""
    _notice_half_precision(checkpoint, target, options)


def _notice_half_precision(checkpoint: Checkpoint, target: Target, options: Options) -> None:
    is_kept = target.format is Format.BURNPACK and target.release.keeps_stored_dtypes
    unasked = checkpoint.origin.envelope and not (options.dtype or options.half)
    if is_kept and unasked and any(each.dtype is DType.F16 for each in checkpoint.values()):
        checkpoint.notices.add(
            f"this record is half precision, and Burn {target.release} will load the burnpack as"
            " f16 where a recorder would have widened it; pass --dtype f32 to widen it now"
        )
