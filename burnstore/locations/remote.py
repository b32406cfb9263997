"""What all URLs share: how they are walked, and the listings that spare a walk most requests."""

import errno
import posixpath
from contextlib import suppress
from typing import Self

from ..core.errors import FileAccessError, MissingFileError, access_error
from .base import Address, Status


class RemoteAddress(Address):
    """A subclass answers `_ask_status` and `_ask_listing`, each with a request."""

    is_remote = True
    is_read_only = False
    _lists_cheaply = True
    """False for a web server, whose listing takes a request for each link."""
    _listings: dict[str, dict[str, Status]] | None = None
    """By folder, and shared by the places that one walk reaches. None outside a walk."""
    _starts_walk = False
    _is_a_batchs = False
    """Whether a walk reached it. Only then does a pickle, which is for a worker, have secrets."""

    def _ask_status(self) -> Status:
        raise NotImplementedError

    def _ask_listing(self) -> dict[str, Status]:
        raise NotImplementedError

    def _copy(self) -> Self:
        """Returns a copy to move elsewhere. Unlike a pickled one, it keeps all that it knows."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _starts_walk=False)
        return other

    def _whole_state(self) -> dict[str, object]:
        """Returns all that another process needs, secrets included."""
        return vars(self.fresh())

    def _state_without_secrets(self) -> dict[str, object]:
        """Returns what takes the place of each attribute that may hold a secret."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        return self._whole_state() | ({} if self._is_a_batchs else self._state_without_secrets())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def trust_child_processes(cls) -> None:
        """Lets secrets through the pipes of `multiprocessing`, as to a DataLoader's workers."""
        from multiprocessing.reduction import ForkingPickler

        ForkingPickler.register(cls, lambda own: (object.__new__, (cls,), own._whole_state()))

    @property
    def key(self) -> str:
        return posixpath.normpath(self.name)

    def remembering(self) -> Self:
        start = self._copy()
        start._listings, start._starts_walk, start._is_a_batchs = {}, True, True
        return start

    def fresh(self) -> Self:
        other = self._copy()
        other._listings = None
        return other

    def absolute(self) -> Self:
        return self.fresh()

    def listing(self) -> dict[str, Status]:
        """Returns what the folder holds, by name and sorted.

        A store can have an object and a folder of one name. That folder's then ends in a slash.
        """
        if self._listings is None:
            return self._ask_listing()
        if self.key not in self._listings:
            try:
                self._listings[self.key] = {} if self.is_known_absent() else self._ask_listing()
            except MissingFileError:  # a store has no empty folders
                self._listings[self.key] = {}
        return self._listings[self.key]

    def names(self) -> list[str]:
        return list(self.listing())

    def is_known_absent(self) -> bool:
        if not (self._listings and self._lists_cheaply) or self.parent().key == self.key:
            return False
        listed = self._listings.get(self.parent().key)
        return listed is not None and self.basename not in listed

    def _find_in(self, listing: dict[str, Status]) -> Status | None:
        folder = listing.get(f"{self.basename}/") if self.name.endswith("/") else None
        return folder or listing.get(self.basename)

    def status(self) -> Status:
        found = None
        is_inside_walk = self._listings is not None and not self._starts_walk
        if is_inside_walk and self._lists_cheaply and self.parent().key != self.key:
            with suppress(FileAccessError):  # a key may be allowed to read, and not to list
                found = self._find_in(self.parent().listing())
            if self.is_known_absent():
                raise access_error(errno.ENOENT, self.name, "read")
        return (found or self._ask_status())._replace(identity=self.key)
