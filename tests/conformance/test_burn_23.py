"""What Burn 0.23 added, on files that it wrote. These need no running Burn."""

import numpy as np
import pytest
from conformance.frozen import Fixture, array_of, fixtures

import burnstore

LAYERS = Fixture("0.23", "layers23", "full", "bpk")
NET = """use burn::nn::transformer::*;
#[derive(Module, Debug)]
struct Net {{ gelu: PositionWiseFeedForward }}
fn make() {{ PositionWiseFeedForwardConfig::new(3, 2){}.init(device); }}
"""


@pytest.mark.parametrize("fixture", fixtures("layers23"), ids=str)
def test_its_files_fit_their_source(fixture, tmp_path):
    burnstore.convert(fixture.path, tmp_path / "out.bpk", schema=fixture.schema, burn="0.23")
    found = burnstore.load(tmp_path / "out.bpk")
    assert {"pair.3.weight", "boxed.bias", "prelu.activation.PRelu.alpha"} <= found.keys()
    assert len(found) == len(fixture.expected["tensors"])
    for tensor in fixture.expected["tensors"]:
        assert np.array_equal(found[tensor["name"]], array_of(tensor))


def test_a_tuple_struct_is_held_to_its_fields():
    with pytest.raises(burnstore.BurnstoreError, match="pair.3.weight"):
        burnstore.load(LAYERS.path, schema=LAYERS.schema, exclude="pair.3.*")


def test_it_is_written_only_when_named_or_kept(tmp_path):
    def release_of(source, **options):
        burnstore.convert(source, tmp_path / "out.bpk", overwrite=True, **options)
        with burnstore.open(tmp_path / "out.bpk") as checkpoint:
            return str(checkpoint.origin.release)

    old = Fixture("0.22", "mixed", "full", "bpk")
    assert release_of(old.path, burn="0.23") == release_of(LAYERS.path) == "0.23"
    assert release_of(old._replace(format="bpk-record").path) == "0.22"
    assert release_of(old._replace(release="0.21", format="mpk").path) == "0.22"


def test_an_activation_that_0_22_would_refuse_is_named(tmp_path):
    [notice] = burnstore.convert(LAYERS.path, tmp_path / "out.bpk", burn="0.22").notices
    assert "may affect prelu, swiglu." in notice


@pytest.mark.parametrize(
    ("setting", "count"),
    [
        ("", 0),
        (".with_activation(ActivationConfig::Relu)", 0),
        (".with_activation(ActivationConfig::PRelu(config))", 1),
    ],
)
def test_an_activation_that_was_never_saved_is_named(setting, count, tmp_path):
    (schema := tmp_path / "net.rs").write_text(NET.format(setting))
    options = {"schema": schema, "include": "gelu.*", "source_burn": "0.22", "burn": "0.23"}
    assert len(burnstore.convert(LAYERS.path, tmp_path / "out.bpk", **options).notices) == count
