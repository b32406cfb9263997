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

    def _ask_status(self) -> Status:
        raise NotImplementedError

    def _ask_listing(self) -> dict[str, Status]:
        raise NotImplementedError

    def _copy(self) -> Self:
        """Returns a copy to move elsewhere. Unlike a pickled one, it keeps all that it knows."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _starts_walk=False)
        return other

    def __getstate__(self) -> dict[str, object]:
        return vars(self.fresh())

    @property
    def key(self) -> str:
        return posixpath.normpath(self.name)

    def remembering(self) -> Self:
        # The way down and up again drops a slash at the end.
        start = self._copy() if self.basename else self.child("x").parent()
        start._listings, start._starts_walk = {}, True
        return start

    def fresh(self) -> Self:
        other = self._copy()
        other._listings = None
        return other

    def absolute(self) -> Self:
        return self.fresh()

    def listing(self) -> dict[str, Status]:
        """Returns what the folder holds, by name and sorted."""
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
        """Whether a listing that is at hand shows that nothing is here."""
        if not (self._listings and self._lists_cheaply) or self.parent().key == self.key:
            return False
        listed = self._listings.get(self.parent().key)
        return listed is not None and self.basename not in listed

    def status(self) -> Status:
        found = None
        is_inside_walk = self._listings is not None and not self._starts_walk
        if is_inside_walk and self._lists_cheaply and self.parent().key != self.key:
            with suppress(FileAccessError):  # a key may be allowed to read, and not to list
                found = self.parent().listing().get(self.basename)
            if self.is_known_absent():
                raise access_error(errno.ENOENT, self.name, "read")
        return (found or self._ask_status())._replace(identity=self.key)
