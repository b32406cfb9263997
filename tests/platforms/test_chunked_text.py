"""CBOR strings in chunks, which Burn reads in a burnpack's header though it writes none."""

import struct

import cbor2
import numpy as np
import pytest

import burnstore

HEADER = {
    "tensors": {"größe": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}},
    "metadata": {"note": "ab"},
}


def spelling(text, chunks):
    return cbor2.dumps(HEADER).replace(cbor2.dumps(text), b"\x7f" + chunks + b"\xff")


def burnpack(header):
    head = b"NRUB" + struct.pack("<HI", 1, len(header)) + header
    return head + bytes(-len(head) % 256) + np.float32(1.5).tobytes()


@pytest.mark.parametrize("text", ["tensors", "größe", "dtype", "F32", "shape", "note", "ab"])
def test_any_string_may_come_in_chunks(text):
    header = spelling(text, b"".join(map(cbor2.dumps, [text[:1], "", text[1:]])))
    assert cbor2.loads(header) == HEADER and header != cbor2.dumps(HEADER)
    with burnstore.open(burnpack(header)) as checkpoint:
        assert checkpoint["größe"].numpy().tolist() == [1.5]
        assert checkpoint.metadata == {"note": "ab"}


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        (b"\x41a", "not a string of known length"),
        (b"\x7f\x61a\xff", "not a string of known length"),
        (b"\x61\xc3\x61\xb6", "not UTF-8"),
        (b"\x65a", "ends in the middle"),
    ],
)
def test_malformed_chunks_are_damage(chunks, cause):
    with pytest.raises(burnstore.FormatError, match=cause):
        burnstore.load(burnpack(spelling("ab", chunks)))


def test_empty_chunks_count_towards_a_limit():
    data = burnpack(spelling("ab", b"\x60" * 5000))
    assert list(burnstore.load(data)) == ["größe"]
    with pytest.raises(burnstore.BurnstoreError, match="too many values"):
        burnstore.load(data, limits=burnstore.Limits(values=1000))
