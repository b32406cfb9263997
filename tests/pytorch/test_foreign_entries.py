"""Entries that cannot be read, and weights that another library has quantized."""

import json
import shlex

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import burnstore
from burnstore.cli import main

PLAIN = {"norm.weight": np.ones(4, "f4")}
FLOAT8 = np.ones((4, 4), ml_dtypes.float8_e4m3fn)
SCALES = np.ones((1, 4), "f2")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_an_unreadable_entry_stops_only_what_needs_its_values(tmp_path):
    odd = {"layers.0.a": FLOAT8, "layers.1.a": FLOAT8, "phase": np.ones(2, "c8")}
    save_file(PLAIN | odd, source := tmp_path / "a.safetensors")
    listed = json.loads(run("inspect", source, "--json", "--stats").stdout)["tensors"]
    assert {each["dtype"] for each in listed} == {"f32", "f8_e4m3", "c64"}
    for command in (["verify", source], ["diff", source, source]):
        result = run(*command)
        assert (result.exit_code, "Burn has no tensors of type" in result.output) == (1, True)
    with pytest.raises(burnstore.FormatError, match="Burn has no tensors of type"):
        burnstore.load(source, dtype="f16")
    for options in ([], ["--from-pytorch"], ["--half"], ["--dry-run"]):
        command = ["convert", source, tmp_path / "a.bpk", "--overwrite", *options]
        refused = run(*command)
        assert refused.exit_code == 1
        pasted = shlex.split(refused.stderr.partition(" out with ")[2].strip().removesuffix("."))
        assert len(pasted) == 4
        assert run(*command, *pasted).exit_code == 0


@pytest.mark.parametrize(
    ("library", "tensors"),
    [
        ("GPTQ", {"qweight": np.ones((2, 4), "i4"), "scales": SCALES, "g_idx": np.ones(4, "i4")}),
        ("AWQ", {"qweight": np.ones((4, 2), "i4"), "scales": SCALES}),
        ("bitsandbytes", {"weight": np.ones((8, 1), "u1"), "weight.absmax": SCALES}),
        ("bitsandbytes", {"weight": np.ones((4, 4), "i1"), "SCB": SCALES}),
        (
            "bitsandbytes",
            {"weight": SCALES, "weight.quant_state.bitsandbytes__nf4": np.ones(4, "u1")},
        ),
        ("MLX", {"weight": np.ones((4, 2), "u4"), "scales": SCALES, "biases": SCALES}),
        ("compressed-tensors", {"weight_packed": np.ones((4, 2), "i4"), "weight_scale": SCALES}),
        ("another library", {"weight": FLOAT8, "weight_scale_inv": SCALES}),
    ],
)
def test_quantized_weights_are_named_and_never_transposed(library, tensors, tmp_path):
    tensors = {f"proj.{name}": array for name, array in tensors.items()}
    save_file(PLAIN | tensors, source := tmp_path / "a.safetensors", {"format": "pt"})
    assert "quantized by" in run("inspect", source).stderr
    for options in (
        ["--dequantize"],
        ["--from-pytorch"],
        ["--from-pytorch", "--kind", "proj", "Linear", "--exclude", list(tensors)[1]],
    ):
        refused = run("convert", source, tmp_path / "a.bpk", *options)
        assert refused.exit_code == 1
        assert "quantized by" in refused.stderr
        assert library in refused.stderr
        assert "--kind" not in refused.stderr
    rest = run("convert", source, tmp_path / "a.bpk", "--from-pytorch", "--exclude", "proj.*")
    assert rest.exit_code == 0


def test_a_config_names_a_scheme_that_the_tensors_do_not(tmp_path):
    save_file({"proj.weight": np.ones((4, 4), "u1")}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "novel"}}')
    with pytest.raises(burnstore.BurnstoreError, match="quantized by novel"):
        burnstore.load(tmp_path, from_pytorch=True)
