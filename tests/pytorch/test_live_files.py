"""What today's torch writes, and the pretrained models."""

from pathlib import Path

import numpy as np
import pytest
from support import ignoring_notices

import burnstore

torch = pytest.importorskip("torch")

from pytorch.models import from_hub  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_large_views(zipped, protocol, tmp_path):
    base = torch.rand(700, 900)
    tagged = base[5:9].clone()
    tagged.note = "an attribute"
    views = {
        "transposed": base.T,
        "stepped": base[::3, 5::7],
        "column": base[:, 17],
        "narrow": base[:, :800].T,
        "channels_last": base.reshape(70, 10, 30, 30).to(memory_format=torch.channels_last),
        "rows_of_chunks": base.reshape(2, 350, 900)[:, :, ::2],
        "windows": base[0].unfold(0, 50, 1),
        "tagged": tagged,
    }
    path = tmp_path / "a.pth"
    torch.save(views, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    burnstore.convert(path, tmp_path / "a.safetensors")
    for arrays in (burnstore.load(path), load_file(tmp_path / "a.safetensors")):
        for name, view in views.items():
            assert np.array_equal(arrays[name], view), name


def test_a_whole_module_in_the_older_layout_gets_advice(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(burnstore.FormatError, match=r"Linear.*state_dict\(\)"):
        burnstore.load(tmp_path / "a.pt")


def test_a_training_checkpoint(tmp_path):
    model = torch.nn.Linear(2, 3)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3])
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    extras = {"loss": np.float64(0.5), "seen": {1, 2}, "wide": torch.ones(2, dtype=torch.uint32)}
    torch.save(
        {name: part.state_dict() for name, part in parts.items()} | extras, tmp_path / "a.pt"
    )
    with ignoring_notices():
        arrays = burnstore.load(tmp_path / "a.pt")
    assert np.array_equal(
        arrays["optimizer.state.1.exp_avg"], optimizer.state[model.bias]["exp_avg"]
    )
    assert arrays["wide"].dtype == np.uint32
    chosen = burnstore.load(tmp_path / "a.pt", key="model", from_pytorch=True)
    assert np.array_equal(chosen["weight"], model.weight.detach().T)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2, dtype=torch.complex64), "no tensors of type ComplexFloat"),
        (lambda: torch.ones(2).to(torch.float8_e4m3fn), "no tensors of type torch.float8"),
        (lambda: torch.eye(2).to_sparse(), "is sparse"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (lambda: torch._neg_view(torch.ones(2)), "negated view"),
    ],
)
def test_tensors_that_burn_cannot_hold_stop_only_their_own_entry(make, message, tmp_path):
    torch.save({"odd": make(), "model": {"a": torch.ones(2)}}, tmp_path / "a.pt")
    with pytest.raises(burnstore.FormatError, match=f"odd: .*{message}"):
        burnstore.load(tmp_path / "a.pt")
    assert list(burnstore.load(tmp_path / "a.pt", key="model")) == ["a"]


@pytest.mark.parametrize(
    ("name", "count", "norms", "transposed", "embeddings"),
    [
        ("timm/resnet18.a1_in1k", 102, 20, 1, 0),
        ("sentence-transformers/all-MiniLM-L6-v2", 103, 13, 37, 3),
        ("distilbert/distilgpt2", 76, 13, 0, 2),
    ],
)
def test_pretrained_models_need_no_options(name, count, norms, transposed, embeddings):
    source = Path(from_hub(name)) / "model.safetensors"
    original, turned = load_file(source), 0
    with ignoring_notices(), burnstore.open(source, from_pytorch=True) as result:
        assert len(result) == count
        assert sum(name.endswith(".gamma") for name in result) == norms
        assert sum(tensor.kind == "Embedding" for tensor in result.values()) == embeddings
        for path, tensor in result.items():
            expected = original[path.replace(".gamma", ".weight").replace(".beta", ".bias")]
            if not np.array_equal(array := tensor.numpy(), expected):
                assert np.array_equal(array, expected.T), path
                turned += 1
    assert turned == transposed
