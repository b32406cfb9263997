"""The modules and variants that Burn 0.22 added, through Burn itself and back."""

from burn_api.test_burn_0_22 import newer
from conformance.live import run_burn
from support import assert_same

import burnstore
from burnstore import BurnpackStore


def test_burn_loads_them_and_gives_them_back(tmp_path):
    ours, theirs, model = tmp_path / "ours.bpk", tmp_path / "theirs.bpk", newer()
    newer().save_into(BurnpackStore.from_file(ours))
    run_burn("0.22", "newer_modules", ours, theirs)
    assert not model.load_from(BurnpackStore.from_file(theirs)).unused
    assert_same({each.name: each.numpy() for each in model.collect()}, burnstore.load(ours))
