"""The five strings at the head of a record: `float`, `int`, `format`, `version` and `settings`."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..core.checkpoint import Checkpoint
from ..core.dtypes import DType
from ..core.errors import FormatError
from ..core.releases import minor_of
from ..core.snapshot import TensorSnapshot
from .catalogue import Target

FIELDS = ("float", "int", "format", "version", "settings")
RUST_FLOATS = {
    DType.F16: "half::binary16::f16",
    DType.BF16: "half::bfloat::bf16",
    DType.F32: "f32",
    DType.F64: "f64",
}


@dataclass(frozen=True)
class Precision:
    name: str
    floats: DType
    integers: DType


HALF = Precision("HalfPrecisionSettings", DType.F16, DType.I16)
FULL = Precision("FullPrecisionSettings", DType.F32, DType.I32)
DOUBLE = Precision("DoublePrecisionSettings", DType.F64, DType.I64)
PRECISIONS = {DType.F16: HALF, DType.BF16: FULL, DType.F32: FULL, DType.F64: DOUBLE}


def element_types(envelope: dict[str, str]) -> tuple[DType, DType]:
    """The float and the integer type. Burn 0.8 named its float type twice."""
    floats = next((d for d in RUST_FLOATS if envelope["float"].split("::")[-1] == d), None)
    if floats is None:
        raise FormatError(
            f"the record's float type {envelope['float']!r} is unknown",
            hint="The file is damaged, or was saved with settings of its own",
        )
    integers = (dtype for dtype in DType if dtype.element == "int" and dtype == envelope["int"])
    return floats, next(integers, PRECISIONS[floats].integers)


def _float_type(tensors: Iterable[TensorSnapshot]) -> DType | None:
    """The narrowest type that holds every float, so that Burn loses nothing on loading."""
    found = {tensor.dtype for tensor in tensors if tensor.dtype in RUST_FLOATS}
    if len(found) > 1:
        return DType.F64 if DType.F64 in found else DType.F32
    return next(iter(found), None)


def make_envelope(precision: Precision, target: Target, floats: DType) -> dict[str, str]:
    return {
        "float": RUST_FLOATS[floats],
        "int": str(precision.integers),
        "format": _recorder_type(target, f"burn_core::record::settings::{precision.name}"),
        "version": target.release.stamp,
        "settings": precision.name,
    }


def _recorder_type(target: Target, settings: str) -> str:
    recorder = target.recorder or f"burn_core::record::file::{target.format.recorder}"
    return f"{recorder}<{settings}>"


def envelope_for(checkpoint: Checkpoint, target: Target) -> dict[str, str]:
    """The source's own strings, as far as they are still true."""
    old = checkpoint.envelope
    floats = _float_type(checkpoint.values())
    if old is None:
        floats = floats or DType.F32
        return make_envelope(PRECISIONS[floats], target, floats)
    new = dict(old)
    if floats and checkpoint.recast and old["float"] != RUST_FLOATS[floats]:
        new = make_envelope(PRECISIONS[floats], target, floats) | {"version": old["version"]}
    elif checkpoint.format != target.format.name or target.recorder:
        settings = old["format"].partition("<")[2].removesuffix(">").partition(", ")[0]
        new["format"] = _recorder_type(
            target, settings or f"burn_core::record::settings::{old['settings']}"
        )
    if not target.keeps_layout and minor_of(old["version"]) != target.release.minor:
        new["version"] = target.release.stamp
    return new
