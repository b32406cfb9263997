"""Live torch modules: as schemas, saved to Burn's formats and loaded from them."""

import numpy as np
import pytest
from support import asks, ignoring_notices

import burnstore
from burnstore import BurnpackStore, BurnToPyTorchAdapter, PytorchStore, SafetensorsStore
from burnstore.burn_api.weights.torch_modules import TorchWeights

torch = pytest.importorskip("torch")

from pytorch.models import Conv1D, NormFirst, Small, Tagger, assert_same_state, randomised  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from torch import nn  # noqa: E402


def square():
    return randomised(nn.Sequential(nn.Linear(3, 3)))


@pytest.mark.parametrize("suffix", ["bpk", "mpk", "mpk.gz", "bin", "json", "safetensors"])
def test_every_format_there_and_back(suffix, tmp_path):
    model, path, other = randomised(Tagger()), tmp_path / f"a.{suffix}", Tagger()
    burnstore.save(model, path)
    stored = burnstore.load(path, **({"schema": model} if suffix == "bin" else {}))
    assert np.array_equal(stored["square.weight"], model.square.weight.detach().T)
    assert np.array_equal(stored["table.weight"], model.table.weight.detach())
    result = burnstore.load_into(other, path)
    assert (result.missing, result.unused, result.errors) == ([], [], [])
    assert "stack.weight_hh_l1_reverse" in result.applied
    assert_same_state(other.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Linear(3, 3),
        lambda: nn.LSTM(3, 3, 2, bias=False),
        lambda: nn.RNN(2, 3, nonlinearity="relu", bidirectional=True),
        lambda: nn.GRUCell(3, 3),
        lambda: nn.MultiheadAttention(4, 2, kdim=3, vdim=5),
        lambda: nn.Transformer(4, 2, 1, 1, 4, batch_first=True),
        lambda: nn.ModuleList([nn.LSTM(3, 3), nn.LSTM(3, 3)]),
        lambda: nn.Sequential(Conv1D(3, 3), nn.Linear(3, 3), nn.GroupNorm(1, 3), nn.PReLU(3)),
        lambda: nn.Sequential(nn.ConvTranspose2d(2, 2, 1), nn.LayerNorm([2, 2], bias=False)),
        lambda: nn.ParameterList([torch.zeros(2, 2), torch.zeros(2)]),
        lambda: nn.ModuleDict({"Net": nn.Embedding(3, 3)}),
    ],
)
def test_a_burnpack_remembers_the_way_back(build, tmp_path):
    model, other = randomised(build()), build()
    burnstore.save(model, tmp_path / "a.bpk")
    burnstore.convert(tmp_path / "a.bpk", tmp_path / "a.safetensors", to_pytorch=True, fuse=True)
    assert_same_state(load_file(tmp_path / "a.safetensors"), model.state_dict())
    burnstore.convert(
        tmp_path / "a.safetensors",
        tmp_path / "b.mpk",
        from_pytorch=True,
        norm_first=False,
        accept="defaults",
    )
    burnstore.load_into(other, tmp_path / "b.mpk")
    assert_same_state(other.state_dict(), model.state_dict())


def test_a_record_is_fused_without_notes_or_a_module(tmp_path):
    model = randomised(Tagger())
    burnstore.save(model, tmp_path / "a.mpk")
    burnstore.convert(tmp_path / "a.mpk", tmp_path / "a.safetensors", to_pytorch=True, fuse=True)
    assert_same_state(load_file(tmp_path / "a.safetensors"), model.state_dict())


def test_a_module_settles_what_a_file_cannot(tmp_path):
    layers = nn.Embedding(3, 3), nn.Linear(3, 3, bias=False), Conv1D(3, 3), nn.PReLU()
    model = randomised(nn.Sequential(*layers))
    torch.save(state := model.state_dict(), tmp_path / "a.pt")
    with pytest.raises(burnstore.BurnstoreError, match="kind is unknown"), ignoring_notices():
        burnstore.load(tmp_path / "a.pt", from_pytorch=True)
    arrays = burnstore.load(tmp_path / "a.pt", from_pytorch=True, schema=model)
    assert [np.array_equal(arrays[f"{n}.weight"], state[f"{n}.weight"]) for n in range(3)] == [
        True,
        False,
        True,
    ]
    assert "3.alpha" in arrays


