"""Long Vecs, which a kernel reads, on bytes that are spelled out here."""

import numpy as np
import pytest
from support import assert_same

import burnstore

SOURCE = "#[derive(Module)] struct M<B: Backend> { layers: Vec<Layer<B>> }\n" + (
    "#[derive(Module)] struct Layer<B: Backend> { fc: Linear<B>, dropout: Dropout }"
)
STRINGS = ["f32", "i32", "recorder", "0.21.0", "FullPrecisionSettings"]


def spelled(array):
    data, shape = array.tobytes(), bytes([array.ndim, *array.shape])
    return b"\x0d3ecd49cdicpea" + bytes([len(data)]) + data + shape + b"\x01"


def layers(count=40):
    """Every third has no bias, and one is empty, which the kernel leaves to the walk."""
    data = b"".join(bytes([len(text)]) + text.encode() for text in STRINGS) + bytes([count])
    arrays = {}
    for index in range(count):
        weight = np.full((2, 0 if index == 20 else 3), index, np.float32)
        arrays[f"layers.{index}.fc.weight"] = weight
        data += spelled(weight) + bytes([index % 3 > 0])
        if index % 3:
            arrays[f"layers.{index}.fc.bias"] = bias = np.full(3, -index, np.float32)
            data += spelled(bias)
        data += b"\x00"
    return data, arrays


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "model.rs").write_text(SOURCE)
    return {"schema": tmp_path / "model.rs", "root": "M"}


def test_a_long_vec_is_read_and_rewritten(schema, tmp_path):
    data, arrays = layers()
    assert_same(burnstore.load(data, **schema), arrays)
    burnstore.convert(data, tmp_path / "out.bin", **schema)
    assert (tmp_path / "out.bin").read_bytes() == data


def test_a_fault_inside_it_is_named(schema):
    data, _ = layers()
    with pytest.raises(
        burnstore.SchemaError, match="layers.39.dropout.*should be the byte 00, not 07"
    ):
        burnstore.load(data[:-1] + b"\x07", **schema)
    for end in range(len(data) - 150, len(data)):
        with pytest.raises(burnstore.BurnstoreError):
            burnstore.load(data[:end], **schema)


@pytest.mark.parametrize("limit", [{"tensors": 30}, {"rank": 1}, {"header_bytes": 300}])
def test_limits_hold_inside_it(schema, limit):
    with pytest.raises(burnstore.FormatError, match=f"the limit `{next(iter(limit))}`"):
        burnstore.load(layers()[0], limits=burnstore.Limits(**limit), **schema)
