"""Reading a file's structure from a cold disk, which does not look like reading in order."""

from collections.abc import Callable

from .sources import FileSource, Source
from .system import will_read

_LONGEST_HOP, _AHEAD, _STEP = 512 << 10, 16 << 20, 1 << 20
_FEWEST_HOPS = 8


def hopping_reader(source: Source) -> Callable[[int, memoryview], None]:
    """`read_into` for a scanner. Where it keeps hopping over small tensors, it reads ahead."""
    if not isinstance(source, FileSource):
        return source.read_into
    last = asked = hops = 0

    def read_into(offset: int, out: memoryview) -> None:
        nonlocal last, asked, hops
        hops = hops + 1 if 0 <= offset - last < _LONGEST_HOP else 0
        last, asked = offset, max(asked, offset)
        while hops >= _FEWEST_HOPS and asked < min(
            offset + min(hops * _STEP // 4, _AHEAD), source.size
        ):
            will_read(source.fileno(), asked, _STEP)
            asked += _STEP
        source.read_into(offset, out)

    return read_into
