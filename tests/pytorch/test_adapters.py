"""PEFT adapters as inputs. `test_peft.py` holds the merged values to the real library."""

import json
import pickle
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import asks, assert_same, run_cli

import burnstore
from burnstore import BurnstoreError, Module, PytorchStore, SafetensorsStore, nn

BASE, A, B = (
    np.random.default_rng(0).normal(size=s).astype("f4") for s in ((6, 8), (2, 8), (6, 2))
)
FACTORS = {"fc.lora_A.weight": A, "fc.lora_B.weight": B}
TUNED = BASE + 2 * (B @ A)


def save_adapter(folder="lora", tensors=FACTORS, **settings):
    Path(folder).mkdir(exist_ok=True)
    named = {f"base_model.model.{name}": array for name, array in tensors.items()}
    save_file(named, f"{folder}/adapter_model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4} | settings
    Path(folder, "adapter_config.json").write_text(json.dumps(config))


@pytest.fixture(autouse=True)
def _base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hf").mkdir()
    save_file(
        {"fc.weight": BASE, "fc.bias": B[:, 0].copy()}, "hf/model.safetensors", {"format": "pt"}
    )


def test_every_front_merges_alike():
    save_adapter()
    burnstore.convert("hf", "out.bpk", adapter="lora")
    assert np.allclose(burnstore.load("out.bpk")["fc.weight"], TUNED.T, atol=1e-6)
    assert burnstore.diff("hf", "out.bpk", adapter="lora", from_pytorch=True).same
    assert not burnstore.diff("hf", "out.bpk", from_pytorch=True).same
    with burnstore.open("hf", adapter="lora/adapter_model.safetensors") as opened:
        sent = pickle.dumps(opened)
    with pickle.loads(sent) as copy:
        assert np.allclose(copy["fc.weight"].numpy(), TUNED, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lora_alpha": 1e39}, "too large for an f32"),
        ({"lora_alpha": 10**400}, "`lora_alpha` is not"),
        ({"alpha_pattern": {"f{4294967296}": 1}}, "regular expressions"),
        ({"rank_pattern": {"(" * 5000: 1}}, "regular expressions"),
    ],
)
def test_a_setting_that_would_overflow_is_refused(settings, cause):
    save_adapter(**settings)
    with pytest.raises(BurnstoreError, match=cause):
        burnstore.load("hf", adapter="lora")


def test_a_merged_weight_is_rounded_once():
    narrow = BASE.astype(ml_dtypes.bfloat16)
    burnstore.save({"fc.weight": narrow}, "half.safetensors", metadata={"format": "pt"})
    save_adapter()
    exact = narrow.astype("f4") + 2 * (B @ A)
    wide = burnstore.load("half.safetensors", adapter="lora", dtype="f32")
    assert np.allclose(wide["fc.weight"], exact, atol=1e-6)
    rounded = {"fc.weight": wide["fc.weight"].astype(ml_dtypes.bfloat16)}
    assert_same(burnstore.load("half.safetensors", adapter="lora"), rounded)


@pytest.mark.parametrize("source", ["hf", "hf/model.safetensors"])
def test_an_adapter_beside_its_base_is_asked_about(source):
    save_adapter("hf")
    with asks("--adapter hf", "--accept untuned"):
        burnstore.convert(source, "out.bpk")
    with asks("--adapter hf"):
        burnstore.load(source)
    assert np.allclose(burnstore.load(source, adapter="hf")["fc.weight"], TUNED, atol=1e-6)
    assert np.array_equal(burnstore.load(source, accept="untuned")["fc.weight"], BASE)
    assert len(burnstore.inspect(source).tensors) == 2


class Net(Module):
    fc: nn.Linear


@pytest.mark.parametrize("store", [PytorchStore, SafetensorsStore])
def test_a_store_asks_about_an_adapter_too(store):
    save_adapter("hf")
    net, path = Net(fc=nn.Linear(8, 6)), "hf/model.safetensors"
    assert store.from_file(path).keys() == ["fc.bias", "fc.weight"]
    for use in (net.load_from, store.get_all_tensors):
        with asks("--adapter hf", "--accept untuned"):
            use(store.from_file(path))
    for answer, weight in (({"adapter": "hf"}, TUNED), ({"accept": "untuned"}, BASE)):
        net.load_from(store.from_file(path, **answer))
        assert np.allclose(net.fc.weight, weight.T, atol=1e-6)


def test_an_adapter_alone_is_no_model():
    save_adapter()
    done = run_cli("convert", "lora", "out.bpk")
    assert done.returncode == 1 and "--adapter PATH" in done.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"next_years_idea": 3}, "next_years_idea"),
        ({"r": 4}, "rank 4"),
        ({"lora_alpha": "4"}, "lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, "alpha_pattern"),
        ({"tensors": {"fc.lora_A.weight": A}}, "one of its two"),
        ({"tensors": FACTORS | {"fc.lora_magnitude_vector": A[0]}}, "lora_magnitude_vector"),
        ({"tensors": FACTORS | {"odd.bias": A[0]}}, "lacks: odd.bias"),
        ({"tensors": {"up.lora_A.weight": A, "up.lora_B.weight": B}}, "lacks: up.weight"),
        ({"tensors": FACTORS | {"fc.lora_A.weight": A[:, :5].copy()}}, "do not fit"),
    ],
)
def test_anything_else_is_refused_by_name(settings, words):
    save_adapter(**settings)
    with pytest.raises(BurnstoreError, match=words):
        burnstore.convert("hf", "out.bpk", adapter="lora")


def test_a_batch_goes_by_the_adapters_content():
    def run(adapter):
        sources = ["hf/model.safetensors"]
        [report] = burnstore.convert_many(
            sources, out_dir="out", to="bpk", adapter=adapter, overwrite=True
        )
        return report.status

    save_adapter()
    shutil.copytree("lora", "moved")
    assert [run("lora"), run("moved")] == ["converted", "done"]
    save_adapter(tensors=FACTORS | {"fc.lora_A.weight": -A})
    assert run("lora") == "converted"
    save_adapter(tensors=FACTORS | {"fc.lora_A.weight": -A}, lora_alpha=2)
    assert run("lora") == "converted"
    assert np.allclose(burnstore.load("out/model.bpk")["fc.weight"], (BASE - B @ A).T, atol=1e-6)
