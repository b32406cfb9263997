"""`diff` of a trace and a port's outputs names the first layer that differs."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import bpk, run_cli

import burnstore

ORDER = ["input", "stem", "blocks.10.norm", "blocks.10", "blocks.2", "output"]
random = np.random.default_rng(0)
VALUES = {name: random.normal(size=(1, 8, 64)).astype("f4") for name in ORDER}
VALUES["blocks.10"][0, 0] *= 1e5  # as language models have in their first token


def noise(array, size):
    return (array * (1 + size * random.normal(size=array.shape))).astype("f4")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(VALUES, "trace.safetensors", {"burnstore.trace": json.dumps(ORDER)})

    def compare(changes, only=ORDER[1:], **options):
        outputs = {name: noise(VALUES[name], 4e-7) for name in only} | changes
        (tmp_path / "outputs.bpk").write_bytes(bpk(outputs))
        return burnstore.diff("trace.safetensors", "outputs.bpk", **options)

    return compare


def test_rounding_and_layers_on_one_side_are_no_difference(compare):
    result = compare({"typo": VALUES["stem"], "output": VALUES["output"][0]}, only=["stem"])
    assert result.same and [each.name for each in result.tensors] == ["stem", "output"]
    assert "typo" in result.notices[0]
    assert run_cli("diff", "trace.safetensors", "outputs.bpk").returncode == 0


def test_the_first_is_first_in_call_order(compare):
    result = compare({name: -VALUES[name] for name in ("blocks.2", "blocks.10.norm", "output")})
    assert not result.same and result.first == "blocks.10.norm"
    assert burnstore.diff("outputs.bpk", "trace.safetensors").first == "blocks.10.norm"
    done = run_cli("diff", "trace.safetensors", "outputs.bpk")
    assert done.returncode == 1 and done.stdout.endswith("differs: blocks.10.norm\n")
    assert json.loads(run_cli("diff", "trace.safetensors", "outputs.bpk", "--json").stdout)["first"]


def with_rows_off(array):
    return np.concatenate([array[:, :1], noise(array[:, 1:], 1e-3)], 1)


@pytest.mark.parametrize(
    "fault",
    [
        lambda array: array * np.float32(1 - 4e-6),
        lambda array: noise(array, 3e-5),
        lambda array: array.swapaxes(1, 2).copy(),
        lambda array: np.where(array > 2, np.nan, array).astype("f4"),
        with_rows_off,
    ],
)
def test_faults_that_rounding_does_not_explain(compare, fault):
    assert compare({"blocks.10": fault(VALUES["blocks.10"])}).first == "blocks.10"


def test_a_tolerance_takes_the_place_of_the_bound(compare):
    changes = {"stem": VALUES["stem"].astype("f2")}
    assert "f16" in compare(changes).notices[0]
    assert compare(changes, rtol=1e-3, atol=1e-6).same


def test_nothing_to_compare_is_an_error(compare):
    with pytest.raises(burnstore.BurnstoreError, match="no layer in common"):
        compare({"logits": VALUES["output"]}, only=["input"])
