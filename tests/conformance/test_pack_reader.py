"""The fuzzer finds no fault in the published `burn-pack` crate, so what it demands is Burn's."""

from conformance.live import build, require_burn

from burnstore.strategies import check_reader


def test_burn_pack_passes_with_the_default_settings(tmp_path):
    require_burn("0.22")
    assert check_reader([build("0.22", "pack_reader")], "bpk", save_to=tmp_path) > 300
