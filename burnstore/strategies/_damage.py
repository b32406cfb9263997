"""Files after an accident or an attack."""

import gzip
import re
from dataclasses import dataclass

from hypothesis import strategies as st

from ._files import File, files

# The largest counts that MessagePack, CBOR, bincode, JSON and a raw integer can claim.
_CLAIMS = (
    b"\xff" * 4,
    *(marker + b"\xff" * 4 for marker in (b"\xc6", b"\xdb", b"\xdd", b"\xdf", b"\xfc")),
    *(marker + b"\xff" * 8 for marker in (b"\xcf", b"\x1b", b"\x7b", b"\x9b", b"\xfd")),
    b"18446744073709551616",
    b"-1",
    b"1e999",
)
_OPENINGS = (b"[", b"\x91", b"\x81", b"\x01")
_KINDS = ("flip", "set", "claim", "drop", "zero", "repeat", "nest", "side")
# What precedes the first side of a shape, in MessagePack, CBOR and JSON.
_BEFORE_SIDE = re.compile(rb'shape(?:[\x81-\x9f]|":\s*\[\s*)(?=.)', re.DOTALL)


@dataclass(frozen=True)
class DamagedFile:
    """Bytes that differ from the original's. Unless they were cut, they may still be valid."""

    damage: tuple[str, ...]
    """What was done, in words."""
    data: bytes
    truncated: bool
    """Whether the only damage is that the end is missing."""
    original: File


def _damaged(draw: st.DrawFn, data: bytes, kind: str) -> tuple[str, bytes]:
    if kind == "side" and (sides := [found.end() for found in _BEFORE_SIDE.finditer(data)]):
        at = draw(st.sampled_from(sides))
        return f"a shape changed at {at}", data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    start = draw(st.integers(0, len(data) - 1))
    head, tail = data[:start], data[start:]
    match kind:
        case "flip" | "side":
            bit = draw(st.integers(0, 7))
            return f"bit {bit} flipped at {start}", head + bytes([tail[0] ^ 1 << bit]) + tail[1:]
        case "set" | "claim" as how:
            new = draw(
                st.binary(min_size=1, max_size=8) if how == "set" else st.sampled_from(_CLAIMS)
            )
            length = draw(st.sampled_from((len(new), 1, 0)))
            return f"{new!r} in place of {length} at {start}", head + new + tail[length:]
        case "nest":
            opening = draw(st.sampled_from(_OPENINGS))
            return f"{opening!r} 1000 times at {start}", head + opening * 1000 + tail
        case how:
            length = draw(st.integers(1, min(len(tail), 64)))
    word, new = {
        "drop": ("dropped", b""),
        "zero": ("zeroed", bytes(length)),
        "repeat": ("repeated", tail[:length] * 2),
    }[how]
    return f"{length} {word} at {start}", head + new + tail[length:]


@st.composite
def damaged_by(
    draw: st.DrawFn, valid: st.SearchStrategy[File], kinds: tuple[str, ...] = _KINDS
) -> DamagedFile:
    original = draw(valid)
    # Damage to compressed bytes stops at the checksum, so some is done underneath.
    inside = original.format.endswith(".gz") and draw(st.booleans())
    data = whole = gzip.decompress(original.data) if inside else original.data
    damage = ["inflated"] if inside else []
    for _ in range(draw(st.integers(0, 3))):
        if data:
            words, data = _damaged(draw, data, draw(st.sampled_from(kinds)))
            damage.append(words)
    if truncated := data == whole:
        # A cut in the last few bytes leaves the header whole, so it is the one that readers miss.
        most_lost = min(len(data), 8) if draw(st.booleans()) else len(data)
        data = data[: -draw(st.integers(1, most_lost))]
        damage.append(f"cut to {len(data)}")
    if inside:
        data = gzip.compress(data, mtime=0)
    return DamagedFile(tuple(damage), data, truncated, original)


def damaged_files(valid: st.SearchStrategy[File] | None = None) -> st.SearchStrategy[DamagedFile]:
    """Files from `valid`, cut short or with up to three changes, huge counts and deep nesting."""
    return damaged_by(files() if valid is None else valid)
