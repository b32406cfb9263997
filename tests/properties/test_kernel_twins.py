"""Each vector kernel gives what its scalar twin gives, at every length and alignment.

Every buffer ends where its allocation does, so that AddressSanitizer sees one byte too many.
"""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burnstore import DType, _codec, strategies

FLOATS = ("f16", "bf16", "f32", "f64")
PLAIN = [str(dtype) for dtype in DType if dtype.itemsize]
SPELLED = [
    *itertools.product(("msgpack", "json"), PLAIN),
    *(
        ("varint", dtype)
        for dtype in PLAIN
        if str(dtype)[1:] not in ("8", "ool") and dtype not in FLOATS[2:]
    ),
]
LENGTHS = range(70)  # two of the widest vectors, and a tail
# Zeros, subnormals, ties, the edges of f16's range, infinities and NaNs.
EDGES = [0, 1, 0x33000000, 0x33000001, 0x3F801000, 0x3F808000, 0x477FEFFF, 0x477FF000, 0x7F7FFFFF]
EDGES += [0x7F800000, 0x7F800001, 0x7FC00000, 0x7C000001, 0x7C017C00]


def placed(data, offset):
    return np.frombuffer(bytes(offset) + bytes(data), np.uint8).copy()[offset:]


def awkward_bytes(count, seed):
    random = np.random.default_rng(seed)
    words = random.integers(0, 2**32, count // 4 + 1, dtype=np.uint32)
    edges = random.choice(EDGES, len(words)).astype(np.uint32) | (words & 0x80000000)
    return np.where(random.random(len(words)) < 0.4, edges, words).tobytes()[:count]


def encoded(spelling, dtype, data, separator=b",", scalar=False):
    separator = separator if spelling == "json" else b""
    text = placed(bytes(_codec.encoded_bound(spelling, dtype, len(data), len(separator))), 0)
    written, *_ = _codec.encode_numbers(
        spelling, dtype, placed(data, len(data) % 29), text, separator, scalar=scalar
    )
    return text[1:written].tobytes() + b"]" if separator else text[:written].tobytes()


def decoded(spelling, dtype, text, room, offset, scalar):
    out = placed(bytes(room), offset * 7 % 32)
    try:
        consumed, produced = _codec.decode_numbers(
            spelling, dtype, placed(text, offset), out, scalar
        )
    except _codec.ScanError as error:
        return error.args
    return consumed, out[:produced].tobytes()


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(FLOATS, 2)))
def test_casts(old, new):
    width, new_width = DType(old).itemsize, DType(new).itemsize
    for length in (*LENGTHS, 1023, 1025, 4099):
        data, clamp = awkward_bytes(length * width, length), length % 2 == 1
        expected = bytearray(length * new_width)
        losses = _codec.cast(data, expected, old, new, clamp, scalar=True)
        for offset in range(32):
            out = placed(bytes(len(expected)), (offset * 5 + length) % 32)
            assert _codec.cast(placed(data, offset), out, old, new, clamp) == losses
            assert out.tobytes() == expected, (length, offset)


@pytest.mark.parametrize(("spelling", "dtype"), SPELLED)
def test_decoding_valid_numbers(spelling, dtype):
    for length in LENGTHS[1:]:
        data = awkward_bytes(length * DType(dtype).itemsize, length)
        if dtype == "bool":
            data = bytes(byte & 1 for byte in data)
        text = encoded(spelling, dtype, data, b",\n    " if length % 2 else b",")
        expected = decoded(spelling, dtype, text, len(data), 0, scalar=True)
        assert expected[0] == len(text)
        # JSON has one NaN, and no infinity.
        assert expected[1] == data or (spelling == "json" and dtype in ("f32", "f64"))
        for offset in range(32 if dtype in ("u8", "u16", "f16", "f32") else 2):
            assert decoded(spelling, dtype, text, len(data), offset, scalar=False) == expected


