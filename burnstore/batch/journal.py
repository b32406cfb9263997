"""What a batch has written, so that the next run does only what is left.

JSON lines in the output folder: a header with the version, then an entry for each output. A worker
appends the entry just before the output takes its name, and an entry counts only while a file of
that size and time has that name. So a kill at any moment leaves nothing wrongly taken for done.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from typing import BinaryIO

from ..core.errors import FileAccessError, FormatError, access_error
from ..streams import system
from ..streams.atomic import Replacement

JOURNAL_NAME = ".burnstore-journal.jsonl"
VERSION = 1
_VERSION_KEY = "burnstore_journal"
_HEADER = json.dumps({_VERSION_KEY: VERSION}).encode() + b"\n"
_OPENING_ATTEMPTS = 8  # some FUSE file systems never give an open file the number that its path has
_NOT_LOCKED = (
    "the file system has no locks, so the journal may miss an output that is finished at the same"
    " moment as another; --jobs 1 avoids that"
)


@dataclass(frozen=True)
class Entry:
    output: str
    """Below the output folder, with forward slashes."""
    size: int
    mtime_ns: int
    source: str
    inputs: str
    """A digest of the sizes and times of the files that the output was made from."""
    options: str
    """A digest of the options that shape an output."""
    verified: bool

    def describes(self, status: os.stat_result) -> bool:
        return (self.size, self.mtime_ns) == (status.st_size, status.st_mtime_ns)

    def line(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode() + b"\n"


Entries = dict[str, list[Entry]]
"""By output, oldest first."""

_TYPES = {field.name: field.type for field in fields(Entry)}


def _parse(line: bytes) -> Entry | None:
    """A line that a full disk or a power cut has torn is no entry."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        found = json.loads(line)
        if all(type(found[name]) is kind for name, kind in _TYPES.items()):
            return Entry(**{name: found[name] for name in _TYPES})
    return None


class Journal:
    def __init__(self, folder: str, sync: bool = True) -> None:
        self.folder, self._sync = folder, sync
        self.path = os.path.join(folder, JOURNAL_NAME)

    def read(self) -> Entries:
        try:
            with open(self.path, "rb") as file, system.exclusive_lock(file):
                return self._entries(file)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise access_error(error, self.path, "read") from None

    def _entries(self, lines: Iterable[bytes]) -> Entries:
        entries: Entries = {}
        for number, line in enumerate(lines):
            if number == 0:
                self._check_header(line)
            elif entry := _parse(line):
                entries.setdefault(entry.output, []).append(entry)
        return entries

    def _check_header(self, line: bytes) -> None:
        try:
            version = json.loads(line)[_VERSION_KEY]
        except (ValueError, LookupError, TypeError, RecursionError):
            cause, way_out = "the journal is damaged", "Delete it"
        else:
            if version == VERSION:
                return
            cause = f"the journal has version {version}, and only {VERSION} is known"
            way_out = "Upgrade burnstore, or delete the journal"
        raise FormatError(cause, path=self.path, hint=f"{way_out} and pass --overwrite")

    @contextmanager
    def _locked(self) -> Iterator[tuple[BinaryIO, bool]]:
        """The journal open for appending, and whether its lock is held.

        Appending is not atomic on NFS or Windows, and another batch may be tidying the journal.
        """
        try:
            for attempts_left in reversed(range(_OPENING_ATTEMPTS)):
                with open(self.path, "a+b") as file, system.exclusive_lock(file) as is_locked:
                    is_current = os.path.samestat(os.fstat(file.fileno()), os.stat(self.path))
                    if is_current or not attempts_left:
                        yield file, is_locked
                        file.flush()
                        return
        except OSError as error:
            raise access_error(error, self.path, "write") from None

    def append(self, entry: Entry) -> None:
        """Records an output. If syncing is refused, that output's own commit gives the notice."""
        with self._locked() as (file, _):
            start = _HEADER
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                start = b"" if file.read(1) == b"\n" else b"\n"
            file.write(start + entry.line())
            file.flush()
            if self._sync:
                system.sync_file(file.fileno())

    def start(self, entries: Entries) -> list[str]:
        """Makes the folder, proves that it can be written, and drops entries that are outdated.

        Returns a notice if the journal cannot be locked.
        """
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            raise access_error(error, self.folder, "make this folder") from None
        with self._locked() as (file, is_locked):
            # Without the lock, a rewrite could drop what another batch is appending.
            can_rewrite = is_locked and system.CAN_REPLACE_OPEN_FILES
            if not file.seek(0, os.SEEK_END):
                file.write(_HEADER)
            elif can_rewrite and sum(map(len, entries.values())) > 2 * len(entries):
                file.seek(0)
                with suppress(FileAccessError):  # an SMB share replaces no open file either
                    self._rewrite(self._entries(file))
        return [] if is_locked else [_NOT_LOCKED]

    def _rewrite(self, entries: Entries) -> None:
        with Replacement(self.path, overwrite=True, sync=self._sync) as replacement:
            replacement.sink.write(_HEADER)
            for output, (*older, newest) in entries.items():
                # The newest may have been stopped short of its name, or be about to take it.
                with suppress(OSError):
                    status = os.stat(os.path.join(self.folder, output))
                    for entry in (entry for entry in older if entry.describes(status)):
                        replacement.sink.write(entry.line())
                replacement.sink.write(newest.line())
            replacement.commit()
