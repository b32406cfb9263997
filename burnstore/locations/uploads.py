"""A draft at a URL: sent in parts while it is being made, and named only once it is whole."""

import io
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Self

from ..core.errors import BurnstoreError, access_error
from ..streams.atomic import Check
from ..streams.sinks import Sink, StreamSink
from ..streams.sources import FileSource
from ..streams.workers import Workers
from .base import Status
from .services import PartUpload

_PART = 8 << 20
# S3 takes 10,000 parts, and some of its kind want them all alike. So they grow only late.
_EQUAL_PARTS, _PARTS_TO_DOUBLE = 6000, 400


class _PartSink(Sink):
    """Cuts what it is given into parts. The last stays in `part`."""

    def __init__(self, send: Callable[[int, bytearray], None], copy: Sink | None) -> None:
        super().__init__()
        self.part, self.number = bytearray(), 1
        self._send, self._copy, self._part_size = send, copy, _PART

    def expect(self, size: int) -> None:
        self._part_size = max(_PART, size // _EQUAL_PARTS + 1)

    def _emit(self, data: memoryview) -> None:
        if self._copy:
            self._copy.write(data)
            self._copy.flush()
        while data:
            if len(self.part) == self._part_size:
                self._send(self.number, self.part)
                self.part, self.number = bytearray(), self.number + 1
                if self.number > _EQUAL_PARTS and self.number % _PARTS_TO_DOUBLE == 0:
                    self._part_size *= 2
            room = self._part_size - len(self.part)
            self.part += data[:room]
            data = data[room:]


class Upload:
    """No store shows an unfinished object, so one to be read back is kept in a temporary file."""

    last_check: Check | None = None

    def __init__(
        self,
        name: str,
        transfer: PartUpload,
        explaining: Callable[[], AbstractContextManager[None]],
        keeps_copy: bool,
    ) -> None:
        self._name, self._transfer, self._explaining = name, transfer, explaining
        self._is_committed = False
        self._resources = ExitStack()
        self._senders = Workers[None](transfer.threads, backlog=transfer.threads)
        self._resources.enter_context(self._senders)
        self.sink = _PartSink(self._send, self._start_copy() if keeps_copy else None)

    def _start_copy(self) -> Sink:
        from tempfile import TemporaryFile, gettempdir

        try:
            self._copy = self._resources.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
        except OSError as error:
            raise access_error(error, self._name, "keep a temporary copy") from None
        return StreamSink(self._copy, f"the copy of {self._name} in {gettempdir()}")

    def _send(self, number: int, part: bytearray) -> None:
        with self._explaining():
            if number == 1:
                self._transfer.begin()
            self._senders.submit(partial(self._transfer.send, number, part))

    def read_back(self) -> FileSource:
        self.sink.flush()
        return FileSource(io.FileIO(os.dup(self._copy.fileno())), self._name)

    def final_status(self) -> Status:
        return Status(self.sink.size, None)

    def commit(self) -> list[str]:
        self.sink.flush()
        with self._explaining():
            list(self._senders.drain())
            if self.last_check:
                self.last_check()
            self._transfer.finish(self.sink.number, self.sink.part)
        self._is_committed = True
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._resources.close()  # first, since a part that arrived after the abort would stay
        if self._is_committed:
            return
        try:
            with suppress(FileNotFoundError):
                self._transfer.abort()
        except Exception:
            if isinstance(error, BurnstoreError):
                error.details += ("the parts that were already sent could not be deleted",)
