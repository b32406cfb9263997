"""What Burn 0.22 added to its stores and modules. The cases follow its documentation."""

import numpy as np
import pytest
from support import bpk, bpk_header

import burnstore
from burnstore import BurnpackStore, Module, OptionError, PytorchStore, StoreError, nn

ROW = np.arange(2, dtype="f4")


def test_tensors_are_sorted_remapped_and_unfiltered():
    data = bpk({"b": ROW, "c": ROW + 1})
    store = BurnpackStore.from_bytes(data, remap={"c": "a"}, filter=burnstore.PathFilter.none())
    assert [(name, each.param_id) for name, each in store.get_all_tensors().items()] == [
        ("a", 1001),
        ("b", 1000),
    ]
    assert store.get_tensor("a").bytes == (ROW + 1).tobytes()
    assert store.get_tensor("c") is None


def test_each_level_of_lists_is_kept_or_closed_by_itself(tmp_path):
    names = ["fc.0.w", "fc.2.w", "flows.0.in.3.w", "flows.2.in.4.w"]
    expected = ["fc.0.w", "fc.1.w", "flows.0.in.0.w", "flows.2.in.0.w"]
    arrays, kept = dict.fromkeys(names, ROW), {"map_indices_contiguous_except": "^flows$"}
    store = BurnpackStore.from_bytes(bpk(arrays), map_indices_contiguous=True, **kept)
    assert store.keys() == expected
    burnstore.save(arrays, tmp_path / "a.safetensors")
    assert PytorchStore.from_file(tmp_path / "a.safetensors", **kept).keys() == expected
    with pytest.raises(OptionError, match="alone"):
        BurnpackStore.from_bytes(bpk(arrays), **kept)


class Part(Module):
    first: nn.Linear


class Whole(Part):
    second: nn.Linear


def test_allow_unused_loads_a_part_and_still_wants_all_of_it(tmp_path):
    whole, recorder = Whole(nn.Linear(2, 3), nn.Linear(3, 1)), burnstore.DefaultRecorder()
    whole.save_file(tmp_path / "a", recorder)
    with pytest.raises(StoreError, match="allow_unused"):
        Part(nn.Linear(2, 3)).load_record(whole.into_record())
    for part in (
        Part(nn.Linear(2, 3)).load_record(whole.into_record(), allow_unused=True),
        Part(nn.Linear(2, 3)).load_file(tmp_path / "a", recorder, allow_unused=True),
    ):
        assert (part.first.weight.value == whole.first.weight.value).all()
    with pytest.raises(StoreError, match="second"):
        whole.load_record(part.into_record(), allow_unused=True)


class Newer(Module):
    act: nn.Activation
    norm: nn.Normalization
    silu: nn.SiLU
    lstm: nn.Lstm
    mha: nn.MultiHeadAttention


def newer():
    return Newer(
        nn.Activation.Identity(),
        nn.Normalization.Identity(nn.Identity()),
        nn.SiLU(),
        nn.Lstm(1, 1, False, input_forget=True, forget_gate=False),
        nn.MultiHeadAttention(2, 1, key_bias=False, output_bias=False),
    )


def test_the_new_modules_and_variants():
    store = BurnpackStore.from_bytes()
    newer().save_into(store)
    gates = [
        f"lstm.{gate}_gate.{side}_transform.weight"
        for gate in ("input", "output", "cell")
        for side in ("input", "hidden")
    ]
    linears = [f"mha.{part}.weight" for part in ("query", "key", "value", "output")]
    expected = {*gates, *linears, "mha.query.bias", "mha.value.bias"}
    assert bpk_header(store.get_bytes())["tensors"].keys() == expected
    assert set(newer().load_from(store).applied) == expected


@pytest.mark.parametrize("to", ["mpk", "bin"])
@pytest.mark.parametrize("field", ["act", "norm", "lstm"])
def test_a_record_refuses_what_its_release_lacks(field, to, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match="Identity|forget_gate"):
        burnstore.save(getattr(newer(), field), tmp_path / f"a.{to}")
