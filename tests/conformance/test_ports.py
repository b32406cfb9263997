"""A wrong pairing loads cleanly, so transformers and a running Burn must give the same outputs."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from conformance.live import require_burn, run_burn

from burnstore.cli import main

SOURCE = Path(__file__).parent / "v0_22" / "src" / "bin" / "ports_0_22.rs"
TOKENS = [101, 2023, 7099, 102]


@pytest.mark.parametrize(
    ("name", "root", "options"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "Talker", "--rotary reorder --dtype f32"),
        ("sentence-transformers/all-MiniLM-L6-v2", "Reader", ""),
    ],
)
def test_one_command_gives_the_outputs_of_transformers(name, root, options, tmp_path):
    require_burn("0.22")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from pytorch.models import from_hub

    folder, pack = str(from_hub(name)), str(tmp_path / "model.bpk")
    command = ["convert", folder, pack, "--from-pytorch", "--schema", str(SOURCE), "--match"]
    command += ["--accept", "match"]
    result = CliRunner().invoke(main, [*command, "--no-sync", *options.split()])
    assert result.exit_code == 0, result.output
    got = torch.tensor(json.loads(run_burn("0.22", "ports", root, pack, *TOKENS).stdout))

    is_causal = root == "Talker"
    loader = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
    with torch.no_grad():
        output = loader.from_pretrained(folder, dtype=torch.float32)(torch.tensor([TOKENS]))
    expected = (output.logits[0, -1] if is_causal else output.last_hidden_state).flatten()
    assert expected.std() > 0.1
    assert (got - expected).abs().max().item() < 1e-3
