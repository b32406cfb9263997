"""Named records, on files that msgpack and json build or read."""

import gzip
import json

import ml_dtypes
import msgpack
import numpy as np
import pytest
import support
from support import assert_same, ignoring_notices, json_record, mpk, param, record, tensor

import burnstore

DTYPES = [ml_dtypes.bfloat16, bool, "f2", "f4", "f8", *(s + n for s in "iu" for n in "1248")]
EVERY_TYPE = {np.dtype(each).name: np.arange(6).reshape(2, 3).astype(each) for each in DTYPES}
WEIGHT = np.array([[1.5, -2.0], [0.25, 3.0]], np.float32)
LINEAR = {"weight": param(WEIGHT), "bias": None}
UUID = "551c4f75-15d5-40e3-85ea-2e087057371e"


def old(values, param_id=UUID):
    return param({"value": values, "shape": [len(values)]}, param_id)


def rewritten(data, tmp_path, name="out.mpk", **options):
    report = burnstore.convert(data, tmp_path / name, overwrite=True, sync=False, **options)
    return (tmp_path / name).read_bytes(), report.notices


@pytest.mark.parametrize("spell,extension", [(mpk, "mpk"), (json_record, "json")])
def test_every_dtype_is_read_and_rewritten(spell, extension, tmp_path):
    data = spell({name: param(array) for name, array in EVERY_TYPE.items()})
    assert_same(burnstore.load(data), EVERY_TYPE)
    assert_same(burnstore.load(gzip.compress(data)), EVERY_TYPE)
    assert rewritten(data, tmp_path, f"out.{extension}") == (data, [])


def test_msgpack_and_json_are_two_spellings(tmp_path):
    item = {"layers": [LINEAR, {"Conv": LINEAR}], "stride": [None, None], "none": [], "e": {}}
    assert rewritten(mpk(item), tmp_path, "out.json")[0] == json_record(item)
    assert rewritten(json_record(item), tmp_path)[0] == mpk(item)
    compact = json_record(item, indent=None).replace(b"PrettyJsonFile", b"JsonGzFile")
    assert gzip.decompress(rewritten(mpk(item), tmp_path, "out.json.gz")[0]) == compact


def test_ids_are_little_endian_base32():
    with burnstore.open(mpk({"a": param(WEIGHT), "b": param(WEIGHT, "0400000000")})) as checkpoint:
        assert [each.param_id for each in checkpoint.values()] == [16515425017955260443, 1]


def test_fields_may_be_called_like_a_tensors_own():
    item = {"id": param(WEIGHT), "param": {"value": param(WEIGHT), "shape": [None, None]}}
    item |= {"inner": {"value": [None, None], "shape": None}, "bytes": {"value": [], "shape": []}}
    for spell in (mpk, json_record):
        assert list(burnstore.load(spell(item))) == ["id", "param.value"]


def test_values_stored_beside_tensors_become_scalars(tmp_path):
    data = mpk({"epoch": 3, "value": [0.5, 0.25], "note": "x", "w": tensor(WEIGHT)})
    assert rewritten(data, tmp_path)[0] == data
    with support.asks("--accept lost-values"):
        burnstore.convert(data, tmp_path / "out.bpk")
    burnstore.convert(data, tmp_path / "out.bpk", accept="lost-values")
    with burnstore.open(tmp_path / "out.bpk") as checkpoint:
        assert checkpoint.scalars == {"epoch": 3, "value.0": 0.5, "value.1": 0.25}


def test_a_cast_changes_the_precision_in_the_metadata(tmp_path):
    half = {"weight": param(WEIGHT.astype(np.float16)), "bias": None}
    assert rewritten(mpk(LINEAR), tmp_path, dtype="f16")[0] == mpk(half, precision="Half")


def test_flat_tensors_nest_on_dots(tmp_path):
    with pytest.warns(burnstore.BurnstoreWarning, match="without tensors.*schema="):
        burnstore.save({"layers.0.w": WEIGHT, "layers.2.w": WEIGHT}, tmp_path / "out.mpk")
    root = msgpack.unpackb((tmp_path / "out.mpk").read_bytes())
    first, gap, last = root["item"]["layers"]
    assert (first["w"]["param"], gap) == (tensor(WEIGHT), None)
    assert first["w"]["id"] != last["w"]["id"]
    assert root | {"item": None} == record(None, version="0.21.0")


def test_new_ids_repeat_for_one_model_and_differ_between_two(tmp_path):
    def id_for(weight):
        (tmp_path / "out.mpk").unlink(missing_ok=True)  # or it would hand on its ids
        with ignoring_notices():
            burnstore.save({"w": weight}, tmp_path / "out.mpk", sync=False)
        return msgpack.unpackb((tmp_path / "out.mpk").read_bytes())["item"]["w"]["id"]

    assert id_for(WEIGHT) == id_for(WEIGHT.copy()) != id_for(-WEIGHT)


