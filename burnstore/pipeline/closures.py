"""Calling a tensor's function once, where a write has to read the tensor twice."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO

from ..checkpoint import Checkpoint
from ..checkpoint.facts import Target
from ..core.deferred import Deferred
from ..core.errors import access_error
from ..core.payloads import Payload, Span
from .options import Options


class _Results:
    """A nameless file that keeps the results of the first `count` functions to be called."""

    def __init__(self, file: IO[bytes], name: str, count: int) -> None:
        self._file, self._count, self.name, self.size = file, count, name, 0
        self._kept: dict[Payload, Span] = {}
        self._lock = threading.RLock()

    def of(self, data: Payload) -> Payload:
        with self._lock:
            if data not in self._kept and len(self._kept) < self._count:
                self._kept[data] = self._append(data.chunks())
        return self._kept.get(data, data)

    def _append(self, chunks: Iterator[memoryview]) -> Span:
        start = self.size
        for chunk in chunks:
            try:
                self._file.seek(self.size)
                self.size += self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                raise access_error(error, self.name, "keep a computed tensor") from None
        return Span(self, start, self.size - start)

    def read_into(self, offset: int, out: memoryview) -> None:
        with self._lock:
            self._file.seek(offset)
            out[:] = self._file.read(len(out))

    def view(self, offset: int, count: int) -> None:
        return None


def computed_once(
    checkpoint: Checkpoint, target: Target, options: Options, folder: str | None, files: ExitStack
) -> Checkpoint:
    """Keeps on disk what will be read again, since a function may be slow or draw random numbers.

    Verifying, checking and quantizing read every tensor again. New ids for a record are made from
    one, which is read before any other.
    """
    has_all = options.verify or options.quantize or options.check
    if checkpoint.origin.sources or not (has_all or target.format.is_record):
        return checkpoint
    deferred = {name: each for name, each in checkpoint.items() if type(each.data) is Deferred}
    if not deferred or (not has_all and all(t.stored_id is not None for t in checkpoint.values())):
        return checkpoint

    from tempfile import TemporaryFile, gettempdir

    place = folder or gettempdir()
    try:
        file = files.enter_context(TemporaryFile(dir=place))  # noqa: SIM115
    except OSError as error:
        raise access_error(error, place, "write") from None
    results = _Results(file, place, len(deferred) if has_all else 1)
    once = {
        name: each.replace(data=Deferred(partial(results.of, each.data), each.nbytes))
        for name, each in deferred.items()
    }
    return replace(checkpoint, tensors=checkpoint.tensors | once)
