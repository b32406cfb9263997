"""Damage that leaves a file well formed, but makes it claim what cannot be so.

Random bytes hardly ever make a size that is right only after wrapping, so these are built.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import prod
from typing import Any, NamedTuple

from ..checkpoint.facts import TARGETS, Format
from ..checkpoint.tags import encode_tensor
from ..core.dtypes import DType, Shape
from ..formats.bincode.values import varint
from ._dice import Dice
from ._documents import Document, Prespelled, parse_document
from ._files import WRITTEN, File

# Enough to overflow a stack of 8 MiB with the smallest frames that a parser has.
_DEPTH = 200_000
_NEST = "the place of the deep value"
# For lists and for maps: what opens a level, what lies innermost, and what closes a level.
_NESTS = {
    Format.BURNPACK: {"lists": (b"\x81", b"\x80", b""), "maps": (b"\xa1\x61a", b"\xa0", b"")},
    Format.MSGPACK: {"lists": (b"\x91", b"\x90", b""), "maps": (b"\x81\xa1a", b"\x80", b"")},
    Format.JSON: {"lists": (b"[", b"[]", b"]"), "maps": (b'{"":', b"{}", b"}")},
}


class Lie(NamedTuple):
    words: str
    data: bytes
    is_invalid: bool = True
    """False where the format does not forbid it, so that a reader may accept the file."""


Liar = Callable[[Dice, File, bytes], Lie | None]
"""Takes a file and its inflated bytes. Gives None if the file has no place for the lie."""


def _parse(file: File, data: bytes) -> Document:
    return parse_document(data, TARGETS[file.format].format, WRITTEN[file.burn])


def _is_quantized(entry: dict[str, Any]) -> bool:
    return "QFloat" in entry.get("dtype", ())


def _wrapping_count(bits: int, shape: Shape, _nbytes: int) -> list[int]:
    """Two sides whose product wraps to the true count. Both fit a signed integer."""
    elements, modulus = prod(shape), 1 << bits
    if not elements:
        return [1 << bits // 2] * 2
    pairs = ([odd, elements * pow(odd, -1, modulus) % modulus] for odd in count(3, 2))
    return next(pair for pair in pairs if pair[1] < modulus // 2 and prod(pair) != elements)


def _wrapping_length(bits: int, shape: Shape, nbytes: int) -> list[int] | None:
    """A count that fits, and wraps only when it is multiplied by the size of an element."""
    itemsize = nbytes // prod(shape) if nbytes else 0
    if itemsize < 2:
        return None
    return [1] * (len(shape) - 1) + [prod(shape) + (1 << bits) // itemsize]


def _other_side(step: int, shape: Shape, nbytes: int) -> list[int] | None:
    return [*shape[:-1], shape[-1] + step] if shape and nbytes else None


def _negative_sides(shape: Shape, nbytes: int) -> list[int] | None:
    return [-1, -prod(shape)] if nbytes else None


def _with_shape(
    change: Callable[[Shape, int], list[int] | None], dice: Dice, file: File, data: bytes
) -> Lie | None:
    if not TARGETS[file.format].format.has_names:
        return _with_bincode_shape(change, dice, file, data)
    document = _parse(file, data)
    if not (entries := [each for each in document.tensors() if not _is_quantized(each)]):
        return None
    entry = dice.pick(entries)
    start, end = entry.get("data_offsets") or (0, len(entry.get("bytes") or entry.get("value", ())))
    if (shape := change(tuple(entry["shape"]), end - start)) is None:
        return None
    words = f"the shape {entry['shape']} made {shape}"
    entry["shape"] = shape
    return Lie(words, document.spell())


def _with_bincode_shape(
    change: Callable[[Shape, int], list[int] | None], dice: Dice, file: File, data: bytes
) -> Lie | None:
    """Bincode has no tree to parse, so a shape is found by the bytes that it follows."""
    tensors = [each for each in file.checkpoint.values() if each.dtype is not DType.QFLOAT]
    if not tensors or not (release := WRITTEN[file.burn]).dtype_names:
        return None
    tensor = dice.pick(tensors)
    held = bytes(encode_tensor(tensor, release)[1].read())
    if (shape := change(tensor.shape, len(held))) is None or min(shape) < 0:
        return None
    old, new = (
        varint(len(held)) + held + b"".join(map(varint, (len(sides), *sides)))
        for sides in (tensor.shape, shape)
    )
    if data.count(old) != 1:
        return None
    return Lie(f"the shape {list(tensor.shape)} made {shape}", data.replace(old, new))


def _occupying(dice: Dice, document: Document) -> dict[str, Any] | None:
    """One of a flat file's tensors that has bytes."""
    entries = [each for each in document.tensors() if len(set(each["data_offsets"])) == 2]
    return dice.pick(entries) if entries else None


