"""One error, one message: the file, the place, the cause and the way out."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from .wording import ends_in_argument, keywords_beside, unmarked, verbatim

RESTORE = "Restore the file from its source, or save it again"
MOST_LINES = 20


def printable(text: str) -> str:
    """Escapes what a terminal would obey rather than show, since names come from strangers."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in unmarked(text)
    )


def listing(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(verbatim, names[:most])) + rest


def abridged(lines: Sequence[str], label: str = "and") -> list[str]:
    """The first lines of an error's details, and a count of the rest."""
    rest = len(lines) - MOST_LINES
    return [*lines[:MOST_LINES], *[f"{label} {rest:,} more"] * (rest > 0)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _clipped(text: str, most: int) -> str:
    return printable(text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}")


class BurnstoreError(Exception):
    """Something is wrong with a file or its data.

    `path`, `tensor` and `offset` say where, as far as that is known; `cause` says what, and
    `hint` what to do. `details` are further lines, such as one for each missing tensor.
    Options are spelled as flags; in Python, the message adds their keywords.
    """

    def __init__(
        self,
        cause: str,
        *,
        path: str | None = None,
        tensor: str | None = None,
        offset: int | None = None,
        hint: str | None = None,
        details: Iterable[str] = (),
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.tensor = tensor
        self.offset = offset
        self.hint = hint
        self.details = tuple(details)

    def __str__(self) -> str:
        place = _clipped(self.tensor or "", 200)
        if self.offset is not None:
            place = f"{place} (byte {self.offset:,})" if place else f"byte {self.offset:,}"
        parts = (printable(self.path or ""), place, _clipped(self.cause, 1000))
        message = ": ".join(part for part in parts if part)
        beside = printable(keywords_beside(self.cause[:1000], self.hint or ""))
        hint = printable(self.hint or "") + beside
        if self.hint and (beside or not ends_in_argument(self.hint)):
            hint += "."
        if not self.details:
            return f"{message}. {hint}" if self.hint else message + hint
        lines = (
            f"  {_clipped(line, 1000)}{printable(keywords_beside(line[:1000]))}"
            for line in self.details
        )
        return "\n".join([f"{message}:", *lines, hint]).rstrip()


class FormatError(BurnstoreError):
    """A file is damaged, or is not one that burnstore reads."""


class NotACheckpointError(FormatError):
    """Nothing in the file suggests a checkpoint, so a batch may pass over it."""


class LimitError(FormatError):
    """A file asks for more than `Limits` allows."""


class SchemaError(BurnstoreError):
    """A schema is needed, cannot be read, or does not fit the tensors."""


class MismatchError(SchemaError):
    """The tensors are not those of the model that they were held against."""


class ConversionError(BurnstoreError):
    """The destination cannot hold what the source has."""


class OptionError(BurnstoreError, ValueError):
    """The caller's mistake, rather than the file's."""


class FileAccessError(BurnstoreError, OSError):
    """The operating system refused a read or a write."""


class MissingFileError(FileAccessError, FileNotFoundError):
    pass


class ExistingFileError(FileAccessError, FileExistsError):
    pass


class BurnstoreWarning(UserWarning):
    """A notice from a call that returns no report."""


def damaged(
    cause: str, *, path: str | None = None, tensor: str | None = None, offset: int | None = None
) -> FormatError:
    return FormatError(cause, path=path, tensor=tensor, offset=offset, hint=RESTORE)


_WAYS_OUT = {
    errno.ENOENT: "Check the path",
    errno.EEXIST: "Pass --overwrite (overwrite=True) to replace it",
    errno.EACCES: "Check the permissions of the file and its folder",
    errno.EPERM: "Check the permissions of the file and its folder",
    errno.EROFS: "Choose a folder that can be written",
    errno.ENOSPC: "Free some space, or choose another disk",
    errno.EFBIG: "Raise the limit on file size, or choose another disk",
    errno.EISDIR: "Name a file",
}


def access_error(code: int | OSError, path: str, doing: str) -> FileAccessError:
    error = OSError(code, os.strerror(code)) if isinstance(code, int) else code
    number = error.errno or 0
    classes = {errno.ENOENT: MissingFileError, errno.EEXIST: ExistingFileError}
    reason = error.strerror or str(error)
    result = classes.get(number, FileAccessError)(
        f"cannot {doing}: {reason[:1].lower()}{reason[1:]}", path=path, hint=_WAYS_OUT.get(number)
    )
    result.errno = error.errno
    return result


@contextmanager
def blame(path: str) -> Iterator[None]:
    """Names the file in errors from code that knows only tensors."""
    try:
        yield
    except BurnstoreError as error:
        error.path = error.path or path
        raise
    except RecursionError:
        raise LimitError(
            "the nesting is deeper than Python's stack", path=path, hint="Lower the depth limit"
        ) from None
    except MemoryError:
        raise BurnstoreError(
            "out of memory", path=path, hint="Read one tensor at a time with burnstore.open"
        ) from None
