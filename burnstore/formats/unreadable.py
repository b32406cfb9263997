"""Entries that a file may rightly hold, and that burnstore cannot read.

Each is a snapshot like any other, so that it can be listed and excluded, but its payload refuses.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, cast

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Shape
from ..core.errors import FormatError
from ..core.folding import exact_glob, globs_covering
from ..core.messages import Message
from ..core.payloads import Payload

_MOST_GLOBS = 12


class UnreadableEntry(NamedTuple):
    what: str
    """Stands where a tensor's type would, such as "complex64" or "object"."""
    cause: str
    hint: str


def foreign_type(name: str) -> UnreadableEntry:
    # Widening float8 by hand would lose the scale that it usually comes with.
    return UnreadableEntry(
        name.removeprefix("torch.").lower(),
        f"Burn has no tensors of type {name}",
        "Load the model with the library that wrote it, and save it as f32, f16 or bf16",
    )


class _ForeignType(str):
    """Stands for a `DType`, and is none of them, so that no cast or fit takes it up."""

    itemsize, element = 1, ""


class Unreadable(Payload):
    __slots__ = ("_path", "name", "refusal")

    def __init__(self, path: str, name: str, refusal: UnreadableEntry, nbytes: int) -> None:
        self._path, self.name, self.refusal, self.nbytes = path, name, refusal, nbytes

    def error(self, globs: Sequence[str] = ()) -> FormatError:
        """`globs` cover every entry that cannot be read, where there are more than this one."""
        what = "the unreadable tensors" if globs else "it"
        hint = Message(
            "{}; or leave {} out with {exclude}",
            self.refusal.hint,
            what,
            exclude=list(globs[:_MOST_GLOBS]) or exact_glob(self.name),
        )
        return FormatError(self.refusal.cause, path=self._path, tensor=self.name, hint=hint)

    def chunks(self) -> Iterator[memoryview]:
        raise self.error()

    def read(self) -> memoryview:
        raise self.error()


def unreadable(
    path: str, name: str, refusal: UnreadableEntry, shape: Shape, nbytes: int
) -> TensorSnapshot:
    data = Unreadable(path, name, refusal, nbytes)
    return TensorSnapshot(name, cast(DType, _ForeignType(refusal.what)), shape, data)


def require_readable(tensors: Collection[TensorSnapshot]) -> None:
    """Refuses before any work is done, and before a later step can find some other fault."""
    found = [each.data for each in tensors if type(each.data) is Unreadable]
    if len(found) > 1:
        others = (each.name for each in tensors if type(each.data) is not Unreadable)
        raise found[0].error(list(globs_covering((each.name for each in found), others)))
    if found:
        raise found[0].error()
