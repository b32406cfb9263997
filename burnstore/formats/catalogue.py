"""The formats by name, and what a reader or a writer is told."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from ..core.checkpoint import Resource
from ..core.errors import OptionError
from ..core.limits import Limits
from ..core.notices import Notices
from ..core.releases import Release
from ..schema.types import Schema
from ..streams.sources import Input, Source, open_source


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    family: str
    """"record", "burnpack" or "foreign"."""
    recorder: str | None = None
    """The Burn recorder that writes it to a file."""

    @property
    def gzipped(self) -> bool:
        return self.name.endswith(".gz")

    @property
    def codec(self) -> Any:
        return import_module(f"{__package__}.{self.module}")


FORMATS = {
    each.name: each
    for each in (
        Format("bpk", "burnpack", "burnpack"),
        Format("mpk", "msgpack", "record", "NamedMpkFileRecorder"),
        Format("mpk.gz", "msgpack", "record", "NamedMpkGzFileRecorder"),
        Format("bin", "bincode", "record", "BinFileRecorder"),
        Format("bin.gz", "bincode", "record", "BinGzFileRecorder"),
        Format("json", "json", "record", "PrettyJsonFileRecorder"),
        Format("json.gz", "json", "record", "JsonGzFileRecorder"),
        Format("safetensors", "safetensors", "foreign"),
    )
}
TORCH = Format("pt", "torch", "foreign")
SHARDS = Format("shards", "shards", "foreign")

_CHOICES = ", ".join(f".{name}" for name in FORMATS)
_REFUSALS = {
    ".onnx": "an ONNX model is a graph, and a checkpoint holds no graph, only weights",
    ".pt": "PyTorch's pickles are read but never written; PyTorch loads .safetensors",
    ".pth": "PyTorch's pickles are read but never written; PyTorch loads .safetensors",
}


def format_called(name: str) -> Format:
    try:
        return FORMATS[name.lower().lstrip(".")]
    except KeyError:
        raise OptionError(f"{name!r} is not a format", hint=f"Use one of {_CHOICES}") from None


def format_for(path: str) -> Format:
    """A destination's format comes from its name."""
    lowered = path.lower()
    for name, each in FORMATS.items():
        if lowered.endswith(f".{name}"):
            return each
    cause = _REFUSALS.get(
        os.path.splitext(lowered)[1], "the name does not tell the format to write"
    )
    raise OptionError(cause, path=path, hint=f"End the name with one of {_CHOICES}")


@dataclass
class Request:
    limits: Limits = field(default_factory=Limits)
    notices: Notices = field(default_factory=Notices)
    schemas: Callable[[], Sequence[Schema]] = tuple
    """The candidate roots of the user's schema, if there is one."""
    release: Release | None = None
    """The release that wrote the source, if the user named it."""
    key: str | None = None
    spool_folder: str | None = None
    resources: list[Resource] = field(default_factory=list)

    def open(self, given: Input | Source) -> Source:
        """A source that is closed with the checkpoint."""
        source = open_source(given, self.spool_folder)
        self.resources.append(source)
        return source


@dataclass(frozen=True)
class Target:
    format: Format
    release: Release
    keeps_layout: bool = False
    """Whether `release` is the source's own, because the user named none."""
    named: bool = False
    """Whether the user named `release`, so that Burn is known to be the reader."""
    recorder: str | None = None
    """The Rust path of the recorder to name in a record, if not the format's usual one."""
