"""Which files are the outputs of earlier batches, by the journals in the folders above them."""

from collections.abc import Mapping
from contextlib import suppress

from ..core.errors import BurnstoreError, FormatError, LimitError, NotACheckpointError
from ..locations.base import Location, Status
from ..pipeline.job import Job
from .journal import JOURNAL_NAME, Entries, Journal, JournalEntry, describing


class Lineage:
    """The entries of several journals, by the place of each output, however it was named."""

    def __init__(self, out: Location, entries: Entries) -> None:
        self._entries: dict[str, list[JournalEntry]] = {}
        self._current: dict[str, list[JournalEntry]] = {}
        self._consulted: set[str] = set()
        self._out = out
        self._add(out, entries)

    def _add(self, folder: Location, entries: Entries) -> None:
        for name, each in entries.items():
            with suppress(ValueError):  # a null character
                self._entries.setdefault(folder.child(name).key, []).extend(each)

    def consult_above(self, file: Location) -> None:
        """Reads the journal of each batch that could have written this file."""
        folder = (file.real if file.is_link() else file).parent()
        while folder.key not in self._consulted:
            self._consulted.add(folder.key)
            has_none = folder.is_local and folder.child(JOURNAL_NAME).is_known_absent()
            if not has_none and folder.key != self._out.key:
                with suppress(BurnstoreError):  # another batch's journal must not stop this one
                    self._add(folder.real, Journal(folder.real).read())
            folder = folder.real.parent()

    def entries(self, file: Location) -> list[JournalEntry]:
        """All that was ever said of this place."""
        return self._entries.get(file.key, [])

    def current(self, file: Location, status: Status | None) -> list[JournalEntry]:
        """The entries that describe the file as it is now."""
        if file.key not in self._current:
            self._current[file.key] = describing(self.entries(file), file, status)
        return self._current[file.key]

    def is_cut_short(self, file: Location, status: Status) -> bool:
        """Whether an output is the stump that a power cut leaves, which nobody can want to keep."""
        entries = self.entries(file)
        if not (entries and status.is_file and status.size < entries[-1].size):
            return False
        from ..pipeline.index import read_index

        try:
            read_index(file, Job()).close()
        except NotACheckpointError:
            return status.size == 0
        except BurnstoreError as error:
            return isinstance(error, FormatError) and not isinstance(error, LimitError)
        return False


def is_derived(file: str, made_from: Mapping[str, str], times: Mapping[str, int]) -> bool:
    """Whether a file was made from another. Of files made from each other, the oldest was not."""
    chain = [file]
    while (source := made_from.get(chain[-1])) and source not in chain:
        chain.append(source)
    return len(chain) > 1 and not (source == file == min(sorted(chain), key=times.__getitem__))
