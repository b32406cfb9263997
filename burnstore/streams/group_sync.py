"""Making many files durable with one wait, where that is as safe as a wait for each."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .. import _codec
from . import system

FEWEST_FILES = 8
_MOST_UNWRITTEN_KIB = 128 << 10
_FIRST_LINUX_TO_REPORT = (5, 8)  # before it, syncfs succeeded even if a write had failed
_MEMORY_REPORT = "/proc/meminfo"


@contextmanager
def opened(descriptors: Sequence[int], folder: str) -> Iterator[Callable[[], bool]]:
    """Gives a function that syncs all the data and names of these files' file system.

    It returns False where that is not worthwhile, or if any write there has failed since the first
    file was opened. A sync of each file then tells whose write it was. `folder` is on that disk.
    """
    own = None
    if _is_worthwhile(descriptors):
        # A descriptor of our own, since a file is closed once it has a name.
        with suppress(OSError):
            own = os.dup(descriptors[0])
    try:
        yield lambda: own is not None and _sync_everything(own, folder)
    finally:
        if own is not None:
            os.close(own)


def _is_worthwhile(descriptors: Sequence[int]) -> bool:
    """Whether the files share one disk, and little of anyone else's data is waiting for a disk."""
    if sys.platform == "linux" and len(descriptors) >= FEWEST_FILES:
        release = tuple(map(int, re.findall("[0-9]+", os.uname().release)[:2]))
        with suppress(OSError):
            devices = {os.fstat(each).st_dev for each in descriptors}
            is_one_disk = len(devices) == 1 and system.is_on_a_disk(descriptors[0])
            return is_one_disk and release >= _FIRST_LINUX_TO_REPORT and _is_little_unwritten()
    return False


def _is_little_unwritten() -> bool:
    with open(_MEMORY_REPORT, "rb") as report:
        amounts = re.findall(rb"\n(?:Dirty|Writeback): *([0-9]+) kB", report.read())
    return bool(amounts) and sum(map(int, amounts)) <= _MOST_UNWRITTEN_KIB


def _sync_everything(descriptor: int, folder: str) -> bool:
    # Without a journal, ext4 writes its last blocks after it has emptied the disk's cache. Syncing
    # a file would empty it too, but would use up the report of that file's failed write.
    return _codec.sync_file_system(descriptor) and system.sync_folder(folder)
