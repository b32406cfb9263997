"""What differs between Burn's releases, as data. No other package holds a release's number."""

import re
from collections.abc import Callable
from dataclasses import replace

from ..core.errors import OptionError
from ..core.frozen import frozen

_DTYPES = {
    14: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U8 Bool QFloat",
    16: "F64 F32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
    17: "F64 F32 Flex32 F16 BF16 I64 I32 I16 I8 U64 U32 U16 U8 Bool QFloat",
}
_LAST_PATCH = {12: 1, 13: 2, 14: 1, 17: 1, 19: 1, 20: 1, 22: 1}
_PRE_RELEASES = {23: "0.23.0-pre.1"}
NEWEST = 22
"""The newest stable release."""
LAST_KNOWN = 23
"""The newest release, stable or not. It is taken only where a stamp, a crate or the user says."""
Minors = tuple[int, int]
"""A first and a last minor release."""

# Each way of spelling a quantization scheme, and the first release that has it. From "blocks" on
# the bytes mean the same; "axes" names the packed axis, and "tiles" fixes what a block is.
QUANTIZED_SINCE = {"inline": 14, "enum": 16, "pair": 17, "struct": 18}
QUANTIZED_SINCE |= {"blocks": 19, "axes": 20, "tiles": 22}
# The first release whose record of a scheduler is its state alone. Before, settings came too.
SCHEDULED_SINCE = {"noam": 13, "linear": 15, "cosine": 15, "exponential": 15}
SCHEDULED_SINCE |= {"step": 16, "composed": 19}


@frozen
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
    keeps_stored_dtypes: bool
    """Whether a store loads tensors in the file's types, rather than in the backend's."""
    stores_schedule_settings: bool
    defines_packing: bool
    """Whether all backends pack quantized values alike, and take small floats for floats."""
    quantization: str
    """A key of `QUANTIZED_SINCE`; the first for a release that has no quantized tensors."""

    def __str__(self) -> str:
        return f"0.{self.minor}"

    @property
    def saves_cosine_as_linear(self) -> bool:
        """Whether a composed scheduler's record calls a cosine part `Linear`."""
        return self.minor <= 20 or self == EARLY_21

    @property
    def cast_on_loading(self) -> str:
        """How a program gets floats of its model's type, where a store keeps the file's."""
        if self.minor >= 22:
            return "cast on loading with `cast_to_module_dtype()` or `FloatCastAdapter`"
        if self.minor == 21:
            return "cast f16 on loading with `HalfPrecisionAdapter`, or cast the loaded module"
        return "cast the module after loading"


RELEASES = {
    minor: Release(
        minor=minor,
        stamp=_PRE_RELEASES.get(minor, f"0.{minor}.{_LAST_PATCH.get(minor, 0)}"),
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
        keeps_stored_dtypes=minor >= 20,
        stores_schedule_settings=minor <= 14,
        defines_packing=minor >= 23,
        quantization=[way for way, first in QUANTIZED_SINCE.items() if first <= max(minor, 14)][-1],
    )
    for minor in range(7, LAST_KNOWN + 1)
}
OLDEST_WRITTEN = RELEASES[13]
# The defaults are a promise: they stay when Burn moves on.
DEFAULT_FOR_RECORDS = RELEASES[21]
DEFAULT_FOR_FLAT = RELEASES[22]
# The first two pre-releases of 0.21 have its modules, with the constants of 0.20.
EARLY_21 = replace(RELEASES[21], collapses_constants=False, bool_names_its_store=False)
EARLY_21_STAMP = re.compile(r"-pre\.[12]$")
UNPADDED_STAMP = re.compile(r"0\.19\.|0\.20\.0-pre\.[1-4]$")

_VERSION = re.compile(r"v?0\.([0-9]{1,3})(\.[0-9]+)?([-+].*)?")


def minors_where(has_trait: Callable[[Release], object]) -> Minors:
    minors = [minor for minor, release in RELEASES.items() if has_trait(release)]
    return minors[0], minors[-1]


def minor_of(stamp: str | None) -> int | None:
    match = _VERSION.fullmatch(stamp.strip()) if stamp else None
    return int(match[1]) if match else None


def nearest_release(stamp: str | None, allowed: Minors) -> Release:
    """The stamped release, moved into the range that the file's own layout allows."""
    minor, (first, last) = minor_of(stamp), allowed
    return RELEASES[max(first, min(NEWEST if minor is None else minor, last))]


def parse_release(version: object, oldest: int = min(RELEASES)) -> Release:
    if not isinstance(version, str):  # as a number, 0.20 would be 0.2
        raise OptionError(f"the Burn version {version!r} is not text", hint='Write it as "0.21"')
    minor = minor_of(version)
    if minor is None or minor not in RELEASES or minor < oldest:
        raise OptionError(
            f"{version!r} is not a Burn release that can be named here",
            hint=f"Use 0.{oldest} to 0.{LAST_KNOWN}",
        )
    return RELEASES[minor]
