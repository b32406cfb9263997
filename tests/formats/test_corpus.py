"""Other people's files, against the values of a separate reader."""

import base64
import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from support import CORPUS, assert_same, ignoring_notices, inflated, needs_shared, run_cli

import burnstore

pytestmark = needs_shared
NAMED = [
    "convnet-0.7.json",
    "guide-0.16-half.mpk.gz",
    "guide-0.16-optim.mpk.gz",
    "guide-0.16-scheduler.mpk.gz",
    "lstm-0.17-half.mpk",
    "lstm-0.20.mpk",
    "mlp-0.20.bpk",
    "mnist-0.22.bpk",
    "pca-0.15.mpk",
    "upsampler-0.15.mpk",
]


def check_against_expected(path, name):
    expected = json.loads((CORPUS / "expected" / f"{name}.json").read_text())
    with ignoring_notices(), burnstore.open(path) as checkpoint:
        assert list(checkpoint) == [entry["name"] for entry in expected]
        for entry in expected:
            tensor = checkpoint[entry["name"]]
            assert (tensor.dtype.upper(), list(tensor.shape)) == (entry["dtype"], entry["shape"])
            assert hashlib.sha256(tensor.numpy()).hexdigest() == entry["sha256"]
            if len(entry["param_id"]) == 13:
                decoded = base64.b32hexdecode(entry["param_id"].upper() + "===")
                assert tensor.param_id == int.from_bytes(decoded, "little")


@pytest.mark.parametrize("name", NAMED)
def test_tensors_match(name):
    check_against_expected(CORPUS / name, name)


@pytest.mark.parametrize("name", NAMED)
def test_rewrite_is_byte_for_byte(name, tmp_path):
    report = burnstore.convert(CORPUS / name, tmp_path / name)
    original = inflated(CORPUS / name)
    if any("stray" in notice for notice in report.notices):
        original = original.removesuffix(b"\n")
    assert inflated(tmp_path / name) == original


@pytest.mark.parametrize("extension", ["bpk", "mpk", "mpk.gz", "json", "json.gz", "safetensors"])
@pytest.mark.parametrize("name", [name for name in NAMED if "scheduler" not in name])
def test_every_format_keeps_the_tensors(name, extension, tmp_path):
    burnstore.convert(CORPUS / name, tmp_path / f"out.{extension}", sync=False)
    check_against_expected(tmp_path / f"out.{extension}", name)


def test_the_main_job(tmp_path):
    half, full = CORPUS / "guide-0.16-half.mpk.gz", CORPUS / "lstm-0.20.mpk"
    assert run_cli("convert", half, tmp_path / "model.bpk", "--dtype", "f32").returncode == 0
    assert run_cli("convert", full, tmp_path / "m.safetensors", "--dtype", "f16").returncode == 0
    widened = {name: array.astype(np.float32) for name, array in burnstore.load(half).items()}
    assert_same(burnstore.load(tmp_path / "model.bpk"), widened)
    narrowed = {name: array.astype(np.float16) for name, array in burnstore.load(full).items()}
    assert_same(safetensors.numpy.load_file(tmp_path / "m.safetensors"), narrowed)
    assert "8 tensors (8 f32)" in run_cli("inspect", tmp_path / "model.bpk").stdout


def test_a_state_from_before_records_is_named():
    with pytest.raises(burnstore.FormatError, match="0.6 or earlier, which predates records"):
        burnstore.load(CORPUS / "mnist-0.6-state.json.gz")


def test_a_cut_burnpack_is_not_taken_for_an_unpadded_one():
    with pytest.raises(burnstore.FormatError, match="cut short"):
        burnstore.load((CORPUS / "mnist-0.22.bpk").read_bytes()[:-128])
