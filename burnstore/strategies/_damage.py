"""Files after an accident or an attack."""

import gzip
from dataclasses import dataclass

from hypothesis import strategies as st

from ..checkpoint.facts import TARGETS, Format
from ._dice import Dice, strategy_of
from ._files import File, files
from ._lies import lies_for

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
_CHANGES = ("flip", "set", "claim", "drop", "zero", "repeat", "nest", "append")
# A cut in the last few bytes leaves the header whole, so it is the one that readers miss.
_CUTS = ("a cut near the end", "a cut near the start", "a cut anywhere")


@dataclass(frozen=True)
class DamagedFile:
    """Bytes that differ from the original's. Unless they were cut, they may still be valid."""

    damage: tuple[str, ...]
    """What was done, in words."""
    data: bytes
    truncated: bool
    """Whether the only damage is that the end is missing."""
    original: File
    invalid: bool = False
    """Whether the damage is such that a reader must refuse the file."""


def _changed(dice: Dice, data: bytes) -> tuple[str, bytes]:
    kind, start = dice.pick(_CHANGES), dice.below(len(data))
    head, tail = data[:start], data[start:]
    match kind:
        case "flip":
            bit = dice.below(8)
            return f"bit {bit} flipped at {start}", head + bytes([tail[0] ^ 1 << bit]) + tail[1:]
        case "set" | "claim":
            new = dice.block(1 + dice.below(8)) if kind == "set" else dice.pick(_CLAIMS)
            length = dice.pick((len(new), 1, 0))
            return f"{new!r} in place of {length} at {start}", head + new + tail[length:]
        case "nest":
            opening = dice.pick(_OPENINGS)
            return f"{opening!r} 1000 times at {start}", head + opening * 1000 + tail
    length = 1 + dice.below(min(len(tail), 64))
    if kind == "append":
        return f"{length} added at the end", data + tail[:length]
    word, new = {
        "drop": ("dropped", b""),
        "zero": ("zeroed", bytes(length)),
        "repeat": ("repeated", tail[:length] * 2),
    }[kind]
    return f"{length} {word} at {start}", head + new + tail[length:]


def _length_after_cut(dice: Dice, length: int, kind: str) -> int:
    if kind == "a cut near the start":
        return dice.below(min(length, 16))
    return length - 1 - dice.below(min(length, 8) if kind == "a cut near the end" else length)


def kinds_of_damage(format: Format) -> list[str]:
    """The kinds that can be asked for by name. The others are random changes of bytes."""
    return [*_CUTS, *lies_for(format)]


def draw_damage(dice: Dice, original: File, kind: str | None = None) -> DamagedFile:
    """Damages a file. One that has no place for the damage `kind` is cut instead."""
    dice.start_part()
    target = TARGETS[original.format]
    lies = lies_for(target.format)
    if kind is None and dice.chance(0.45):
        kind = dice.pick(_CUTS if dice.chance() else list(lies))
    # Damage to compressed bytes stops at the checksum, so some is done underneath.
    inside = target.gzipped and (kind in lies or dice.chance())
    data = whole = gzip.decompress(original.data) if inside else original.data
    damage, invalid = ["inflated"] if inside else [], False
    if kind is None:
        for _ in dice.parts(1, 3):
            if data:
                words, data = _changed(dice, data)
                damage.append(words)
    elif kind in lies and (lie := lies[kind](dice, original, data)):
        data, invalid = lie.data, lie.is_invalid
        damage.append(f"{kind}: {lie.words}")
    if truncated := data == whole:
        data = data[: _length_after_cut(dice, len(data), kind or "")]
        damage.append(f"cut to {len(data)}")
    if inside:
        data = gzip.compress(data, 1, mtime=0)
    return DamagedFile(tuple(damage), data, truncated, original, invalid)


def damaged_files(valid: st.SearchStrategy[File] | None = None) -> st.SearchStrategy[DamagedFile]:
    """Files from `valid`: cut short, with changed bytes, with false sizes, or deeply nested."""
    originals = files() if valid is None else valid
    return strategy_of("damaged_files", lambda dice: draw_damage(dice, dice.draw(originals)))