def test_a_module_reopens_gaps_and_drops_variants(tmp_path):
    model = randomised(nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)))
    arrays = {
        f"{index // 2}.Dense.{field}": tensor.detach().t()
        for index in (0, 2)
        for field, tensor in model[index].named_parameters()
    }
    burnstore.save(arrays, tmp_path / "a.bpk")
    back = burnstore.load(tmp_path / "a.bpk", to_pytorch=True, schema=model)
    assert_same_state({k: torch.from_numpy(v) for k, v in back.items()}, model.state_dict())


def test_a_class_of_the_users_own_is_never_guessed_at(tmp_path):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = nn.Parameter(torch.rand(3, 3)), nn.Parameter(torch.rand(3))

    model, other = nn.Sequential(Own()), nn.Sequential(Own())
    burnstore.save(model, tmp_path / "a.mpk")
    assert (
        burnstore.load(tmp_path / "a.mpk")["0.weight"] == model[0].weight.detach().numpy()
    ).all()
    with asks("--kind 0 Conv1D"):
        burnstore.load_into(other, tmp_path / "a.mpk")
    burnstore.load_into(other, tmp_path / "a.mpk", kind={"0": "Param"})
    assert_same_state(other.state_dict(), model.state_dict())


def test_bf16_crosses_and_values_take_the_modules_type(tmp_path):
    model, same, wide = randomised(Small()).bfloat16(), Small().bfloat16(), Small()
    burnstore.save(model, tmp_path / "a.bpk")
    with burnstore.open(tmp_path / "a.bpk") as checkpoint:
        assert {str(tensor.dtype) for tensor in checkpoint.values()} == {"bf16"}
    burnstore.load_into(same, tmp_path / "a.bpk")
    burnstore.load_into(wide, tmp_path / "a.bpk")
    assert_same_state(same.state_dict(), model.state_dict())
    assert_same_state(wide.state_dict(), model.float().state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_modules_tensors_are_not_copied(dtype):
    table = nn.Embedding(3, 3, dtype=dtype)
    [snapshot] = TorchWeights(table).tensors.values()
    assert snapshot.view().ctypes.data == table.weight.data_ptr()


def test_a_module_on_the_meta_device_is_a_schema_and_takes_weights(tmp_path):
    model = randomised(Small())
    with torch.device("meta"):
        empty = Small()
    with pytest.raises(burnstore.BurnstoreError, match="meta device"):
        burnstore.save(empty, tmp_path / "a.bpk")
    burnstore.save(model, tmp_path / "a.bin")
    burnstore.load_into(empty, tmp_path / "a.bin")
    assert_same_state(empty.state_dict(), model.state_dict())
    assert isinstance(empty.norm.weight, nn.Parameter)


def test_a_failed_load_changes_nothing_and_a_partial_one_says_what_it_did(tmp_path):
    burnstore.save(randomised(Small(), 1), tmp_path / "a.bpk")
    model = randomised(Small())
    with pytest.raises(burnstore.StoreError, match="missing: lstm.weight_ih_l0"):
        burnstore.load_into(model, tmp_path / "a.bpk", exclude="lstm.cell_gate.input*")
    assert_same_state(model.state_dict(), randomised(Small()).state_dict())
    result = burnstore.load_into(model, tmp_path / "a.bpk", include="norm.*", allow_partial=True)
    assert result.applied == ["norm.weight", "norm.bias"]
    model.layers[1] = nn.Linear(4, 5, bias=False)
    with pytest.raises(burnstore.StoreError, match=r"layers.1.weight.*\[5, 4\]"):
        burnstore.load_into(model, tmp_path / "a.bpk")


def test_tied_weights(tmp_path):
    def tied():
        model = nn.ModuleDict({"a": nn.Embedding(3, 3), "b": nn.Linear(3, 3, bias=False)})
        model.b.weight = model.a.weight
        return model

    model, other = tied(), tied()
    burnstore.save(model, tmp_path / "a.mpk")
    with burnstore.open(tmp_path / "a.mpk") as checkpoint:
        table, head = checkpoint.values()
        assert np.array_equal(table.numpy().T, head.numpy())
        assert table.param_id != head.param_id
    assert burnstore.load_into(other, tmp_path / "a.mpk", exclude="b.*").missing == []
    assert torch.equal(other.b.weight, model.b.weight)
    model.b.weight = nn.Parameter(torch.rand(3, 3))
    burnstore.save(model, tmp_path / "b.mpk")
    with pytest.raises(burnstore.BurnstoreError, match="ties it to a.weight"):
        burnstore.load_into(other, tmp_path / "b.mpk")


def test_the_stores_take_torch_modules(tmp_path):
    model, other = square(), nn.Sequential(nn.Linear(3, 3))
    weight = model[0].weight.detach()
    (store := BurnpackStore.from_bytes()).collect_from(model)
    assert np.array_equal(store.get_snapshot("0.weight").numpy(), weight.T)
    assert store.apply_to(other).applied == ["0.weight", "0.bias"]
    assert torch.equal(other[0].weight, weight)
    path = tmp_path / "a.safetensors"
    SafetensorsStore.from_file(path, to_adapter=BurnToPyTorchAdapter()).collect_from(model)
    assert_same_state(load_file(path), model.state_dict())
    for store in (SafetensorsStore, PytorchStore):
        store.from_file(path).apply_to(other := nn.Sequential(nn.Linear(3, 3)))
        assert torch.equal(other[0].weight, weight)


def test_safetensors_that_do_not_show_their_layout(tmp_path):
    model, other, path = square(), nn.Sequential(nn.Linear(3, 3)), tmp_path / "a.safetensors"
    save_file(model.state_dict(), path)
    with pytest.raises(burnstore.BurnstoreError, match="nothing shows whether"):
        burnstore.load_into(other, path)
    burnstore.load_into(other, path, from_pytorch=True)
    assert torch.equal(other[0].weight, model[0].weight)
    burnstore.load_into(other, path, to_pytorch=True)
    assert torch.equal(other[0].weight, model[0].weight.T)
    save_file(randomised(Small()).state_dict(), path)
    burnstore.load_into(other := Small(), path)
    assert_same_state(other.state_dict(), load_file(path))


def test_saving_with_options(tmp_path):
    model = randomised(Small())
    burnstore.save(model, tmp_path / "a.safetensors", to_pytorch=True)
    assert_same_state(load_file(tmp_path / "a.safetensors"), model.state_dict())
    with pytest.warns(burnstore.BurnstoreWarning, match="precision"):
        burnstore.save(
            model, tmp_path / "a.bpk", include="layers.*", rename=("layers", "x"), half=True
        )
    stored = burnstore.load(tmp_path / "a.bpk")
    assert np.array_equal(stored["x.1.weight"], model.layers[1].weight.detach().T.half())


@pytest.mark.parametrize("suffix", ["bpk", "mpk", "json.gz", "safetensors"])
@pytest.mark.parametrize("take", [nn.Module.state_dict, lambda each: dict(each.named_parameters())])
def test_a_state_dict_comes_back_as_it_was(take, suffix, tmp_path):
    model, other, path = square(), nn.Sequential(nn.Linear(3, 3)), tmp_path / f"a.{suffix}"
    with ignoring_notices():
        burnstore.save(take(model), path)
    burnstore.load_into(other, path)
    assert_same_state(other.state_dict(), model.state_dict())


def test_bare_arrays_are_settled_by_the_modules_shapes_or_not_at_all(tmp_path):
    def build(width):
        return nn.Sequential(nn.Linear(width, 3), nn.Linear(3, 3))

    for width, turn in ((2, torch.t), (2, torch.clone), (3, torch.clone)):
        model, other, path = randomised(build(width)), build(width), tmp_path / "a.bpk"
        state = {name: turn(each) for name, each in model.state_dict().items()}
        burnstore.save(state, path, overwrite=True)
        if width == 3:
            with pytest.raises(burnstore.BurnstoreError, match="nothing shows whether"):
                burnstore.load_into(other, path)
        burnstore.load_into(other, path, from_pytorch=width == 3)
        assert_same_state(other.state_dict(), model.state_dict())


def test_a_third_frameworks_file_is_not_loaded(tmp_path):
    save_file(square().state_dict(), tmp_path / "a.safetensors", {"format": "flax"})
    with pytest.raises(burnstore.BurnstoreError, match="marked as flax"):
        burnstore.load_into(square(), tmp_path / "a.safetensors", from_pytorch=True)


@pytest.mark.parametrize("suffix", ["mpk", "bin", "bpk"])
@pytest.mark.parametrize("take", [lambda model: model, nn.Module.state_dict])
def test_fine_tuning_under_the_old_ids_is_one_call(take, suffix, tmp_path):
    old, new, fresh = (tmp_path / f"{name}.{suffix}" for name in ("old", "new", "fresh"))
    tuned = randomised(Small(), 1)
    burnstore.save(randomised(Small()), old)
    burnstore.save(tuned, fresh)
    options = {"schema": tuned} if suffix == "bin" else {}
    burnstore.save(take(tuned), new, like=old, **options)
    before, after, expected = (burnstore.open(path, **options) for path in (old, new, fresh))
    assert [t.param_id for t in after.values()] == [t.param_id for t in before.values()]
    assert all(np.array_equal(t.numpy(), expected[name].numpy()) for name, t in after.items())


def test_a_norm_that_only_its_class_name_shows_is_a_guess(tmp_path):
    class OffsetRMSNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(3))

    model = nn.Sequential(OffsetRMSNorm(), OffsetRMSNorm())
    burnstore.save(model, tmp_path / "a.bpk")
    assert list(burnstore.load(tmp_path / "a.bpk")) == ["0.gamma", "1.gamma"]
    with pytest.raises(burnstore.BurnstoreError, match="name of its class"):
        burnstore.save(model, tmp_path / "b.bpk", strict=True)


