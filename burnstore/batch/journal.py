"""What a batch has written, so that the next run does only what is left.

JSON lines in the output folder: a header with the version, then an entry for each output. A worker
appends the entries of a group just before its outputs take their names, and an entry counts only
while a file of that size and time has that name. So a kill leaves nothing wrongly taken for done.
"""

import io
import json
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import MISSING, field, fields
from typing import Any, get_origin
from zlib import crc32

from ..core.errors import BurnstoreError, FormatError
from ..core.frozen import frozen
from ..core.messages import Message, for_shell
from ..locations.base import Location, Status
from ..locations.logs import log_in
from ..pipeline.outcome import Report
from ..streams.sources import Source

JOURNAL_NAME = ".burnstore-journal.jsonl"
VERSION = 2
COPY = "copy"
"""Stands for the job in the fingerprint of a copy, which no option shapes."""
_VERSION_KEY = "burnstore_journal"
_HEADER = json.dumps({_VERSION_KEY: VERSION}).encode() + b"\n"
_NOT_RECALLED = ("source", "destination", "status", "bytes_written", "error", "plan", "questions")
_BLANKS = {k: v for k, v in vars(Report("", None, "")).items() if k not in _NOT_RECALLED}
_decode = json.JSONDecoder().decode
_encode = json.JSONEncoder(separators=(",", ":")).encode
_NOT_LOCKED = (
    "the file system has no locks, so the journal may miss an output that is finished at the same"
    " moment as another; a single job avoids that"
)


@frozen
class JournalEntry:
    output: str
    """Below the journal's folder, with forward slashes."""
    size: int
    mtime_ns: int
    """At a URL, the stamp of the object, or 0 until it is there."""
    source: str
    """Its real name. A line has a path relative to the journal's folder instead."""
    fingerprint: dict[str, str] = field(hash=False)
    """Stands for the facts that decided the output: `job`, `source`, and each neighbour."""
    verified: bool
    migrated: bool = False
    """Whether a journal of version 1 made it, whose digests cannot be compared with ours."""
    written_ns: int = 0
    """When the entry was made. An object store's stamp tells no time."""
    checksum: str = ""
    """Of the content, where a stamp may not be enough to tell the output."""
    report: dict[str, Any] = field(default_factory=dict, compare=False)
    """What the run that made the output said of it."""

    @property
    def is_copy(self) -> bool:
        return self.fingerprint.get("job") == COPY

    def describes(self, status: Status) -> bool:
        return (self.size, self.mtime_ns) == status.version

    def completed(
        self, report: Report, status: Status, digests: dict[str, str], checksum: str
    ) -> "JournalEntry":
        """Adds what only the finished file shows, with the digests of the neighbours read."""
        said = {k: v for k, v in vars(report).items() if v and k not in _NOT_RECALLED}
        if report.notices:
            said["notices"] = list(map(_stored_notice, report.notices))
        return JournalEntry(
            self.output,
            status.size,
            status.stamp or 0,
            self.source,
            self.fingerprint | digests,
            self.verified,
            written_ns=time.time_ns(),
            checksum=checksum,
            report=said,
        )

    def recall(self) -> dict[str, Any]:
        """Returns the fields of a report that were filled when the output was made."""
        said = {
            name: value
            for name, value in self.report.items()
            if name in _BLANKS and (_BLANKS[name] is None or type(_BLANKS[name]) is type(value))
        }
        if "notices" in said:
            said["notices"] = list(map(_recalled_notice, said["notices"]))
        said["bytes_written"] = self.size
        return said


Entries = dict[str, list[JournalEntry]]
"""By output, oldest first."""

_TYPES = {each.name: get_origin(each.type) or each.type for each in fields(JournalEntry)}
_REQUIRED = {
    each.name for each in fields(JournalEntry) if each.default is each.default_factory is MISSING
}


def _stored_notice(notice: str) -> str | list[str]:
    """A notice that names options is kept in both spellings, for whoever runs the batch next."""
    return notice if notice == for_shell(notice) else [notice, for_shell(notice)]


def _recalled_notice(stored: object) -> str:
    match stored:
        case [str(python), str(shell)]:
            return Message.of(python, shell)
    return str(stored)


