"""What differs between Burn's releases, as data. Built-in modules are in `schema.builtins`."""

import re
from dataclasses import dataclass

from .errors import OptionError

_DTYPES = {
    14: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U8 Bool QFloat",
    16: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
    17: "F64 F32 Flex32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
}
_LAST_PATCH = {12: 1, 13: 2, 14: 1, 17: 1, 19: 1, 20: 1, 22: 1}


@dataclass(frozen=True)
class Release:
    """One minor release. No patch release changed a layout."""

    minor: int
    stamp: str
    """The version that a file written for it carries."""
    dtype_names: tuple[str, ...]
    """Burn's `DType` variants in index order; empty where tensors are `{value, shape}`."""
    constants_take_a_byte: bool
    arrays_are_counted: bool
    has_phantom: bool
    """Whether a record ends with the field `_b`."""
    ids_are_numbers: bool
    bool_names_its_store: bool
    collapses_constants: bool
    """Whether a field whose type mentions no type parameter is a single constant."""
    has_records: bool
    has_burnpack: bool
    pads_burnpack: bool
    counts_in_tuples: bool
    """Whether a store puts a tuple's index into the names below it."""
    has_scalars: bool

    def __str__(self) -> str:
        return f"0.{self.minor}"


RELEASES = {
    minor: Release(
        minor=minor,
        stamp=f"0.{minor}.{_LAST_PATCH.get(minor, 0)}",
        dtype_names=tuple(
            next((_DTYPES[first] for first in reversed(_DTYPES) if first <= minor), "").split()
        ),
        constants_take_a_byte=minor >= 8,
        arrays_are_counted=minor <= 11,
        has_phantom=minor >= 12,
        ids_are_numbers=minor >= 15,
        bool_names_its_store=minor >= 21,
        collapses_constants=minor >= 21,
        has_records=minor <= 21,
        has_burnpack=minor >= 19,
        pads_burnpack=minor >= 20,
        counts_in_tuples=minor != 19,
        has_scalars=minor >= 22,
    )
    for minor in range(7, 23)
}
OLDEST_WRITTEN = RELEASES[13]
# The defaults are a promise: they stay when Burn moves on.
DEFAULT_FOR_RECORDS = RELEASES[21]
DEFAULT_FOR_FLAT = RELEASES[22]

_VERSION = re.compile(r"v?0\.([0-9]{1,3})(\.[0-9]+)?([-+].*)?")


def minor_of(stamp: str | None) -> int | None:
    match = _VERSION.fullmatch(stamp.strip()) if stamp else None
    return int(match[1]) if match else None


def nearest_release(stamp: str | None, first: int, last: int) -> Release:
    """The stamped release, moved into the range that the file's own layout allows."""
    minor = minor_of(stamp)
    return RELEASES[last if minor is None else max(first, min(minor, last))]


def parse_release(version: object, oldest: int = min(RELEASES)) -> Release:
    if not isinstance(version, str):  # as a number, 0.20 would be 0.2
        raise OptionError(f"the Burn version {version!r} is not text", hint='Write it as "0.21"')
    minor = minor_of(version)
    if minor is None or minor not in RELEASES or minor < oldest:
        raise OptionError(
            f"{version!r} is not a Burn release that can be named here",
            hint=f"Use 0.{oldest} to 0.{max(RELEASES)}",
        )
    return RELEASES[minor]
