"""The kernels against NumPy, ml_dtypes, msgpack and json, on the vector path and the scalar one."""

import base64
import json
import struct

import ml_dtypes
import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burnstore import _codec

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TYPES |= {f"{sign}{bits}": f"{sign}{bits // 8}" for sign in "iu" for bits in (8, 16, 32, 64)}
INTEGERS = [name for name in TYPES if name[0] in "iu"]
both_paths = pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])
halves = pytest.mark.parametrize("half", ["f16", "bf16"])


def raw(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def cast(array, old, new, **keywords):
    out = np.empty(array.shape, TYPES[new])
    return out, _codec.cast(raw(array), raw(out), old, new, **keywords)


def widened(half):
    """Every half pattern as f32 bits. Burn quiets a NaN and keeps its payload."""
    patterns = np.arange(1 << 16, dtype=np.uint32)
    with np.errstate(invalid="ignore"):
        floats = patterns.astype(np.uint16).view(TYPES[half]).astype(np.float32)
    payload = patterns << (13 if half == "f16" else 16) & 0x7FFFFF
    nan = patterns >> 15 << 31 | 0x7FC00000 | payload
    return np.where(np.isnan(floats), nan, floats.view(np.uint32))


def hard_floats(half):
    """Each half value, each midpoint between two, and the neighbours of both."""
    exact = widened(half).astype(np.int64)
    values = exact.astype(np.uint32).view(np.float32).astype(np.float64)
    with np.errstate(all="ignore"):
        middles = ((values[:-1] + values[1:]) / 2).astype(np.float32).view(np.uint32)
    edges = np.array([65520.0, -65520.0, 3.3961775e38, 1e-45], np.float32).view(np.uint32)
    centres = np.concatenate([exact, middles, edges, [0x7F7F8000]])
    return (
        np.concatenate([centres + step for step in (-1, 0, 1)]).astype(np.uint32).view(np.float32)
    )


def narrowed(floats, half):
    """The bits, the count of overflow and that of underflow."""
    with np.errstate(all="ignore"):
        result = floats.astype(TYPES[half])
        back = result.astype(np.float32)
        losses = (
            int((np.isinf(back) & np.isfinite(floats)).sum()),
            int(((back == 0) & (floats != 0)).sum()),
        )
    bits = floats.view(np.uint32)
    nan = bits >> 16 | 0x40 if half == "bf16" else bits >> 31 << 15 | 0x7E00 | bits >> 13 & 0x3FF
    return np.where(np.isnan(floats), nan.astype(np.uint16), result.view(np.uint16)), losses


@both_paths
@halves
def test_every_half_pattern_widens(half, scalar):
    result, losses = cast(np.arange(1 << 16, dtype=np.uint16), half, "f32", scalar=scalar)
    assert np.array_equal(result.view(np.uint32), widened(half))
    assert losses == (0, 0)


@both_paths
@halves
def test_narrowing_rounds_to_even_and_counts(half, scalar):
    floats = hard_floats(half)
    bits, expected_losses = narrowed(floats, half)
    result, losses = cast(floats, "f32", half, scalar=scalar)
    assert np.array_equal(result.view(np.uint16), bits)
    assert losses == expected_losses
    assert min(losses) > 0


def test_f64_rounds_twice_as_burn_does():
    just_past_a_tie = np.array([1 + 2**-11 + 2**-30])
    assert just_past_a_tie.astype(np.float16)[0] > 1
    assert cast(just_past_a_tie, "f64", "f16")[0][0] == 1


@pytest.mark.parametrize("new", ["f16", "bf16", "f32"])
def test_clamping_spares_true_infinities(new):
    values = np.tile([1e300, -1e300, np.inf, -np.inf, 1e-300, 1.0], 500)
    result, losses = cast(values, "f64", new, clamp=True)
    largest = float(ml_dtypes.finfo(TYPES[new]).max)
    assert result.astype(np.float64).tolist() == [largest, -largest, np.inf, -np.inf, 0, 1] * 500
    assert losses == (1000, 500)


def integers(name, count=3000):
    """Every magnitude, in no order, and both ends of the range."""
    random, info = np.random.default_rng(0), np.iinfo(TYPES[name])
    values = random.integers(info.min, info.max, count, TYPES[name], endpoint=True)
    values >>= random.integers(0, info.bits, count).astype(values.dtype)
    return np.concatenate([values, np.array([info.min, info.max], values.dtype)])


@pytest.mark.parametrize("new", INTEGERS)
@pytest.mark.parametrize("old", INTEGERS)
def test_integer_casts_count_what_does_not_fit(old, new):
    values, info = integers(old, 200), np.iinfo(TYPES[new])
    fits = np.array([info.min <= value <= info.max for value in values.tolist()])
    result, losses = cast(values, old, new)
    assert result[fits].tolist() == values[fits].tolist()
    assert losses == ((~fits).sum(), 0)


@both_paths
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (64, 64), (72, 132), (130, 67), (520, 40)])
@pytest.mark.parametrize("old,new", [("f32", "f32"), ("f32", "f16"), ("f16", "f64"), ("u8", "u8")])
def test_transpose(shape, old, new, scalar):
    matrix = (np.random.default_rng(0).random(shape) * 200).astype(TYPES[old])
    first = shape[1] // 3
    out = np.empty((shape[1] - first, shape[0]), TYPES[new])
    _codec.transpose(matrix, out, shape[0], first, old, new, scalar=scalar)
    assert np.array_equal(out, matrix.T[first:].astype(TYPES[new]))


@both_paths
@pytest.mark.parametrize("shape", [(8, 16), (256, 64), (520, 144), (2048, 4104)])
def test_a_transpose_of_halves_keeps_their_bits(shape, scalar):
    matrix = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)
    out = np.empty(shape[::-1], np.uint16)
    _codec.transpose(matrix, out, shape[0], 0, "bf16", "bf16", scalar=scalar)
    assert np.array_equal(out, matrix.T)


