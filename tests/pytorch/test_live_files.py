"""What today's torch writes, and the pretrained models."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, ignoring_notices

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


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lookup = torch.nn.Embedding(4, 4)
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.BatchNorm1d(4))
        self.tied = self.lookup
        self.register_buffer("kept", torch.rand(2))
        self.register_buffer("passing", torch.rand(2), persistent=False)
        self.attribute, self.cycle = torch.rand(2), [self]


@dataclass
class Settings:
    value: object


class Attributes(dict):
    pass


class Reduced:
    """Pickles as a tensor on an XLA device does."""

    def __init__(self, function, data):
        self.call = getattr(torch._utils, function), (data, torch.float32, "xla:0", False)

    def __reduce__(self):
        return self.call


every_way = pytest.mark.parametrize(
    "way",
    [
        {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        for protocol in (1, 2, 5)
        for zipped in (True, False)
    ],
)


@every_way
def test_a_whole_module_gives_its_state_dict_and_its_kinds(way, tmp_path):
    torch.save({"net": (net := Net())}, tmp_path / "a.pt", **way)
    expected = {name: tensor.numpy() for name, tensor in net.state_dict().items()}
    assert_same(burnstore.load(tmp_path / "a.pt", key="net"), expected)
    with ignoring_notices():
        arrays = burnstore.load(tmp_path / "a.pt", key="net", from_pytorch=True, strict=True)
    assert np.array_equal(arrays["lookup.weight"], expected["lookup.weight"])
    assert np.array_equal(arrays["body.0.weight"], expected["body.0.weight"].T)


@every_way
def test_whatever_lies_beside_the_tensors(way, tmp_path):
    base = torch.rand(2, 3)
    content = {
        "xla": Reduced("_rebuild_device_tensor_from_cpu_tensor", base),
        "old_xla": Reduced("_rebuild_device_tensor_from_numpy", np.asfortranarray(base.numpy())),
        "own_dict": Attributes(a=base),
        "settings": Settings([True, 2**70, "caf\udce9", Path("a")]),
        "holder": Settings(base),
    }
    torch.save(content, tmp_path / "a.pt", **way)
    arrays = burnstore.load(tmp_path / "a.pt", exclude="holder")
    assert_same(arrays, dict.fromkeys(("xla", "old_xla", "own_dict.a"), base.numpy()))
    with pytest.raises(burnstore.FormatError, match="holder: .*Settings.*exclude=.holder"):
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
    assert list(burnstore.load(tmp_path / "a.pt", exclude="odd")) == ["model.a"]
    with burnstore.open(tmp_path / "a.pt") as listed:
        assert listed["odd"].shape == tuple(make().shape)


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


def test_a_distributed_checkpoint_is_named_for_what_it_is(tmp_path):
    from torch.distributed import checkpoint

    with pytest.warns(UserWarning):
        checkpoint.save(torch.nn.Linear(3, 2).state_dict(), checkpoint_id=tmp_path)
    with pytest.raises(burnstore.FormatError, match=r"torch\.distributed\.checkpoint"):
        burnstore.load((tmp_path / "__0_0.distcp").read_bytes())
