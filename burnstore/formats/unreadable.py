"""Entries that a file may rightly hold, and that burnstore cannot read.

Each is a snapshot like any other, so that it can be listed and excluded, but its payload refuses.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from glob import escape
from itertools import islice
from typing import NamedTuple, cast

from ..checkpoint.snapshot import TensorSnapshot
from ..core.dtypes import DType, Shape
from ..core.errors import FormatError
from ..core.names import glob_matcher
from ..core.payloads import Payload


class Refusal(NamedTuple):
    what: str
    """Stands where a tensor's type would, such as "complex64" or "object"."""
    cause: str
    hint: str


def foreign_type(name: str) -> Refusal:
    # Widening float8 by hand would lose the scale that it usually comes with.
    return Refusal(
        name.removeprefix("torch.").lower(),
        f"Burn has no tensors of type {name}",
        "Load the model with the library that wrote it, and save it as f32, f16 or bf16",
    )


class _ForeignType(str):
    """Stands for a `DType`, and is none of them, so that no cast or fit takes it up."""

    itemsize, element = 1, ""


class Unreadable(Payload):
    __slots__ = ("_path", "name", "refusal")

    def __init__(self, path: str, name: str, refusal: Refusal, nbytes: int) -> None:
        self._path, self.name, self.refusal, self.nbytes = path, name, refusal, nbytes

    def error(self, globs: Sequence[str] = ()) -> FormatError:
        """`globs` cover every entry that cannot be read, where there are more than this one."""
        options = (f"--exclude {shlex.quote(each)}" for each in globs or [escape(self.name)])
        what = "all that cannot be read" if globs else "it"
        hint = f"{self.refusal.hint}; or leave {what} out with {' '.join(islice(options, 12))}"
        return FormatError(self.refusal.cause, path=self._path, tensor=self.name, hint=hint)

    def chunks(self) -> Iterator[memoryview]:
        raise self.error()

    def read(self) -> memoryview:
        raise self.error()


def unreadable(path: str, name: str, refusal: Refusal, shape: Shape, nbytes: int) -> TensorSnapshot:
    data = Unreadable(path, name, refusal, nbytes)
    return TensorSnapshot(name, cast(DType, _ForeignType(refusal.what)), shape, data)


def require_readable(tensors: Collection[TensorSnapshot]) -> None:
    """Refuses before any work is done, and before a later step can find some other fault."""
    found = [each.data for each in tensors if type(each.data) is Unreadable]
    if len(found) > 1:
        globs = [escape(each.name) for each in found]
        folded = list(dict.fromkeys(re.sub(r"(?<![^.])[0-9]+(?![^.])", "*", g) for g in globs))
        covers = glob_matcher(folded[:12])
        others = (each.name for each in tensors if type(each.data) is not Unreadable)
        raise found[0].error(globs if any(map(covers, others)) else folded)
    if found:
        raise found[0].error()
