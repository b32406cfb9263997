"""A wrong layout loads cleanly, so torch and a running Burn must give the same outputs."""

import json
from pathlib import Path

import pytest
from conformance.live import require_burn, run_burn
from support import CORPUS, asks, needs_shared

import burnstore

torch = pytest.importorskip("torch")

from pytorch import models  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

SOURCE = Path(__file__).parent / "v0_22" / "src" / "bin" / "pytorch_0_22.rs"
TOKENS = torch.tensor([[0, 3, 7, 1, 5], [2, 2, 6, 4, 0]])


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def gap(model, x, folder, release, *arguments):
    """The largest difference between torch's outputs and Burn's."""
    (folder / "input.json").write_text(json.dumps([x.shape, x.flatten().tolist()]))
    printed = run_burn(release, "pytorch", *arguments, folder / "input.json").stdout
    with torch.no_grad():
        expected = model.eval()(x).flatten()
    assert expected.std() > 0.1
    return (torch.tensor(json.loads(printed)) - expected).abs().max().item()


@needs_shared
def test_burns_digit_network_runs_in_torch(tmp_path):
    source, model, x = CORPUS / "mnist-0.22.bpk", models.Digits(), noise(1, 1, 28, 28)
    burnstore.convert(source, tmp_path / "digits.safetensors", to_pytorch=True)
    model.load_state_dict(load_file(tmp_path / "digits.safetensors"))
    assert gap(model, x, tmp_path, "0.22", "digits", source) < 1e-4
    model.fc2.weight.data = model.fc2.weight.data.T
    assert gap(model, x, tmp_path, "0.22", "digits", source) > 1


def test_every_kind_of_layer_runs_in_burn_and_comes_back(tmp_path):
    model, pack = models.randomised(models.Tagger()), tmp_path / "tagger.bpk"
    torch.save(model.state_dict(), tmp_path / "tagger.pt")
    kind = {"steps.1": "RmsNorm", "steps.2": "PRelu"}  # either fits both variants
    burnstore.convert(tmp_path / "tagger.pt", pack, from_pytorch=True, schema=SOURCE, kind=kind)
    assert gap(model, TOKENS, tmp_path, "0.22", "tagger", pack) < 1e-5
    burnstore.convert(pack, tmp_path / "back.safetensors", to_pytorch=True, fuse=True)
    models.assert_same_state(load_file(tmp_path / "back.safetensors"), model.state_dict())


def test_a_live_module_is_saved_for_a_rust_model(tmp_path):
    model = models.randomised(models.Tagger())
    burnstore.save(model, tmp_path / "tagger.bpk", schema=SOURCE)
    assert gap(model, TOKENS, tmp_path, "0.22", "tagger", tmp_path / "tagger.bpk") < 1e-5


@pytest.mark.parametrize("told_by", ["module", "source", "nobody"])
def test_norm_first_and_the_column_layout_run_in_burn(told_by, tmp_path):
    model, pack = models.randomised(models.NormFirst()), tmp_path / "model.bpk"
    torch.save(model.state_dict(), tmp_path / "model.pt")
    if told_by == "module":
        burnstore.save(model, pack, kind={"columns": "Conv1D"})
    else:
        options = {"schema": SOURCE} if told_by == "source" else {"kind": {"columns": "Conv1D"}}
        if told_by == "nobody":
            with asks("--norm-first", "--no-norm-first"):
                burnstore.convert(tmp_path / "model.pt", pack, from_pytorch=True, **options)
            options["norm_first"] = False  # the wrong answer, to show that it matters
        burnstore.convert(tmp_path / "model.pt", pack, from_pytorch=True, **options)
    error = gap(model, noise(2, 5, models.WIDTH), tmp_path, "0.22", "norm_first", pack)
    assert error > 0.1 if told_by == "nobody" else error < 1e-5


@pytest.mark.parametrize("name", ["small.bin", "small.mpk"])
def test_a_live_module_is_its_own_schema_for_a_record(name, tmp_path):
    model = models.randomised(models.Small())
    burnstore.save(model, tmp_path / name)
    assert gap(model, noise(2, 2, 7), tmp_path, "0.21", tmp_path / name) < 1e-5


def test_the_pretrained_resnet_runs_in_burn(tmp_path):
    require_burn("0.22")
    folder, model = models.from_hub("timm/resnet18.a1_in1k"), models.ResNet()
    model.load_state_dict(load_file(Path(folder) / "model.safetensors"))
    burnstore.convert(folder, tmp_path / "resnet.bpk", from_pytorch=True)
    x = noise(1, 3, 32, 32)
    assert gap(model, x, tmp_path, "0.22", "resnet", tmp_path / "resnet.bpk") < 1e-4
