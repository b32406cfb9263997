"""What a batch has written, so that the next run does only what is left.

JSON lines in the output folder: a header with the version, then an entry for each output. A worker
appends the entry just before the output takes its name, and an entry counts only while a file of
that size and time has that name. So a kill at any moment leaves nothing wrongly taken for done.
"""

import io
import json
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, get_origin
from zlib import crc32

from ..core.errors import BurnstoreError, FormatError
from ..locations.nodes import Node, NodeStatus
from ..pipeline.doors import Report
from ..streams.sources import Source

JOURNAL_NAME = ".burnstore-journal.jsonl"
VERSION = 1
_VERSION_KEY = "burnstore_journal"
_HEADER = json.dumps({_VERSION_KEY: VERSION}).encode() + b"\n"
_NOT_RECALLED = ("source", "destination", "status", "bytes_written", "error", "plan")
_NOT_LOCKED = (
    "the file system has no locks, so the journal may miss an output that is finished at the same"
    " moment as another; a single job avoids that"
)


@dataclass(frozen=True)
class Entry:
    output: str
    """Below the journal's folder, with forward slashes."""
    size: int
    mtime_ns: int
    """At a URL, the stamp of the object, or 0 until it is there."""
    source: str
    inputs: str
    """A digest of the sizes and times of the files that the output was made from."""
    options: str
    """A digest of the options that shape an output."""
    verified: bool
    written_ns: int = 0
    """When the entry was made. An object store's stamp tells no time."""
    checksum: str = ""
    """Of the content, where a stamp may not be enough to tell the output."""
    report: dict[str, Any] = field(default_factory=dict, compare=False)
    """What the run that made the output said of it."""

    def describes(self, status: NodeStatus) -> bool:
        return (self.size, self.mtime_ns) == status.version

    def with_report(self, report: Report) -> "Entry":
        said = {k: v for k, v in vars(report).items() if v and k not in _NOT_RECALLED}
        return replace(self, report=said)

    def recall(self, report: Report) -> Report:
        """The report, with what was said when the output was made."""
        said = {
            name: self.report[name]
            for name, blank in vars(report).items()
            if name in self.report.keys() - _NOT_RECALLED
            and (blank is None or type(blank) is type(self.report[name]))
        }
        said["notices"] = list(map(str, said.get("notices", ())))
        return replace(report, bytes_written=self.size, **said)

    def line(self) -> bytes:
        kept = {name: value for name, value in vars(self).items() if value or name in _REQUIRED}
        return json.dumps(kept, separators=(",", ":")).encode() + b"\n"


Entries = dict[str, list[Entry]]
"""By output, oldest first."""

_TYPES = {each.name: get_origin(each.type) or each.type for each in fields(Entry)}
_REQUIRED = {each.name for each in fields(Entry) if each.default is each.default_factory is MISSING}


def checksum_of(source: Source) -> str:
    value = 0
    for chunk in source.chunks(1 << 20):
        value = crc32(chunk, value)
    return f"{value:08x}"


def describing(entries: list[Entry], file: Node, status: NodeStatus | None) -> list[Entry]:
    """The entries that describe a file as it is now. It is read only if nothing else tells."""
    if not (status and status.is_file):
        return []
    if current := [entry for entry in entries if entry.describes(status)]:
        return current
    if alike := [entry for entry in entries if entry.checksum and entry.size == status.size]:
        with suppress(BurnstoreError), closing(file.location.open()) as source:
            checksum = checksum_of(source)
            return [entry for entry in alike if entry.checksum == checksum][-1:]
    return []


def _parse(line: bytes) -> Entry | None:
    """A line that a full disk or a power cut has torn is no entry."""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        found = json.loads(line)
        return Entry(**{k: v for k, v in found.items() if type(v) is _TYPES.get(k)})
    return None


class Journal:
    def __init__(self, folder: Node, sync: bool = True) -> None:
        self.folder, self._log = folder, folder.log(JOURNAL_NAME, _HEADER, sync)
        self.path = self._log.name

    def read(self) -> Entries:
        return self._entries(self._log.read())

    def _entries(self, pieces: list[bytes]) -> Entries:
        entries: Entries = {}
        for piece in pieces:
            for number, line in enumerate(io.BytesIO(piece)):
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

    def append(self, entry: Entry) -> None:
        self._log.append(entry.line())

    def amend(self, entry: Entry) -> None:
        """Completes the entry that was appended last."""
        self._log.amend(entry.line())

    def finish(self) -> None:
        self._log.finish(self._tidy)

    def start(self, entries: Entries) -> list[str]:
        """Makes the folder, proves that it can be written, and drops entries that are outdated.

        Returns a notice if the journal cannot be locked.
        """
        is_untidy = sum(map(len, entries.values())) > 2 * len(entries)
        return [] if self._log.start(self._tidy, is_untidy) else [_NOT_LOCKED]

    def _tidy(self, pieces: list[bytes]) -> bytes:
        return b"".join(entry.line() for entry in self._needed(self._entries(pieces)))

    def _needed(self, entries: Entries) -> Iterator[Entry]:
        folder = self.folder.fresh()
        for output, (*older, newest) in entries.items():
            # The newest may have been stopped short of its name, or be about to take it.
            file = folder.child(output)
            current = describing([*older, newest], file, file.peek()) if older else []
            yield from dict.fromkeys([*current, newest])
