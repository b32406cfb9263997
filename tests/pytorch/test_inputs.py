"""A file that decides the weights is read whole, or the work stops."""

from fractions import Fraction

import numpy as np
import pytest
from pytorch.ports import lay_out

import burnstore


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", [b'{"model_type": "gemma",}', b"", b"[1]", b'{"a": "\xe8"}'])
def test_a_config_that_cannot_be_read_is_an_error_only_where_it_counts(tmp_path, text):
    source = lay_out(tmp_path, {"fc.weight": (2, 3), "fc.bias": (2,)}, "")
    (tmp_path / "hf" / "config.json").write_bytes(text)
    with pytest.raises(burnstore.BurnstoreError, match="config.json"):
        burnstore.load("hf", from_pytorch=True)
    opened = burnstore.open("hf/model.safetensors")
    with opened, pytest.raises(burnstore.BurnstoreError, match="config.json"):
        burnstore.save(opened, "a.bpk", from_pytorch=True)
    assert burnstore.load("hf/model.safetensors").keys() == source.keys()


def test_a_plan_may_be_toml_1_1(tmp_path):
    source = lay_out(tmp_path, {"fc.weight": (2, 3)}, "")
    rule = 'head = {\n  from = "fc",\n  kind = "Linear",\n}'
    (tmp_path / "plan.toml").write_text(f"version = 1\n[tensors]\n{rule}\n")
    assert (burnstore.load("hf", plan="plan.toml")["head.weight"] == source["fc.weight"].T).all()


def test_a_cargo_toml_that_cannot_be_read_is_an_error(tmp_path):
    lay_out(tmp_path, {"fc.weight": (2, 3)}, "struct Net { fc: Linear }")
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "net\n')
    with pytest.raises(burnstore.SchemaError, match="Cargo.toml: this file is not valid TOML"):
        burnstore.load("hf", from_pytorch=True, schema=tmp_path)


@pytest.mark.parametrize(
    ("stored", "value", "written", "expected"),
    [
        ("f2", 2.0**-14, "f32", 1 + Fraction(1, 2**14)),
        # By way of f32 the sum would become a tie, and be rounded down to 1.
        ("f4", 2.0**-11 + 2.0**-30, "f16", 1 + Fraction(1, 2**10)),
    ],
)
def test_a_computed_tensor_is_rounded_once(tmp_path, stored, value, written, expected):
    burnstore.save({"a": np.array([value], stored)}, "in.safetensors")
    rule = 'b = { from = "a", do = ["add 1"] }'
    (tmp_path / "plan.toml").write_text(f"version = 1\n[tensors]\n{rule}\n")
    [got] = burnstore.load("in.safetensors", plan="plan.toml", dtype=written)["b"].tolist()
    assert Fraction(got) == expected
