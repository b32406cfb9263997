"""A forked child has none of its parent's threads, so a lock that one of them held stays shut."""

import os
from typing import Protocol
from weakref import WeakSet


class _Renewable(Protocol):
    def renew(self) -> None:
        """Replaces its locks, and drops whatever a thread may have left half done."""


_watched: WeakSet[_Renewable] = WeakSet()


def renew_after_fork(holder: _Renewable) -> None:
    """Has every forked child call the holder's `renew`, for as long as the holder lives."""
    _watched.add(holder)


def _renew_all() -> None:
    for holder in list(_watched):
        holder.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