def _with_offsets(
    change: Callable[[int, int], tuple[int, int]], dice: Dice, file: File, data: bytes
) -> Lie | None:
    document = _parse(file, data)
    if (entry := _occupying(dice, document)) is None:
        return None
    old = entry["data_offsets"]
    entry["data_offsets"] = new = list(change(*old))
    return Lie(f"the offsets {old} made {new}", document.spell())


def _with_overlap(is_whole: bool, dice: Dice, file: File, data: bytes) -> Lie | None:
    document = _parse(file, data)
    if (entry := _occupying(dice, document)) is None or "overlap" in document.entries:
        return None
    end = entry["data_offsets"][1]
    last_byte = {"dtype": "U8", "shape": [1], "data_offsets": [end - 1, end]}
    document.entries["overlap"] = added = entry if is_whole else last_byte
    words = f"a second tensor put on the bytes {added['data_offsets']}"
    # Burn's own reader lets the tensors of a burnpack share bytes.
    return Lie(words, document.spell(), document.format is Format.SAFETENSORS)


def _with_header_length(way: str, _dice: Dice, file: File, data: bytes) -> Lie | None:
    start, end = (6, 10) if TARGETS[file.format].format is Format.BURNPACK else (0, 8)
    modulus, old = 1 << 8 * (end - start), int.from_bytes(data[start:end], "little")
    length = {
        "past the end": len(data) - end + 1,
        "wrapping": modulus - end,
        "with a high bit": old + min(modulus // 2, 1 << 32),
    }[way]
    changed = data[:start] + length.to_bytes(end - start, "little") + data[end:]
    return Lie(f"the header's length {old} made {length}", changed)


def _with_nest(kind: str, _dice: Dice, file: File, data: bytes) -> Lie | None:
    """Puts the value where a reader must walk or skip it: in a model, or in an unknown field."""
    document = _parse(file, data)
    opening, innermost, closing = _NESTS.get(document.format, _NESTS[Format.JSON])[kind]
    nest = opening * _DEPTH + innermost + closing * _DEPTH
    value = _NEST if closing else Prespelled(nest)
    holder = document.tree["item"] if document.format.is_record else document.tree
    if document.format is Format.SAFETENSORS:
        holder = next(iter(document.tensors()), holder)
    (holder if type(holder) is dict else document.tree)["deep"] = value
    spelled = document.spell()
    if closing:
        # Python's own encoder of JSON could not go so deep.
        spelled = spelled.replace(f'"{_NEST}"'.encode(), nest, 1)
    if document.format is Format.SAFETENSORS:
        spelled = (len(spelled) - len(document.body) - 8).to_bytes(8, "little") + spelled[8:]
    return Lie(f"{kind} nested {_DEPTH:,} deep", spelled, is_invalid=False)


_OF_SHAPES: dict[str, Liar] = {
    "a longer side": partial(_with_shape, partial(_other_side, 1)),
    "a shorter side": partial(_with_shape, partial(_other_side, -1)),
    "a side over 32 bits": partial(_with_shape, partial(_other_side, 1 << 32)),
    "negative sides": partial(_with_shape, _negative_sides),
    "a count that wraps at 32 bits": partial(_with_shape, partial(_wrapping_count, 32)),
    "a count that wraps at 64 bits": partial(_with_shape, partial(_wrapping_count, 64)),
    "a length that wraps at 32 bits": partial(_with_shape, partial(_wrapping_length, 32)),
    "a length that wraps at 64 bits": partial(_with_shape, partial(_wrapping_length, 64)),
}
_OF_TREES: dict[str, Liar] = {
    "deep lists": partial(_with_nest, "lists"),
    "deep maps": partial(_with_nest, "maps"),
}
_OFFSETS: dict[str, Callable[[int, int], tuple[int, int]]] = {
    "offsets over 32 bits": lambda start, end: (start + 2**32, end + 2**32),
    "an extent that wraps at 32 bits": lambda start, end: (2**32 - (end - start), 0),
    "an extent that wraps at 64 bits": lambda start, end: (2**64 - (end - start), 0),
    "an end that wraps at 32 bits": lambda start, end: (2**32 - 1 - (end - start), 2**32 - 1),
    "an end that wraps at 64 bits": lambda start, end: (2**64 - 1 - (end - start), 2**64 - 1),
    "offsets reversed": lambda start, end: (end, start),
}
_OF_HEADERS: dict[str, Liar] = {
    **{name: partial(_with_offsets, change) for name, change in _OFFSETS.items()},
    "a whole overlap": partial(_with_overlap, True),
    "a partial overlap": partial(_with_overlap, False),
    **{
        f"a header's length {way}": partial(_with_header_length, way)
        for way in ("past the end", "wrapping", "with a high bit")
    },
}


def lies_for(format: Format) -> dict[str, Liar]:
    if not format.has_names:
        return _OF_SHAPES
    return _OF_SHAPES | _OF_TREES | ({} if format.is_record else _OF_HEADERS)
