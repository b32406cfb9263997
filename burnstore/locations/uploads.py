"""A draft at a URL: sent in parts while it is being made, and named only once it is whole."""

import io
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from typing import Self

from ..core.errors import BurnstoreError, ConversionError, access_error
from ..streams.atomic import Check
from ..streams.sinks import Sink, StreamSink
from ..streams.sources import FileSource
from .base import Address, Status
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
    """No store shows an unfinished object, so one to be read back is kept in a temporary file.

    What the store then holds is compared with that file.
    """

    last_check: Check | None = None

    def __init__(
        self,
        place: Address,
        transfer: PartUpload,
        explaining: Callable[[], AbstractContextManager[None]],
        keeps_copy: bool,
    ) -> None:
        self._place, self._name = place, place.name
        self._transfer, self._explaining, self._keeps_copy = transfer, explaining, keeps_copy
        self._is_committed = False
        self._resources = ExitStack()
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
            self._transfer.send(number, part)

    def read_back(self) -> FileSource:
        self.sink.flush()
        return FileSource(io.FileIO(os.dup(self._copy.fileno())), self._name)

    def final_status(self) -> Status:
        return Status(self.sink.size, None)

    def commit(self) -> list[str]:
        self.sink.flush()
        with self._explaining():
            self._transfer.close(self.sink.number, self.sink.part)
        hidden_name = self._transfer.hidden_name
        if (
            self._keeps_copy
            and hidden_name
            and self._differs(self._place.with_basename(hidden_name))
        ):
            raise self._damaged("Nothing was written")
        if self.last_check:
            self.last_check()
        with self._explaining():
            self._transfer.publish()
        self._is_committed = True
        if self._keeps_copy and not hidden_name and self._differs(self._place):
            with suppress(Exception):
                self._transfer.retract()
            raise self._damaged("Do not use what may be left under this name")
        return []

    def _differs(self, stored: Address) -> bool:
        try:
            with closing(self.read_back()) as sent, closing(stored.open()) as found:
                pairs = zip(sent.chunks(_PART), found.chunks(_PART), strict=True)
                return sent.size != found.size or any(one != other for one, other in pairs)
        except BurnstoreError as error:
            cause = f"the upload was sent, but cannot be verified ({error.cause})"
            raise ConversionError(cause, path=self._name, hint=error.hint) from None

    def _damaged(self, outcome: str) -> ConversionError:
        hint = f"{outcome}. Check the store, and try again"
        return ConversionError(
            "the object in the store differs from what was uploaded", path=self._name, hint=hint
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._resources.close()
        if self._is_committed:
            return
        try:
            with suppress(FileNotFoundError):
                self._transfer.abort()
        except Exception:
            remains = "the parts that were already sent could not be deleted"
            if isinstance(error, BurnstoreError):
                error.details += (remains,)
            elif error:
                error.add_note(f"{self._name}: {remains}")
