"""The recorders of each format, to files and to bytes."""

import io
import os
from typing import Any

from ...core.errors import OptionError
from ...locations import PathLike, is_path, locate
from ...locations.base import Address
from .failures import recording
from .recorder import Recorder
from .settings import HalfPrecisionSettings


class FileRecorder(Recorder):
    """Writes files atomically, adding its extension and making missing folders."""

    @classmethod
    def file_extension(cls) -> str:
        return cls._format

    def record(self, record: Any, path: PathLike) -> None:
        """Saves a module, its record, an array or plain data, in the settings' types."""
        named = self._with_extension(path)
        self._write(record, named, None, convert=True)

    def save_item(self, item: Any, path: PathLike, like: Any = None) -> None:
        """Saves what `load_item` gave, or other plain data, converting nothing."""
        named = self._with_extension(path)
        self._write(item, named, like, convert=False)

    def _with_extension(self, path: PathLike) -> Address:
        """A dotted name is kept whole, but our own extension is not added twice."""
        if not is_path(path):
            raise TypeError(f"a file recorder takes a path, not a {type(path).__name__}")
        place = locate(os.fsdecode(path))
        name = place.basename
        endings = (f".{self._format}", f".{self._format.removesuffix('.gz')}")
        stem = next((name.removesuffix(end) for end in endings if name.endswith(end)), name)
        if not (stem and isinstance(place, Address)):
            raise OptionError("this path names no file", path=place.name, hint="Add a file's name")
        return place.with_basename(f"{stem}.{self._format}")

    def _locate(self, source: PathLike) -> Address:
        ours = self._with_extension(source)
        stem = os.path.splitext(locate(source).basename)[0]  # Burn cuts at the last dot
        burns = ours.with_basename(f"{stem}.{self._format}")
        with recording(ours.name):
            # The file as it is named comes last, and is then refused for its format.
            named = ours.with_basename(locate(source).basename)
            found = (each for each in (ours, burns) if each.exists())
            return next(found, None) or (named if named.is_file() else ours)


class BytesRecorder(Recorder):
    """Records to bytes and loads from them."""

    def record(self, record: Any) -> bytes:
        """A module, its record, an array or plain data, in the settings' types."""
        output = io.BytesIO()
        self._write(record, output, None, convert=True)
        return output.getvalue()

    def save_item(self, item: Any, like: Any = None) -> bytes:
        """What `load_item` gave, or other plain data, converting nothing."""
        output = io.BytesIO()
        self._write(item, output, like, convert=False)
        return output.getvalue()

    def _locate(self, source: bytes | bytearray | memoryview) -> bytes | bytearray | memoryview:
        if not isinstance(source, bytes | bytearray | memoryview):
            raise TypeError(f"a bytes recorder loads bytes, not a {type(source).__name__}")
        return source


class BinFileRecorder(FileRecorder):
    """Bincode, `.bin`."""

    _format = "bin"


class BinGzFileRecorder(FileRecorder):
    """Gzipped bincode, `.bin.gz`."""

    _format = "bin.gz"


class JsonGzFileRecorder(FileRecorder):
    """Gzipped compact JSON, `.json.gz`."""

    _format = "json.gz"


class PrettyJsonFileRecorder(FileRecorder):
    """Indented JSON, `.json`."""

    _format = "json"


class NamedMpkFileRecorder(FileRecorder):
    """Named MessagePack, `.mpk`."""

    _format = "mpk"


class NamedMpkGzFileRecorder(FileRecorder):
    """Gzipped named MessagePack, `.mpk.gz`."""

    _format = "mpk.gz"


class BinBytesRecorder(BytesRecorder):
    """Bincode in memory."""

    _format, _rust_type = "bin", "burn_core::record::memory::BinBytesRecorder"


class NamedMpkBytesRecorder(BytesRecorder):
    """Named MessagePack in memory."""

    _format, _rust_type = "mpk", "burn_core::record::memory::NamedMpkBytesRecorder"


DefaultFileRecorder = NamedMpkFileRecorder
NoStdTrainingRecorder = BinFileRecorder
NoStdInferenceRecorder = BinBytesRecorder
DebugRecordSettings = PrettyJsonFileRecorder


class DefaultRecorder(NamedMpkFileRecorder):
    """`.mpk` in full precision."""


class CompactRecorder(NamedMpkFileRecorder):
    """`.mpk` in half precision."""

    _default_settings = HalfPrecisionSettings


class SensitiveCompactRecorder(BinGzFileRecorder):
    """`.bin.gz` in half precision: the smallest, and readable only with the module's types."""

    _default_settings = HalfPrecisionSettings
