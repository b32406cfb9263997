"""A recorder's failures, each both a `RecorderError` and the pipeline's own error."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from ...core.errors import (
    BurnstoreError,
    FileAccessError,
    FormatError,
    MismatchError,
    MissingFileError,
    SchemaError,
    blame,
)
from ...core.limits import Limits
from ...core.notices import Notices
from ...formats.detection import HEAD
from ...locations.base import Location
from ...streams import gzip
from ..weights.results import StoreError

# Every format opens with the same strings in plain text, so a damaged record still shows them.
_ENVELOPE = re.compile(
    rb"(?s).{0,40}?(?P<float>half::\w+::b?f16|f32|f64).{1,24}?(?P<int>[iuf](?:8|16|32|64))"
    rb".{1,24}?(?P<format>burn[ -~]*?>+).{1,24}?(?P<version>[0-9]+\.[0-9]+\.[0-9]+[-.\w]*)"
)
_LABELS = {"float": "float type", "int": "int type", "format": "format", "version": "Burn version"}


class RecorderError(BurnstoreError):
    """A recorder failed.

    It is also a `FileNotFoundError` if the file is missing, a `FormatError` if it is damaged or
    of another format, and a `SchemaError` if it does not fit the module.
    """


class MissingRecordError(RecorderError, MissingFileError):
    pass


class RecordAccessError(RecorderError, FileAccessError):
    pass


class DamagedRecordError(RecorderError, FormatError):
    pass


class MismatchedRecordError(RecorderError, SchemaError):
    pass


_CLASSES: dict[type[BurnstoreError], type[RecorderError]] = {
    MissingFileError: MissingRecordError,
    FileAccessError: RecordAccessError,
    FormatError: DamagedRecordError,
    SchemaError: MismatchedRecordError,
    BurnstoreError: RecorderError,
}


def differences(place: Location, ours: dict[str, str]) -> Iterator[str]:
    """Where the record's metadata differs. As in Burn, that only explains a load that failed."""
    head = b""
    with suppress(BurnstoreError), closing(place.open()) as source:
        head = bytes(source.read(0, HEAD))
        if head.startswith(gzip.MAGIC):
            head = next(filter(None, gzip.inflate(source, Limits(), Notices())), b"")[:HEAD]
    found = _ENVELOPE.match(head)
    if found:
        for key, text in found.groupdict().items():
            if (theirs := text.decode()) != ours[key]:
                yield f"the record's {_LABELS[key]} is {theirs}, and the recorder's {ours[key]}"


@contextmanager
def recording(path: str, further_details: Callable[[], Iterable[str]] = tuple) -> Iterator[None]:
    try:
        with blame(path):
            yield
    except RecorderError:
        raise
    except BurnstoreError as error:
        cls = next(ours for theirs, ours in _CLASSES.items() if isinstance(error, theirs))
        result = cls(error.cause)
        vars(result).update(vars(error), details=(*error.details, *further_details()))
        if isinstance(error, MismatchError) and not isinstance(
            error, StoreError
        ):  # a recorder has no --schema
            result.hint = "Check that the module is declared as the one that was saved"
        if isinstance(result, OSError) and isinstance(error, OSError):
            result.errno = error.errno
        raise result from None