def checksum_of(source: Source) -> str:
    value = 0
    for chunk in source.chunks(1 << 20):
        value = crc32(chunk, value)
    return f"{value:08x}"


def describing(
    entries: list[JournalEntry], file: Location, status: Status | None
) -> list[JournalEntry]:
    """Returns the entries that describe a file as it is now. It may have to read the file."""
    if not (status and status.is_file):
        return []
    if current := [entry for entry in entries if entry.describes(status)]:
        return current
    if alike := [entry for entry in entries if entry.checksum and entry.size == status.size]:
        with suppress(BurnstoreError), closing(file.open()) as source:
            checksum = checksum_of(source)
            return [entry for entry in alike if entry.checksum == checksum][-1:]
    return []


def _migrate(old: dict[str, Any]) -> dict[str, Any]:
    """Migrates a line of version 1. Its digests still tell one source from another."""
    job = COPY if old["options"] == COPY else ""
    return old | {"fingerprint": {"job": job, "source": str(old["inputs"])}, "migrated": True}


def _parse(line: bytes, folder: Location) -> JournalEntry | None:
    """A line that a full disk or a power cut has torn is no entry."""
    with suppress(ValueError, AttributeError, TypeError, KeyError, RecursionError):
        found = _decode(line.decode())
        if "fingerprint" not in found:
            found = _migrate(found)
        found["source"] = folder.resolve(found["source"])
        return JournalEntry(**{k: v for k, v in found.items() if type(v) is _TYPES.get(k)})
    return None


class Journal:
    def __init__(self, folder: Location, sync: bool = True) -> None:
        self.folder, self._log = folder, log_in(folder, JOURNAL_NAME, _HEADER, sync)
        self.path = self._log.name
        self._is_outdated = False

    def read(self) -> Entries:
        return self._entries(self._log.read())

    def _entries(self, pieces: list[bytes]) -> Entries:
        entries: Entries = {}
        for piece in pieces:
            for number, line in enumerate(io.BytesIO(piece)):
                if number == 0:
                    self._check_header(line)
                elif entry := _parse(line, self.folder):
                    entries.setdefault(entry.output, []).append(entry)
        return entries

    def _check_header(self, line: bytes) -> None:
        if _HEADER.startswith(line.removesuffix(b"\n")):  # a full disk may have torn it
            self._is_outdated |= line != _HEADER
            return
        try:
            version = json.loads(line)[_VERSION_KEY]
        except (ValueError, LookupError, TypeError, RecursionError):
            cause, way_out = "the journal is damaged", "Delete it"
        else:
            if version in (1, VERSION):
                self._is_outdated |= version != VERSION
                return
            cause = f"the journal has version {version}, and only those up to {VERSION} are known"
            way_out = "Upgrade burnstore, or delete the journal"
        raise FormatError(
            cause, path=self.path, hint=Message("{} and pass {overwrite}", way_out, overwrite=True)
        )

    def _line(self, entry: JournalEntry) -> bytes:
        kept = {name: value for name, value in vars(entry).items() if value or name in _REQUIRED}
        kept["source"] = self.folder.shorten(entry.source)
        return _encode(kept).encode() + b"\n"

    def append(self, *entries: JournalEntry) -> None:
        self._log.append(b"".join(map(self._line, entries)))

    def amend(self, entry: JournalEntry) -> None:
        """Completes the entry that was appended last."""
        self._log.amend(self._line(entry))

    def finish(self) -> None:
        self._log.finish(self._tidy)

    def start(self, entries: Entries) -> list[str]:
        """Makes the folder, proves that it can be written, and drops entries that are outdated.

        Returns a notice if the journal cannot be locked.
        """
        is_untidy = self._is_outdated or sum(map(len, entries.values())) > 2 * len(entries)
        return [] if self._log.start(self._tidy, is_untidy) else [_NOT_LOCKED]

    def _tidy(self, pieces: list[bytes]) -> bytes:
        return b"".join(self._line(entry) for entry in self._needed(self._entries(pieces)))

    def _needed(self, entries: Entries) -> Iterator[JournalEntry]:
        folder = self.folder.fresh()
        for output, (*older, newest) in entries.items():
            # The newest may have been stopped short of its name, or be about to take it.
            file = folder.child(output)
            current = describing([*older, newest], file, file.peek()) if older else []
            yield from dict.fromkeys([*current, newest])
