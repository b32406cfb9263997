"""What is found out once for a model's repeated layers must hold for each of them."""

import gc

import msgpack
import numpy as np
import pytest
from support import assert_same, ignoring_notices

import burnstore
from burnstore import nn

RECORDER = burnstore.NamedMpkFileRecorder()


class Stack(burnstore.Module):
    layers: list[nn.Linear]
    scale: nn.Param
    head: nn.Linear


def make_stack():
    layers = [nn.Linear(2, 3) for _ in range(12)]
    return Stack(layers, nn.Param(np.ones(2, np.float32)), nn.Linear(600, 600))


def values_of(module):
    return {each.name: each.numpy() for each in module.collect()}


@pytest.mark.parametrize("recorder", [RECORDER, None], ids=["record", "burnpack"])
def test_each_layer_gets_its_own_values_whatever_holds_them(tmp_path, recorder):
    saved, path = make_stack(), tmp_path / "model"
    for number, layer in enumerate(saved.layers):
        layer.weight = np.arange(6, dtype=np.float32).reshape(2, 3) + number
    saved.layers[4].weight = np.asfortranarray(saved.layers[4].weight.value)
    saved.layers[5].weight = saved.layers[5].weight.value.astype(">f4")
    saved.save_file(path, recorder)

    loaded = make_stack().load_file(path, recorder)
    for number, layer in enumerate(loaded.layers):
        assert layer.weight.value.ravel().tolist() == list(range(number, number + 6))
        assert layer.weight.id == saved.layers[number].weight.id
        assert layer.weight.value.flags.writeable
    assert gc.isenabled()


def test_tensors_keep_the_order_of_the_fields():
    assert list(values_of(make_stack()))[-4:] == [
        "layers.11.bias",
        "scale",
        "head.weight",
        "head.bias",
    ]


def test_a_late_layer_with_the_wrong_elements_is_refused(tmp_path):
    stack = make_stack()
    stack.layers[9].bias = np.zeros(3, np.int32)
    with pytest.raises(TypeError, match=r"Stack\.layers\.9\.bias is declared as a Param of float"):
        stack.save_file(tmp_path / "model")
    assert gc.isenabled()


def test_a_late_layer_with_impossible_shapes_is_refused(tmp_path):
    stack = make_stack()
    stack.layers[9].bias = np.zeros(4, np.float32)
    stack.save_file(tmp_path / "model", RECORDER)
    with pytest.raises(burnstore.RecorderError, match=r"layers\.9\.bias"):
        RECORDER.load(tmp_path / "model", Stack)


def test_a_half_precision_record_is_widened(tmp_path):
    saved, recorder = make_stack(), burnstore.CompactRecorder()
    saved.load_record(values_of(saved)).save_file(tmp_path / "model", recorder)
    loaded = values_of(make_stack().load_file(tmp_path / "model", recorder))
    assert_same(loaded, {k: v.astype("f2").astype("f4") for k, v in values_of(saved).items()})


def test_a_late_value_that_overflows_the_module_changes_nothing(tmp_path):
    saved, narrow = make_stack(), make_stack()
    saved.layers[9].bias = np.float32([1, 1e6, 1])
    saved.save_file(tmp_path / "model", RECORDER)
    narrow.layers[9].bias = np.zeros(3, np.float16)
    before = values_of(narrow.load_record(values_of(narrow)))
    with pytest.raises(burnstore.BurnstoreError, match=r"layers\.9\.bias.*overflow"):
        narrow.load_file(tmp_path / "model", RECORDER)
    assert_same(values_of(narrow), before)


@pytest.mark.parametrize("bias", [np.zeros((3, 1), "f4"), np.zeros(4, "f4"), np.zeros(3, "i4")])
def test_a_record_with_all_the_names_is_still_held_to_the_module(tmp_path, bias):
    stack = make_stack()
    before = values_of(stack.load_record(values_of(stack)))
    with ignoring_notices():
        burnstore.save(values_of(make_stack()) | {"layers.9.bias": bias}, tmp_path / "model.mpk")
    with pytest.raises(burnstore.RecorderError, match=r"layers\.9\.bias") as caught:
        stack.load_file(tmp_path / "model", RECORDER)
    assert isinstance(caught.value, burnstore.SchemaError)
    assert_same(values_of(stack), before)


def test_a_late_variant_without_tensors_must_agree(tmp_path):
    class Cells(burnstore.Module):
        cells: list[nn.Lstm]

    odd = nn.Lstm(1, 1, hidden_activation=nn.Relu())
    Cells([nn.Lstm(1, 1), nn.Lstm(1, 1), odd]).save_file(tmp_path / "model", RECORDER)
    with pytest.raises(burnstore.RecorderError, match=r"cells\.2\.hidden_activation.*Relu"):
        Cells([nn.Lstm(1, 1) for _ in range(3)]).load_file(tmp_path / "model", RECORDER)


def test_a_late_layer_that_differs_deep_inside_is_no_built_in():
    record = burnstore.NamedMpkBytesRecorder().record(nn.TransformerEncoder(4, 8, 2, 3))
    tree = msgpack.unpackb(record)
    tree["item"]["layers"][2]["mha"]["key"]["weight"]["param"]["shape"] = [16]
    with burnstore.open(msgpack.packb(tree)) as checkpoint:
        kinds = [checkpoint[f"layers.{n}.mha.query.weight"].kinds for n in range(3)]
    assert kinds == [("TransformerEncoderLayer", "MultiHeadAttention", "Linear")] * 2 + [
        ("Linear",)
    ]


def test_a_setting_of_a_built_in_cannot_hide_a_parameter():
    conv = nn.Conv2d([1, 1], [1, 1])
    conv.stride = (1, nn.Param([1.0]))
    with pytest.raises(TypeError, match=r"stride\.1 is declared as a constant"):
        conv.collect()