@pytest.mark.parametrize(("spelling", "dtype"), [each for each in SPELLED if each[1] != "bool"])
def test_long_arrays_of_every_mix_of_sizes(spelling, dtype):
    """Some vector paths start only after hundreds of values, and branch on how long each is."""
    random, width = np.random.default_rng(0), DType(dtype).itemsize
    for length in (*LENGTHS, *range(490, 600, 3), 1100, 5000):
        values = random.integers(0, 256**width, length, f"u{width}")
        sizes = random.choice(8 * width, random.integers(1, 4)).astype(values.dtype)
        values >>= random.choice(sizes, length)
        data = (values if length % 3 else ~values).tobytes()
        text = encoded(spelling, dtype, data)
        assert text == encoded(spelling, dtype, data, scalar=True)
        changed = bytearray(text)
        for at in random.integers(0, len(text), 3) if text else ():
            changed[at] = random.choice([0xFB, 0xFC, 0xFD, 0xFE, 0xCD, 0x2C, 0x39])
        for given_text, room in (
            (text, len(data)),
            (text, len(data) * 7 // 8),
            (changed, len(data)),
            (text[:-5], len(data)),
        ):
            twins = (decoded(spelling, dtype, given_text, room, length % 32, s) for s in (0, 1))
            assert len(set(twins)) == 1, length
        if dtype not in ("f32", "f64"):
            assert decoded(spelling, dtype, text, len(data), 0, scalar=False)[1] == data


@given(st.sampled_from(SPELLED), st.data())
def test_decoding_damaged_numbers(kind, data):
    spelling, dtype = kind
    array = data.draw(strategies.arrays(dtype, st.tuples(st.integers(1, 100))))
    text, byte = encoded(spelling, dtype, array.tobytes()), data.draw(st.binary(max_size=1))
    for at in range(0, len(text), len(text) // 100 + 1):
        for damaged in (text[:at], text[:at] + byte + text[at + 1 :]):
            twins = (decoded(spelling, dtype, damaged, array.nbytes, at % 32, s) for s in (0, 1))
            assert len(set(twins)) == 1, damaged


@pytest.mark.parametrize("separator", [",", ",\n        ", " , "])
@pytest.mark.parametrize("word", ["256", "999", "1000", "-1", "", "1 1", "1.0", "1e0", "x", "\0"])
def test_json_that_is_no_byte_is_refused_at_every_place(word, separator):
    values = [str(value) for value in awkward_bytes(60, 0)]
    for at in range(len(values)):
        text = separator.join([*values[:at], word, *values[at + 1 :]]).encode() + b"]"
        refusal = decoded("json", "u8", text, len(values), at % 32, scalar=False)
        assert refusal == decoded("json", "u8", text, len(values), 0, scalar=True)
        assert refusal[1] == "an element is not a valid u8", text


@given(st.lists(st.tuples(st.integers(0, 255), st.text(" \t\r\n", max_size=9)), min_size=1))
def test_json_bytes_with_any_spacing(spaced):
    text = ",".join(f"{space}{value}{space[3:]}" for value, space in spaced * 5).encode() + b"]"
    expected = bytes(json.loads(b"[" + text))
    assert decoded("json", "u8", text, len(expected), 3, scalar=False) == (len(text), expected)


@pytest.mark.parametrize(
    ("old", "new"), [("u8", "u8"), ("f16", "f32"), ("f32", "f32"), ("f32", "bf16"), ("f64", "f16")]
)
def test_transposes(old, new):
    width, new_width = DType(old).itemsize, DType(new).itemsize
    sides = (*range(1, 19), 31, 32, 33, 63, 64, 65, 130)
    for rows, columns in itertools.product(sides, sides):
        data, first = awkward_bytes(rows * columns * width, rows), (rows + columns) % columns // 2
        matrix = np.frombuffer(data, f"u{width}").reshape(rows, columns)
        expected = bytearray(rows * (columns - first) * new_width)
        losses = _codec.cast(matrix.T[first:].tobytes(), expected, old, new, scalar=True)
        for scalar in (False, True):
            source, out = (
                placed(data, (rows + columns) % 32),
                placed(bytes(len(expected)), rows % 32),
            )
            assert _codec.transpose(source, out, rows, first, old, new, scalar=scalar) == losses
            assert out.tobytes() == expected, (rows, columns)
