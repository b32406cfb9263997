"""A plan or a history that asks for the impossible is refused."""

import io
import json
import tracemalloc

import numpy as np
import pytest
import support
from fuzz.targets import TARGETS

import burnstore


def test_a_scalar_comes_back_from_a_plan_without_the_rank_that_burn_needs():
    back = TARGETS["plan"].check(b'version = 1\ndrop = ["*"]\n[tensors]\ns = "scale"')
    assert back["scale"].shape == ()


def test_a_plans_ranges_are_refused_before_they_are_listed():
    rule = f's = {{ from = "scale", for = {{ i = "{",".join(["0..9999"] * 2000)}" }} }}'
    tracemalloc.start()
    try:
        assert TARGETS["plan"].check(f"version = 1\n[tensors]\n{rule}".encode()) is None
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("step", ["permute 1 0 1", "permute 2 3", "split 0 9", "rotary 3", "turn"])
def test_a_remembered_plan_that_cannot_have_run_is_not_undone(tmp_path, step):
    history = {"w": ["source", False, 0, 1, True, [[["source", [2, 2]]], [step]]]}
    source = support.bpk({"w": np.eye(2, dtype="f4")}, {"burnstore.pytorch": json.dumps(history)})
    with pytest.raises(burnstore.ConversionError, match="w: its import cannot be undone"):
        burnstore.convert(source, tmp_path / "out.safetensors", to_pytorch=True, fuse=True)


@pytest.mark.parametrize("shape", [[0] + [1] * 40, [0, 10**23], [0, 1 << 32, 1 << 32]])
def test_no_plan_makes_a_shape_that_could_not_be_read(tmp_path, shape):
    rule = f'e = {{ from = "empty", do = "reshape {" ".join(map(str, shape))}" }}'
    (plan := tmp_path / "plan.toml").write_text(f"version = 1\n[tensors]\n{rule}")
    history = {"empty": ["source", False, 0, 1, True, [[["source", shape]], ["reshape 0 4"]]]}
    source = support.bpk({"empty": np.ones((0, 4), "f4")}, {"format": "pt"})
    with pytest.raises(burnstore.ConversionError, match="cannot give the shape"):
        burnstore.convert(source, tmp_path / "out.bpk", plan=plan)
    source = support.bpk(burnstore.load(source), {"burnstore.pytorch": json.dumps(history)})
    with pytest.raises(burnstore.ConversionError, match="cannot give the shape"):
        burnstore.convert(source, tmp_path / "out.safetensors", to_pytorch=True, fuse=True)


def test_no_plan_joins_more_empty_rows_than_an_array_can_have(tmp_path):
    (plan := tmp_path / "plan.toml").write_text('version = 1\n[tensors]\ne.from = ["a", "b"]')
    source = support.bpk(dict.fromkeys("ab", np.ones((1 << 58, 0), "f4")), {"format": "pt"})
    with pytest.raises(burnstore.ConversionError, match="by joining rows"):
        burnstore.convert(source, tmp_path / "out.bpk", plan=plan)


def test_no_fusing_joins_more_empty_rows_than_an_array_can_have():
    parts = ("query", "key", "value", "output")
    source = support.bpk({f"attn.{part}.weight": np.ones((0, 1 << 58), "f4") for part in parts})
    options = {"to_pytorch": True, "fuse": True, "kind": {"attn": "MultiHeadAttention"}}
    with pytest.raises(burnstore.ConversionError, match="by joining rows"):
        burnstore.convert(source, io.BytesIO(), to="safetensors", **options)
