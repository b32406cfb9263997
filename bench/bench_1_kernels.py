"""Casts, the transpose and varints."""

import ml_dtypes
import msgspec
import numpy as np
import pytest
from racing import Peer

import burnstore
from burnstore import _codec

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
PAIRS = [("f32", "f16"), ("f32", "bf16"), ("f16", "f32"), ("bf16", "f32")]


@pytest.fixture(scope="module")
def floats(weights):
    """256 MiB."""
    return np.concatenate([array.ravel() for array in weights.values()])[: 64 << 20].copy()


def as_torch(torch, array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def same_bits_as(expected):
    def check(result):
        assert result.tobytes() == expected.tobytes()

    return check


def test_narrowing_beside_numpy(race, floats):
    out = np.zeros(floats.shape, np.float16)
    race(
        "Cast f32 to f16, into a buffer",
        lambda: burnstore.cast(floats, "f16", out=out),
        [Peer("NumPy", lambda: np.copyto(out, floats, "same_kind"), 8)],
        same_bits_as(floats.astype(np.float16)),
        before=lambda: out.fill(0),
    )


@pytest.mark.parametrize("allocating", [False, True])
@pytest.mark.parametrize("old,new", PAIRS)
def test_casts_beside_torch(race, torch, floats, old, new, allocating):
    source = floats.astype(TYPES[old])
    out = np.zeros(source.shape, TYPES[new])
    given, into = as_torch(torch, source), as_torch(torch, out)
    peers = [Peer("torch, one thread", lambda: into.copy_(given), 0.8)]
    if allocating:
        # NumPy asks for huge pages, as burnstore does. torch does not, and pays for each small one.
        peers = [
            Peer(
                "torch, one thread, into `np.empty`",
                lambda: as_torch(torch, np.empty_like(out)).copy_(given),
                0.8,
            ),
            Peer("torch, one thread, into its own memory", lambda: given.to(into.dtype)),
        ]
    race(
        f"Cast {old} to {new}, {'allocating' if allocating else 'into a buffer'}",
        lambda: burnstore.cast(source, new, out=None if allocating else out),
        peers,
        same_bits_as(source.astype(TYPES[new])),
        before=lambda: out.fill(0),
    )


def test_transpose(race, torch, floats):
    matrix = floats[-4096 * 4096 :].reshape(4096, 4096).copy()
    out = np.zeros_like(matrix)
    given, into = torch.from_numpy(matrix), torch.from_numpy(out)
    race(
        "Transpose 4096 × 4096 f32",
        lambda: _codec.transpose(matrix, out, 4096, 0, "f32", "f32"),
        [
            Peer("NumPy", lambda: np.copyto(out, matrix.T), 3.5),
            Peer("torch, one thread", lambda: into.copy_(given.T), 2),
        ],
        lambda _: same_bits_as(matrix.T)(out),
        before=lambda: out.fill(0),
    )


def as_we_hold_it(array, shape):
    """A copy that begins on a cache line, as all our buffers do and NumPy's need not."""
    copy = np.ndarray(shape, array.dtype, _codec.allocate(array.nbytes))
    copy[...] = array.reshape(shape)
    return copy


def test_transposing_halves(race, floats):
    bits = floats[-8192 * 4096 :].astype(ml_dtypes.bfloat16).view(np.uint16)
    halves, out = as_we_hold_it(bits, (4096, 8192)), as_we_hold_it(bits, (8192, 4096))
    singles, other = (as_we_hold_it(floats[-4096 * 4096 :], (4096, 4096)) for _ in range(2))
    race(
        "Transpose 4096 × 8192 bf16",
        lambda: _codec.transpose(halves, out, 4096, 0, "bf16", "bf16"),
        [
            Peer(
                "our own, of as many bytes of f32",
                lambda: _codec.transpose(singles, other, 4096, 0, "f32", "f32"),
                0.9,
            ),
            Peer("NumPy", lambda: np.copyto(other.view(np.uint16).reshape(out.shape), halves.T)),
        ],
        lambda _: same_bits_as(halves.T)(out),
    )


@pytest.fixture(params=["f16", "i32"])
def numbers(request, part):
    """Real weights: as half floats, or scaled to integers of one, three and five bytes mixed."""
    values = np.concatenate([array.ravel() for array in part.values()])[: 4 << 20]
    if request.param == "f16":
        return "f16", values.astype(np.float16).view(np.uint16), 40
    scales = np.random.default_rng(0).choice([1e2, 1e5, 1e8], len(values))
    return "i32", (values * scales).astype(np.int32), 20


def encode(name, values, text):
    return text[: _codec.encode_numbers("varint", name, values, text)[0]]


def room_for(name, values):
    return np.ones(_codec.encoded_bound("varint", name, values.nbytes), np.uint8)


def test_decoding_varints(race, numbers):
    name, values, target = numbers
    text, out = encode(name, values, room_for(name, values)), np.ones_like(values)
    packed = msgspec.msgpack.encode(values.tolist())
    peer = lambda: np.array(msgspec.msgpack.decode(packed), values.dtype)  # noqa: E731
    race(
        f"Decode 4 Mi {name} varints",
        lambda: _codec.decode_numbers("varint", name, text, out),
        [Peer("msgspec + NumPy", peer, target)],
        lambda _: same_bits_as(values)(out),
    )


def test_encoding_varints(race, numbers):
    name, values, target = numbers
    room, back = room_for(name, values), np.ones_like(values)

    def check(text):
        _codec.decode_numbers("varint", name, text, back, scalar=True)
        same_bits_as(values)(back)

    race(
        f"Encode 4 Mi {name} varints",
        lambda: encode(name, values, room),
        [Peer("msgspec + NumPy", lambda: msgspec.msgpack.encode(values.tolist()), target)],
        check,
    )
