"""Selecting from optimizer state gives optimizer state."""

import io

import msgpack
import pytest
from support import ROOT

import burnstore

FOLDER = ROOT / "tests" / "fixtures" / "0.21"


def converted(source, to, **options):
    report = burnstore.convert(source, output := io.BytesIO(), to=to, **options)
    return output.getvalue(), report.notices


@pytest.mark.parametrize("through", ["mpk", "bin", "bpk"])
@pytest.mark.parametrize("glob", ["{}.*", "{}.momentum.moment_?"])
def test_whole_parameters_keep_their_counters_and_their_tree(through, glob):
    whole = msgpack.unpackb((FOLDER / "optimizer-adam-full.mpk").read_bytes())["item"]
    source = converted(FOLDER / "optimizer-adam-full.mpk", through)[0]
    owner, *_ = next(iter(burnstore.open(source))).split(".")
    only, rest = (
        msgpack.unpackb(converted(source, "mpk", **{option: glob.format(owner)})[0])["item"]
        for option in ("include", "exclude")
    )
    assert (len(only), only | rest, only.keys() & rest.keys()) == (1, whole, set())
    with burnstore.open(converted(source, "bpk", include=glob.format(owner))[0]) as flat:
        assert flat.kind == "optimizer"
        assert sorted(flat.scalars) == [f"{owner}.__rank", f"{owner}.momentum.time"]


def test_a_part_of_a_parameters_state_is_no_record():
    source = FOLDER / "optimizer-adam-full.mpk"
    with pytest.raises(burnstore.BurnstoreError, match="cannot resume"):
        converted(source, "mpk", include="*.moment_1")
