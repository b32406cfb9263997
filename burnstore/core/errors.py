"""One error, one message: the file, the place, the cause and the way out."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from .messages import Message, Spell, in_both_spellings, printable
from .questions import Question

RESTORE = "Restore the file from its source, or save it again"
REPLACE_IT = Message("Pass {overwrite} to replace it", overwrite=True)
MOST_LINES = 20
_MOST_QUESTIONS = 30


def listing(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def abridged(lines: Sequence[str], label: str = "and", most: int = MOST_LINES) -> list[str]:
    """Returns the first lines of an error's details, and a count of the rest."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"{label} {len(lines) - most:,} more"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _clipped(text: str, most: int) -> str:
    return printable(text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}")


class BurnstoreError(Exception):
    """Something is wrong with a file or its data.

    `path`, `tensor` and `offset` say where, as far as that is known; `cause` says what, and
    `hint` what to do. `details` are further lines, such as one for each missing tensor.
    `questions` are what the user must answer, where the cause is a fact that is missing.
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
        questions: Iterable[Question] = (),
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.tensor = tensor
        self.offset = offset
        self.hint = hint
        self.details = tuple(details)
        self.questions = list(questions)

    def __str__(self) -> Message:
        return in_both_spellings(self._describe)

    def _describe(self, spell: Spell) -> str:
        place = _clipped(self.tensor or "", 200)
        if self.offset is not None:
            place = f"{place} (byte {self.offset:,})" if place else f"byte {self.offset:,}"
        parts = (printable(self.path or ""), place, _clipped(spell(self.cause), 1000))
        headline = ": ".join(part for part in parts if part)
        hint = printable(spell(self.hint or ""))
        if hint and not (isinstance(self.hint, Message) and self.hint.ends_in_value):
            hint += "."
        lines = [_clipped(spell(line), 1000) for line in self.details]
        for question in self.questions[:_MOST_QUESTIONS]:
            lines += (printable(spell(line)) for line in question.lines())
        if (rest := len(self.questions) - _MOST_QUESTIONS) > 0:
            lines.append(f"and {rest:,} more")
        if not lines:
            return f"{headline}. {hint}" if hint else headline
        return "\n".join([f"{headline}:", *(f"  {line}" for line in lines), hint]).rstrip()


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


def unanswered(
    questions: Sequence[Question],
    error_class: type[BurnstoreError] = ConversionError,
    hint: str | None = None,
) -> BurnstoreError:
    """Makes the error that stops the work until the user has answered."""
    needs = "needs an answer" if len(questions) == 1 else "need answers"
    cause = f"{counted(len(questions), 'question')} {needs}"
    return error_class(cause, questions=questions, hint=hint)


_WAYS_OUT = {
    errno.ENOENT: "Check the path",
    errno.EEXIST: REPLACE_IT,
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
