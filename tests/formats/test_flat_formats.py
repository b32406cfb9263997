"""Burnpack and safetensors, on files that cbor2 and safetensors build or read."""

import json

import numpy as np
import pytest
import safetensors.numpy
import support
from formats.test_records import EVERY_TYPE, LINEAR, WEIGHT, rewritten
from fuzz.builders import saved
from support import assert_same, bpk, bpk_header, mpk, param, raw_bpk

import burnstore

ARRAYS = {"z.weight": WEIGHT, "a.bias": np.arange(3, dtype=np.float16), "m": np.arange(5)}
STORE = {"format": "burnpack", "producer": "burn"}


def test_every_dtype_in_a_burnpack(tmp_path):
    data = bpk(EVERY_TYPE, STORE | {"version": "0.20.1"})
    assert_same(burnstore.load(data), EVERY_TYPE)
    again, [notice] = rewritten(data, tmp_path, "out.bpk")
    assert again == data and "mixed precision" in notice


def test_tensors_come_in_the_order_of_their_data():
    assert list(burnstore.load(bpk(ARRAYS))) == list(ARRAYS)


@pytest.mark.parametrize("metadata", [None, STORE | {"version": "0.19.1"}])
def test_the_unpadded_layout_is_read_kept_and_padded_on_request(metadata, tmp_path):
    data = bpk(ARRAYS, metadata, alignment=1)
    assert_same(burnstore.load(data), ARRAYS)
    assert rewritten(data, tmp_path, "out.bpk")[0] == data
    padded = bpk(ARRAYS, metadata and STORE | {"version": "0.22.1"})
    assert rewritten(data, tmp_path, "out.bpk", burn="0.22")[0] == padded


def test_zeros_in_an_unpadded_file_need_its_stamp():
    zeros = {"w": np.zeros(128, np.float32)}
    assert_same(burnstore.load(bpk(zeros, STORE | {"version": "0.19.0"}, alignment=1)), zeros)
    with pytest.raises(burnstore.FormatError, match="cut short"):
        burnstore.load(bpk(zeros, alignment=1))


def test_metadata_and_scalars_survive_safetensors(tmp_path):
    scalars = {"a": {"Bool": True}, "b": {"Float": 0.1}, "c": {"Int": 3}, "d": {"UInt": 2**64 - 1}}
    data = bpk({"b": WEIGHT, "a": WEIGHT}, {"note": "é"}, scalars)
    with burnstore.open(data) as checkpoint:
        assert checkpoint.scalars == {"a": True, "b": 0.1, "c": 3, "d": 2**64 - 1}
        assert checkpoint.metadata == {"note": "é"}
    between, _ = rewritten(data, tmp_path, "out.safetensors")
    assert rewritten(between, tmp_path, "out.bpk")[0] == data


def test_a_converted_burnpack_keeps_ids_and_kinds(tmp_path):
    header = bpk_header(rewritten(mpk({"fc": LINEAR, "own": param(WEIGHT)}), tmp_path, "o.bpk")[0])
    assert header["tensors"]["fc.weight"]["param_id"] == 16515425017955260443
    assert json.loads(header["metadata"]["burnstore.kinds"]) == {"fc": "Linear"}
    moved, _ = rewritten(tmp_path / "o.bpk", tmp_path, "moved.bpk", rename={"^fc": "head.fc"})
    assert json.loads(bpk_header(moved)["metadata"]["burnstore.kinds"]) == {"head.fc": "Linear"}


def test_bools_in_words_are_bytes_to_python(tmp_path):
    entry = {"dtype": {"Bool": "U32"}, "shape": [3], "data_offsets": [0, 12]}
    data = raw_bpk({"tensors": {"mask": entry}}, np.array([1, 0, 1], np.uint32).tobytes())
    assert_same(burnstore.load(data), {"mask": np.array([True, False, True])})
    assert rewritten(data, tmp_path, "out.bpk")[0] == data


def test_safetensors_both_ways(tmp_path):
    arrays = {name: array for name, array in EVERY_TYPE.items() if name != "bfloat16"}
    assert_same(burnstore.load(safetensors.numpy.save(arrays, {"k": "v"})), arrays)
    burnstore.save(arrays, tmp_path / "out.safetensors", metadata={"k": "v"})
    assert_same(safetensors.numpy.load_file(tmp_path / "out.safetensors"), arrays)
    with safetensors.safe_open(tmp_path / "out.safetensors", "np") as file:
        assert file.metadata() == {"k": "v"}


@pytest.mark.parametrize("length", [0x7B, 0x280, 0x8B1F, 0x4B50])
def test_a_header_length_may_look_like_another_format(length):
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(length)
    assert burnstore.load(length.to_bytes(8, "little") + header + b"\x07")["w"].tolist() == [7]


def test_safetensors_with_ids_and_mixed_widths_is_rewritten_unchanged():
    tensors = {
        name: burnstore.TensorSnapshot.from_array(name, np.ones(1, dtype), param_id=1)
        for name, dtype in (("narrow", "f2"), ("wide", "f8"))
    }
    data = saved(tensors, to="safetensors")
    assert saved(burnstore.open(data), to="safetensors") == data


@pytest.mark.parametrize(
    ("items", "names"),
    [
        ("Vec<Param<Tensor<B, 2>>>, Linear<B>", {"a.0": "a.0.0", "a.weight": "a.1.weight"}),
        ("Embedding<B>, Param<Tensor<B, 2>>", {"a.weight": "a.0.weight", "a": "a.1"}),
        ("usize, Vec<Linear<B>>", {"a.0.weight": "a.1.0.weight", "a.1.weight": "a.1.1.weight"}),
        ("Option<Linear<B>>, Linear<B>", {"a.weight": "a.1.weight"}),
        ("Option<Linear<B>>, (Param<Tensor<B, 2>>, usize)", {"a": "a.1.0"}),
        ("Vec<Linear<B>>, Vec<Linear<B>>", {"a.0.weight": None}),
        ("Linear<B>, Option<Linear<B>>", {"a.weight": "a.0.weight"}),
        ("Choice<B>, Option<Choice<B>>", {"a.Some": None}),
        ("Maybe<B>, Option<Maybe<B>>", {"a.inner": None}),
        ("Maybe<B>, Inner<B>", {"a.inner": "a.1.inner"}),
    ],
)
def test_any_tuple_comes_out_of_a_store_of_burn_0_19_or_is_refused(tmp_path, items, names):
    (schema := tmp_path / "model.rs").write_text(
        f"#[derive(Module)] struct M<B: Backend> {{ a: ({items}) }}"
        "#[derive(Module)] enum Choice<B: Backend> { Plain(Relu), Some(Param<Tensor<B, 2>>) }"
        "#[derive(Module)] struct Maybe<B: Backend> { inner: Option<Param<Tensor<B, 2>>> }"
        "#[derive(Module)] struct Inner<B: Backend> { inner: Param<Tensor<B, 2>> }"
    )
    arrays = {name: np.full((1, 1), at, "f4") for at, name in enumerate(names)}
    source, out = saved(arrays, to="bpk", burn="0.19"), tmp_path / "out.bpk"
    if None in names.values():
        with pytest.raises(burnstore.SchemaError, match=f"unused: {next(iter(names))}"):
            burnstore.convert(source, out, burn="0.22", schema=schema, root="M")
    else:
        burnstore.convert(source, out, burn="0.22", schema=schema, root="M")
        support.assert_same(burnstore.load(out), {names[n]: array for n, array in arrays.items()})
