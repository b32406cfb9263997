"""The payload of a `QFloat` tag, which Burn has spelled in six ways."""

import struct
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from .._codec import Float32
from ..core.dtypes import Shape
from ..core.errors import FormatError
from ..core.frozen import frozen
from ..core.payloads import Payload
from ..releases import QUANTIZED_SINCE, Minors, Release, minors_where

VALUE_BITS = {
    **dict.fromkeys(("Q8F", "Q8S", "E5M2", "E4M3"), 8),
    **dict.fromkeys(("Q4F", "Q4S", "E2M1"), 4),
    **dict.fromkeys(("Q2F", "Q2S"), 2),
}
SCALE_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "UE8M0": 1, "UE4M3": 1}
FIRST_SHARED, FIRST_WITH_AXES, FIRST_WITH_TILES = (
    QUANTIZED_SINCE[way] for way in ("blocks", "axes", "tiles")
)
_MOST_BLOCK_AXES = 5


class Quantized(Protocol):
    """What this package needs of a tensor."""

    name: str
    shape: Shape
    tag: Any
    data: Payload


class WrittenTag(dict[str, Any]):
    """A tag that knows which release wrote its tensor, where that is not the first to spell it so.

    Burn 0.22 and 0.23 spell a scheme alike, and differ on the bytes of some.
    """

    writer: Release | None = None
    """None if the file has no stamp."""


@cache
def _spelled(*ways: str) -> Minors:
    return minors_where(lambda release: release.dtype_names and release.quantization in ways)


@frozen
class Scheme:
    releases: Minors
    """The first and the last minor release that spell it as it was spelled."""
    value: str = "Q8F"
    store: str = "Native"
    packed_axis: int = 0
    """Counted from the last axis."""
    mode: str = "Symmetric"
    block: tuple[int, ...] | None = None
    scale_type: str = "F32"
    outer_scale_type: str | None = None
    """The type of one more scale, for the whole tensor, above those of the blocks."""
    inline: tuple[float, int] | None = None
    """The scale and the offset, which to 0.15 are in the tag."""

    @property
    def has_small_floats(self) -> bool:
        return not self.value.startswith("Q")

    def __str__(self) -> str:
        if self.releases[0] < FIRST_SHARED:
            return f"int8 {self.mode.lower()}, per tensor"
        level = "per tensor" if self.block is None else f"per block {list(self.block)}"
        parts = [f"{self.value} {self.mode.lower()}", level, f"{self.scale_type.lower()} scale"]
        if self.outer_scale_type:
            parts.append(f"{self.outer_scale_type.lower()} tensor scale")
        if self.store != "Native":
            parts.append("packed in u32" if self.store == "PackedU32" else "packed in bytes")
        return ", ".join(parts)


def scheme_in(tensor: Quantized) -> Scheme:
    try:
        return _parse(tensor.tag["QFloat"])
    except ValueError:
        raise FormatError(
            f"the quantization scheme {tensor.tag['QFloat']!r} is not one of a released Burn",
            tensor=tensor.name,
            hint="The file is damaged, or from a Burn newer than this burnstore",
        ) from None


