"""A small file that is read once, however many times it is then looked at."""

from contextlib import closing
from typing import Any

from ..streams.sources import MemorySource, Source
from .base import Address, Draft, Location

LARGEST = 4 << 20


class Preloaded(Location):
    """The bytes that a local file had at one moment."""

    def __init__(self, file: Location, data: bytes | bytearray, mode: int) -> None:
        self.name, self.file, self.data, self.mode = file.name, file, data, mode

    def open(self, spool_folder: str | None = None) -> Source:
        source = MemorySource(self.data, self.name)
        source.mode = self.mode
        return source

    @property
    def real(self) -> Any:
        return self.file.real

    @property
    def key(self) -> str:
        return self.file.key

    def parent(self) -> Any:
        return self.file.parent()

    def absolute(self) -> Any:
        return self.file.absolute()

    def folder(self) -> Address | None:
        return self.file.folder()

    def hand_on_permissions(self, draft: Draft) -> None:
        self.file.hand_on_permissions(draft)


def preload(file: Location, size: int) -> Location:
    """Reads a local file if it is small, by the `size` that it had when it was found."""
    if not file.is_local or size > LARGEST:
        return file
    with closing(file.open()) as source:
        if source.size > LARGEST:
            return file
        return Preloaded(file, source.read(0, source.size), source.mode)


def in_memory_if_small(source: Source) -> Source:
    """Reads a small source in one go, since a call for each tensor would cost more."""
    if source.size > LARGEST:
        return source
    return MemorySource(source.read(0, source.size), source.name)
