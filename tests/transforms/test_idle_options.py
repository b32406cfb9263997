"""Options that match nothing, and renames that can match the empty string."""

import numpy as np
import pytest
from support import ROOT, bpk

import burnstore

WEIGHTS = {"body.weight": np.ones((4, 4), "f4"), "speakers.weight": np.ones((3, 4), "f4")}
IDLE = [
    {"exclude": "speakers"},
    {"include": ["body.*", "speakers"]},
    {"keep": "speakers", "dtype": "f16"},
    {"rename": {"^speakers$": "voices"}},
]


@pytest.mark.parametrize("options", IDLE)
def test_a_pattern_that_matches_nothing_stops_a_conversion(tmp_path, options):
    with pytest.raises(burnstore.ConversionError, match=r"matches no tensor.*speakers\.weight"):
        burnstore.convert(bpk(WEIGHTS), tmp_path / "a.bpk", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("options", IDLE)
def test_a_batch_stops_only_if_no_file_matches(tmp_path, options):
    (source := tmp_path / "in").mkdir()
    (source / "a.bpk").write_bytes(bpk(WEIGHTS))
    (source / "notes.txt").write_text("no checkpoint")
    state = ROOT / "tests/fixtures/0.22/optimizer-adam-full.bpk"
    (source / "optim.bpk").write_bytes(state.read_bytes())
    options = {"to": "bpk", "jobs": 1, **options}
    with pytest.raises(burnstore.ConversionError, match="matches no tensor"):
        burnstore.convert_many([source], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    (source / "b.bpk").write_bytes(bpk(WEIGHTS | {"speakers": np.ones(2, "f4")}))
    reports = burnstore.convert_many([source], tmp_path / "out", **options)
    assert [each.status for each in reports].count("converted") == 3
    assert not any("matches no" in notice for each in reports for notice in each.notices)


@pytest.mark.parametrize(
    ("pattern", "text", "name", "expected"),
    [
        ("(.*)", "model.$1", "fc.weight", "model.fc.weight"),
        ("x*", "-", "abxd", "-a-b-d-"),
        ("", "-", "ab", "-a-b-"),
        ("|a", "-", "ab", "-a-b-"),
        ("^", "model.", "fc", "model.fc"),
        ("$", ".weight", "fc", "fc.weight"),
    ],
)
def test_an_empty_match_counts_as_in_rust(pattern, text, name, expected):
    """The regex crate reports no empty match at the end of another, and then steps on."""
    assert list(burnstore.load(bpk({name: np.ones(1, "f4")}), rename={pattern: text})) == [expected]


def test_part_of_a_parameters_state_is_not_written_for_burn(tmp_path):
    source = ROOT / "tests/fixtures/0.21/optimizer-adam-full.mpk"
    with pytest.raises(burnstore.ConversionError, match="only a part"):
        burnstore.convert(source, tmp_path / "a.bpk", include="*.moment_1")
    burnstore.convert(source, tmp_path / "a.safetensors", include="*.moment_1")
