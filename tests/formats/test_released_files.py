"""What the first release wrote is still read whole, and is what this one writes."""

import io
import shutil

import pytest
from support import ROOT

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize(
    ("source", "name", "options"),
    [
        ("0.21/mixed-full.mpk", "from-record.bpk", {}),
        ("0.21/mixed-full.mpk", "from-record.safetensors", {}),
        ("0.21/mixed-full.mpk", "to-pytorch.safetensors", {"to_pytorch": True}),
        ("0.13/mixed-full.mpk", "from-uuids.bpk", {}),
        ("0.21/optimizer-adam-full.mpk", "optimizer.safetensors", {}),
        ("released/torch-source.safetensors", "from-pytorch.bpk", {"from_pytorch": True}),
        (
            "released/torch-source.safetensors",
            "hashed-ids.mpk",
            {"from_pytorch": True, "dtype": "f16"},
        ),
    ],
)
def test_the_same_bytes(source, name, options, tmp_path):
    # The fixtures share their ids, and the optimizer took its paths from this one.
    shutil.copy(FIXTURES / "0.21" / "awkward-full.mpk", tmp_path)
    source = shutil.copy(FIXTURES / source, tmp_path)
    released, to = FIXTURES / "released" / name, name.partition(".")[2]
    for path, given in ((source, options), (released, {})):
        burnstore.convert(path, output := io.BytesIO(), to=to, **given)
        assert output.getvalue() == released.read_bytes()
