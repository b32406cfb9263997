"""The table of changes between releases, and the ways out that notices give, put to a real Burn."""

import json
from itertools import product

import numpy as np
import pytest
from conformance.live import run_burn

import burnstore

WITHOUT_GATE = "*forget_gate.*"


def in_0_22(record, folder, *arguments, check=True, **options):
    report = burnstore.convert(record, folder / "lstm.bpk", overwrite=True, sync=False, **options)
    result = run_burn("0.22", "changes", folder / "lstm.bpk", *arguments, check=check)
    return json.loads(result.stdout) if check else result, " ".join(report.notices)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """An Lstm with `input_forget` that Burn 0.21 saved, and how that release behaves."""
    record = tmp_path_factory.mktemp("changes") / "lstm.mpk"
    return record, json.loads(run_burn("0.21", "changes", record).stdout)


def test_the_changes_of_0_22(old, tmp_path):
    record, before = old
    after, _ = in_0_22(record, tmp_path, exclude=WITHOUT_GATE)
    assert before["attention_sums"] == pytest.approx([1] * 16)
    assert after["attention_sums"] != pytest.approx([1] * 16, abs=1e-3)
    assert (before["offset_groups"], after["offset_groups"]) == (1, 2)
    assert (before["uneven_average"], after["uneven_average"]) == (2, 4)
    for report in (before, after):  # both are past the changes of 0.18 and 0.21
        assert (report["pooled"], report["same_length"]) == ([2, 4, 0.5, 2], 2)


def test_the_changes_of_0_23(tmp_path):
    gates = [f"{gate}_gate" for gate in ("input", "output", "cell")]
    arrays = {}
    for gate, (part, rows) in product(gates, {"input": 4, "hidden": 3}.items()):
        arrays[f"{gate}.{part}_transform.weight"] = np.ones((rows, 3), "f4")
        arrays[f"{gate}.{part}_transform.bias"] = np.ones(3, "f4")
    burnstore.save(arrays, path := tmp_path / "lstm.bpk")
    before, after = (json.loads(run_burn(r, "changes", path).stdout) for r in ("0.22", "0.23"))
    assert (before["dilated_length"], after["dilated_length"]) == (3, 4)
    assert (before["masked_weights"], after["masked_weights"]) == ([0.5] * 4, [0] * 4)


def test_a_coupled_lstm_loads_once_its_gate_is_left_out(old, tmp_path):
    record, before = old
    refused, notices = in_0_22(record, tmp_path, check=False)
    assert refused.returncode and "Unused tensors" in refused.stderr
    assert not notices  # no file shows the setting, and few models have it
    plan = burnstore.convert(record, tmp_path / "dry.bpk", dry_run=True).plan
    assert f'exclude="{WITHOUT_GATE}"' in " ".join(plan)
    after, notices = in_0_22(record, tmp_path, exclude=WITHOUT_GATE)
    np.testing.assert_allclose(after["lstm"], before["lstm"], atol=1e-5)
    assert not notices


@pytest.mark.parametrize(
    "options", [{"half": True}, {"dtype": "f16", "keep": "cell_gate.*"}], ids=["half", "mixed"]
)
def test_narrow_floats_run_only_when_cast_on_loading(old, tmp_path, options):
    record, before = old
    failed, notices = in_0_22(record, tmp_path, check=False, exclude=WITHOUT_GATE, **options)
    assert failed.returncode and "cast_to_module_dtype" in notices
    after, _ = in_0_22(record, tmp_path, "cast", exclude=WITHOUT_GATE, **options)
    np.testing.assert_allclose(after["lstm"], before["lstm"], atol=5e-3)
