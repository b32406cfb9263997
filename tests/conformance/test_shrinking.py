"""A running Burn loads what is quantized or merged here, and computes with the same weights."""

import json
from pathlib import Path

import numpy as np
import pytest
from conformance import minilm
from conformance.live import require_burn, run_burn
from support import ignoring_notices

import burnstore

SOURCES = {
    release: Path(__file__).parent / f"v0_{release[2:]}/src/bin/shrink_0_{release[2:]}.rs"
    for release in ("0.21", "0.22")
}
SOURCES["0.23"] = SOURCES["0.22"]
SHAPES = {"table": (10, 32), "up": (32, 96), "turned": (64, 96), "square": (64, 64)}
SHAPES["head"] = (64, 3)
COLUMNS = ("turned", "square")


def ask(release, *arguments):
    return json.loads(run_burn(release, "shrink", *arguments).stdout)


def weights():
    noise = np.random.default_rng(0).standard_normal
    arrays = {"norm.gamma": 1 + noise(32) / 9, "norm.beta": noise(32) / 9}
    for name, shape in SHAPES.items():
        arrays[f"{name}.weight"] = noise(shape) / 8
        arrays[f"{name}.weight"][1] = 0
        if name != "table":
            arrays[f"{name}.bias"] = noise(shape[name not in COLUMNS]) / 9
    return {name: array.astype("f4") for name, array in arrays.items()}


def forward(arrays):
    x = arrays["table.weight"].astype("f8")
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    x = x * arrays["norm.gamma"] + arrays["norm.beta"]
    for name in list(SHAPES)[1:]:
        weight = arrays[f"{name}.weight"]
        x = np.tanh(x @ (weight.T if name in COLUMNS else weight) + arrays[f"{name}.bias"])
    return x.ravel()


@pytest.mark.parametrize("block", [32, 16, 0])
@pytest.mark.parametrize(
    ("release", "width", "ending"),
    [
        *((release, width, "bpk") for release in ("0.22", "0.23") for width in ("q8", "q4")),
        *(("0.21", "q8", ending) for ending in ("bpk", "mpk", "bin")),
    ],
)
def test_burn_computes_with_exactly_our_values(release, width, ending, block, tmp_path):
    path, schema = tmp_path / f"net.{ending}", SOURCES[release]
    with ignoring_notices():
        burnstore.save(weights(), path, quantize=width, block=block, burn=release, schema=schema)
    report, ours = ask(release, "run", path), burnstore.load(path, schema=schema)
    floats = {"head", *(COLUMNS if block and release == "0.21" else ())}
    for name in SHAPES:
        matrix = ours[f"{name}.weight"].T if name in COLUMNS else ours[f"{name}.weight"]
        assert report[name]["quantized"] == (name not in floats)
        assert np.array_equal(np.float32(report[name]["values"]), matrix.ravel()), name
        assert np.array_equal(np.float32(report[name]["applied"]), matrix.ravel()), name
    np.testing.assert_allclose(report["outputs"], forward(ours), atol=1e-5)
    assert 0 < np.abs(report["outputs"] - forward(weights())).max() < {"q8": 0.05, "q4": 0.6}[width]


def test_half_precision_beside_a_quantized_embedding_needs_such_a_device(tmp_path):
    path = tmp_path / "net.bpk"
    options = {"quantize": "q4", "dtype": "f16", "schema": SOURCES["0.22"]}
    with pytest.raises(burnstore.ConversionError, match="configured for f16"):
        burnstore.save(weights(), path, **options)
    with ignoring_notices():
        burnstore.save(weights(), path, accept="backend", **options)
    assert "dtype" in run_burn("0.22", "shrink", "run", path, check=False).stderr
    expected = forward(burnstore.load(path))
    np.testing.assert_allclose(ask("0.22", "half", path)["outputs"], expected, atol=0.01)


def test_flex_would_change_a_linear_that_used_the_lowest_code(tmp_path):
    """The reason why Linears get balanced codes. When this fails, they can have the better ones."""
    with ignoring_notices():
        burnstore.save(weights(), tmp_path / "net.bpk", quantize="q4", kind={"up": "Embedding"})
    up, exact = ask("0.22", "run", tmp_path / "net.bpk")["up"], weights()["up.weight"].ravel()
    assert np.std(up["applied"] - exact) > 1.2 * np.std(up["values"] - exact)


def test_the_old_ndarray_backend_would_misplace_the_blocks_of_a_column_layout(tmp_path):
    path = tmp_path / "net.bpk"
    with ignoring_notices():
        burnstore.save(weights(), path, quantize="q8", burn="0.21", kind={"square": "Embedding"})
    ours = burnstore.load(path)["square.weight"].T.ravel()
    assert np.abs(ask("0.21", "run", path)["square"]["values"] - ours).max() > 0.1


def test_the_old_ndarray_backend_refuses_four_bits_as_the_question_says(tmp_path):
    options = {"quantize": "q4", "burn": "0.21"}
    with pytest.raises(burnstore.ConversionError, match="NdArray backend cannot load q4"):
        burnstore.save(weights(), tmp_path / "net.bpk", **options)
    with ignoring_notices():
        burnstore.save(weights(), tmp_path / "net.bpk", accept="backend", **options)
    result = run_burn("0.21", "shrink", "run", tmp_path / "net.bpk", check=False)
    assert "not supported for scheme" in result.stderr


@pytest.mark.parametrize("command", ["tune", "tune-q"])
def test_merged_adapters_give_the_outputs_of_burns_adapted_model(command, tmp_path):
    tuned, schema = tmp_path / "tuned.bpk", SOURCES["0.22"]
    adapted = ask("0.22", command, tuned)
    burnstore.convert(tuned, tmp_path / "merged.bpk", merge_lora=6, schema=schema, verify=True)
    merged = ask("0.22", "run", tmp_path / "merged.bpk")
    for name in SHAPES:
        np.testing.assert_allclose(merged[name]["values"], adapted[name]["values"], atol=1e-6)
    np.testing.assert_allclose(merged["outputs"], adapted["outputs"], atol=1e-5)
    untuned = burnstore.load(tuned, exclude="*.lora.[ab]")
    assert np.abs(forward(untuned) - adapted["outputs"]).max() > 0.01


def test_adapters_that_are_carried_along_still_load_over_quantized_weights(tmp_path):
    tuned, small, schema = tmp_path / "tuned.bpk", tmp_path / "small.bpk", SOURCES["0.22"]
    ask("0.22", "tune", tuned)
    report = burnstore.convert(
        tuned, small, quantize="q4", schema=schema, exclude="turned.*.lora.*"
    )
    assert report.quantized["tensors"] == 4
    with ignoring_notices():
        expected = forward(burnstore.load(small, merge_lora=6, schema=schema))
    np.testing.assert_allclose(ask("0.22", "adapted", small)["outputs"], expected, atol=1e-5)


@pytest.mark.parametrize(("width", "error", "size"), [("q8", 1, 0.29), ("q4", 0.9, 0.165)])
def test_minilm_is_smaller_and_closer_than_with_plain_scales(width, error, size, tmp_path):
    require_burn("0.22")
    exact = burnstore.load(minilm.convert(tmp_path / "f32.bpk"))
    small = minilm.convert(tmp_path / "small.bpk", quantize=width)
    assert minilm.error_against_plain_scales(exact, burnstore.load(small), width) <= error
    assert small.stat().st_size <= size * (tmp_path / "f32.bpk").stat().st_size
