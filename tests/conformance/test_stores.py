"""Filters, remappers, adapters and `save_file` do what Burn's do. See program/stores.rs."""

import json

import numpy as np
import pytest
import safetensors.numpy
from conformance.live import run_burn
from support import ROOT

import burnstore
from burnstore import BurnpackStore, Module, PathFilter, PytorchStore, SafetensorsStore, nn

FROZEN = ROOT / "tests" / "conformance" / "stores.json"


class Block(nn.Enum):
    Dense: nn.Linear
    Norm: nn.LayerNorm


class Net(Module):
    blocks: list[Block]
    pair: tuple[nn.Linear, nn.LayerNorm]
    twins: tuple[nn.Linear, nn.Linear]
    head: nn.Linear | None


def net():
    return Net(
        [Block.Dense(nn.Linear(2, 3)), Block.Norm(nn.LayerNorm(3))],
        (nn.Linear(2, 3), nn.LayerNorm(3)),
        (nn.Linear(2, 3), nn.Linear(2, 3)),
        nn.Linear(2, 3),
    )


@pytest.fixture
def folder(tmp_path):
    """Has PyTorch's tensors for the model, with gaps in its lists, and a burnpack of ours."""
    shapes = dict.fromkeys(["blocks.0", "pair.0", "twins.0", "twins.4", "head"], (3, 2))
    shapes |= dict.fromkeys(["blocks.2", "pair.1"], (3,))
    arrays = {f"{layer}.weight": np.ones(shape, "f4") for layer, shape in shapes.items()}
    arrays |= {f"{layer}.bias": np.ones(3, "f4") for layer in shapes}
    safetensors.numpy.save_file(arrays, tmp_path / "torch.safetensors")
    net().save_file(tmp_path / "ours")
    return tmp_path


def our_cases(folder):
    def saved(kind, **settings):
        net().save_into(store := kind.from_bytes(**settings))
        return store.keys()

    def loaded(**settings):
        store = PytorchStore.from_file(folder / "torch.safetensors", **settings)
        result = net().load_from(store)
        return {"applied": result.applied, "skipped": result.skipped, "keys": store.keys()}

    seen, head = [], PathFilter(regexes="^head")
    noting = PathFilter(predicates=lambda path, on: not seen.append([path, on]))
    saved(BurnpackStore, filter=noting)
    exporting = {"to_adapter": burnstore.BurnToPyTorchAdapter(), "skip_enum_variants": True}
    weights = PathFilter(regexes="weight$")
    return {
        "containers": seen,
        "empty filter": saved(SafetensorsStore, filter=PathFilter()),
        "filter after adapter": saved(SafetensorsStore, filter=weights, **exporting),
        "filter before remap": saved(SafetensorsStore, filter=head, remap={"^head": "top"}),
        "remap of a pack": saved(BurnpackStore, filter=head, remap={"(.*)": "net.$1"}),
        "import": loaded(),
        "filtered import": loaded(filter=PathFilter(regexes=r"^blocks\.1\.gamma|twins\.1")),
    }


def test_each_case_gives_what_burn_gave(folder):
    assert our_cases(folder) == json.loads(FROZEN.read_text())


@pytest.mark.parametrize("release", ["0.21", "0.22"])
def test_burn_still_gives_that(release, folder):
    assert json.loads(run_burn(release, "stores", folder).stdout) == json.loads(FROZEN.read_text())


def test_save_file_and_load_file_without_a_recorder(folder):
    run_burn("0.22", "stores", folder)
    assert (folder / "burns.bpk").stat().st_size
    ours, burns = (net().load_file(folder / name).collect() for name in ("ours", "burns"))
    for one, other in zip(ours, burns, strict=True):
        assert (one.name, one.param_id) == (other.name, other.param_id)
        assert np.array_equal(one, other)
