"""What the steps have decided for a source."""

from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Origin, Target
from ..core.notices import Notices
from ..formats.pieces import Piece


class Decision(NamedTuple):
    """An output that is settled to the byte, but for its tensors' values, which are unread."""

    origin: Origin
    notices: Notices
    checkpoint: Checkpoint
    """What the output is to hold."""
    target: Target
    pieces: list[Piece]
    proof: list[str]
    """What a check of the output has shown."""
