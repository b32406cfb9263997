"""The five strings at the head of a record: `float`, `int`, `format`, `version` and `settings`."""

from collections.abc import Iterable, Mapping

from ..checkpoint import Checkpoint, Scalar
from ..checkpoint.facts import Orientation, Origin, Target, Voucher
from ..checkpoint.kinds import LazyKinds
from ..checkpoint.recipes import History
from ..checkpoint.record import Contents, Record
from ..checkpoint.snapshot import TensorSnapshot, by_name
from ..core.dtypes import DOUBLE, FULL, HALF, DType, Precision
from ..core.errors import FormatError, damaged
from ..releases import Release, minor_of
from ..schema.infer import kinds_in_record
from .history import parse_history, spell_history

FIELDS = ("float", "int", "format", "version", "settings")
RUST_FLOATS = {
    DType.F16: "half::binary16::f16",
    DType.BF16: "half::bfloat::bf16",
    DType.F32: "f32",
    DType.F64: "f64",
}


# Burn compares the five strings only to explain a failure, so one can say whose layout this is.
_MARKS: dict[Orientation | None, str] = {
    Orientation.PYTORCH: " in PyTorch's layout",
    Orientation.FOREIGN: " in a foreign layout",
    Orientation.UNKNOWN: " in an unknown layout",
}
_HISTORY_MARK = " imported from PyTorch by "
_RECORDERS = {"mpk": "NamedMpk", "mpk.gz": "NamedMpkGz", "bin": "Bin", "bin.gz": "BinGz"}
_RECORDERS |= {"json": "PrettyJson", "json.gz": "JsonGz"}
PRECISIONS = {DType.F16: HALF, DType.BF16: FULL, DType.F32: FULL, DType.F64: DOUBLE}


def element_types(envelope: dict[str, str]) -> tuple[DType, DType]:
    """The float and the integer type. Burn 0.8 named its float type twice."""
    floats = next((d for d in RUST_FLOATS if envelope["float"].split("::")[-1] == d), None)
    if floats is None:
        raise FormatError(
            f"the record's float type {envelope['float']!r} is unknown",
            hint="The file is damaged, or was saved with custom precision settings",
        )
    integers = (dtype for dtype in DType if dtype.element == "int" and dtype == envelope["int"])
    return floats, next(integers, PRECISIONS[floats].integers)


def _float_type(tensors: Iterable[TensorSnapshot]) -> DType | None:
    """The narrowest type that holds every float, so that Burn loses nothing on loading."""
    found = {tensor.dtype for tensor in tensors} & {*RUST_FLOATS}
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
    recorder = target.recorder or f"burn_core::record::file::{_RECORDERS[target.label]}FileRecorder"
    return f"{recorder}<{settings}>"


def envelope_for(checkpoint: Checkpoint, target: Target) -> dict[str, str]:
    """The strings to write: the source's own, as far as they are still true."""
    old, floats = checkpoint.origin.envelope, _float_type(checkpoint.values())
    if target.precision:
        new = make_envelope(target.precision, target, target.precision.floats)
    elif old is None:
        new = make_envelope(PRECISIONS[floats or DType.F32], target, floats or DType.F32)
    elif floats and checkpoint.recast and old["float"] != RUST_FLOATS[floats]:
        new = make_envelope(PRECISIONS[floats], target, floats) | {"version": old["version"]}
    else:
        settings = old["settings"].partition(_HISTORY_MARK)[0]
        new = old | {"settings": settings.removesuffix(_MARKS.get(orientation_in(old), ""))}
        if not target.has_format_of(checkpoint.origin):
            settings = old["format"].partition("<")[2].removesuffix(">").partition(", ")[0]
            new["format"] = _recorder_type(
                target, settings or f"burn_core::record::settings::{new['settings']}"
            )
    if not target.keeps_release and minor_of(new["version"]) != target.release.minor:
        new["version"] = target.release.stamp
    return new | {"settings": new["settings"] + _mark_for(checkpoint)}


def _mark_for(checkpoint: Checkpoint) -> str:
    """Returns what ends the `settings` string.

    An export can work out what a module's kind implies. It cannot see that a tensor was renamed or
    its rows were moved, so a record of such an import keeps its history.
    """
    origin, history = checkpoint.origin, checkpoint.history or {}
    if origin.positional and origin.envelope and _HISTORY_MARK in origin.envelope["settings"]:
        # Without names the history could not be read, so its text is handed on.
        return "".join(origin.envelope["settings"].partition(_HISTORY_MARK)[1:])
    if checkpoint.orientation is Orientation.UNKNOWN and not _has_open_layout(checkpoint):
        return ""
    if not history:
        return _MARKS.get(checkpoint.orientation, "")
    return _HISTORY_MARK + spell_history(history)


def _has_open_layout(checkpoint: Checkpoint) -> bool:
    """Whether it has matrices that no record, schema or module has vouched for."""
    if envelope := checkpoint.origin.envelope:
        return orientation_in(envelope) is Orientation.UNKNOWN
    if checkpoint.schema or checkpoint.module_kinds or "weight" not in "".join(checkpoint):
        return False
    return any(n.endswith("weight") and len(each.shape) == 2 for n, each in checkpoint.items())


def history_in(envelope: dict[str, str], tensors: Mapping[str, TensorSnapshot]) -> History | None:
    _, is_marked, text = envelope["settings"].partition(_HISTORY_MARK)
    return parse_history(text, tensors) if is_marked else None


def orientation_in(envelope: dict[str, str]) -> Orientation | None:
    """Whose layout a record is marked as having, where that is not Burn's."""
    return next(
        (each for each, mark in _MARKS.items() if envelope["settings"].endswith(mark)), None
    )


def record_checkpoint(
    envelope: dict[str, str],
    record: Record,
    contents: Contents,
    tensors: list[TensorSnapshot],
    release: Release,
) -> Checkpoint:
    """The checkpoint of a record in any spelling."""
    scalars: dict[str, Scalar] = {}
    for name, value in contents.values:
        if name in scalars:
            raise damaged("two values have this name", tensor=name)
        if not isinstance(value, str):
            scalars[name] = float(value) if isinstance(value, float) else value
    named, has_kinds = by_name(tensors), contents.kind != "optimizer"
    marked = orientation_in(envelope)
    return Checkpoint(
        named,
        contents.kind,
        scalars=scalars,
        origin=Origin(
            stamp=envelope["version"],
            release=release,
            envelope=envelope,
            voucher=None if marked else Voucher.BURN,
        ),
        orientation=marked or Orientation.BURN,
        module_kinds=LazyKinds(
            lambda: kinds_in_record(record.item, named, release) if has_kinds else {}
        ),
        record=record,
    )
