"""Numbers, strings and dtype tags in bincode, which spells a variant by its index."""

import struct
from typing import Any

from ..._codec import Cursor, Float32, ScanError, pack_integer
from ...releases import Release

# A half float is stored as the integer of its bits.
_UNSIGNED = {"u8": 8, "u16": 16, "u32": 32, "u64": 64, "usize": 64, "f16": 16, "bf16": 16}
_SIGNED = {"i8": 8, "i16": 16, "i32": 32, "i64": 64, "isize": 64}


def mismatch(offset: int, cause: str) -> ScanError:
    return ScanError(offset, cause, None)


def varint(value: int) -> bytes:
    return pack_integer("varint", value)


def string(text: str) -> bytes:
    encoded = text.encode()
    return varint(len(encoded)) + encoded


def read_value(cursor: Cursor, rust: str) -> int | float:
    offset = cursor.offset
    if rust == "f32":
        return Float32(struct.unpack("<f", cursor.take(4))[0])
    if rust == "f64":
        return float(struct.unpack("<d", cursor.take(8))[0])
    if rust in ("u8", "i8"):
        return int.from_bytes(cursor.take(1), signed=rust == "i8")
    value = cursor.varint()
    if value >> (_UNSIGNED.get(rust) or _SIGNED.get(rust, 1)):
        raise mismatch(offset, f"{value:,} is not a valid {rust}")
    if rust == "bool":
        return bool(value)
    return (value >> 1) ^ -(value & 1) if rust in _SIGNED else value


def spell_value(value: object, rust: str) -> bytes | None:
    """None if the type cannot hold the value."""
    if rust == "String":
        return string(value) if isinstance(value, str) else None
    if rust == "bool":
        return bytes([value]) if isinstance(value, bool) else None
    if rust in ("f32", "f64") and isinstance(value, int | float):
        try:
            return struct.pack("<f" if rust == "f32" else "<d", value)
        except OverflowError:
            return None
    if not isinstance(value, int):
        return None
    bits = (value << 1) ^ -(value < 0) if rust in _SIGNED else value
    if bits >> (_UNSIGNED.get(rust) or _SIGNED.get(rust, 0)):
        return None
    return bytes([value & 0xFF]) if rust in ("u8", "i8") else varint(bits)


class _Choice:
    """An enum: variants without a payload, then those with one."""

    def __init__(self, plain: str = "", **payloads: Any) -> None:
        self.variants = [*((name, None) for name in plain.split()), *payloads.items()]


# A tag's layout is a `_Choice`, a dict for a struct, a list for a tuple, or a primitive's name.
_INT8, _SYMMETRIC = _Choice("QInt8"), _Choice("Symmetric")


def _scheme(store: _Choice) -> dict[str, Any]:
    return {
        "value": _Choice("Q8F E5M2 E4M3 Q4F E2M1 Q2F Q8S Q4S Q2S"),
        "param": _Choice("F32 F16 BF16 UE8M0 UE4M3"),
        "store": store,
        "level": _Choice("Tensor", Block={"storage": ["u8"] * 5, "len": "u8"}),
        "mode": _SYMMETRIC,
    }


_SCHEMES = {
    "inline": _Choice(
        PerTensorAffineInt8={"scale": "f32", "offset": "i8", "_a": []},
        PerTensorSymmetricInt8={"scale": "f32", "_q": []},
    ),
    "enum": _Choice(PerTensorAffine=_INT8, PerTensorSymmetric=_INT8),
    "pair": _Choice(PerTensor=[_SYMMETRIC, _INT8]),
    "struct": {
        "level": _Choice("Tensor"),
        "mode": _SYMMETRIC,
        "q_type": _INT8,
        "acc_precision": _Choice("Full Half"),
        "propagation": _Choice("Propagate Inhibit"),
    },
    "blocks": _scheme(_Choice("Native U32")),
    "axes": _scheme(_Choice("Native", PackedNative="usize", PackedU32="usize")),
}


def tag_layout(release: Release) -> _Choice:
    payloads = {
        "Bool": _Choice("Native U8 U32") if release.bool_names_its_store else None,
        "QFloat": _SCHEMES[release.quantization],
    }
    return _Choice("", **{name: payloads.get(name) for name in release.dtype_names})


def read_tag(cursor: Cursor, layout: Any) -> Any:
    """The tag as a named record spells it."""
    if isinstance(layout, _Choice):
        index = cursor.byte()
        if index >= len(layout.variants):
            raise mismatch(
                cursor.offset - 1, f"{index} is not a valid variant number in a tensor's dtype"
            )
        name, payload = layout.variants[index]
        return name if payload is None else {name: read_tag(cursor, payload)}
    if isinstance(layout, dict):
        return {name: read_tag(cursor, part) for name, part in layout.items()}
    if isinstance(layout, list):
        return [read_tag(cursor, part) for part in layout]
    return read_value(cursor, layout)


def spell_tag(tag: Any, layout: Any) -> bytes:
    """Raises ValueError, TypeError or KeyError for a tag of another layout."""
    if isinstance(layout, _Choice):
        [(name, given)] = tag.items() if isinstance(tag, dict) else [(tag, None)]
        index = [variant for variant, _ in layout.variants].index(name)
        payload = layout.variants[index][1]
        return bytes([index]) + (b"" if payload is None else spell_tag(given, payload))
    if isinstance(layout, dict):
        return b"".join(spell_tag(tag[name], part) for name, part in layout.items())
    if isinstance(layout, list):
        return b"".join(spell_tag(*pair) for pair in zip(tag or (), layout, strict=True))
    if (spelled := spell_value(tag, layout)) is None:
        raise ValueError(tag)
    return spelled
