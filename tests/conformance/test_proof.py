"""The guide's check, run by Burn 0.22 on small random models, and the way back after training."""

import os
import sysconfig
from pathlib import Path

import pytest
from conformance.live import build, require_burn, run_burn
from support import ROOT

import burnstore

SOURCE = Path(__file__).parent / "v0_22" / "src"
PORT = {"from_pytorch": True, "schema": SOURCE / "bin" / "proof_0_22.rs", "match": True}
SIZES = {"vocab_size": 40, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4, "initializer_range": 0.1}


def test_the_guide_shows_the_check_that_runs_here():
    assert (SOURCE / "check.rs").read_text() in (ROOT / "docs/guides/port.md").read_text()


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """Saves a model of transformers as hf/, with its trace, and returns its class and input."""
    require_burn("0.22")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)

    def traced(name, **settings):
        torch.manual_seed(0)
        kind, tokens = getattr(transformers, name), torch.randint(1, 40, (1, 8))
        (model := kind(kind.config_class(**SIZES, **settings))).save_pretrained("hf")
        burnstore.trace(model, tokens, "trace.safetensors")
        return kind, tokens

    return traced


def test_the_check_settles_the_rotary_order_and_a_trained_model_goes_back(traced):
    kind, tokens = traced("LlamaForCausalLM", num_key_value_heads=2, tie_word_embeddings=True)
    check = [build("0.22", "proof"), "Talker", "hf/config.json"]
    report = burnstore.convert(
        "hf", "model.bpk", root="Talker", check=check, save_plan="plan.toml", **PORT
    )
    assert 'rotary="reorder" passed' in report.plan[-1]

    run_burn("0.22", "proof", "train", "hf/config.json", "model.bpk")
    burnstore.convert(
        "trained.bpk", "hf/model.safetensors", to_pytorch=True, plan="plan.toml", overwrite=True
    )
    in_burn = burnstore.load("logits.bpk", framework="torch")["output"]
    before = burnstore.load("trace.safetensors", framework="torch")["output"]
    assert (in_burn - before).abs().max() > 1e-2
    assert (kind.from_pretrained("hf")(tokens).logits - in_burn).abs().max() < 1e-4


def test_diff_finds_a_fault_that_was_planted_in_one_layer(traced):
    traced("BertModel")
    burnstore.convert("hf", "model.bpk", root="Reader", accept="match", **PORT)
    for fault, first in {
        "none": None,
        "epsilon.0": "encoder.layer.0.attention.output.LayerNorm",
        "activation.1": "encoder.layer.1.intermediate",
    }.items():
        done = run_burn(
            "0.22", "proof", "Reader", "hf/config.json", fault, "model.bpk", check=False
        )
        assert (done.returncode == 0) == (first is None), done.stdout + done.stderr
        assert burnstore.diff("trace.safetensors", "outputs.bpk").first == first