@pytest.mark.parametrize("names", [["a", "a.b"], ["a.b", "a"], ["a..b"]])
def test_names_that_do_not_nest_are_refused(names, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match="rename="):
        burnstore.save(dict.fromkeys(names, WEIGHT), tmp_path / "out.mpk")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spell,extension", [(mpk, "mpk"), (json_record, "json")])
@pytest.mark.parametrize(
    "precision,values,floats,integers",
    [
        ("Full", [1.0, -2.0], "f4", "i4"),
        ("Double", [1.0, -2.0], "f8", "i8"),
        ("Half", [15360, 49152], "f2", "i2"),
    ],
)
def test_the_old_layout(spell, extension, precision, values, floats, integers, tmp_path):
    item = {"w": old(values), "steps": old([-3, 400]), "mask": old([True, False])}
    data = spell(item, version="0.13.2", precision=precision)
    expected = {
        "w": np.array([1, -2], floats),
        "steps": np.array([-3, 400], integers),
        "mask": np.array([True, False]),
    }
    assert_same(burnstore.load(data), expected)
    assert rewritten(data, tmp_path, f"out.{extension}") == (data, [])


def test_old_half_tensors_that_could_be_integers(tmp_path):
    norm = {"gamma": old([15360]), "beta": old([0]), "epsilon": None}
    data = mpk({"norm": norm, "own": old([15360])}, version="0.13.2", precision="Half")
    arrays = burnstore.load(data, accept="half-floats")
    assert {array.dtype.name for array in arrays.values()} == {"float16"}
    assert burnstore.load(data, exclude="own")["norm.gamma"].tolist() == [1]
    (tmp_path / "model.rs").write_text(
        "#[derive(Module)] struct M<B: Backend> { norm: LayerNorm<B>, own: Param<Tensor<B,1,Int>> }"
    )
    assert burnstore.load(data, schema=tmp_path / "model.rs")["own"].tolist() == [15360]


def test_old_json_whose_floats_lost_their_point():
    item = {"norm": {"gamma": old([1]), "beta": old([0.5]), "epsilon": None}, "own": old([1])}
    loaded = burnstore.load(json_record(item, version="0.13.2"))
    assert (loaded["norm.gamma"].dtype, loaded["own"].dtype) == (np.float32, np.int32)


def test_null_in_old_json_may_be_nan_and_infinity_is_refused(tmp_path):
    source = json_record({"w": old([None, 1.0])}, version="0.13.2")
    loaded = burnstore.load(source, accept="null-is-nan")
    assert np.isnan(loaded["w"]).tolist() == [True, False]
    with pytest.raises(burnstore.BurnstoreError, match="w: .*cannot hold an infinity"):
        rewritten(mpk({"w": old([float("inf")])}, version="0.13.2"), tmp_path, "out.json")


def test_both_spellings_of_an_exponent_are_kept(tmp_path):
    with_plus = json_record({"w": old([1e20, 1.5])}, version="0.13.2")
    assert b"1e+20" in with_plus
    for data in (with_plus, with_plus.replace(b"e+", b"e")):
        assert rewritten(data, tmp_path, "out.json")[0] == data


@pytest.mark.parametrize(
    "spoil,message",
    [
        ({"shape": [2, 3]}, r"fc\.weight \(byte \d+\): shape \[2, 3\] of f32 needs 24 bytes"),
        ({"dtype": "F8"}, "fc.weight: the dtype 'F8' is not one of Burn's"),
        ({"shape": [-2, -2]}, "fc.weight.*malformed"),
        ({"extra": 1}, "fc.weight"),
    ],
)
@pytest.mark.parametrize("spell", [mpk, json_record])
def test_a_bad_tensor_is_named(spell, spoil, message):
    with pytest.raises(burnstore.FormatError, match=message):
        burnstore.open(spell({"fc": {"weight": param(tensor(WEIGHT) | spoil)}}))


def test_other_json_is_not_a_damaged_record():
    with pytest.raises(burnstore.FormatError, match="JSON, but not a Burn record"):
        burnstore.load(json.dumps({"metadata": {"author": "x"}, "cells": []}).encode())


def test_a_half_record_becoming_a_burnpack_says_how_to_widen(tmp_path):
    data = mpk({"w": param(WEIGHT.astype(np.float16))}, precision="Half")
    [notice] = rewritten(data, tmp_path, "out.bpk")[1]
    assert "Burn 0.22 will load the burnpack as f16" in notice and 'dtype="f32"' in notice
    assert rewritten(data, tmp_path, "out.bpk", dtype="f16")[1] == []


@pytest.mark.parametrize("element", [1.5, -1, None, "x", [0]])
def test_a_bare_tensor_with_a_bad_element_is_not_taken_for_a_struct(element):
    tensor = {"bytes": [0, element, 0, 0], "shape": [1], "dtype": "F32"}
    with pytest.raises(burnstore.FormatError, match="moment"):
        burnstore.load(support.json_record({"moment": tensor}))
