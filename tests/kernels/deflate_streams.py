"""Data of many kinds, and deflate streams that no compressor would write, made bit by bit."""

import struct
import zlib
from functools import cache

import numpy as np

HEADER = b"\x1f\x8b\x08" + bytes(7)
STRATEGIES = {
    "default": zlib.Z_DEFAULT_STRATEGY,
    "filtered": zlib.Z_FILTERED,
    "huffman": zlib.Z_HUFFMAN_ONLY,
    "rle": zlib.Z_RLE,
    "fixed": zlib.Z_FIXED,
}
KINDS = ("f32", "f16", "bf16", "widened", "skewed", "flat", "noise", "text", "periods", "zeros")


@cache
def sample(kind, size):
    random = np.random.default_rng(size)
    floats = (random.standard_normal(size // 2 + 1) / 20).astype("<f4")
    if kind == "mixed":
        parts = [sample(each, size // 16 + 1) for each in (*KINDS, *KINDS)]
        return b"".join(parts)[:size]
    makers = {
        "f32": lambda: floats,
        "f16": lambda: floats.astype("<f2"),
        "bf16": lambda: floats.view("<u2")[1::2],
        "widened": lambda: floats.view("<u4") & 0xFFFF0000,
        "skewed": lambda: random.geometric(0.3, size).astype("u1"),  # has codes of 15 bits
        "flat": lambda: random.integers(0, 250, size, "u1"),  # hardly falls into step
        "noise": lambda: random.integers(0, 256, size, "u1"),
        "text": lambda: np.frombuffer(str(floats.view("u1")[: size // 2].tolist()).encode(), "u1"),
        "periods": lambda: np.concatenate(
            [np.resize(random.integers(0, 256, n, "u1"), size // 40 + 1) for n in range(1, 41)]
        ),
        "zeros": lambda: np.zeros(size, "u1"),
    }
    return makers[kind]().tobytes()[:size]


def deflated(data, level=6, strategy="default", memory=8, flush_every=None, flush=None):
    """A raw stream by zlib, whose `memory` sets the length of its blocks."""
    compressor = zlib.compressobj(level, zlib.DEFLATED, -15, memory, STRATEGIES[strategy])
    if not flush_every:
        return compressor.compress(data) + compressor.flush()
    parts = (data[start : start + flush_every] for start in range(0, len(data), flush_every))
    flushed = (compressor.compress(part) + compressor.flush(flush) for part in parts)
    return b"".join(flushed) + compressor.flush()


def member(stream, data):
    return HEADER + stream + struct.pack("<II", zlib.crc32(data), len(data))


def canonical_codes(lengths):
    """Each symbol's code as text, first bit first."""
    codes, code, previous = {}, 0, 0
    for length, symbol in sorted((length, symbol) for symbol, length in lengths.items()):
        code <<= length - previous
        codes[symbol], code, previous = format(code, f"0{length}b"), code + 1, length
    return codes


def number(value, bits):
    """As deflate spells a number: lowest bit first."""
    return format(value, f"0{bits}b")[::-1] if bits else ""


def packed(bits):
    return int("0" + bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")


def dynamic_header(symbols, distances, last=True, counts=(286, 30)):
    """`symbols` and `distances` give the length of each code that there is."""
    bits = number(last, 1) + number(2, 2) + number(counts[0] - 257, 5) + number(counts[1] - 1, 5)
    bits += number(15, 4) + number(0, 3) * 3 + number(4, 3) * 16
    for lengths, count in zip((symbols, distances), counts, strict=True):
        bits += "".join(format(lengths.get(symbol, 0), "04b") for symbol in range(count))
    return bits


def random_lengths(random, symbols):
    """A complete code for two or more symbols, often a lopsided one."""
    depths = [1, 1]
    while len(depths) < len(symbols):
        open_leaves = [index for index, depth in enumerate(depths) if depth < 15]
        leaf = open_leaves[-1] if random.random() < 0.3 else random.choice(open_leaves)
        depths[leaf] += 1
        depths.append(depths[leaf])
    random.shuffle(depths)
    return dict(zip(symbols, depths, strict=True))


def random_stream(random, blocks, tokens):
    """Blocks with arbitrary codes and tokens, after 32 KiB that any distance can reach into."""
    bits = [number(0, 8), number(1 << 15, 16), number(0xFFFF - (1 << 15), 16)]
    bits.append(number(random.getrandbits(8 << 15), 8 << 15))
    for block in range(blocks):
        literals = random.sample(range(256), random.choice((1, 2, 20, 256)))
        lengths = random.sample(range(257, 286), random.choice((0, 1, 29)))
        symbols = random_lengths(random, [*literals, 256, *lengths])
        distances = random_lengths(random, random.sample(range(30), random.choice((2, 30))))
        codes, distance_codes = canonical_codes(symbols), canonical_codes(distances)
        bits.append(dynamic_header(symbols, distances, block == blocks - 1))
        share = random.choice((0.005, 0.2, 1)) if lengths else 0
        for _ in range(random.randrange(tokens)):
            if random.random() >= share:
                bits.append(codes[random.choice(literals)])
                continue
            length, distance = random.choice(lengths), random.choice(list(distances))
            extra = 0 if length == 285 else max(0, (length - 261) // 4), max(0, distance // 2 - 1)
            first, second = (number(random.getrandbits(count), count) for count in extra)
            bits += [codes[length], first, distance_codes[distance], second]
        bits.append(codes[256])
    return packed("".join(bits))
