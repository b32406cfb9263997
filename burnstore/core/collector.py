"""Pausing Python's garbage collector while many objects are made."""

import gc
import threading
from contextlib import ContextDecorator


class _CollectorPause(ContextDecorator):
    """Stops the garbage collector while any thread builds an index, and then puts it back.

    An index is many objects and no cycle, so looking for cycles only doubles its cost.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._was_enabled = threading.RLock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._was_enabled = gc.isenabled()
                gc.disable()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders and self._was_enabled:
                gc.enable()


collector_paused = _CollectorPause()
