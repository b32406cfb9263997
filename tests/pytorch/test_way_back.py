"""Burn saves no history, so the way back comes from the plan, the original or the import."""

from pathlib import Path

import numpy as np
import pytest
from pytorch.ports import LLAMA, TALKER, lay_out, layer, llama
from safetensors.numpy import load_file
from support import asks, assert_same, bpk

import burnstore
from burnstore import BurnstoreError

TIED = TALKER.replace(", output: Linear", "")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(change=lambda name, array: array * 2):
    """Saves the imported tensors as Burn would: changed, and with no metadata."""
    arrays = {name: change(name, array) for name, array in burnstore.load("ported.bpk").items()}
    Path("trained.bpk").write_bytes(bpk(arrays))


def port(rust, config=LLAMA | {"model_type": "llama"}):
    source = lay_out(Path(), llama(), rust, config)
    options = {"match": True, "accept": "match", "rotary": "reorder", "save_plan": "plan.toml"}
    burnstore.convert("hf", "ported.bpk", from_pytorch=True, schema="net.rs", **options)
    return source


def export(**options):
    burnstore.convert("trained.bpk", "back.safetensors", to_pytorch=True, overwrite=True, **options)
    return load_file("back.safetensors")


def doubled(source):
    return {name: array * 2 for name, array in source.items()}


@pytest.mark.parametrize("rust", [TALKER, TIED], ids=["copied head", "no head"])
@pytest.mark.parametrize(
    "options",
    [
        {"plan": "plan.toml"},
        {"plan": "plan.toml", "schema": "hf"},
        {"plan": "plan.toml", "schema": "net.rs"},
        {"schema": "ported.bpk"},
    ],
    ids=str,
)
def test_names_and_rows_go_back(rust, options):
    source = port(rust)
    train()
    assert_same(export(**options), doubled(source))


def test_norms_lose_their_one_again():
    source = port(TIED, LLAMA | {"model_type": "gemma", "head_dim": 4})
    assert np.array_equal(
        burnstore.load("ported.bpk")["norm.gamma"], source["model.norm.weight"] + 1
    )
    train(lambda name, array: array + 3)
    for schema in (None, "hf"):
        back = export(plan="plan.toml", schema=schema)
        assert_same(back, {name: array + 3 for name, array in source.items()})


def test_a_head_that_training_parted_from_its_table_is_not_lost():
    source = port(TALKER)
    train(lambda name, array: array * (3 if name == "output.weight" else 2))
    line = '"output" = { from = "lm_head", kind = "Linear" }'
    for options in ({"plan": "plan.toml"}, {"schema": "ported.bpk"}):
        with asks(line):
            export(**options)
    lines = Path("plan.toml").read_text().splitlines()
    Path("plan.toml").write_text("\n".join(line if '"output' in old else old for old in lines))
    head = {"lm_head.weight": source["model.embed_tokens.weight"] * 3}
    assert_same(export(plan="plan.toml", schema="hf"), doubled(source) | head)


def test_joined_rows_take_their_sizes_from_the_original():
    shapes = layer("q", 6, 4) | layer("k", 2, 4) | layer("both", 6, 4) | layer("pooler", 2, 2)
    source = lay_out(Path(), shapes, "")
    Path("plan.toml").write_text("""version = 1
        drop = ["pooler.*"]
        [tensors]
        qk = { from = ["q", "k"], kind = "Linear" }
        gate = { from = "both", kind = "Linear", do = ["split 0 4"] }
        up = { from = "both", kind = "Linear", do = ["split 4 6"] }
    """)
    burnstore.convert("hf", "ported.bpk", plan="plan.toml")
    train()
    with pytest.raises(BurnstoreError, match=r"joined rows.*schema="):
        export(plan="plan.toml")
    report = burnstore.convert(
        "trained.bpk", "b.safetensors", to_pytorch=True, plan="plan.toml", schema="hf"
    )
    assert "pooler" in report.notices[0]
    kept = {name: array for name, array in doubled(source).items() if "pooler" not in name}
    assert_same(load_file("b.safetensors"), kept)


def test_a_tensor_that_the_plan_does_not_make_stops_it():
    source = port(TIED)
    arrays = burnstore.load("ported.bpk")
    Path("trained.bpk").write_bytes(bpk({**arrays, "new.weight": np.ones((2, 2), "f4")}))
    with pytest.raises(BurnstoreError, match=r"not in the plan: new\.weight"):
        export(plan="plan.toml")
    assert_same(export(plan="plan.toml", exclude="new.*"), source)


def test_the_rotary_order_is_asked_about_where_nothing_remembers_it():
    shapes = {f"layers.0.self_attn.{n}_proj.weight": (8, 8) for n in "qkvo"}
    rust = """
        struct Attention { q_proj: Linear, k_proj: Linear, v_proj: Linear, o_proj: Linear }
        struct Layer { self_attn: Attention }
        struct Model { layers: Vec<Layer>, rope: RotaryEncoding }
    """
    source = lay_out(
        Path(), shapes, rust, LLAMA | {"model_type": "llama", "num_key_value_heads": 2}
    )
    burnstore.convert("hf", "ported.bpk", from_pytorch=True, schema="net.rs", rotary="reorder")
    train()
    with asks("--rotary reorder", "--rotary keep"):
        export(schema="hf")
    assert_same(export(schema="hf", rotary="reorder"), doubled(source))
    with asks("--rotary keep"):
        export(schema="net.rs")
    as_trained = {name: array.T.copy() for name, array in burnstore.load("trained.bpk").items()}
    assert_same(export(schema="net.rs", rotary="keep"), as_trained)
    with pytest.raises(BurnstoreError, match="size of a head"):
        export(schema="net.rs", rotary="reorder")


@pytest.mark.parametrize("schema", [None, "hf"])
def test_every_operation_of_a_plan_is_undone(schema):
    shapes = {"blocks.0.cube": (2, 3, 4), "blocks.1.cube": (2, 3, 4)} | layer("w", 24, 5)
    source = lay_out(Path(), shapes | layer("norm", 3), "")
    Path("plan.toml").write_text("""version = 1
        [tensors]
        "up.{1-i}.cube" = { from = "blocks.{i}.cube", do = ["permute 1 2 0"] }
        q = { from = "w", kind = "Linear", do = ["deinterleave 4 4 4", "split 0 8", "rotary 2/4"] }
        kv = { from = "w", kind = "Linear", do = ["deinterleave 4 4 4", "split 8 24"] }
        last = { from = "norm", kind = "LayerNorm" }
    """)
    burnstore.convert("hf", "ported.bpk", plan="plan.toml")
    train()
    assert_same(export(plan="plan.toml", schema=schema), doubled(source))
