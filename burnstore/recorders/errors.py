"""A recorder's failures, each both a `RecorderError` and the pipeline's own kind of error."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..core.errors import (
    BurnstoreError,
    FileAccessError,
    FormatError,
    MissingFileError,
    SchemaError,
    blame,
)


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


_KINDS: dict[type[BurnstoreError], type[RecorderError]] = {
    MissingFileError: MissingRecordError,
    FileAccessError: RecordAccessError,
    FormatError: DamagedRecordError,
    SchemaError: MismatchedRecordError,
    BurnstoreError: RecorderError,
}


@contextmanager
def recording(path: str, further_details: Callable[[], Iterable[str]] = tuple) -> Iterator[None]:
    try:
        with blame(path):
            yield
    except RecorderError:
        raise
    except BurnstoreError as error:
        kind = next(ours for theirs, ours in _KINDS.items() if isinstance(error, theirs))
        result = kind(error.cause)
        vars(result).update(vars(error), details=(*error.details, *further_details()))
        if isinstance(result, OSError) and isinstance(error, OSError):
            result.errno = error.errno
        raise result from None
