"""Refusing to work on what only looks like weights."""

from ..checkpoint import Checkpoint
from ..formats.packed import require_unpacked
from ..formats.unreadable import require_readable
from .options import Options


def require_weights(whole: Checkpoint, selected: Checkpoint, options: Options) -> None:
    """Listing and copying need nothing of a tensor. Changing its layout or its scheme does."""
    layout = (options.from_pytorch, options.to_pytorch, options.plan)
    if any((*layout, options.dequantize, options.quantize)):
        require_unpacked(whole, selected)
        require_readable(selected.values())
