"""Bytes that a caller's function makes when they are needed."""

from collections.abc import Callable, Iterator

from .payloads import Payload


class Deferred(Payload):
    """Calls `provide` for each reading, and holds the result only for as long as that lasts.

    `provide` checks that it gives `nbytes` bytes.
    """

    __slots__ = ("_provide",)

    def __init__(self, provide: Callable[[], Payload], nbytes: int) -> None:
        self._provide, self.nbytes = provide, nbytes

    def chunks(self) -> Iterator[memoryview]:
        # The last chunk is a copy, since a reader that still holds it would pin the whole result.
        left = self.nbytes
        for chunk in self._provide().chunks():
            left -= len(chunk)
            yield chunk if left else memoryview(bytes(chunk))

    def read_into(self, out: memoryview) -> None:
        self._provide().read_into(out)