@pytest.mark.parametrize("rows", [2048, 2051])
def test_a_transpose_too_large_for_the_cache(rows):
    matrix = np.arange(rows * 2100, dtype=np.float32).reshape(rows, 2100)
    out = np.empty((2100, rows), np.float32)
    _codec.transpose(matrix, out, rows, 0, "f32", "f32")
    assert np.array_equal(out, matrix.T)


def encode(spelling, name, array, **keywords):
    out = bytearray(_codec.encoded_bound(spelling, name, array.nbytes, 1))
    return bytes(out[: _codec.encode_numbers(spelling, name, raw(array), out, **keywords)[0]])


def decode(spelling, name, text, like, scalar):
    out = np.empty_like(like)
    assert _codec.decode_numbers(spelling, name, text, raw(out), scalar) == (len(text), like.nbytes)
    return out.tobytes()


def varint(value, signed):
    value = (2 * value if value >= 0 else -2 * value - 1) if signed else value
    for bound, form in ((251, None), (1 << 16, "<BH"), (1 << 32, "<BI"), (1 << 64, "<BQ")):
        if value < bound:
            return struct.pack(form, 0xFB + "HIQ".index(form[2]), value) if form else bytes([value])


@both_paths
@pytest.mark.parametrize("name", INTEGERS)
def test_integers_in_every_spelling(name, scalar):
    values = integers(name)
    if values.itemsize == 8:  # a stretch that the 32-bit vector path takes
        values[:2000] = integers(f"{name[0]}32", 1998)
    listed = values.tolist()
    spellings = {"msgpack": b"".join(map(msgpack.packb, listed))}
    if values.itemsize > 1:
        spellings["varint"] = b"".join(varint(value, name[0] == "i") for value in listed)
    for spelling, text in spellings.items():
        assert encode(spelling, name, values, scalar=scalar) == text
        assert decode(spelling, name, text, values, scalar) == values.tobytes()
    text = json.dumps(listed, separators=(",", ":")).encode()[1:]
    assert encode("json", name, values, separator=b",") == b"," + text[:-1]
    for spaced in (text, json.dumps(listed, indent=3).encode()[1:]):
        assert decode("json", name, spaced, values, scalar) == values.tobytes()


@both_paths
def test_half_floats_are_spelled_as_their_bits(scalar):
    bits = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16)
    for spelling, spell in (("msgpack", msgpack.packb), ("varint", lambda v: varint(v, False))):
        text = b"".join(map(spell, bits.tolist()))
        assert encode(spelling, "f16", bits, scalar=scalar) == text
        assert decode(spelling, "f16", text, bits, scalar) == bits.tobytes()


@both_paths
@pytest.mark.parametrize("name", ["f32", "f64"])
def test_floats_in_msgpack_and_json(name, scalar):
    values = np.frombuffer(np.random.default_rng(1).bytes(40_000), TYPES[name])
    info = np.finfo(TYPES[name])
    powers = 2.0 ** np.arange(info.minexp - info.nmant, info.maxexp)
    values = np.concatenate([values[np.isfinite(values)], powers, [0.0, -0.0]]).astype(TYPES[name])
    packed = b"".join(msgpack.packb(v, use_single_float=name == "f32") for v in values.tolist())
    assert encode("msgpack", name, values) == packed
    assert decode("msgpack", name, packed, values, scalar) == values.tobytes()
    text = encode("json", name, values, separator=b",")[1:]
    shortest = [float(np.format_float_scientific(value, unique=True)) for value in values]
    assert json.loads(b"[" + text + b"]") == shortest
    assert decode("json", name, text + b"]", values, scalar) == values.tobytes()


def test_json_floats_change_to_exponents_where_serde_json_does():
    singles = np.array([1e12, 1e13, 1e-6, 1e-7, 1.5, 100], np.float32)
    doubles = np.array([1e15, 1e16, 1e-5, 1.25e-6])
    assert (
        encode("json", "f32", singles, separator=b",")
        == b",1000000000000.0,1e13,0.000001,1e-7,1.5,100.0"
    )
    assert (
        encode("json", "f64", doubles, separator=b",", plus_exponent=True)
        == b",1000000000000000.0,1e+16,0.00001,1.25e-6"
    )


@both_paths
@pytest.mark.parametrize("bad", [b"256", b"-1", b"1 2", b"", b"1.5", b"1000", b"x"])
def test_a_bad_byte_in_json_is_found_at_its_place(bad, scalar):
    good = b"17,201,3," * 50
    with pytest.raises(_codec.ScanError) as caught:
        text = good + bad + b"," + good + b"0]"
        _codec.decode_numbers("json", "u8", text, bytearray(302), scalar)
    assert caught.value.args[0] == len(good)


@both_paths
def test_every_number_of_three_digits_as_a_json_byte(scalar):
    for number in range(1000):
        text, out = b"0," * 100 + b"%d," % number + b"0," * 100 + b"0]", bytearray(202)
        if number < 256:
            _codec.decode_numbers("json", "u8", text, out, scalar)
            assert out == bytes(100) + bytes([number]) + bytes(101)
        else:
            with pytest.raises(_codec.ScanError):
                _codec.decode_numbers("json", "u8", text, out, scalar)


@given(st.integers(0, 2**64 - 1))
def test_an_id_decodes_as_base32_does(number):
    text = base64.b32hexencode(number.to_bytes(8, "little")).decode().rstrip("=").lower()
    assert _codec.decode_id(text) == number
    assert _codec.decode_id(text[1:]) is _codec.decode_id(f"w{text[1:]}") is None
