"""What a reader decides about a checkpoint, once, and what a writer is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum, auto
from typing import Any

from ..core.dtypes import Precision
from ..core.frozen import frozen
from ..locations.base import Location
from ..releases import DEFAULT_FOR_FLAT, DEFAULT_FOR_RECORDS, Release
from ..streams.sources import Source

# Where a flat file's metadata keeps the facts that its format has no place for.
KINDS_KEY, HISTORY_KEY = "burnstore.kinds", "burnstore.pytorch"
TRACE_KEY = "burnstore.trace"
OWN_PREFIX = "burnstore."


class Format(Enum):
    """A format and its traits. Gzip may wrap any of them, and is a fact apart."""

    BURNPACK = "bpk"
    MSGPACK = "mpk"
    BINCODE = "bin"
    JSON = "json"
    SAFETENSORS = "safetensors"
    PT = "pt"
    SHARD_INDEX = "index.json"

    @property
    def is_record(self) -> bool:
        return self in (Format.MSGPACK, Format.BINCODE, Format.JSON)

    @property
    def is_burns(self) -> bool:
        return self.is_record or self is Format.BURNPACK

    @property
    def has_names(self) -> bool:
        return self is not Format.BINCODE

    @property
    def keeps_order(self) -> bool:
        return self is not Format.SAFETENSORS

    def label(self, gzipped: bool) -> str:
        """The name that users see, which is also a file's ending."""
        return f"{self.value}.gz" if gzipped else self.value


class Orientation(Enum):
    """Whose names and layout the tensors have."""

    BURN = "Burn's"
    PYTORCH = "PyTorch's"
    FOREIGN = "a third framework's"
    UNKNOWN = "an unknown"


class Voucher(Enum):
    """Who stands behind a file that has no mark of its layout."""

    NOBODY = auto()
    BURN_STORE = auto()
    """Burn's store of safetensors, which people also use to export to PyTorch."""
    BURN = auto()


@frozen
class Usage:
    """What a model's `forward` code shows of its fields, each struct under its name."""

    order: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields in the order of their first use."""
    activated: frozenset[tuple[str, str]] = frozenset()
    """The fields whose output goes straight into an activation."""
    turned: frozenset[tuple[str, str]] = frozenset()
    """The parameters that are transposed before they are used."""
    adding_one: frozenset[str] = frozenset()
    """The structs that add 1 to a tensor of their own before they use it."""
    rotary: frozenset[str] = frozenset()
    """Which kinds of rotary encoding the code mentions: see `schema.settings`."""


@frozen
class Origin:
    """Where a checkpoint was read from, and what the file said of itself."""

    name: str = "<arrays>"
    location: Location | None = None
    format: Format | None = None
    gzipped: bool = False
    size: int = 0
    stamp: str | None = None
    """The version of Burn that the file claims."""
    release: Release | None = None
    """The release whose bytes it has, where it is in one of Burn's own formats."""
    envelope: dict[str, str] | None = None
    """A record's five strings."""
    voucher: Voucher | None = None
    """Who wrote the file, where it has no mark of its layout, which must then be judged."""
    positional: bool = False
    """Whether the names are placeholders, because the file has none."""
    part: str | None = None
    """Its key, if this is one part of a record that holds a model and more."""
    unread: str = ""
    """What a bincode record has besides its tensors, if no types were at hand to read that by."""
    unlisted: tuple[str, ...] = ()
    """The tensors that lie in a model's shards, although its index omits them."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The config.json that lies beside the file, where that can decide something."""
    sources: Sequence[Source] = ()
    """The open files that the tensors lie in."""

    def close(self) -> None:
        for source in self.sources:
            source.close()


@frozen
class Target:
    """The file to write."""

    format: Format
    release: Release
    gzipped: bool = False
    keeps_release: bool = False
    """Whether `release` is the source's own, because the user named none."""
    named: bool = False
    """Whether the user named `release`, so that Burn is known to be the reader."""
    recorder: str | None = None
    """The Rust path of the recorder to name in a record, if not the format's usual one."""
    precision: Precision | None = None
    """The settings to name in a record, if not those that its tensors show."""
    marked: bool = True
    """Whether a flat file's metadata holds kinds, history, ids and orientation."""

    @property
    def label(self) -> str:
        return self.format.label(self.gzipped)

    def has_format_of(self, origin: Origin) -> bool:
        return (self.format, self.gzipped) == (origin.format, origin.gzipped)


TARGETS = {
    target.label: target
    for target in (
        Target(Format.BURNPACK, DEFAULT_FOR_FLAT),
        *(
            Target(format, DEFAULT_FOR_RECORDS, gzipped)
            for format in (Format.MSGPACK, Format.BINCODE, Format.JSON)
            for gzipped in (False, True)
        ),
        Target(Format.SAFETENSORS, DEFAULT_FOR_FLAT),
    )
}
"""What can be written, by its ending, each for its default release."""
