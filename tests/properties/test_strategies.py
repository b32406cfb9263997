"""The strategies reach what they promise, and shrink to what a person would have written."""

import pytest
from fuzz.seeds import MODEL, generated
from hypothesis import find, settings

import burnstore
from burnstore import DType, strategies
from burnstore.checkpoint.facts import TARGETS

SEARCH = settings(max_examples=2000, derandomize=True, database=None)


def test_every_dtype_is_reached():
    assert {tensor.dtype for tensor in generated(strategies.tensors(), 200)} == set(DType)


def test_every_format_and_release_is_reached():
    files = generated(strategies.files(), 150)
    assert {file.format for file in files} == set(TARGETS)
    assert {file.burn for file in files} == {f"0.{minor}" for minor in range(13, 23)}


def test_an_array_shrinks_to_one_element():
    array = find(strategies.arrays(), lambda array: array.size and array.any(), settings=SEARCH)
    assert (array.dtype, array.shape) == ("f4", (1,))


def test_a_record_shrinks_to_one_zero_in_one_field():
    file = find(strategies.files("mpk"), lambda file: file.checkpoint, settings=SEARCH)
    assert {name: array.tolist() for name, array in burnstore.load(file.data).items()} == {"a": [0]}
    assert file.rust.endswith("struct Model<B: Backend> {\n    a: Param<Tensor<B, 1>>,\n}\n")


def test_damage_shrinks_to_one_change_to_an_empty_file():
    damaged = strategies.damaged_files(strategies.files("safetensors"))
    file = find(damaged, lambda file: not file.truncated, settings=SEARCH)
    assert (file.damage, len(file.original.checkpoint)) == (("bit 0 flipped at 0",), 0)


@pytest.mark.parametrize("format", ["bin", "bpk"])
def test_files_of_ones_own_model(format):
    for file in generated(strategies.files(format, schema=MODEL), 10):
        arrays = burnstore.open(file.data, schema=file.schema)
        assert "first.weight" in arrays and arrays.keys() == file.checkpoint.keys()


@pytest.mark.parametrize(
    "make",
    [
        lambda: strategies.files("onnx"),
        lambda: strategies.files("mpk", "0.22"),
        lambda: strategies.files(burn="0.12"),
        lambda: strategies.records(burn="0.22"),
        lambda: generated(strategies.arrays("qfloat")),
    ],
)
def test_what_cannot_be_generated_is_refused(make):
    with pytest.raises(burnstore.BurnstoreError, match="cannot generate|has no"):
        make()
