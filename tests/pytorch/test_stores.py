"""The adapters and `PytorchStore`, with a Python `Module` and without torch."""

import numpy as np
import pytest
from safetensors.numpy import load, save
from support import ROOT, assert_same

import burnstore
from burnstore import (
    BurnToPyTorchAdapter,
    HalfPrecisionAdapter,
    Module,
    PytorchStore,
    PyTorchToBurnAdapter,
    SafetensorsStore,
    nn,
)

TRAINING = ROOT / "tests" / "fixtures" / "torch" / "training.pt"


class Head(Module):
    fc: nn.Linear


class Model(Module):
    table: nn.Embedding
    layers: list[nn.Linear]
    norm: nn.LayerNorm
    gru: nn.Gru


def model():
    layers = [nn.Linear(2, 2), nn.Linear(2, 2, bias=False)]
    return Model(table=nn.Embedding(2, 2), layers=layers, norm=nn.LayerNorm(2), gru=nn.Gru(2, 2))


SHAPES = {"table.weight": (2, 2), "layers.0.weight": (2, 2), "layers.0.bias": (2,)}
SHAPES |= {"layers.2.weight": (2, 2), "norm.weight": (2,), "norm.bias": (2,)}
SHAPES |= {f"gru.weight_{side}_l0": (6, 2) for side in ("ih", "hh")}
SHAPES |= {f"gru.bias_{side}_l0": (6,) for side in ("ih", "hh")}
RANDOM = np.random.default_rng(0)
STATE = {name: RANDOM.random(shape, np.float32) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("keyword", ["key", "top_level_key"])
def test_a_pt_file_loads_into_a_module(keyword):
    head = Head(fc=nn.Linear(3, 2))
    result = head.load_from(PytorchStore.from_file(TRAINING, **{keyword: "model"}))
    assert result.applied == ["fc.weight", "fc.bias"]
    assert head.fc.weight.value.tolist() == [[0, 6], [1, 7], [2, 8]]


@pytest.mark.parametrize(
    "store",
    [
        PytorchStore.from_bytes(save(STATE)),
        PytorchStore.from_bytes(save(STATE), from_adapter=PyTorchToBurnAdapter()),
        SafetensorsStore.from_bytes(save(STATE), from_adapter=PyTorchToBurnAdapter()),
    ],
)
def test_there_and_back(store):
    loaded = model()
    assert loaded.load_from(store).unused == []
    assert np.array_equal(loaded.table.weight.value, STATE["table.weight"])
    assert np.array_equal(loaded.layers[1].weight.value, STATE["layers.2.weight"].T)
    update = loaded.gru.update_gate.hidden_transform.weight.value
    assert np.array_equal(update, STATE["gru.weight_hh_l0"][2:4].T)
    output = SafetensorsStore.from_bytes(to_adapter=BurnToPyTorchAdapter(fuse=True))
    loaded.save_into(output)
    expected = {name.replace("layers.2", "layers.1"): array for name, array in STATE.items()}
    assert_same(load(output.get_bytes()), expected)
    assert output.get_all_snapshots().metadata["format"] == "pt"


def test_adapters_chain():
    head = Head(fc=nn.Linear(3, 2))
    adapter = BurnToPyTorchAdapter().chain(HalfPrecisionAdapter())
    head.save_into(store := SafetensorsStore.from_bytes(to_adapter=adapter))
    stored = load(store.get_bytes())["fc.weight"]
    assert_same({"": stored}, {"": head.fc.weight.value.T.astype(np.float16)})
    head.load_from(PytorchStore.from_bytes(store.get_bytes(), from_adapter=HalfPrecisionAdapter()))
    assert_same({"": head.fc.weight.value}, {"": stored.T.astype(np.float32)})


def test_one_tensor_at_a_time():
    tensors = {tensor.name: tensor for tensor in model().collect()}
    outward, inward = BurnToPyTorchAdapter(), PyTorchToBurnAdapter()
    weight, table = tensors["layers.0.weight"], tensors["table.weight"]
    assert np.array_equal(outward.adapt(weight).numpy(), weight.numpy().T)
    assert np.array_equal(inward.adapt(table).numpy(), table.numpy())
    assert (renamed := outward.adapt(tensors["norm.beta"])).name == "norm.bias"
    assert inward.adapt(renamed).name == "norm.beta"
    assert inward.get_alternative_param_name("gamma", "BatchNorm") == "weight"
    assert inward.get_alternative_param_name("gamma", "Linear") is None


def test_the_store_neither_writes_nor_reads_burns_files():
    head = Head(fc=nn.Linear(2, 2))
    with pytest.raises(burnstore.BurnstoreError, match="never written"):
        head.save_into(PytorchStore.from_bytes())
    head.save_into(pack := burnstore.BurnpackStore.from_bytes())
    with pytest.raises(burnstore.FormatError, match="Burn's own"):
        head.load_from(PytorchStore.from_bytes(pack.get_bytes()))