@pytest.mark.parametrize("suffix", ["bpk", "mpk"])
def test_layers_that_normalise_first_come_back(suffix, tmp_path):
    model, other = randomised(NormFirst()), NormFirst()
    burnstore.save(model, tmp_path / f"a.{suffix}")
    stored = burnstore.load(tmp_path / f"a.{suffix}")
    assert np.array_equal(
        stored["encoder.layers.1.norm_2.beta"], model.encoder.layers[1].norm1.bias.detach()
    )
    assert np.array_equal(
        stored["after.layers.0.norm_1.beta"], model.after.layers[0].norm1.bias.detach()
    )
    burnstore.load_into(other, tmp_path / f"a.{suffix}")
    assert_same_state(other.state_dict(), model.state_dict())


def test_a_class_that_only_mentions_a_norm_keeps_its_matrix(tmp_path):
    class LayerNormLinear(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = nn.Parameter(torch.ones(6, 4)), nn.Parameter(torch.ones(6))

    burnstore.save(nn.ModuleDict({"qkv": LayerNormLinear()}), tmp_path / "a.bpk")
    assert sorted(burnstore.load(tmp_path / "a.bpk")) == ["qkv.bias", "qkv.weight"]


def test_a_model_from_transformers_brings_its_config(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 6, "head_dim": 4}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = transformers.GemmaModel(transformers.GemmaConfig(**sizes, **counts))
    with pytest.raises(burnstore.BurnstoreError) as caught:
        burnstore.save(model, tmp_path / "a.bpk")
    assert [each.name for each in caught.value.questions] == ["norm-offset", "rotary"]
    burnstore.save(model, tmp_path / "a.bpk", rotary="keep", kind={"*norm": "RmsNorm"})
    assert (burnstore.load(tmp_path / "a.bpk")["norm.gamma"] == 1).all()
