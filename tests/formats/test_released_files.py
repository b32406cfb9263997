"""What the releases stored still opens, whole. Each expectation comes from the file's source."""

import io
import re

import numpy as np
import pytest
from pytorch.ports import neighbours
from safetensors.numpy import load_file
from support import ROOT, assert_same, ignoring_notices

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"
RELEASED = FIXTURES / "released"
PORT = RELEASED / "port"


def ids_in(source):
    with burnstore.open(source) as checkpoint:
        return {name: tensor.param_id for name, tensor in checkpoint.items()}


def converted(source, to, **options):
    burnstore.convert(source, output := io.BytesIO(), to=to, **options)
    return output.getvalue()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("0.21/mixed-full.mpk", "from-record.bpk"),
        ("0.21/mixed-full.mpk", "from-record.safetensors"),
        ("0.13/mixed-full.mpk", "from-uuids.bpk"),
    ],
)
def test_a_converted_record_keeps_its_values_and_ids(source, name):
    assert_same(burnstore.load(RELEASED / name), burnstore.load(FIXTURES / source))
    assert ids_in(RELEASED / name) == ids_in(converted(FIXTURES / source, "bpk"))


def test_an_optimizer_still_gives_back_its_record():
    with ignoring_notices():
        record = converted(RELEASED / "optimizer.safetensors", "mpk")
    assert_same(burnstore.load(record), burnstore.load(FIXTURES / "0.21/optimizer-adam-full.mpk"))


def test_an_export_is_still_imported_by_the_kinds_that_it_stores():
    got = burnstore.load(RELEASED / "to-pytorch.safetensors", from_pytorch=True, strict=True)
    source = burnstore.load(FIXTURES / "0.21/mixed-full.mpk")
    without_variants = {re.sub(r"\.[A-Z]\w*", "", name): each for name, each in source.items()}
    assert_same(got, without_variants)


def test_an_import_is_still_undone():
    back = burnstore.load(RELEASED / "from-pytorch.bpk", to_pytorch=True, fuse=True)
    assert_same(back, load_file(RELEASED / "torch-source.safetensors"))


def test_names_still_hash_to_the_same_ids():
    source = RELEASED / "torch-source.safetensors"
    record = converted(source, "mpk", from_pytorch=True, norm_first=False)
    assert ids_in(record) == ids_in(RELEASED / "hashed-ids.mpk")


def test_a_plan_of_version_1_still_runs():
    got = burnstore.load(PORT / "hf", plan=PORT / "plan.toml")
    assert_same(got, burnstore.load(PORT / "ported.bpk"))
    rows = load_file(PORT / "hf" / "model.safetensors")["model.layers.0.self_attn.q_proj.weight"]
    np.testing.assert_array_equal(got["blocks.0.attn.wq.weight"], neighbours(rows, 4).T)


def test_a_remembered_plan_is_still_undone():
    back = burnstore.load(PORT / "ported.bpk", to_pytorch=True, fuse=True)
    assert_same(back, load_file(PORT / "hf" / "model.safetensors"))


def test_a_record_that_is_marked_as_pytorchs_is_not_turned_again():
    with pytest.raises(burnstore.BurnstoreError, match="PyTorch's layout"):
        burnstore.load(PORT / "pytorch-layout.mpk", to_pytorch=True)