def _parse(tag: Any) -> Scheme:
    match tag:
        case {"PerTensorAffineInt8": {"scale": float() | int() as scale, "offset": offset}}:
            inline = _single(scale), _number(offset, -128, 127)
            return Scheme(_spelled("inline"), mode="Affine", inline=inline)
        case {"PerTensorSymmetricInt8": {"scale": float() | int() as scale}}:
            return Scheme(_spelled("inline"), inline=(_single(scale), 0))
        case {"PerTensorAffine": "QInt8"}:
            return Scheme(_spelled("enum"), mode="Affine")
        case {"PerTensorSymmetric": "QInt8"}:
            return Scheme(_spelled("enum"))
        case {"PerTensor": ["Symmetric", "QInt8"]}:
            return Scheme(_spelled("pair"))
        case {"level": "Tensor", "mode": "Symmetric", "q_type": "QInt8"}:
            return Scheme(_spelled("struct"))
        case {"value": value, "param": scale, "store": store, "level": level, "mode": "Symmetric"}:
            ways = ["blocks"] * (not isinstance(store, dict)) + ["axes"] * (store != "U32")
            scheme = Scheme(_spelled(*ways), _name(value, VALUE_BITS), *_store(store))
            return replace(scheme, block=_level(level), scale_type=_name(scale, SCALE_BYTES))
        case {"value": value, "store": store, "mode": mode, "tensor": outer, "block": block}:
            mode = _name(mode, ("Symmetric", "Lookup"))
            common = _spelled("tiles"), _name(value, VALUE_BITS), *_store(store), mode
            outer = None if outer is None else _name(outer, SCALE_BYTES)
            match block:
                case None:
                    return Scheme(*common, scale_type=outer or "F32")
                case {"size": size, "dtype": scale}:
                    return Scheme(*common, _block(size), _name(scale, SCALE_BYTES), outer)
    raise ValueError


def _name(given: Any, names: Any) -> str:
    if not isinstance(given, str) or given not in names:
        raise ValueError
    return given


def _number(given: Any, least: int, most: int) -> int:
    if type(given) is not int or not least <= given <= most:
        raise ValueError
    return given


def _single(scale: float) -> float:
    """JSON does not say that a number is an f32."""
    try:
        return Float32(*struct.unpack("<f", struct.pack("<f", scale)))
    except (OverflowError, struct.error):
        raise ValueError from None


def _store(store: Any) -> tuple[str, int]:
    if store in ("Native", "U32"):
        return "Native" if store == "Native" else "PackedU32", 0
    if not isinstance(store, dict) or len(store) != 1:
        raise ValueError
    [(name, axis)] = store.items()
    return _name(name, ("PackedNative", "PackedU32")), _number(axis, 0, 255)


def _level(level: Any) -> tuple[int, ...] | None:
    match level:
        case "Tensor":
            return None
        case {"Block": size}:
            return _block(size)
    raise ValueError


def _block(size: Any) -> tuple[int, ...]:
    match size:
        case {"storage": [*sizes], "len": length} if len(sizes) == _MOST_BLOCK_AXES:
            return tuple(_number(each, 1, 255) for each in sizes[: _number(length, 0, len(sizes))])
    raise ValueError


def spell_inline(scheme: Scheme, phantom: Any) -> dict[str, Any]:
    """The tag of 0.14 and 0.15. `phantom` is how the format spells a field that holds nothing."""
    assert scheme.inline
    scale, offset = scheme.inline
    if scheme.mode == "Affine":
        fields = {"scale": scale, "offset": offset, "_a": phantom}
    else:
        fields = {"scale": scale, "_q": phantom}
    return {"QFloat": {f"PerTensor{scheme.mode}Int8": fields}}


def spell(scheme: Scheme, minor: int) -> dict[str, Any]:
    """The tag for a release from 0.19 on, which the caller has found able to hold the scheme."""
    store: Any = scheme.store
    if store != "Native":
        store = {store: scheme.packed_axis} if minor >= FIRST_WITH_AXES else "U32"
    block = scheme.block
    if minor < FIRST_WITH_TILES:
        level = "Tensor" if block is None else {"Block": _spell_block(block)}
        fields = {"param": scheme.scale_type, "store": store, "level": level, "mode": scheme.mode}
    else:
        fields = {"store": store, "mode": scheme.mode, "tensor": None, "block": None}
        if block is not None:
            # Burn drops leading ones, and compares schemes as they are spelled.
            block = block[next((i for i, size in enumerate(block) if size != 1), len(block)) :]
            fields["block"] = {"size": _spell_block(block), "dtype": scheme.scale_type}
        elif scheme.scale_type != "F32":
            fields["tensor"] = scheme.scale_type
    return {"QFloat": {"value": scheme.value, **fields}}


def _spell_block(block: tuple[int, ...]) -> dict[str, Any]:
    return {"storage": [*block, *[1] * (_MOST_BLOCK_AXES - len(block))], "len": len(block)}
