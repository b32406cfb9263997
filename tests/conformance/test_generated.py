"""Burn accepts generated files, and finds in them the tensors that were written."""

import json

import numpy as np
import pytest
from conformance.frozen import FILE_RECORDERS, MODELS, Fixture, array_of, minor
from conformance.live import RELEASES, require_burn, run_burn
from fuzz.builders import saved
from fuzz.checks import contents
from fuzz.seeds import generated
from hypothesis import given, settings
from hypothesis import strategies as st

import burnstore
from burnstore import strategies
from burnstore.checkpoint.facts import TARGETS
from burnstore.strategies._aim import take_aim
from burnstore.strategies._edges import NAMING, SHAPING
from burnstore.strategies._files import WRITTEN, aimed_files, holds

STORES = ("bpk", "safetensors")
FEWER = settings(max_examples=max(settings().max_examples // 2, 12))


def ask_burn(folders, release, format, data, *question):
    (path := folders.getbasetemp() / f"generated.{format}").write_bytes(data)
    answer = run_burn(release, "conformance", *question, path)
    return {tensor["name"]: tensor for tensor in json.loads(answer.stdout)["tensors"]}


def as_stored(data, tag):
    return np.frombuffer(data, "u1").astype("<u4").tobytes() if tag == {"Bool": "U32"} else data


def assert_listed(folders, file):
    seen = ask_burn(folders, file.burn, file.format, file.data, "list", file.format)
    assert {name: (tensor["shape"], tensor["hex"]) for name, tensor in seen.items()} == {
        name: (list(shape), as_stored(data, file.checkpoint[name].tag).hex())
        for name, (_, shape, data) in contents(file.checkpoint).items()
    }
    for name, tensor in file.checkpoint.items():
        tag = seen[name]["dtype"]
        if tensor.tag and tensor.dtype != "qfloat":
            assert tag == tensor.tag
        else:
            assert (tag if isinstance(tag, str) else next(iter(tag))).lower() == tensor.dtype


@pytest.mark.parametrize("release", [each for each in RELEASES if 14 <= minor(each) <= 21])
@FEWER
@given(data=st.data())
def test_records(tmp_path_factory, release, data):
    files = strategies.files(FILE_RECORDERS, release, schema=MODELS / "tensors.rs")
    assert_listed(tmp_path_factory, data.draw(files))


@pytest.mark.parametrize("release", [each for each in RELEASES if minor(each) >= 20])
@pytest.mark.parametrize("format", STORES)
@FEWER
@given(data=st.data())
def test_flat_files(tmp_path_factory, release, format, data):
    assert_listed(tmp_path_factory, data.draw(strategies.files(format, release)))


def listable():
    for release in RELEASES:
        for format in ("mpk", "json.gz", "bin", *STORES):
            listed = minor(release) >= (20 if format in STORES else 14)
            if listed and holds(TARGETS[format].format, WRITTEN[release], take_aim()):
                yield release, format


@pytest.mark.parametrize(("release", "format"), list(listable()))
def test_every_edge(tmp_path_factory, release, format):
    require_burn(release)
    aim = take_aim(schema=None if format in STORES else MODELS / "tensors.rs")
    for edge in aim.edges(TARGETS[format], WRITTEN[release]):
        count = 1 if edge.name in SHAPING | NAMING else 3
        for file in generated(aimed_files({format: [WRITTEN[release]]}, aim, edge), count):
            assert_listed(tmp_path_factory, file)


@pytest.mark.parametrize("release", [each for each in RELEASES if 14 <= minor(each) <= 21])
@pytest.mark.parametrize("format", ["mpk", "bin"])
def test_records_of_dtypes_that_no_recorder_writes(tmp_path_factory, release, format):
    files = strategies.files(format, release, schema=MODELS / "tensors.rs", dtypes=["bf16", "u8"])
    for file in generated(files, 3):
        assert_listed(tmp_path_factory, file)


@pytest.mark.parametrize("release", RELEASES)
@FEWER
@given(data=st.data())
def test_any_values_in_a_model(tmp_path_factory, release, data):
    formats = (FILE_RECORDERS if minor(release) <= 21 else ()) + ("bpk",) * (minor(release) >= 19)
    format, model = data.draw(st.sampled_from(formats)), Fixture("0.21", "mixed", "full", "mpk")
    finite = release == "0.13" and format.startswith("json")
    with burnstore.open(model.path) as like:
        arrays = {
            name: data.draw(strategies.arrays(tensor.dtype, tensor.shape, finite=finite))
            for name, tensor in like.items()
        }
    file = saved(arrays, to=format, burn=release, schema=model.schema)
    seen = ask_burn(tmp_path_factory, release, format, file, "load", "mixed", format, "full")
    assert seen.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array_of(seen[name]), array, name)
