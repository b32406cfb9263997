"""A named record without Rust source. Burn 0.21 refuses those that are asked about."""

import io

import numpy as np
import pytest
from support import ROOT, asks, mpk, param

import burnstore

FIXTURES = ROOT / "tests" / "fixtures" / "0.21"
SQUARE = np.ones((2, 2), "f4")


def to_record(source, **options):
    return burnstore.convert(source, io.BytesIO(), to="mpk", **options)


@pytest.mark.parametrize("model", ["awkward", "layers", "layers14", "layers19", "layers21"])
def test_a_missing_enum_or_list_is_asked_about(model):
    source = FIXTURES / f"{model}-full.bpk"
    with asks("--accept defaults"):
        to_record(source)
    assert to_record(source, accept="defaults").status == "converted"
    assert to_record(source, schema=source.with_suffix(".mpk")).notices == []


@pytest.mark.parametrize("model", ["layers16", "layers20", "mixed", "specials"])
def test_what_burn_loads_is_not_asked_about(model):
    assert to_record(FIXTURES / f"{model}-full.bpk").status == "converted"


def test_a_convolution_needs_its_arrays_before_0_21():
    line, plane = ({"conv.weight": np.ones((2,) * rank, "f4")} for rank in (3, 4))
    with asks("--accept defaults"):
        to_record(plane, burn="0.20")
    for arrays, options in ((plane, {"burn": "0.21"}), (line, {"burn": "0.20"})):
        assert to_record(arrays, **options).status == "converted"


def test_only_constants_of_your_own_may_have_been_collapsed():
    layer = {"fc": {"weight": param(SQUARE), "bias": None}}
    assert to_record(mpk(layer, version="0.21.0"), burn="0.20").notices == []
    [notice] = to_record(mpk(layer | {"sizes": None}, version="0.21.0"), burn="0.20").notices
    assert "among sizes," in notice
