"""Bytes that follow the end of a checkpoint, which may be a second one."""

from ..core.errors import counted
from ..core.notices import Notices
from ..core.payloads import CHUNK
from ..core.questions import STRAY_BYTES, ask_to_accept
from .sources import Source

_SHORTEST_TENSOR = 32
"""No format holds a tensor with its name or id, shape and type in fewer bytes."""


def judge_stray_bytes(source: Source, end: int, what_ended: str, notices: Notices) -> None:
    """Asks before leaving out what lies beyond `end`, if that could hold a tensor."""
    if (count := source.size - end) <= 0:
        return
    stray = f"{counted(count, 'stray byte')} after {what_ended}"
    is_padding = not any(bytes(each).strip(b"\0 \t\r\n") for each in source.chunks(CHUNK, end))
    if is_padding or count < _SHORTEST_TENSOR:
        notices.reasons.append(f"ignored {stray}")
        return
    text = (
        f"There are {stray}, from byte {end:,}. They may be a second checkpoint, which you can"
        " keep by splitting the file there. Leave them out?"
    )
    notices.ask(ask_to_accept(STRAY_BYTES, text))
